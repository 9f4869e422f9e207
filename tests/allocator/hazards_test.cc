// Rare orders of events that random programs seldom reach.
#include <array>

#include "tests/allocator/fixture.h"

namespace {

using Hazards = Weir;

TEST_F(Hazards, AnAliasThatBeginsAndEndsWithOneChunkNeverServesItsBytesTwice) {
  Start("capacity:32M");  // where each chunk is a granule
  const size_t quarter = kMiB / 4;
  const Block before = Alloc(17 * quarter), middle = Alloc(5 * quarter),
              after = Alloc(18 * quarter);
  Alloc(2 * kMiB);
  const Block apart = Alloc(2 * kMiB);
  Alloc(2 * kMiB);
  OK(weir_set_memory_limit(gpu, Reserved()));
  Free(before);
  Free(after);
  Free(Alloc(35 * quarter));
  ASSERT_EQ(Stats().num_moves, 6);
  Free(middle);
  Free(apart);
  Alloc(46 * quarter);
}

TEST_F(Hazards, RestoringOverPartOfAPendingBlockWaitsForItsUses) {
  weir_pool *pool = Pool();
  void *owner = Attached(), *user = Attached();
  Free(Alloc(pool, 8 * kMiB, user));
  const Block saved_block = Alloc(pool, 2 * kMiB, user);
  weir_snapshot *saved = nullptr;
  OK(weir_pool_save(pool, &saved));
  Free(saved_block);
  sim_synchronize(0);
  const Block wide = Alloc(pool, 8 * kMiB, owner);
  ASSERT_TRUE(wide.Overlaps(saved_block));
  sim_finish(0, owner);
  Free(Share(wide, user));
  OK(weir_pool_restore(pool, saved));
  weir_snapshot_destroy(saved);
  EXPECT_TRUE(Alloc(pool, 6 * kMiB, owner).Overlaps(wide));
}

TEST_F(Hazards, ARestoreThatCouldNotWaitFreesNothing) {
  Start("capacity:32M");  // where a block fills its chunk
  weir_pool *pool = Pool();
  void *owner = Attached(), *eventless = Attached(), *captured = Borrowed();
  const Block first = Alloc(pool, 2 * kMiB, owner);
  weir_snapshot *saved = nullptr;
  OK(weir_pool_save(pool, &saved));
  Free(first);
  sim_synchronize(0);
  ASSERT_TRUE(Alloc(pool, 2 * kMiB, eventless).Overlaps(first));
  sim_fail("cuEventRecord", 1, 999);
  OK(weir_stream_retire(gpu, eventless));
  ASSERT_TRUE(sim_capture_begin(0, captured, SIM_CAPTURE_RELAXED));
  Free(Alloc(kKiB, captured));
  FAILS(weir_pool_restore(pool, saved), BUSY, "capture");
  EXPECT_EQ(weir_memory_allocated(gpu), 2 * kMiB);
  sim_graph_destroy(sim_capture_end(0, captured));
  weir_snapshot_destroy(saved);
}

TEST_F(Hazards, ARestoreWhoseAliasHasGoneFreesNothing) {
  Start("", "slack:0");
  weir_pool *pool = Pool();
  const auto stitch = [&](int hole) {
    std::array<Block, 4> blocks;
    for (Block &block : blocks) block = Alloc(pool, 40 * kMiB);
    Free(blocks[hole]);
    Free(blocks[hole + 2]);
    const int64_t moves = Stats().num_moves;
    const std::array live = {blocks[1 - hole], blocks[3 - hole], Alloc(pool, 80 * kMiB)};
    EXPECT_GT(Stats().num_moves, moves);
    return live;
  };
  const auto old = stitch(0);
  weir_snapshot *saved = nullptr;
  OK(weir_pool_save(pool, &saved));
  for (const Block &block : old) Free(block);
  OK(weir_empty_cache(gpu));
  const auto live = stitch(1);
  FAILS(weir_pool_restore(pool, saved), ARGUMENT, "no longer");
  weir_snapshot_destroy(saved);
  for (const Block &block : live) Free(block);
  EXPECT_EQ(weir_memory_allocated(gpu), 0U);
}

TEST_F(Hazards, ARestoreNeverSplitsASegmentOfAnUnsplitPool) {
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.unsplit = true;
  weir_pool *pool = Pool(options);
  const Block old = Alloc(pool, 6 * kMiB);
  weir_snapshot *saved = nullptr;
  OK(weir_pool_save(pool, &saved));
  Free(old);
  OK(weir_pool_trim(pool, 0));
  const Block longer = Alloc(pool, 8 * kMiB);
  ASSERT_TRUE(longer.Overlaps(old));
  Free(longer);
  FAILS(weir_pool_restore(pool, saved), ARGUMENT, "no longer");
  weir_snapshot_destroy(saved);
}

TEST_F(Hazards, EmptyCacheEndsAlthoughAStreamKeepsReusingItsBlock) {
  struct Rival {
    Weir *test;
    void *stream;
    int turns;
  } rival = {this, Attached(), 0};
  Churn(4 * kMiB, rival.stream);
  sim_set_hook(
      [](const char *entry, void *context) {
        auto *busy = static_cast<Rival *>(context);
        if (std::string(entry) != "cuEventSynchronize" || ++busy->turns > 100) return;
        busy->test->Churn(4 * kMiB, busy->stream);
      },
      &rival);
  OK(weir_empty_cache(gpu));
  sim_set_hook(nullptr, nullptr);
  EXPECT_EQ(rival.turns, 1);
}

TEST_F(Hazards, AFreeLeavesAloneAStreamWhoseCaptureMayBeBeginning) {
  void *stream = Borrowed();
  const Block block = Alloc(kKiB, stream);
  weir_pool *pool = Pool();
  weir_route route = WEIR_ROUTE_INIT;
  route.stream = stream;
  OK(weir_capture_begin(pool, &route));
  const auto touches = [] { return sim_calls("cuStreamGetId") + sim_calls("cuEventRecord"); };
  const uint64_t before = touches();
  Free(block);
  EXPECT_EQ(touches(), before);
  OK(weir_capture_end(pool));
}

}  // namespace
