// Private pools, routes and saved layouts.
#include <thread>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

class Pools : public Weir {
 protected:
  static size_t Allocated(weir_pool *pool) { return StatsOf(pool).allocated_bytes.all.current; }
  static size_t Footprint(weir_pool *pool) { return StatsOf(pool).reserved_bytes.all.current; }
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
};

TEST_F(Pools, KeepTheirMemoryApart) {
  weir_pool *first = Pool(), *second = Pool();
  EXPECT_NE(weir_pool_id(first), weir_pool_id(second));
  EXPECT_NE(weir_pool_id(first), 0U);
  const Block cached = Alloc(first, 10 * kMiB);
  Free(cached);
  EXPECT_FALSE(Alloc(second, 10 * kMiB).Overlaps(cached));
  EXPECT_FALSE(Alloc(10 * kMiB).Overlaps(cached));
  EXPECT_TRUE(Alloc(first, 10 * kMiB).Overlaps(cached));
}

TEST_F(Pools, AreEmptiedByEmptyCacheWhileTheyLive) {
  weir_pool *pool = Pool();
  Free(Busy(Alloc(pool, 100 * kMiB)));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().physical_bytes + Driver().reservations, 0U);
  Alloc(pool, kMiB);
}

TEST_F(Pools, CanBeTrimmedAlone) {
  weir_pool *pool = Pool();
  Churn(100 * kMiB);
  const size_t others = Reserved();
  Free(Busy(Alloc(pool, 400 * kMiB)));
  OK(weir_pool_trim(pool, 200 * kMiB));
  EXPECT_LE(Footprint(pool), 200 * kMiB);
  EXPECT_GT(Footprint(pool), 0U);
  EXPECT_EQ(Reserved() - Footprint(pool), others);
}

TEST_F(Pools, StayWithinTheirLimitsAndLeaveOthersAlone) {
  for (const weir_backing backing : {WEIR_BACKING_VIRTUAL, WEIR_BACKING_PLAIN}) {
    Start("");
    options.backing = backing;
    options.limit = 100 * kMiB;
    weir_pool *pool = Pool(options);
    Churn(100 * kMiB);
    const size_t others = Reserved();
    void *busy = Attached(), *out = nullptr;
    Free(Busy(Alloc(pool, 60 * kMiB, busy), busy));
    Alloc(pool, 90 * kMiB);
    FAILS(weir_pool_alloc(pool, 20 * kMiB, 0, nullptr, &out), OUT_OF_MEMORY, "limit of 100.00 MiB");
    EXPECT_LE(StatsOf(pool).reserved_bytes.all.peak, 100 << 20);
    EXPECT_EQ(StatsOf(pool).num_ooms, 1);
    EXPECT_EQ(Reserved() - Footprint(pool), others);
    EXPECT_EQ(Driver().allocations > 0, backing == WEIR_BACKING_PLAIN);
  }
}

TEST_F(Pools, GiveUpIdleMemoryBeforeAnotherFails) {
  weir_pool *virtual_pool = Pool();
  options.backing = WEIR_BACKING_PLAIN;
  weir_pool *plain_pool = Pool(options);
  for (int round = 0; round < 2; round++) {
    Free(Busy(Alloc(virtual_pool, 800 * kMiB)));
    Free(Busy(Alloc(plain_pool, 800 * kMiB)));
    Churn(800 * kMiB);
  }
  EXPECT_EQ(Stats().num_ooms, 0);
}

TEST_F(Pools, TakeMoreAddressSpaceAsTheyGrow) {
  Start("capacity:80G");
  weir_pool *pool = Pool();
  Alloc(pool, 2 * kMiB);
  EXPECT_LT(Driver().reserved_address_bytes, 80 * kGiB);
  for (int block = 0; block < 70; block++) Alloc(pool, kGiB);
  EXPECT_EQ(Driver().allocations, 0U);
}

TEST_F(Pools, ThatAreFixedNeverMoveAChunk) {
  options.fixed = true;
  weir_pool *pool = Pool(options);
  const Block hole = Alloc(pool, 400 * kMiB);
  Alloc(pool, 64 * kMiB);
  Free(hole);
  Alloc(pool, 800 * kMiB);
  EXPECT_EQ(Stats().num_moves, 0);
  EXPECT_EQ(sim_calls("cuMemMap"), sim_calls("cuMemCreate"));
}

TEST_F(Pools, ThatAreUnsplitStartEachBlockAtItsOwnSegment) {
  options.unsplit = true;
  weir_pool *pool = Pool(options);
  Free(Alloc(pool, 10 * kMiB));
  for (const size_t size : {kKiB, kKiB, 3 * kMiB, 3 * kMiB}) {
    weir_ipc_handle handle;
    OK(weir_export(allocator, Alloc(pool, size), &handle));
    EXPECT_EQ(handle.offset, 0U);
  }
  EXPECT_EQ(StatsOf(pool).inactive_split.all.current, 0);
  void *out = nullptr;
  FAILS(weir_pool_alloc(pool, kKiB, kMiB, nullptr, &out), BAD_ALIGNMENT, "unsplit");
}

TEST_F(Pools, CanTakeSegmentsFromTheCaller) {
  static struct Source {
    void *stream;
    size_t held;
  } source;
  source = {};
  options.segment_alloc = [](void *, size_t size, void *stream) -> void * {
    if (source.held) return nullptr;
    source = {stream, size};
    return &source + kGiB;
  };
  options.segment_free = [](void *, void *pointer, size_t size) {
    EXPECT_EQ(pointer, &source + kGiB);
    source.held -= size;
  };
  weir_pool *pool = Pool(options);
  void *stream = Attached(), *first = nullptr, *second = nullptr;
  OK(weir_pool_alloc(pool, 3 * kMiB, 0, stream, &first));
  EXPECT_EQ(source.stream, stream);
  EXPECT_EQ(source.held, Footprint(pool));
  FAILS(weir_pool_alloc(pool, 19 * kMiB, 0, stream, &second), OUT_OF_MEMORY, "");
  OK(weir_free(allocator, first));
  OK(weir_pool_destroy(pool));
  EXPECT_EQ(source.held, 0U);
  EXPECT_EQ(Driver().peak_physical_bytes, 0U);
}

TEST_F(Pools, WithInconsistentOptionsAreRefused) {
  Start("vmm:false");
  weir_pool *pool = nullptr;
  options.backing = static_cast<weir_backing>(3);
  FAILS(weir_pool_create(gpu, &options, &pool), ARGUMENT, "backing");
  options.backing = WEIR_BACKING_VIRTUAL;
  FAILS(weir_pool_create(gpu, &options, &pool), UNSUPPORTED, "virtual");
  options.unsplit = true;
  FAILS(weir_pool_create(gpu, &options, &pool), ARGUMENT, "plain");
  options.segment_free = [](void *, void *, size_t) {};
  FAILS(weir_pool_create(gpu, &options, &pool), ARGUMENT, "go together");
}

TEST_F(Pools, LeaveTheirLiveBlocksValidWhenDestroyed) {
  weir_pool *pool = Pool();
  const Block block = Alloc(pool, 10 * kMiB);
  OK(weir_pool_destroy(pool));
  OK(weir_empty_cache(gpu));
  Free(Busy(block));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().physical_bytes + Driver().reservations, 0U);
}

TEST_F(Pools, ARouteByStreamTakesThatStreamAloneUntilItEnds) {
  weir_pool *pool = Pool();
  void *routed = Attached();
  Free(Alloc(kMiB, routed));
  const weir_route route = RouteOf(routed);
  OK(weir_route_begin(pool, &route));
  FAILS(weir_pool_destroy(pool), BUSY, "route");
  Alloc(kKiB, routed);
  Alloc(2 * kKiB);
  Alloc(Pool(), 4 * kKiB, routed);
  OK(weir_route_end(pool));
  Alloc(8 * kKiB, routed);
  EXPECT_EQ(Allocated(pool), kKiB);
  FAILS(weir_route_end(pool), ARGUMENT, "no open route");
}

TEST_F(Pools, ARouteForTheDefaultStreamTakesBothOfItsNames) {
  for (void *name : {static_cast<void *>(nullptr), kLegacy}) {
    weir_pool *pool = Pool();
    const weir_route route = RouteOf(name);
    OK(weir_route_begin(pool, &route));
    Alloc(kKiB, nullptr);
    Alloc(kKiB, kLegacy);
    EXPECT_EQ(Allocated(pool), 2 * kKiB);
  }
}

TEST_F(Pools, ARouteForThePerThreadStreamTakesOneThread) {
  weir_pool *pool = Pool();
  const weir_route route = RouteOf(kPerThread);
  OK(weir_route_begin(pool, &route));
  Alloc(kKiB, kPerThread);
  std::thread([&] { Alloc(2 * kKiB, kPerThread); }).join();
  EXPECT_EQ(Allocated(pool), kKiB);
}

TEST_F(Pools, ATokenEndsItsOwnRouteOrCaptureWhateverBeganLater) {
  weir_pool *pool = Pool();
  weir_route routes[] = {RouteOf(Attached()), RouteOf(Attached()), RouteOf(Attached())};
  for (weir_route &route : routes) {
    route.token = &route;
    OK(&route == &routes[1] ? weir_capture_begin(pool, &route) : weir_route_begin(pool, &route));
  }
  FAILS(weir_route_end_by_token(pool, nullptr), ARGUMENT, "");
  FAILS(weir_route_end_by_token(Pool(), &routes[0]), ARGUMENT, "with that token");
  for (size_t ended = 0; ended < 3; ended++) {
    OK(weir_route_end_by_token(pool, &routes[ended]));
    FAILS(weir_route_end_by_token(pool, &routes[ended]), ARGUMENT, "with that token");
    for (size_t i = 0; i < 3; i++) {
      const Block block = Alloc(kKiB, routes[i].stream);
      EXPECT_EQ(Allocated(pool), i > ended ? kKiB : 0) << ended << ", " << i;
      Free(block);
    }
  }
  OK(weir_capture_release(pool));
  OK(weir_pool_destroy(pool));
}

TEST_F(Pools, TheNewestRouteThatMatchesWins) {
  weir_pool *older = Pool(), *newer = Pool();
  void *special = Borrowed();
  weir_route route = WEIR_ROUTE_INIT;
  route.user = gpu;
  route.matches = [](void *device, void *) {  // no lock is held
    return weir_memory_limit(static_cast<weir_device *>(device)) == 0;
  };
  OK(weir_route_begin(older, &route));
  route.user = special;
  route.matches = [](void *wanted, void *stream) { return stream == wanted; };
  OK(weir_route_begin(newer, &route));
  Alloc(kKiB, special);
  Alloc(2 * kKiB);
  OK(weir_route_end(newer));
  Alloc(4 * kKiB, special);
  EXPECT_EQ(Allocated(newer), kKiB);
  EXPECT_EQ(Allocated(older), 6 * kKiB);
}

class SavedLayout : public Pools {
 protected:
  void SetUp() override {
    Start("");
    pool = Pool();
    stream = Attached();
    const Block gap = Alloc(pool, 6 * kMiB, stream);
    blocks = {Alloc(pool, 5 * kMiB + 1, stream), Alloc(pool, 100, stream), Alloc(pool, 3 * kMiB)};
    Free(gap);
    OK(weir_pool_save(pool, &saved));
  }

  void TearDown() override {
    weir_snapshot_destroy(saved);
    Stop();
  }

  weir_pool *pool = nullptr;
  void *stream = nullptr;
  std::vector<Block> blocks;
  weir_snapshot *saved = nullptr;
};

TEST_F(SavedLayout, ComesBackAtTheSameAddressesOnTheSameStreams) {
  const size_t allocated = Allocated(pool);
  Free(blocks[0]);
  Free(blocks[1]);
  Disclaim(Alloc(pool, 9 * kMiB, stream));
  OK(weir_pool_restore(pool, saved));
  EXPECT_EQ(Allocated(pool), allocated);
  for (const Block &block : blocks) {
    weir_block_info found = WEIR_BLOCK_INFO_INIT;
    OK(weir_block_find(allocator, block, &found));
    EXPECT_EQ(found.base, block.start);
    EXPECT_EQ(found.requested, block.size);
    EXPECT_EQ(found.stream, &block == &blocks[2] ? nullptr : stream);
    Free(block);
  }
  EXPECT_EQ(Allocated(pool), 0U);
}

TEST_F(SavedLayout, WaitsForOtherStreamsWorkOnItsAddresses) {
  void *other = Attached();
  Free(Share(blocks[0], other));
  OK(weir_pool_restore(pool, saved));
  Claim(blocks[0], stream);
  EXPECT_EQ(Stats().active.all.current, 3);
}

TEST_F(SavedLayout, WhoseMemoryHasLeftChangesNothing) {
  Free(blocks[1]);
  OK(weir_empty_cache(gpu));
  Alloc(pool, 2 * kMiB);
  const size_t allocated = Allocated(pool);
  FAILS(weir_pool_restore(pool, saved), ARGUMENT, "no longer in the pool");
  EXPECT_EQ(Allocated(pool), allocated);
}

TEST_F(SavedLayout, OfAnotherPoolIsRefused) {
  FAILS(weir_pool_restore(Pool(), saved), ARGUMENT, "not one that this pool saved");
}

TEST_F(SavedLayout, IsNotRestoredDuringACaptureOrUnderAnotherPoolsGraph) {
  weir_pool *other = Pool();
  void *capturing = Attached();
  const weir_route route = RouteOf(capturing);
  OK(weir_capture_begin(other, &route));
  ASSERT_TRUE(sim_capture_begin(0, capturing, SIM_CAPTURE_GLOBAL));
  Free(Share(blocks[0], capturing));
  FAILS(weir_pool_restore(pool, saved), BUSY, "capture is open");
  sim_graph_destroy(sim_capture_end(0, capturing));
  OK(weir_capture_end(other));
  FAILS(weir_pool_restore(pool, saved), BUSY, "another pool's graph");
}

}  // namespace
