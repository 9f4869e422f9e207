// Host and pinned memory, plain backing, several GPUs, and the calls of weir/device.h.
#include <cstring>

#include "tests/allocator/fixture.h"

namespace {

using Devices = Weir;

TEST_F(Devices, HostMemoryIsUsableCachedAndNeedsNoDriver) {
  weir_device *host = Device(WEIR_HOST);
  const uint64_t calls = Driver().calls;
  void *no_stream = this;
  OK(weir_stream_attach(host, no_stream));
  const Block first = Alloc(3 * kMiB, no_stream, host);
  EXPECT_EQ(first.address() % 64, 0U);
  std::memset(first, 7, first.size);
  OK(weir_record_stream(host, first, no_stream));
  OK(weir_stream_retire(host, no_stream));
  Free(first);
  const Block second = Alloc(3 * kMiB, nullptr, host);
  EXPECT_EQ(second.start, first.start);
  Free(second);
  OK(weir_empty_cache(host));
  EXPECT_EQ(weir_memory_reserved(host), 0U);
  EXPECT_EQ(Driver().calls, calls);
}

TEST_F(Devices, HostMemoryDoesNotPileUpUnderGrowingRequests) {
  weir_device *host = Device(WEIR_HOST);
  for (size_t size = 4 * kMiB; size <= 128 * kMiB; size += 4 * kMiB) {
    Free(Alloc(size, nullptr, host));
  }
  EXPECT_LE(weir_max_memory_reserved(host), 4 * weir_max_memory_allocated(host));
}

TEST_F(Devices, TheHostWorksWhereTheDriverSeesNoGpu) {
  Stop();
  const weir_options options = Simulate("devices:0", "");
  OK(weir_create(&options, &allocator));
  FAILS(weir_device_get(allocator, WEIR_CUDA, 0, &gpu), NO_DRIVER, "CUDA");
  FAILS(weir_device_get(allocator, WEIR_PINNED, 0, &gpu), NO_DRIVER, "CUDA");
  Free(Alloc(kMiB, nullptr, Device(WEIR_HOST)));
}

TEST_F(Devices, PinnedMemoryIsNotRoundedToAPowerOfTwo) {
  weir_device *pinned = Device(WEIR_PINNED);
  const size_t size = std::min(8293 * kMiB, weir_device_describe(pinned)->capacity / 2 + kMiB);
  Alloc(size, nullptr, pinned);
  EXPECT_GE(Driver().pinned_bytes, size);
  EXPECT_LE(Driver().pinned_bytes, size + 2 * kMiB);
}

TEST_F(Devices, PinnedMemoryIsNotReusedEvenOnItsOwnStreamUntilFinished) {
  weir_device *pinned = Device(WEIR_PINNED);
  sim_set_device(1);
  for (void *stream : {static_cast<void *>(nullptr), kPerThread, Attached(1), Borrowed(1)}) {
    const Block first = Busy(Alloc(4 * kMiB, stream, pinned), stream, 1);
    Free(first);
    EXPECT_FALSE(Alloc(4 * kMiB, stream, pinned).Overlaps(first));
    sim_finish(1, stream);
    EXPECT_TRUE(Alloc(4 * kMiB, stream, pinned).Overlaps(first));
  }
  EXPECT_EQ(sim_count(0).context_activations, 0U);
}

TEST_F(Devices, ACopyOrAFillKeepsItsPinnedBlockFromReuse) {
  weir_device *pinned = Device(WEIR_PINNED);
  void *stream = Attached();
  const Block target = Alloc(kMiB, stream), source = Alloc(4 * kMiB, nullptr, pinned);
  const Block filled = Alloc(4 * kMiB, nullptr, pinned);
  const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(kMiB);
  OK(weir_copy(gpu, stream, target, source.start + kMiB, &shape));
  OK(weir_fill(gpu, stream, filled, 1, kKiB));
  Free(source);
  Free(filled);
  const Block next = Alloc(4 * kMiB, nullptr, pinned);
  EXPECT_FALSE(next.Overlaps(source) || next.Overlaps(filled));
}

TEST_F(Devices, PinnedMemoryAtItsLimitWaitsOnTheHost) {
  weir_device *pinned = Device(WEIR_PINNED);
  OK(weir_set_memory_limit(pinned, 4 * kMiB));
  void *stream = Attached();
  Free(Busy(Alloc(4 * kMiB, stream, pinned), stream));
  Alloc(4 * kMiB, stream, pinned);
  EXPECT_EQ(sim_unfinished(0, stream), 0U);
}

TEST_F(Devices, WithoutVirtualMemoryBackingIsPlain) {
  Start("vmm:false");
  Churn(600 * kMiB);
  Alloc(900 * kMiB);
  EXPECT_EQ(Driver().allocations, 1U);
  Start("vmm:false", "backing:virtual");
  FAILS(Ask(kMiB), UNSUPPORTED, "no virtual memory");
}

TEST_F(Devices, WhereVirtualMemoryNeverWorksBackingBecomesPlain) {
  for (const char *entry : {"cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    Start("");
    sim_fail_from(entry, 1, kCudaUnknown);
    Alloc(10 * kMiB);
    const uint64_t failures = sim_failures();
    Alloc(10 * kMiB);
    EXPECT_EQ(sim_failures(), failures) << entry;
    EXPECT_EQ(Driver().handles, 0U) << entry;
  }
}

TEST_F(Devices, OneBadMomentDoesNotEndVirtualBacking) {
  Alloc(10 * kMiB);
  sim_fail("cuMemMap", 1, kCudaUnknown);
  Alloc(100 * kMiB);
  const uint64_t handles = Driver().handles;
  Alloc(200 * kMiB);
  EXPECT_GT(Driver().handles, handles);
}

TEST_F(Devices, VirtualBackingThatWasDemandedFailsWithTheCause) {
  Start("", "backing:virtual");
  sim_fail_from("cuMemMap", 2, kCudaUnknown);
  FAILS(Ask(600 * kMiB), DRIVER, "cuMemMap");
  EXPECT_EQ(Driver().physical_bytes, 0U);
}

TEST_F(Devices, ABrokenRdmaFlagIsDropped) {
  Start("rdma:broken");
  Alloc(10 * kMiB);
  EXPECT_EQ(Driver().allocations, 0U);
  EXPECT_EQ(Driver().mappings, Driver().handles);
  EXPECT_EQ(Driver().physical_bytes, Reserved());
}

TEST_F(Devices, OneThatNobodyUsesGetsNoContext) {
  weir_device *second = Device(WEIR_CUDA, 1);
  Free(Alloc(10 * kMiB, Attached(1), second));
  for (weir_device *each : {gpu, second}) OK(weir_empty_cache(each));
  Stop();
  EXPECT_EQ(sim_count(0).context_activations, 0U);
}

TEST_F(Devices, PeerAccessCoversOldNewAndMovedMemory) {
  for (const char *backing : {"backing:virtual", "backing:plain"}) {
    Start("", backing);
    const Block small = Alloc(kKiB), hole = Alloc(400 * kMiB), old = Alloc(64 * kMiB);
    EXPECT_FALSE(sim_accessible(1, old, old.size));
    OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
    OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
    Free(hole);
    for (const Block &block : {small, old, Alloc(800 * kMiB)}) {
      EXPECT_TRUE(sim_accessible(1, block, block.size)) << backing;
    }
  }
}

TEST_F(Devices, ThatCannotBePeersSaySo) {
  Start("peers:false");
  OK(weir_enable_peer_access(gpu, gpu));
  FAILS(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)), UNSUPPORTED, "");
  FAILS(weir_enable_peer_access(gpu, Device(WEIR_HOST)), UNSUPPORTED, "host:0 cannot be a peer");
  Alloc(kMiB);
}

TEST_F(Devices, BytesTravelThroughTwoGpusInStreamOrder) {
  Start("real_memory:true,capacity:64M");
  weir_device *second = Device(WEIR_CUDA, 1);
  void *here = Attached(), *there = Attached(1);
  const Block near = Alloc(8, here), far = Alloc(8, there, second);
  OK(weir_fill(gpu, here, near, 'x', 8));
  weir_copy_shape rows = WEIR_COPY_SHAPE_INIT(2);
  rows.height = 2;
  rows.src_pitch = 2;
  rows.dst_pitch = 4;
  OK(weir_copy(gpu, here, near, "abcd", &rows));
  OK(weir_stream_wait_for(second, there, gpu, here));
  const weir_copy_shape whole = WEIR_COPY_SHAPE_INIT(8);
  OK(weir_copy(second, there, far, near, &whole));
  const Block result = Alloc(8, there, Device(WEIR_PINNED));
  OK(weir_copy(second, there, result, far, &whole));
  OK(weir_stream_wait_for(Device(WEIR_HOST), nullptr, second, there));
  EXPECT_EQ(std::string(result.start, 8), "abxxcdxx");
}

TEST_F(Devices, ACopyWithABadShapeIsRefused) {
  char bytes[16] = {};
  weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(0);
  OK(weir_copy(gpu, nullptr, nullptr, nullptr, &shape));
  shape.width = shape.height = shape.src_pitch = 2;
  for (const size_t pitch : {size_t{1}, SIZE_MAX}) {
    shape.dst_pitch = pitch;
    FAILS(weir_copy(Device(WEIR_HOST), nullptr, bytes, bytes + 8, &shape), ARGUMENT, "pitch");
  }
}

TEST_F(Devices, PointersAndStreamsKnowTheirs) {
  weir_device *second = Device(WEIR_CUDA, 1), *found = nullptr;
  for (weir_device *device : {second, Device(WEIR_PINNED), Device(WEIR_HOST)}) {
    OK(weir_locate(allocator, Alloc(kKiB, nullptr, device).start + 1, &found));
    EXPECT_EQ(found, device);
  }
  OK(weir_stream_device(gpu, Borrowed(1), &found));
  EXPECT_EQ(found, second);
  OK(weir_stream_device(gpu, nullptr, &found));
  EXPECT_EQ(found, gpu);
}

TEST_F(Devices, OneCanBeMadeCurrentForAWhile) {
  weir_device *second = Device(WEIR_CUDA, 1), *current = nullptr;
  OK(weir_device_push(second));
  OK(weir_device_current(allocator, WEIR_CUDA, &current));
  EXPECT_EQ(current, second);
  OK(weir_device_pop(second));
  OK(weir_device_current(allocator, WEIR_CUDA, &current));
  EXPECT_EQ(current, gpu);
  EXPECT_EQ(sim_context_depth(), 0);
}

TEST_F(Devices, AvailableMemoryLeavesTheCacheOut) {
  Free(Alloc(100 * kMiB));
  size_t available = 0;
  OK(weir_device_available(gpu, &available));
  EXPECT_EQ(available, kGiB - Reserved());
}

}  // namespace
