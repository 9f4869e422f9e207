// What the CUDA and pinned tables do beyond the common contract.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "tests/allocator/backend/fixture.h"

namespace {

const char *withheld = "";  // how the names begin that Withholding lacks

CUresult Withholding(const char *name, void **out, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *found) {
  auto real = reinterpret_cast<PFN_cuGetProcAddress_v12000>(sim_entry());
  return real(strncmp(name, withheld, strlen(withheld)) ? name : "cuMissing", out, version, flags,
              found);
}

sim_function Without(const char *names) {
  withheld = names;
  return reinterpret_cast<sim_function>(Withholding);
}

class Cuda : public BackendTest {
 protected:
  void SetUp() override { Open(cuda_backend); }

  weir_stream_traits Describe(void *stream) {
    weir_stream_traits traits{};
    EXPECT_OK(table->stream_describe(context, 0, stream, &traits));
    return traits;
  }

  int DeviceOf(void *stream) {
    int device = 7;
    EXPECT_OK(table->stream_device(context, stream, &device));
    return device;
  }

  static uint64_t CopyCalls() { return sim_calls("cuMemcpyAsync") + sim_calls("cuMemcpy3DAsync"); }

  uint64_t CallsToCopy(char *memory, weir_copy_shape shape) {
    uint64_t before = CopyCalls();
    EXPECT_OK(table->copy(context, 0, nullptr, memory + kMiB, memory, &shape));
    return CopyCalls() - before;
  }

  struct Mapping {
    void *address = nullptr;
    uint64_t chunk = 0;
  };

  Mapping Map(int device, uint64_t peers, unsigned flags = 0) {
    Mapping m;
    EXPECT_OK(table->reserve(context, device, 2 * kMiB, &m.address));
    EXPECT_OK(table->chunk_create(context, device, 2 * kMiB, flags, &m.chunk));
    EXPECT_OK(table->map(context, device, m.address, 2 * kMiB, m.chunk));
    granted = table->grant(context, device, m.address, 2 * kMiB, peers);
    return m;
  }

  void Unmap(int device, Mapping m) {
    EXPECT_OK(table->unmap(context, device, m.address, 2 * kMiB));
    EXPECT_OK(table->chunk_release(context, device, m.chunk));
    EXPECT_OK(table->unreserve(context, device, m.address, 2 * kMiB));
  }

  weir_status granted = WEIR_OK;
};

// ---- Loading ----

TEST_F(Cuda, CreatingAContextCallsNoDriver) {
  Create(cuda_backend, "");
  EXPECT_EQ(sim_count(SIM_ALL_DEVICES).calls, 0U);
}

TEST_F(Cuda, AnUnusableDriverSaysWhy) {
  const std::pair<int, const char *> cases[] = {{CUDA_ERROR_NO_DEVICE, "no device"},
                                                {CUDA_ERROR_STUB_LIBRARY, "stub"},
                                                {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "not match"},
                                                {CUDA_ERROR_NOT_INITIALIZED, "child"},
                                                {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN (999)"}};
  for (const auto &[code, cause] : cases) {
    Create(cuda_backend, "");
    sim_fail("cuInit", 1, code);
    EXPECT_EQ(table->count(context, &device_count), WEIR_ERROR_NO_DRIVER);
    EXPECT_PRED2(Holds, weir_last_error(), cause);
    EXPECT_EQ(device_count, 0);
  }
}

TEST_F(Cuda, AMissingRequiredFunctionIsNamed) {
  Create(cuda_backend, "", Without("cuStreamGetId"));
  EXPECT_EQ(table->count(context, &device_count), WEIR_ERROR_NO_DRIVER);
  EXPECT_PRED2(Holds, weir_last_error(), "cuStreamGetId");
}

TEST_F(Cuda, OptionalFunctionsMayBeMissingOrRefuse) {
  unsigned char handle[64] = {};
  void *memory = nullptr;
  Open(cuda_backend, "", Without("cuIpc"));
  EXPECT_EQ(table->ipc_export(context, 0, memory, handle), WEIR_ERROR_UNSUPPORTED);
  EXPECT_EQ(table->ipc_open(context, 0, handle, &memory), WEIR_ERROR_UNSUPPORTED);
  EXPECT_EQ(table->ipc_close(context, 0, memory), WEIR_ERROR_UNSUPPORTED);
  Open(cuda_backend, "", Without("cuUserObject"));
  EXPECT_EQ(table->capture_watch(context, 0, nullptr, nullptr, nullptr), WEIR_ERROR_UNSUPPORTED);
  sim_fail("cuIpcGetMemHandle", 1, CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(table->ipc_export(context, 0, memory, handle), WEIR_ERROR_UNSUPPORTED);
}

TEST_F(Cuda, GranularityIsAssumedIfItNeedsAContextAndZeroIfUnsupported) {
  for (auto [code, granularity] : {std::pair{CUDA_ERROR_INVALID_CONTEXT, 2 * kMiB},
                                   std::pair{CUDA_ERROR_NOT_SUPPORTED, size_t{0}}}) {
    weir_device_traits traits{};
    sim_fail("cuMemGetAllocationGranularity", 1, code);
    ASSERT_OK(table->describe(context, 0, &traits));
    EXPECT_EQ(traits.granularity, granularity);
  }
}

// ---- Contexts ----

TEST_F(Cuda, OnlyTheDeviceInUseGetsAContext) {
  Free(Allocate(kMiB, 1), kMiB, 1);
  EXPECT_EQ(sim_count(0).context_activations, 0U);
  EXPECT_EQ(sim_count(1).context_references, 1U);
}

TEST_F(Cuda, PushAndPopChangeTheCurrentDevice) {
  int device = 7;
  ASSERT_OK(table->current(context, &device));
  EXPECT_EQ(device, -1);
  ASSERT_OK(table->push(context, 1));
  ASSERT_OK(table->current(context, &device));
  EXPECT_EQ(device, 1);
  ASSERT_OK(table->pop(context, 1));
  EXPECT_EQ(sim_context_depth(), 0);
}

TEST_F(Cuda, TheCaptureModeIsRestoredEvenIfTheFirstTryFails) {
  void *exchange = nullptr;
  reinterpret_cast<PFN_cuGetProcAddress_v12000>(sim_entry())("cuThreadExchangeStreamCaptureMode",
                                                             &exchange, 10010, 0, nullptr);
  Finish();
  for (int nth : {2, 99}) {
    sim_fail("cuThreadExchangeStreamCaptureMode", nth, CUDA_ERROR_UNKNOWN);
    Finish();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    reinterpret_cast<PFN_cuThreadExchangeStreamCaptureMode_v10010>(exchange)(&mode);
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }
}

TEST_F(Cuda, ARecordInTheCurrentContextTakesTwoDriverCalls) {
  void *event = nullptr;
  sim_set_device(0);
  ASSERT_OK(table->event_create(context, 0, &event));
  uint64_t before = sim_count(0).calls;
  ASSERT_OK(table->event_record(context, 0, event, nullptr));
  EXPECT_EQ(sim_count(0).calls - before, 2U);
  ASSERT_OK(table->event_destroy(context, 0, event));
}

// ---- Streams ----

TEST_F(Cuda, SpecialHandlesAreToldApart) {
  EXPECT_TRUE(Describe(nullptr).is_default);
  EXPECT_TRUE(Describe(CU_STREAM_LEGACY).is_default);
  EXPECT_FALSE(Describe(CU_STREAM_LEGACY).thread_bound);
  EXPECT_TRUE(Describe(CU_STREAM_PER_THREAD).thread_bound);
  EXPECT_FALSE(Describe(CU_STREAM_PER_THREAD).is_default);
  weir_stream_traits plain = Describe(sim_stream_create(0));
  EXPECT_FALSE(plain.is_default || plain.thread_bound || plain.capturing || plain.barred);
}

TEST_F(Cuda, ARecycledHandleHasANewId) {
  uint64_t first = 0;
  uint64_t second = 0;
  void *stream = sim_stream_create(0);
  ASSERT_OK(table->stream_id(context, 0, stream, &first));
  sim_stream_destroy(stream);
  ASSERT_EQ(sim_stream_create(0), stream);
  ASSERT_OK(table->stream_id(context, 0, stream, &second));
  EXPECT_NE(first, second);
}

TEST_F(Cuda, DescribingStreamsLeavesACaptureIntact) {
  void *origin = sim_stream_create_blocking(0);
  void *forked = sim_stream_create(0);
  ASSERT_TRUE(sim_capture_begin(0, origin, SIM_CAPTURE_GLOBAL));
  sim_stream_wait(0, forked, origin);
  EXPECT_TRUE(Describe(origin).capturing);
  EXPECT_NE(Describe(origin).capture, 0U);
  EXPECT_EQ(Describe(forked).capture, Describe(origin).capture);
  EXPECT_TRUE(Describe(nullptr).barred);
  EXPECT_FALSE(Describe(nullptr).capturing);
  EXPECT_EQ(DeviceOf(origin), 0);
  sim_stream_wait(0, origin, forked);
  void *graph = sim_capture_end(0, origin);
  ASSERT_NE(graph, nullptr);
  sim_graph_destroy(graph);
}

TEST_F(Cuda, AnInvalidatedCaptureIsStillCapturing) {
  void *stream = sim_stream_create(0);
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  sim_capture_spoil(0, stream);
  EXPECT_TRUE(Describe(stream).capturing);
  EXPECT_EQ(table->capture_watch(context, 0, stream, nullptr, nullptr), WEIR_ERROR_DRIVER);
  EXPECT_EQ(sim_capture_end(0, stream), nullptr);
  EXPECT_FALSE(Describe(stream).capturing);
}

TEST_F(Cuda, ASpecialHandlesDeviceIsTheCurrentOneElseAnActiveOne) {
  EXPECT_EQ(DeviceOf(nullptr), -1);
  EXPECT_EQ(sim_count(SIM_ALL_DEVICES).context_activations, 0U);
  void *stream = sim_stream_create(1);
  EXPECT_EQ(DeviceOf(CU_STREAM_LEGACY), 1);
  sim_set_device(0);
  EXPECT_EQ(DeviceOf(CU_STREAM_PER_THREAD), 0);
  EXPECT_EQ(DeviceOf(stream), 1);
  Finish(1);  // now the table knows that context
  EXPECT_EQ(DeviceOf(stream), 1);
  EXPECT_EQ(sim_current_device(), 0);
}

TEST_F(Cuda, EventsFollowTheirStreamAndOrderAnother) {
  void *producer = sim_stream_create(0);
  void *consumer = sim_stream_create(1);
  void *event = nullptr;
  bool event_done = true;
  bool consumer_done = true;
  sim_busy(0, producer);
  ASSERT_OK(table->event_create(context, 0, &event));
  ASSERT_OK(table->event_record(context, 0, event, producer));
  ASSERT_OK(table->stream_wait(context, 1, consumer, event));
  ASSERT_OK(table->event_query(context, 0, event, &event_done));
  ASSERT_OK(table->stream_query(context, 1, consumer, &consumer_done));
  EXPECT_FALSE(event_done || consumer_done);
  ASSERT_OK(table->stream_synchronize(context, 1, consumer));
  ASSERT_OK(table->event_query(context, 0, event, &event_done));
  ASSERT_OK(table->stream_query(context, 1, consumer, &consumer_done));
  EXPECT_TRUE(event_done && consumer_done);
  ASSERT_OK(table->event_destroy(context, 0, event));
}

TEST_F(Cuda, AQueryErrorIsNeverCompletion) {
  void *event = nullptr;
  ASSERT_OK(table->event_create(context, 0, &event));
  for (int code : {4, 226, 700, 702, 714, 719, 721, 810, 911, 999}) {
    weir_status expected = code == 999 ? WEIR_ERROR_DRIVER : WEIR_ERROR_DEVICE_LOST;
    bool event_done = true;
    bool stream_done = true;
    sim_fail("cuEventQuery", 1, code);
    EXPECT_EQ(table->event_query(context, 0, event, &event_done), expected) << code;
    sim_set_sticky_error(0, 0);
    sim_fail("cuStreamQuery", 1, code);
    EXPECT_EQ(table->stream_query(context, 0, nullptr, &stream_done), expected) << code;
    sim_set_sticky_error(0, 0);
    EXPECT_FALSE(event_done || stream_done);
    EXPECT_EQ(sim_context_depth(), 0) << code;
  }
  ASSERT_OK(table->event_destroy(context, 0, event));
}

// ---- Graphs ----

void Count(void *calls) { ++*static_cast<std::atomic<int> *>(calls); }

TEST_F(Cuda, AWatchEndsWithItsGraphAndAFailedOneTellsNobody) {
  std::atomic<int> failed_calls{0};
  std::atomic<int> calls{0};
  void *stream = sim_stream_create(0);
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  for (const char *entry : {"cuUserObjectCreate", "cuGraphRetainUserObject"}) {
    sim_fail(entry, 1, CUDA_ERROR_UNKNOWN);
    EXPECT_EQ(table->capture_watch(context, 0, stream, Count, &failed_calls), WEIR_ERROR_DRIVER);
  }
  ASSERT_OK(table->capture_watch(context, 0, stream, Count, &calls));
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  EXPECT_EQ(calls, 0);
  sim_graph_destroy(graph);
  sim_synchronize(0);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(failed_calls, 0);
}

// ---- Memory ----

TEST_F(Cuda, GrantOpensAMappingToItsPeersAlone) {
  Open(cuda_backend, "devices:3");
  Mapping mapping = Map(1, 1 << 2);
  EXPECT_OK(granted);
  EXPECT_FALSE(sim_accessible(0, mapping.address, 2 * kMiB));
  EXPECT_TRUE(sim_accessible(1, mapping.address, 2 * kMiB));
  EXPECT_TRUE(sim_accessible(2, mapping.address, 2 * kMiB));
  Unmap(1, mapping);
}

TEST_F(Cuda, EnablePeerOpensPlainMemoryOneWayAndMayRepeat) {
  char *on_first = Allocate(kMiB, 0);
  char *on_second = Allocate(kMiB, 1);
  ASSERT_OK(table->enable_peer(context, 0, 1));
  ASSERT_OK(table->enable_peer(context, 0, 1));
  EXPECT_TRUE(sim_accessible(1, on_first, kMiB));
  EXPECT_FALSE(sim_accessible(0, on_second, kMiB));
  Free(on_first, kMiB, 0);
  Free(on_second, kMiB, 1);
  Open(cuda_backend, "peers:false");
  EXPECT_EQ(table->enable_peer(context, 0, 1), WEIR_ERROR_UNSUPPORTED);
  EXPECT_STREQ(weir_last_error(), "cuda:1 cannot reach the memory of cuda:0");
}

// The broken driver shows whether the flag was set, since it then refuses access.
TEST_F(Cuda, TheRdmaFlagIsSetOnlyIfAskedForAndAdvertised) {
  Open(cuda_backend, "rdma:absent");
  Unmap(0, Map(0, 0, WEIR_CHUNK_RDMA));
  EXPECT_OK(granted);
  Open(cuda_backend, "rdma:broken");
  Unmap(0, Map(0, 0));
  EXPECT_OK(granted);
  Unmap(0, Map(0, 0, WEIR_CHUNK_RDMA));
  EXPECT_EQ(granted, WEIR_ERROR_DRIVER);
}

TEST_F(Cuda, AnotherProcessOpensExportedMemoryAndOpensNest) {
  Open(cuda_backend, "real_memory:false");
  char *memory = Allocate(kMiB);
  unsigned char handle[64];
  ASSERT_OK(table->ipc_export(context, 0, memory, handle));
  auto open_twice = [&] {
    table = nullptr;  // the parent's
    Open(cuda_backend, "real_memory:false");
    void *first = nullptr;
    void *second = nullptr;
    EXPECT_OK(table->ipc_open(context, 0, handle, &first));
    EXPECT_OK(table->ipc_open(context, 0, handle, &second));
    EXPECT_OK(table->ipc_close(context, 0, second));
    EXPECT_TRUE(sim_accessible(0, first, kMiB));
    EXPECT_OK(table->ipc_close(context, 0, first));
    EXPECT_FALSE(sim_accessible(0, first, kMiB));
    _exit(HasFailure());
  };
  EXPECT_EXIT(open_twice(), testing::ExitedWithCode(0), "");
  Free(memory, kMiB);
}

// ---- Copies ----

TEST_F(Cuda, CopiesTakeAsFewCallsAsTheirShapeAllows) {
  constexpr size_t kSize = sizeof(weir_copy_shape);
  char *memory = Allocate(2 * kMiB);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 10, 20, 30, 10, 200, 10, 200}), 1U);
  EXPECT_EQ(sim_calls("cuMemcpy3DAsync"), 0U);  // that was one run
  EXPECT_EQ(CallsToCopy(memory, {kSize, 4, 1000, 1, 8, 8000, 4, 4000}), 1U);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 10, 20, 30, 11, 231, 12, 264}), 1U);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 10, 20, 30, 10, 207, 10, 209}), 1U);
  // Slices that are no whole number of rows: one call for each of the shorter axis.
  EXPECT_EQ(CallsToCopy(memory, {kSize, 10, 20, 3, 11, 223, 12, 245}), 3U);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 10, 2, 30, 11, 23, 12, 25}), 2U);
  Free(memory, 2 * kMiB);
}

TEST_F(Cuda, ARejectedPitchFallsBackToRows) {
  char *memory = Allocate(2 * kMiB);
  memcpy(memory, "ab.cd...ef.gh", 14);
  memset(memory + kMiB, '-', 16);
  sim_fail_from("cuMemcpy3DAsync", 1, CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(CallsToCopy(memory, {sizeof(weir_copy_shape), 2, 2, 2, 4, 8, 3, 8}), 1U + 4U);
  Finish();
  EXPECT_EQ(std::string(memory + kMiB, 16), "ab--cd--ef--gh--");
  Free(memory, 2 * kMiB);
}

TEST_F(Cuda, APitchBeyondTheDevicesLimitIsNeverTried) {
  constexpr size_t kPitch = size_t{3} << 30;
  Open(cuda_backend, "capacity:16G,real_memory:false");
  char *memory = Allocate(3 * kPitch);
  constexpr size_t kSize = sizeof(weir_copy_shape);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 4, 3, 1, kPitch, 3 * kPitch, 4, 12}), 3U);
  EXPECT_EQ(CallsToCopy(memory, {kSize, 4, 2, 3, 8, kPitch + 4, 4, 8}), 3U);
  Free(memory, 3 * kPitch);
}

TEST_F(Cuda, VirtualMemoryIsCopiedBetweenDevicesThatAreNotPeers) {
  Open(cuda_backend, "peers:false");
  Mapping from = Map(0, 0);
  Mapping to = Map(1, 0);
  memcpy(from.address, "abcd", 5);
  weir_copy_shape run = WEIR_COPY_SHAPE_INIT(5);
  weir_copy_shape rows = {sizeof rows, 1, 2, 1, 1, 2, 3, 6};
  ASSERT_OK(table->copy(context, 0, nullptr, to.address, from.address, &run));
  ASSERT_OK(table->copy(context, 0, nullptr, to.address, from.address, &rows));
  Finish();
  EXPECT_STREQ(static_cast<char *>(to.address), "adcd");
  Unmap(0, from);
  Unmap(1, to);
}

// ---- Pinned memory ----

using Pinned = BackendTest;

TEST_F(Pinned, UsesAContextThatIsActiveAlreadyAndKeepsToIt) {
  Open(pinned_backend);
  sim_stream_create(1);
  char *memory = Allocate(kMiB);
  EXPECT_EQ(sim_count(0).context_activations, 0U);
  sim_set_device(0);
  EXPECT_TRUE(sim_accessible(0, memory, kMiB));
  Free(Allocate(kMiB), kMiB);
  EXPECT_EQ(sim_count(1).pinned_bytes, kMiB);
  Free(memory, kMiB);
}

TEST_F(Pinned, IsNotTakenForDeviceMemory) {
  Open(pinned_backend);
  void *cuda = nullptr;
  int device = 7;
  ASSERT_OK(cuda_context_create(sim_entry(), &cuda));
  ASSERT_OK(cuda_backend.count(cuda, &device));
  char *memory = Allocate(kMiB);
  ASSERT_OK(cuda_backend.locate(cuda, memory, &device));
  EXPECT_EQ(device, -1);
  cuda_backend.destroy(cuda);
  Free(memory, kMiB);
}

}  // namespace
