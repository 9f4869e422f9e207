// Guards, streams and graphs: that memory is never reused early, and that nothing waits needlessly.
#include <thread>

#include "tests/shims/aoti/fixture.h"
#include "weir/device.h"

namespace {

using Values = std::vector<double>;
using Guards = ShimTest;
using Streams = ShimTest;
using Graphs = ShimTest;

void *CurrentStream(int device) {
  void *stream = &stream;
  EXPECT_OK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

// A kernel on cuda:0's current stream, launched as a model does it.
void Launch(const Tensor &output, const Tensor *input = nullptr) {
  void *stream = CurrentStream(0);
  if (input) sim_read(0, stream, input->Data(), input->Get(aoti_torch_get_storage_size));
  sim_write(0, stream, output.Data(), output.Get(aoti_torch_get_storage_size));
}

// Like a compiled model's run: it consumes its input, and deletes that after its guard.
Tensor RunModel(Tensor input, void *stream) {
  Tensor consumed = std::move(input);
  StreamGuard guard(0, stream);
  Tensor hidden = Empty(kGpu0, {1 << 19});
  Launch(hidden, &consumed);
  Tensor copy = Empty(kGpu0, {1 << 19});
  EXPECT_OK(aoti_torch_copy_(copy, hidden, 0));
  hidden.Delete();
  Tensor output = Empty(kGpu0, {256});
  Launch(output, &copy);
  return output;
}

// Writes to new tensors of the sizes above, so that the simulator sees any early reuse.
void Trample() {
  std::vector<Tensor> held;
  for (int64_t size : {256, 256, 256, 1 << 19, 1 << 19, 1 << 19}) {
    held.push_back(Empty(kGpu0, {size}));
    Launch(held.back());
  }
}

void TrampleOnTwoStreams() {
  Trample();
  OnNewStream other;
  Trample();
}

TEST_F(Guards, NestAndRestoreTheDeviceAndEachDevicesStream) {
  EXPECT_EQ(CurrentStream(0), nullptr);
  OnNewStream outer(0);
  {
    OnNewStream other_device(1);
    EXPECT_EQ(sim_current_device(), 1);
    EXPECT_EQ(CurrentStream(-1), other_device.stream);
    EXPECT_EQ(CurrentStream(0), outer.stream);
    EXPECT_EQ(Empty({WEIR_CUDA, -1}, {1}).Get(aoti_torch_get_device_index), 1);
    StreamGuard inner(0, nullptr);
    EXPECT_EQ(CurrentStream(0), nullptr);
  }
  EXPECT_EQ(sim_current_device(), 0);
  EXPECT_EQ(CurrentStream(0), outer.stream);
  EXPECT_EQ(CurrentStream(1), nullptr);
  std::thread([] { EXPECT_EQ(CurrentStream(0), nullptr); }).join();
}

TEST_F(Guards, ADeviceGuardRestoresTheDeviceOfItsCreationAndLeavesStreamsAlone) {
  OnNewStream outer(1);
  weir_aoti_guard guard = nullptr;
  ASSERT_OK(aoti_torch_create_cuda_guard(1, &guard));
  EXPECT_EQ(CurrentStream(-1), outer.stream);
  EXPECT_OK(aoti_torch_cuda_guard_set_index(guard, 0));
  EXPECT_REFUSED(aoti_torch_cuda_guard_set_index(guard, 7), "device");
  EXPECT_EQ(sim_current_device(), 0);
  EXPECT_EQ(CurrentStream(-1), nullptr);
  EXPECT_OK(aoti_torch_delete_cuda_guard(guard));
  EXPECT_EQ(sim_current_device(), 1);
}

TEST_F(Guards, MisuseIsRefusedAndChangesNothing) {
  weir_aoti_guard outer = nullptr;
  weir_aoti_guard inner = nullptr;
  ASSERT_OK(aoti_torch_create_cuda_stream_guard(nullptr, 0, &outer));
  EXPECT_REFUSED(aoti_torch_create_cuda_stream_guard(nullptr, 9, &inner), "device");
  EXPECT_REFUSED(aoti_torch_cuda_guard_set_index(outer, 1), "is a stream guard");
  ASSERT_OK(aoti_torch_create_cuda_guard(1, &inner));
  EXPECT_REFUSED(aoti_torch_delete_cuda_stream_guard(outer), "innermost");
  EXPECT_REFUSED(aoti_torch_delete_cuda_stream_guard(inner), "is a device guard");
  std::thread([&] { EXPECT_REFUSED(aoti_torch_delete_cuda_guard(inner), "innermost"); }).join();
  EXPECT_OK(aoti_torch_delete_cuda_guard(inner));
  EXPECT_REFUSED(aoti_torch_delete_cuda_guard(inner), "innermost");
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(outer));
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(nullptr));
  EXPECT_OK(aoti_torch_delete_cuda_guard(nullptr));
}

TEST_F(Guards, TensorsAndRawBlocksComeFromTheCurrentStream) {
  OnNewStream current(1);
  Tensor tensor = Empty(kGpu1, {8});
  void *raw = nullptr;
  ASSERT_OK(aoti_torch_cuda_caching_allocator_raw_alloc(100, &raw));
  for (void *pointer : {tensor.Data(), raw}) {
    weir_block_info block = WEIR_BLOCK_INFO_INIT;
    ASSERT_OK(weir_block_find(Allocator(), pointer, &block));
    EXPECT_EQ(block.device, DeviceAt(kGpu1));
    EXPECT_EQ(block.stream, current.stream);
  }
  EXPECT_OK(aoti_torch_cuda_caching_allocator_raw_delete(raw));
  EXPECT_REFUSED(aoti_torch_cuda_caching_allocator_raw_delete(raw), "raw_delete");
  EXPECT_OK(aoti_torch_cuda_caching_allocator_raw_alloc(0, &raw));
  EXPECT_EQ(raw, nullptr);
  EXPECT_OK(aoti_torch_cuda_caching_allocator_raw_delete(nullptr));
}

TEST_F(Streams, AWarmTensorCostsNoDriverCallAndIsReusedAtOnceOnItsStream) {
  OnNewStream current;
  sim_busy(0, current.stream);
  void *first = Empty(kGpu0, {1000}).Data();
  uint64_t calls = sim_count(SIM_ALL_DEVICES).calls;
  for (int i = 0; i < 100; i++) EXPECT_EQ(Empty(kGpu0, {1000}).Data(), first);
  EXPECT_EQ(sim_count(SIM_ALL_DEVICES).calls, calls);
}

TEST_F(Streams, DeletingNeverWaitsForABusyDevice) {
  void *stream = sim_stream_create(0);
  Tensor input = Counting(kGpu0, {256});
  sim_busy(0, stream);
  uint64_t waits = HostWaits();
  RunModel(std::move(input), stream).Delete();
  EXPECT_EQ(HostWaits(), waits);
  EXPECT_GT(sim_unfinished(0, stream), 1U);
  sim_stream_destroy(stream);
}

TEST_F(Streams, AThousandSynchronizedRunsStayWarmAndLeaveHandlesFlat) {
  void *stream = sim_stream_create(0);
  Tensor output = Empty(kGpu0, {256});
  uint64_t memory_calls = 0;
  size_t reserved = 0;
  for (int run = 0; run < 1000; run++) {
    output = RunModel(std::move(output), stream);
    sim_stream_synchronize(0, stream);
    ASSERT_EQ(weir_aoti_count_handles(), 1U);
    if (run != 2) continue;
    memory_calls = sim_count(0).memory_calls;
    reserved = weir_memory_reserved(DeviceAt(kGpu0));
  }
  EXPECT_EQ(sim_count(0).memory_calls, memory_calls);
  EXPECT_EQ(weir_memory_reserved(DeviceAt(kGpu0)), reserved);
  sim_stream_destroy(stream);
}

TEST_F(Streams, AnOutputMayBeDeletedAfterItsBusyStreamIsDestroyed) {
  void *stream = sim_stream_create(0);
  sim_busy(0, stream);
  Tensor output = RunModel(Empty(kGpu0, {256}), stream);
  sim_stream_destroy(stream);
  output.Delete();
  TrampleOnTwoStreams();  // the second has the dead stream's handle
}

TEST_F(Streams, AnInputFromAnotherStreamIsNotReusedWhileTheRunReadsIt) {
  void *stream = sim_stream_create(0);
  Tensor input = Counting(kGpu0, {256});
  Tensor kept;
  ASSERT_OK(aoti_torch_new_tensor_handle(input, kept.Out()));
  sim_busy(0, stream);
  Tensor output = RunModel(std::move(input), stream);
  sim_stream_destroy(stream);
  void *address = kept.Data();
  kept.Delete();
  EXPECT_NE(Empty(kGpu0, {256}).Data(), address);
  TrampleOnTwoStreams();
}

TEST_F(Streams, BothSidesOfACopyOnAnotherStreamAreHeldUntilItIsDone) {
  Tensor src = Counting(kGpu0, {256});
  Tensor dst = Empty(kGpu0, {256});
  {
    OnNewStream current;
    sim_busy(0, current.stream);
    ASSERT_OK(aoti_torch_copy_(dst, src, 0));
  }
  src.Delete();
  dst.Delete();
  TrampleOnTwoStreams();
}

TEST_F(Streams, ATensorIsHeldForItsOwnDevicesStreamInsideAnotherDevicesGuard) {
  Tensor tensor = Empty(kGpu0, {1 << 19});
  {
    OnNewStream outer(0);
    OnNewStream inner(1);
    sim_busy(0, outer.stream);
    Launch(tensor);
  }
  tensor.Delete();
  sim_synchronize(1);
  TrampleOnTwoStreams();
}

TEST_F(Streams, AnOutputThatALaterRunReadsIsHeldForThatRunToo) {
  void *stream = sim_stream_create(0);
  Tensor first = RunModel(Empty(kGpu0, {256}), stream);
  sim_stream_synchronize(0, stream);
  sim_busy(0, stream);
  Tensor second = RunModel(std::move(first), stream);
  TrampleOnTwoStreams();
  sim_stream_destroy(stream);
}

TEST_F(Streams, AWeightUsedOnManyShortLivedStreamsHoldsFewEvents) {
  Tensor weight = Counting(kGpu0, {256});
  for (int run = 0; run < 2000; run++) {
    OnNewStream current;
    Launch(Empty(kGpu0, {256}), &weight);
    sim_stream_synchronize(0, current.stream);
  }
  EXPECT_LT(sim_count(0).events, 500U);
}

TEST_F(Streams, DestroyingOneModelLeavesAnothersTensorsAndStreamIntact) {
  Tensor weight;
  void *stream = sim_stream_create(0);
  std::thread([&] {
    OnNewStream own;
    Tensor own_weight = Counting(kGpu0, {256});
    StreamGuard shared(0, stream);
    weight = Counting(kGpu0, {4});
  }).join();
  ASSERT_OK(weir_empty_cache(DeviceAt(kGpu0)));
  RunModel(Empty(kGpu0, {256}), stream).Delete();
  EXPECT_EQ(weight.Read(), (Values{0, 1, 2, 3}));
  sim_stream_destroy(stream);
}

TEST_F(Streams, ACloneMadeBeforeTheGuardIsReadyForTheRun) {
  Tensor clone;
  ASSERT_OK(aoti_torch_clone_preserve_strides(Counting(kGpu0, {3}), clone.Out()));
  OnNewStream current;
  EXPECT_EQ(clone.Read(), (Values{0, 1, 2}));
}

TEST_F(Streams, ACopyBetweenDevicesIsOrderedOnBothWithNoHostWait) {
  OnNewStream first(0);
  OnNewStream second(1);
  Tensor src = Counting(kGpu0, {4});
  Tensor dst = Empty(kGpu1, {4});
  sim_busy(0, first.stream);
  sim_busy(1, second.stream);
  uint64_t waits = HostWaits();
  ASSERT_OK(aoti_torch_zero_(dst));
  ASSERT_OK(aoti_torch_copy_(dst, src, 0));
  ASSERT_OK(aoti_torch_zero_(src));
  src.Delete();
  EXPECT_EQ(HostWaits(), waits);
  EXPECT_EQ(dst.Read(), (Values{0, 1, 2, 3}));
}

TEST_F(Streams, APinnedSourceMayBeDeletedAsSoonAsANonBlockingCopyReturns) {
  Tensor dst = Empty(kGpu0, {3});
  Tensor src = Reinterpret(Counting(kPinned, {5}), {{3}, {1}, 2});
  void *stream = sim_stream_create(0);
  sim_busy(0, stream);
  uint64_t waits = HostWaits();
  {
    StreamGuard guard(0, stream);
    ASSERT_OK(aoti_torch_copy_(dst, src, 1));
  }
  sim_stream_destroy(stream);
  src.Delete();
  EXPECT_EQ(HostWaits(), waits);
  Empty(kPinned, {5}).Write({9, 9, 9, 9, 9});
  sim_synchronize(0);
  EXPECT_EQ(dst.Read(), (Values{2, 3, 4}));
}

TEST_F(Streams, AnyOtherHostSourceMayBeOverwrittenAsSoonAsTheCopyReturns) {
  OnNewStream current;
  Tensor pinned = Empty(kPinned, {3});
  Tensor borrowed = Blob(pinned.Data(), kCpu, {3});
  Tensor pageable = Empty(kCpu, {3});
  for (auto [src, non_blocking] : {std::pair{&borrowed, 1}, {&pageable, 1}, {&pinned, 0}}) {
    Tensor dst = Empty(kGpu0, {3});
    src->Write({1, 2, 3});
    sim_busy(0, current.stream);
    ASSERT_OK(aoti_torch_copy_(dst, *src, non_blocking));
    src->Write({9, 9, 9});
    EXPECT_EQ(dst.Read(), (Values{1, 2, 3}));
  }
}

TEST_F(Streams, PinnedMemoryThatAKernelUsesIsNotReusedEarly) {
  Tensor pinned = Empty(kPinned, {256});
  void *address = pinned.Data();
  {
    OnNewStream current;
    sim_busy(0, current.stream);
    Launch(Empty(kGpu0, {256}), &pinned);
  }
  pinned.Delete();
  EXPECT_NE(Empty(kPinned, {256}).Data(), address);
}

// Queues a write of true, which happens only once somebody waits for the stream.
void SetLater(Place place, void *stream, void *flag) {
  ASSERT_OK(weir_fill(DeviceAt(place), stream, flag, 0, 1));
  sim_stream_synchronize(place.index, stream);
  sim_busy(place.index, stream);
  ASSERT_OK(weir_fill(DeviceAt(place), stream, flag, 1, 1));
}

TEST_F(Streams, ItemBoolWaitsForTheStreamWhereverTheTensorLives) {
  OnNewStream current(1);
  for (Place place : {kGpu1, kPinned}) {
    Tensor flag = Empty(place, {1}, kBool);
    SetLater(kGpu1, current.stream, flag.Data());
    EXPECT_TRUE(flag.Get(aoti_torch_item_bool));
  }
}

TEST_F(Streams, ItemBoolAsksTheDriverWhereABorrowedPointerIs) {
  OnNewStream first(0);
  OnNewStream second(1);
  for (Place actual : {kGpu1, kPinned}) {
    Tensor flag = Empty(actual, {1}, kBool);
    for (Place claimed : {kCpu, kGpu1}) {
      SetLater(kGpu1, second.stream, flag.Data());
      EXPECT_TRUE(Blob(flag.Data(), claimed, {}, kBool).Get(aoti_torch_item_bool));
    }
  }
  Tensor far = Empty(kGpu1, {1}, kBool);
  SetLater(kGpu1, second.stream, far.Data());
  EXPECT_TRUE(Blob(far.Data(), kGpu0, {}, kBool).Get(aoti_torch_item_bool));
  bool on_host = true;
  EXPECT_TRUE(Blob(&on_host, kGpu0, {}, kBool).Get(aoti_torch_item_bool));
}

void CaptureAndReplay(Tensor input, void *stream) {
  sim_synchronize(0);
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  Tensor output = RunModel(std::move(input), stream);
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  output.Delete();

  for (int replay = 0; replay < 3; replay++) {
    ASSERT_OK(weir_empty_cache(DeviceAt(kGpu0)));
    sim_graph_launch(0, stream, graph);
    TrampleOnTwoStreams();
    sim_synchronize(0);
  }
  ASSERT_OK(weir_empty_cache(DeviceAt(kGpu0)));
  EXPECT_GE(weir_memory_reserved(DeviceAt(kGpu0)), size_t{4} << 20);
  sim_graph_destroy(graph);
}

TEST_F(Graphs, ACapturedRunKeepsItsMemoryAndItsInputUntilTheGraphIsGone) {
  void *stream = sim_stream_create(0);
  CaptureAndReplay(Counting(kGpu0, {256}), stream);
  CaptureAndReplay(RunModel(Empty(kGpu0, {256}), stream), stream);
  sim_stream_destroy(stream);
}

TEST_F(Graphs, ARunMayBeCapturedInsideTheCallersOwnGuard) {
  void *stream = sim_stream_create(0);
  {
    StreamGuard outer(0, stream);
    Tensor input = Counting(kGpu0, {256});
    input.Data();
    ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
    RunModel(std::move(input), stream).Delete();
    void *graph = sim_capture_end(0, stream);
    ASSERT_NE(graph, nullptr);
    Tensor later = Counting(kGpu0, {256});
    std::vector<double> expected = later.Read();
    sim_graph_launch(0, stream, graph);
    {
      OnNewStream other;
      Trample();
    }
    EXPECT_EQ(later.Read(), expected);
    sim_graph_destroy(graph);
  }
  sim_stream_destroy(stream);
}

TEST_F(Graphs, CopiesWithinADeviceAndFromPinnedMemoryReplayOnNewData) {
  void *stream = sim_stream_create(0);
  Tensor pinned = Empty(kPinned, {6});
  Tensor output;
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  {
    StreamGuard guard(0, stream);
    Tensor row = Empty(kGpu0, {6});
    Tensor rows = Empty(kGpu0, {8, 6});
    ASSERT_OK(aoti_torch_copy_(row, pinned, 1));
    ASSERT_OK(aoti_torch_copy_(rows, row, 0));  // staged, were it not captured
    ASSERT_OK(aoti_torch_zero_(Reinterpret(rows, {{24}, {2}})));
    ASSERT_OK(aoti_torch_clone(Reinterpret(rows, {{6}, {1}, 42}), output.Out()));
  }
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  for (double x : {1, 10}) {
    pinned.Write({x, 2 * x, 3 * x, 4 * x, 5 * x, 6 * x});
    sim_graph_launch(0, stream, graph);
    sim_stream_synchronize(0, stream);
    EXPECT_EQ(output.Read(), (Values{0, 2 * x, 0, 4 * x, 0, 6 * x}));
  }
  sim_graph_destroy(graph);
  sim_stream_destroy(stream);
}

TEST_F(Graphs, WhatNeedsTheHostIsRefusedAndTheCaptureSurvives) {
  void *stream = sim_stream_create(0);
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  {
    StreamGuard guard(0, stream);
    Tensor gpu = Empty(kGpu0, {}, kBool);
    Tensor host = Empty(kCpu, {}, kBool);
    bool flag = false;
    uint64_t copies = DriverCopies();
    for (weir_aoti_error error :
         {aoti_torch_item_bool(gpu, &flag), aoti_torch_copy_(host, gpu, 0),
          aoti_torch_copy_(gpu, host, 1), aoti_torch_copy_(Empty(kGpu0, {}), gpu, 0)}) {
      EXPECT_FAILS(error, WEIR_AOTI_UNSUPPORTED, "captur");
    }
    EXPECT_EQ(DriverCopies(), copies);
  }
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  sim_graph_destroy(graph);
  sim_stream_destroy(stream);
}

TEST_F(Graphs, AFailedCaptureLeaksNothing) {
  void *stream = sim_stream_create(0);
  Tensor input = Empty(kGpu0, {256});
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  Tensor output = RunModel(std::move(input), stream);
  sim_capture_spoil(0, stream);
  EXPECT_EQ(sim_capture_end(0, stream), nullptr);
  sim_stream_destroy(stream);
}

}  // namespace
