// What other libraries and unusual drivers need of weir's memory.
#include <deque>
#include <random>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

using Neighbours = Weir;

// Values of CUpointer_attribute.
constexpr int kLegacyIpc = 10, kHandleTypes = 14, kRdma = 15;

bool Has(int attribute, const void *pointer) {
  unsigned value = 0;
  CallDriver("cuPointerGetAttribute", &value, attribute, pointer);
  return value;
}

TEST_F(Neighbours, MemoryIsFitForRdmaAndExportUnlessThatIsRefusedOrAbsent) {
  Block block = Alloc(30 * kMiB);
  EXPECT_TRUE(Has(kRdma, block) && Has(kHandleTypes, block));
  Start("", "rdma:false,exportable:false");
  block = Alloc(30 * kMiB);
  EXPECT_FALSE(Has(kRdma, block) || Has(kHandleTypes, block));
  for (const char *driver : {"rdma:absent", "rdma:broken"}) {
    Start(driver);
    block = Alloc(30 * kMiB);
    EXPECT_TRUE(!Has(kRdma, block) && Has(kHandleTypes, block)) << driver;
  }
}

TEST_F(Neighbours, OneFailureOfTheFirstMappingCostsNothing) {
  for (const int code : {600, kCudaOutOfMemory, kCudaUnknown}) {
    Start("");
    sim_fail("cuMemSetAccess", 1, code);
    const Block block = Alloc(30 * kMiB);
    EXPECT_TRUE(Has(kRdma, block) && Has(kHandleTypes, block)) << code;
  }
}

TEST_F(Neighbours, ADriverThatRefusesOnlyDescriptorsKeepsRdma) {
  // Both flags are tried twice, and then descriptors alone.
  sim_set_hook(
      [](const char *entry, void *) {
        if (entry == std::string("cuMemCreate") && sim_failures() < 3) sim_fail(entry, 1, 801);
      },
      nullptr);
  const Block block = Alloc(30 * kMiB);
  EXPECT_TRUE(Has(kRdma, block) && !Has(kHandleTypes, block));
}

TEST_F(Neighbours, AGrantThatNeedsAnIdleDeviceIsTriedAgainAfterAWait) {
  Start("grant_needs_idle:true");
  for (int round = 1; round <= 2; round++) {
    sim_busy(0, nullptr);
    EXPECT_FALSE(Has(kLegacyIpc, Alloc(100 * kMiB)));
    EXPECT_EQ(Driver().host_waits, round);
  }
  sim_fail_from("cuMemSetAccess", 1, 600);
  EXPECT_EQ(Ask(100 * kMiB), WEIR_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(Driver().allocations, 0U);
}

TEST_F(Neighbours, ADeviceWhosePageTablesTakeMemoryFillsAndEmpties) {
  Start("mapping_bytes:512K,mapping_waits:true");
  std::vector<void *> blocks;
  for (void *block = nullptr; !weir_alloc(gpu, 24 * kMiB, nullptr, &block);)
    blocks.push_back(block);
  EXPECT_GE(blocks.size(), 38U);
  for (void *block : blocks) OK(weir_free(allocator, block));
  OK(weir_empty_cache(gpu));
  Alloc(900 * kMiB);
}

TEST_F(Neighbours, AfterAChangeToPlainBackingNoBlockComesFromAVirtualHole) {
  void *stream = Attached();
  const std::vector<size_t> sizes = {kKiB, 3 * kMiB, 100 * kMiB};
  for (int round = 0; round < 3; round++) {
    for (const bool plain : {false, true}) {
      OK(weir_configure(allocator, plain ? "backing:plain" : "backing:auto"));
      for (const size_t size : sizes) {
        const Block block = Alloc(size, stream);
        EXPECT_EQ(Has(kLegacyIpc, block), plain) << size;
        Free(block);
      }
    }
  }
  EXPECT_LE(Driver().allocations, sizes.size());
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Neighbours, AGrantToAPeerCoversOldAndNewMemoryAndMakesNoContext) {
  const Block earlier = Alloc(30 * kMiB);
  OK(weir_grant_peer_access(gpu, Device(WEIR_CUDA, 1)));
  EXPECT_EQ(sim_count(1).context_activations, 0U);
  for (const Block block : {earlier, Alloc(kKiB)})
    EXPECT_TRUE(sim_accessible(1, block, block.size));
  Start("peers:false");
  FAILS(weir_grant_peer_access(gpu, Device(WEIR_CUDA, 1)), UNSUPPORTED, "cannot reach");
  EXPECT_FALSE(Has(kLegacyIpc, Alloc(kKiB)));
}

// ---- Work that weir has not been told of ----

TEST_F(Neighbours, UnderHandoffAllAReleaseWaitsForStreamsThatWereNeverSeen) {
  for (const bool under_pressure : {false, true}) {
    Start("", "handoff:all");
    weir_pool *other = Pool();
    Free(Busy(Alloc(600 * kMiB), Borrowed()));
    if (under_pressure) Alloc(other, 600 * kMiB);
    if (!under_pressure) OK(weir_empty_cache(gpu));
    EXPECT_EQ(sim_calls("cuCtxSynchronize"), 1U);
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(Reserved(), weir_memory_allocated(gpu));
  }
}

TEST_F(Neighbours, EmptyingAnEmptyCacheWaitsForNothing) {
  Start("", "handoff:all");
  Busy(Alloc(40 * kMiB));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().host_waits, 0U);
}

TEST_F(Neighbours, TheNullStreamOfTheCallersOwnContextCounts) {
  for (const bool green : {false, true}) {
    Start("");
    void *context = nullptr, *stream = Attached();
    if (green) sim_push_green_context(0);
    if (!green) CallDriver("cuCtxCreate", &context, 0U, 0);
    void *block = nullptr;
    OK(weir_alloc(gpu, 400 * kMiB, nullptr, &block));
    CallDriver("cuMemsetD8Async", block, '\0', 400 * kMiB, nullptr);
    OK(weir_free(allocator, block));
    EXPECT_NE(Alloc(400 * kMiB, stream).start, block);
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(Reserved(), weir_memory_allocated(gpu));
    sim_pop_context();
  }
}

TEST_F(Neighbours, NoEventOnAnUnusedNullStreamPutsABarrierBetweenBlockingStreams) {
  Start("", "handoff:all");
  void *first = sim_stream_create_blocking(0), *second = sim_stream_create_blocking(0);
  for (void *stream : {first, second}) OK(weir_stream_attach(gpu, stream));
  sim_busy(0, nullptr);
  Churn(100 * kMiB, first);
  Alloc(100 * kMiB, second);
  EXPECT_EQ(sim_calls("cuEventRecord"), 1U);  // on the first
}

// ---- Addresses ----

TEST_F(Neighbours, AFewBlocksLeaveMostAddressesToOthers) {
  for (const size_t gib : {30, 90, 330, 500, 2000}) {
    Start("capacity:80G,address_space:" + std::to_string(gib) + "G");
    for (const size_t size : {kKiB, 3 * kMiB, 100 * kMiB}) Alloc(size);
    EXPECT_LE(Driver().reserved_address_bytes, gib * kGiB / 7) << gib;
  }
}

TEST_F(Neighbours, WhereAddressesAreFewEachSizeInTurnCanHaveNearlyAll) {
  Start("capacity:64G,address_space:30G");
  for (const size_t size : {kGiB, 16 * kMiB, 13 * kGiB, 300 * kMiB, 26 * kGiB}) {
    std::vector<Block> blocks;
    while ((blocks.size() + 1) * size <= 26 * kGiB) blocks.push_back(Alloc(size));
    for (const Block block : blocks) Free(block);
  }
}

// ---- Pinned memory ----

TEST_F(Neighbours, PinnedBlocksThatKeepGrowingCostNoMoreThanAPowerOfTwo) {
  weir_device *pinned = Device(WEIR_PINNED);
  for (size_t size = 300 * kMiB; size < 500 * kMiB; size += kMiB) {
    Free(Alloc(size, nullptr, pinned));
    ASSERT_LE(Driver().pinned_bytes, 512 * kMiB);
  }
  EXPECT_LE(sim_calls("cuMemFreeHost"), 5U);
}

TEST_F(Neighbours, PinnedMemoryForNoStreamNeedsNoEventUntilOneIsRecorded) {
  weir_device *pinned = Device(WEIR_PINNED);
  sim_busy(0, nullptr);
  const Block first = Alloc(4 * kMiB, WEIR_NO_STREAM, pinned);
  Disclaim(first);
  OK(weir_free_on_stream(pinned, first, WEIR_NO_STREAM));
  const Block second = Alloc(4 * kMiB, WEIR_NO_STREAM, pinned);
  EXPECT_TRUE(second.Overlaps(first) && !sim_calls("cuEventRecord"));
  Free(Share(second, Attached()));
  const Block third = Alloc(4 * kMiB, WEIR_NO_STREAM, pinned);
  void *stream = Attached();
  Disclaim(Busy(third, stream));
  OK(weir_free_on_stream(pinned, third, stream));
  const Block fourth = Alloc(4 * kMiB, WEIR_NO_STREAM, pinned);
  EXPECT_FALSE(third.Overlaps(first) || fourth.Overlaps(first) || fourth.Overlaps(third));
  FAILS(Ask(kMiB, WEIR_NO_STREAM), ARGUMENT, "needs a stream");
}

TEST_F(Neighbours, NoPinnedMemoryIsFreedWhileAGpuIsCapturing) {
  weir_device *pinned = Device(WEIR_PINNED);
  Free(Alloc(100 * kMiB, WEIR_NO_STREAM, pinned));
  weir_pool *pool = Pool();
  const weir_route route = RouteOf(Attached());
  OK(weir_capture_begin(pool, &route));
  Free(Alloc(120 * kMiB, WEIR_NO_STREAM, pinned));
  EXPECT_EQ(sim_calls("cuMemFreeHost"), 0U);
  OK(weir_capture_end(pool));
  Alloc(140 * kMiB, WEIR_NO_STREAM, pinned);
  EXPECT_GT(sim_calls("cuMemFreeHost"), 0U);
}

TEST_F(Neighbours, ALoaderOfPinnedBatchesGoesQuiet) {
  weir_device *pinned = Device(WEIR_PINNED);
  std::mt19937 random(1);
  std::deque<Block> in_flight;
  uint64_t early = 0;
  for (int batch = 0; batch < 4000; batch++) {
    if (batch == 2000) early = sim_calls("cuMemFreeHost");
    in_flight.push_back(Alloc(20 * kMiB + random() % (60 * kMiB), nullptr, pinned));
    if (in_flight.size() <= 6) continue;
    Free(in_flight.front());
    in_flight.pop_front();
  }
  EXPECT_LE(early, 30U);
  EXPECT_LE(sim_calls("cuMemFreeHost") - early, 2U);
  EXPECT_LE(Driver().pinned_bytes, 7 * 128 * kMiB);
}

}  // namespace
