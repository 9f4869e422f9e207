// The stats of a running allocator, with PyTorch's meanings.
#include "tests/allocator/fixture.h"

namespace {

using Counting = Weir;

// Current, peak, allocated and freed, in a form that a failure prints.
std::string Figures(size_t current, size_t peak, size_t allocated, size_t freed) {
  return std::to_string(current) + " " + std::to_string(peak) + " " + std::to_string(allocated) +
         " " + std::to_string(freed);
}

#define EXPECT_STAT(stat, ...) \
  EXPECT_EQ(Figures(stat.current, stat.peak, stat.allocated, stat.freed), Figures(__VA_ARGS__))

TEST_F(Counting, EverythingIsZeroBeforeFirstUse) {
  const weir_stats stats = Stats();
  size_t index = 0;
  for (; const char *key = weir_stats_key(index); index++) {
    int64_t value = 1;
    OK(weir_stats_get(&stats, key, &value));
    EXPECT_EQ(value, std::string(key) == "max_split_size" ? -1 : 0) << key;
  }
  EXPECT_GE(index, 122U);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().context_activations, 0U);
}

TEST_F(Counting, BlocksAreRoundedAndSortedAtOneMiB) {
  const Block tiny = Alloc(1), edge = Alloc(kMiB);
  Free(Alloc(kMiB + 1));
  Free(tiny);
  const size_t small = kUnit + kMiB, large = kMiB + kUnit;
  const weir_stats stats = Stats();
  EXPECT_STAT(stats.allocation.all, 1, 3, 3, 2);
  EXPECT_STAT(stats.allocation.small_pool, 1, 2, 2, 1);
  EXPECT_STAT(stats.allocation.large_pool, 0, 1, 1, 1);
  EXPECT_STAT(stats.allocated_bytes.all, kMiB, small + large, small + large, kUnit + large);
  EXPECT_STAT(stats.allocated_bytes.small_pool, kMiB, small, small, kUnit);
  EXPECT_STAT(stats.active_bytes.large_pool, 0, large, large, large);
  EXPECT_STAT(stats.requested_bytes.all, kMiB, 2 * kMiB + 2, 2 * kMiB + 2, kMiB + 2);
  EXPECT_EQ(weir_memory_allocated(gpu), edge.size);
  EXPECT_EQ(weir_max_memory_allocated(gpu), small + large);
}

TEST_F(Counting, EachPeakHasItsOwnMoment) {
  Free(Alloc(3 * kMiB));
  for (int i = 0; i < 4; i++) Alloc(100);
  const weir_stats stats = Stats();
  EXPECT_EQ(stats.allocation.all.peak, 4);
  EXPECT_EQ(stats.allocated_bytes.all.peak, 3 << 20);
  EXPECT_EQ(stats.allocated_bytes.small_pool.peak, 4 * 512);
  EXPECT_EQ(stats.requested_bytes.small_pool.peak, 400);
}

TEST_F(Counting, APendingBlockIsActiveButNotAllocated) {
  void *side = Attached();
  Free(Share(Alloc(1000), side));
  const Block second = Alloc(100);
  weir_stats stats = Stats();
  EXPECT_STAT(stats.allocation.all, 1, 1, 2, 1);
  EXPECT_STAT(stats.allocated_bytes.all, 512, 1024, 1536, 1024);
  EXPECT_STAT(stats.active.all, 2, 2, 2, 0);
  EXPECT_STAT(stats.active_bytes.all, 1536, 1536, 1536, 0);
  EXPECT_STAT(stats.requested_bytes.all, 1100, 1100, 1100, 0);
  Free(second);
  OK(weir_empty_cache(gpu));
  stats = Stats();
  EXPECT_STAT(stats.active_bytes.all, 0, 1536, 1536, 1536);
  EXPECT_STAT(stats.requested_bytes.all, 0, 1100, 1100, 1100);
  EXPECT_EQ(stats.num_sync_all_streams, 1);
}

TEST_F(Counting, ReservedIsWhatTheDriverHolds) {
  for (const char *backing : {"backing:virtual", "backing:plain"}) {
    Start("", backing);
    const Block small = Alloc(100), large = Alloc(150 * kMiB);
    const size_t bytes = Driver().physical_bytes, count = Driver().handles + Driver().allocations;
    EXPECT_EQ(Reserved(), bytes);
    EXPECT_EQ(Stats().reserved_bytes.small_pool.current, 2 << 20);
    Free(small);
    Free(large);
    OK(weir_empty_cache(gpu));
    const weir_stats stats = Stats();
    EXPECT_STAT(stats.reserved_bytes.all, 0, bytes, bytes, bytes);
    EXPECT_STAT(stats.segment.all, 0, count, count, count);
    EXPECT_EQ(stats.num_device_alloc, static_cast<int64_t>(count));
    EXPECT_EQ(stats.num_device_free, static_cast<int64_t>(count));
    EXPECT_EQ(weir_max_memory_reserved(gpu), bytes);
    EXPECT_EQ(Driver().physical_bytes, 0U);
  }
}

TEST_F(Counting, InactiveSplitIsTheFreePartOfPlainSegments) {
  Start("", "backing:plain");
  const Block first = Alloc(kUnit);
  const size_t rest = Reserved() - kUnit;
  EXPECT_STAT(Stats().inactive_split.all, 1, 1, 1, 0);
  EXPECT_STAT(Stats().inactive_split_bytes.small_pool, rest, rest, rest, 0);
  const Block second = Alloc(kUnit);
  EXPECT_STAT(Stats().inactive_split_bytes.all, rest - kUnit, rest, rest, kUnit);
  Free(first);
  EXPECT_STAT(Stats().inactive_split.all, 2, 2, 2, 0);
  Free(second);
  EXPECT_STAT(Stats().inactive_split.all, 0, 2, 2, 2);
  EXPECT_STAT(Stats().inactive_split_bytes.all, 0, rest, rest + kUnit, rest + kUnit);
}

TEST_F(Counting, InactiveSplitLeavesVirtualMemoryOut) {
  Alloc(kUnit);
  EXPECT_STAT(Stats().inactive_split_bytes.all, 0, 0, 0, 0);
}

TEST_F(Counting, ResettingPeaksChangesNothingElse) {
  Alloc(1024);
  Free(Alloc(100 * kMiB));
  OK(weir_empty_cache(gpu));
  OK(weir_reset_peak_memory_stats(gpu));
  EXPECT_STAT(Stats().allocation.all, 1, 1, 2, 1);
  EXPECT_EQ(weir_max_memory_reserved(gpu), Reserved());
  Free(Alloc(512));
  EXPECT_EQ(weir_max_memory_allocated(gpu), 1536U);
}

TEST_F(Counting, ResettingSumsChangesNothingElse) {
  const Block kept = Alloc(1024);
  Free(Alloc(512));
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
  EXPECT_EQ(Stats().num_ooms, 1);
  EXPECT_EQ(Stats().num_alloc_retries, 1);
  OK(weir_reset_accumulated_memory_stats(gpu));
  const weir_stats stats = Stats();
  EXPECT_STAT(stats.allocated_bytes.all, 1024, 1536, 0, 0);
  EXPECT_STAT(stats.reserved_bytes.all, Reserved(), Reserved(), 0, 0);
  EXPECT_EQ(stats.num_ooms + stats.num_alloc_retries + stats.num_device_alloc, 0);
  Free(kept);
  EXPECT_STAT(Stats().allocated_bytes.all, 0, 1536, 0, 1024);
}

TEST_F(Counting, DevicesAreCountedApart) {
  weir_device *second = Device(WEIR_CUDA, 1);
  Alloc(4 * kMiB, nullptr, second);
  EXPECT_EQ(weir_memory_allocated(second), 4 * kMiB);
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Counting, APoolHasItsShareAndTheDevicesResets) {
  weir_pool *pool = Pool();
  Alloc(512);
  Alloc(pool, 1024);
  Free(Alloc(pool, 2048));
  EXPECT_STAT(StatsOf(pool).allocated_bytes.all, 1024, 3072, 3072, 2048);
  EXPECT_STAT(Stats().allocated_bytes.all, 1536, 3584, 3584, 2048);
  OK(weir_reset_peak_memory_stats(gpu));
  OK(weir_reset_accumulated_memory_stats(gpu));
  EXPECT_STAT(StatsOf(pool).allocated_bytes.all, 1024, 1024, 0, 0);
}

TEST_F(Counting, ReadingCallsNoDriver) {
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.name = "weights";
  Free(Share(Alloc(Pool(options), kMiB), Attached()));
  const uint64_t calls = Driver().calls;
  EXPECT_EQ(Stats().active.all.current, 1);
  EXPECT_GT(Reserved(), 0U);
  char *text = nullptr;
  OK(weir_prometheus(allocator, &text));
  EXPECT_PRED2(Holds, text, "cuda:0");
  EXPECT_PRED2(Holds, text, "weights");
  free(text);
  EXPECT_EQ(Driver().calls, calls);
}

TEST_F(Counting, AProgramBuiltForALaterReleaseKeepsItsOwnFields) {
  struct {
    weir_stats known;
    int64_t later;
  } grown = {WEIR_STATS_INIT, 42};
  grown.known.struct_size = sizeof grown;
  Alloc(1);
  OK(weir_memory_stats(gpu, &grown.known));
  EXPECT_EQ(grown.known.allocation.all.current, 1);
  EXPECT_EQ(grown.known.struct_size, sizeof grown);
  EXPECT_EQ(grown.later, 42);
}

}  // namespace
