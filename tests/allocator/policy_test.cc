// What the default policy costs, in bytes and in the simulated driver's counts, on the workloads
// that caching allocators find hard.
#include <algorithm>
#include <functional>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

// PyTorch's page, which is what a surviving block may pin there.
constexpr size_t kPage = 20 * kMiB;
// A few survivors lie in these, if they come while the cache is full of them.
constexpr size_t kLargeChunk = 128 * kMiB;

class Policy : public Weir {
 protected:
  void SetUp() override {}

  // With the settings that PyTorch's users get.
  void Begin(const std::string &driver, const std::string &settings = "", uint64_t seed = 1) {
    Start(driver, settings.empty() ? "handoff:all" : "handoff:all," + settings);
    random_.seed(seed);
  }

  size_t Between(size_t least, size_t most) { return least + random_() % (most - least + 1); }

  void Scratch(size_t count, size_t size, void *stream = nullptr) {
    std::vector<Block> blocks(count);
    for (Block &block : blocks) block = Alloc(size, stream);
    for (const Block &block : blocks) Free(Busy(block, stream));
  }

  // Replaces blocks at random. False at the first request that fails.
  bool Replace(std::vector<Block> &live, int turns, size_t least, size_t most) {
    for (int turn = 0; turn < turns; turn++) {
      Block &block = live[Between(0, live.size() - 1)];
      if (block.start) Free(block);
      void *pointer = nullptr;
      if (weir_alloc(gpu, Between(least, most), nullptr, &pointer)) return false;
      block = Claim(pointer);
      if (turn % 50 == 0) sim_synchronize(0);
    }
    return true;
  }

  // Makes a large block and a survivor in turn, and drops the large ones. Gives the survivors.
  size_t Comb(size_t total, size_t large, size_t survivor) {
    std::vector<Block> dropped(total / (large + survivor));
    for (Block &block : dropped) {
      block = Alloc(large);
      Alloc(survivor);
    }
    for (const Block &block : dropped) Free(Busy(block));
    return dropped.size();
  }

 private:
  std::mt19937_64 random_;
};

// ---- Blocks that outlive their neighbours ----

// The card is of full size, since chunks are small on a small one anyway.
class Survivors : public Policy, public testing::WithParamInterface<bool> {
 protected:
  void Prepare() {
    Begin("capacity:80G,pace:lagging,lag:8");
    if (GetParam()) Scratch(6, kGiB);
    sim_synchronize(0);
  }

  void ExpectTheRoomBack(size_t most_reserved) {
    OK(weir_empty_cache(gpu));
    EXPECT_LE(Reserved() / kMiB, most_reserved / kMiB);
    EXPECT_EQ(Driver().physical_bytes, Reserved());
    OK(Ask(80 * kGiB - most_reserved));
  }
};

INSTANTIATE_TEST_SUITE_P(, Survivors, testing::Bool(),
                         [](const auto &warm) { return warm.param ? "Warm" : "Cold"; });

TEST_P(Survivors, AmongLargeBlocksPinLittleMoreThanThemselves) {
  for (const size_t survivor : {kMiB + 1, 3 * kMiB, 7 * kMiB, 13 * kMiB, kPage}) {
    for (const size_t large : {45 * kMiB, 125 * kMiB}) {
      SCOPED_TRACE(std::to_string(survivor) + " among " + std::to_string(large));
      Prepare();
      const size_t live = Comb(5 * kGiB, large, survivor) * survivor;
      ExpectTheRoomBack(live + kPage + (GetParam() ? 2 * kLargeChunk : 0));
    }
  }
}

TEST_P(Survivors, OfASieveEachPinAboutAPage) {
  for (const size_t size : {2 * kMiB, 4 * kMiB, 10 * kMiB, kPage}) {
    SCOPED_TRACE(size);
    Prepare();
    std::vector<Block> blocks(5 * kGiB / size);
    for (Block &block : blocks) block = Alloc(size);
    const size_t stride = 4 * kPage / size;
    for (size_t i = 0; i < blocks.size(); i++) {
      if (i % stride) Free(Busy(blocks[i]));
    }
    ExpectTheRoomBack(blocks.size() / stride * kPage + (GetParam() ? 3 * kLargeChunk : 0));
  }
}

TEST_F(Policy, GuestsOfABusyStreamLeaveNoMarkAfterATrim) {
  const auto sieve = [&](bool keeps_up) {
    std::vector<Block> blocks(512);
    for (Block &block : blocks) {
      if (keeps_up) sim_synchronize(0);
      block = Alloc(8 * kMiB);
    }
    for (size_t i = 0; i < blocks.size(); i++) {
      if (i % 16) Free(blocks[i]);
    }
    OK(weir_empty_cache(gpu));
    const size_t reserved = Reserved();
    for (size_t i = 0; i < blocks.size(); i += 16) Free(blocks[i]);
    OK(weir_empty_cache(gpu));
    return reserved;
  };
  Begin("capacity:80G,pace:lagging,lag:100000");
  Scratch(32, kLargeChunk);
  EXPECT_LE(sieve(false), 3 * kGiB);
  Scratch(32, kLargeChunk);
  EXPECT_LE(sieve(true), kGiB);
}

// ---- Memory that is at hand ----

TEST_F(Policy, ASmallDeviceCanBeFilledWithBlocksOfRandomSizes) {
  Begin("capacity:1G");
  std::vector<Block> live;
  for (int turn = 0; turn < 10000; turn++) {
    const size_t size = Between(2, 17) * 2 * kMiB;
    while (weir_memory_allocated(gpu) + size > 950 * kMiB) {
      std::swap(live[Between(0, live.size() - 1)], live.back());
      Free(live.back());
      live.pop_back();
    }
    void *pointer = nullptr;
    ASSERT_EQ(weir_alloc(gpu, size, nullptr, &pointer), WEIR_OK) << weir_last_error();
    live.push_back(Claim(pointer));
  }
}

TEST_F(Policy, AFullDeviceServesMediumBlocksFromHolesInLargeChunks) {
  for (const char *settings : {"", "backing:plain", "moves:never"}) {
    for (const bool on_another_stream : {false, true}) {
      SCOPED_TRACE(settings);
      Begin("capacity:16G", settings);
      void *stream = on_another_stream ? Attached() : nullptr;
      std::vector<Block> holes(120);
      for (Block &hole : holes) hole = Alloc(kLargeChunk);
      for (Block &hole : holes) {
        Free(hole);
        Alloc(21 * kMiB);
        hole = Alloc(86 * kMiB);
        Alloc(21 * kMiB);
      }
      for (const Block &hole : holes) Free(hole);
      for (size_t i = 0; i < 10 * holes.size(); i++) Alloc(8 * kMiB, stream);
      EXPECT_EQ(weir_memory_allocated(gpu), holes.size() * 122 * kMiB);
    }
  }
}

TEST_F(Policy, AFixedPoolKeepsItsMemoryWhileTheDeviceHasRoom) {
  Begin("capacity:80G");
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.fixed = true;
  weir_pool *pool = nullptr;
  OK(weir_pool_create(gpu, &options, &pool));
  Free(Alloc(pool, 256 * kMiB));
  const uint64_t before = Driver().memory_calls;
  Free(Alloc(pool, 16 * kMiB));
  Free(Alloc(pool, 256 * kMiB));
  EXPECT_EQ(Driver().memory_calls, before);
}

// ---- Long runs ----

// Not silent: a new peak, or a rare choice of holes, still calls the driver.
TEST_F(Policy, ALongRunOfRandomLargeBlocksGoesQuiet) {
  for (const uint64_t seed : {1, 2, 3}) {
    Begin("capacity:24G", "", seed);
    std::vector<Block> live(30);
    uint64_t calls[4];
    for (uint64_t &made : calls) {
      const uint64_t before = Driver().memory_calls;
      ASSERT_TRUE(Replace(live, 3000, 200 * kMiB, 600 * kMiB));
      made = Driver().memory_calls - before;
    }
    EXPECT_LE(calls[2] + calls[3], (calls[0] + calls[1]) / 5) << seed;
    EXPECT_LE(Reserved(), weir_max_memory_allocated(gpu) * 5 / 4) << seed;
  }
}

TEST_F(Policy, StreamsThatTakeTurnsGoQuiet) {
  for (const char *pace : {"asked", "lagging,lag:8"}) {
    Begin(std::string("capacity:80G,pace:") + pace);
    void *streams[] = {Attached(), Attached(), Attached(), Attached()};
    const auto serve = [&] {
      const uint64_t before = Driver().calls;
      for (int turn = 1; turn <= 2000; turn++) {
        void *stream = streams[Between(0, 3)];
        Scratch(3, Between(32, 320) * kMiB, stream);
        if (turn % 4 == 0) sim_synchronize(0);
      }
      return Driver().calls - before;
    };
    const uint64_t early = serve();
    EXPECT_LE(serve(), early / 20) << pace;
    EXPECT_LE(Reserved(), 4 * weir_max_memory_allocated(gpu) * 11 / 10) << pace;
  }
}

TEST_F(Policy, OnceOneStreamLagsAnotherThatIsInUseKeepsItsMemoryToo) {
  Begin("capacity:80G,pace:lagging,lag:1000");
  void *lagging = Attached(), *finished = Attached();
  Scratch(1, 256 * kMiB, lagging);
  Scratch(1, 256 * kMiB, finished);
  sim_synchronize(0);
  Alloc(256 * kMiB, Attached());
  const uint64_t before = Driver().memory_calls;
  Alloc(256 * kMiB, finished);
  EXPECT_EQ(Driver().memory_calls, before);
}

// Expandable segments give each stream its own peak.
TEST_F(Policy, StreamsThatLagHoldNoMoreThanTheirOwnPeaksAndNobodyWaits) {
  for (const size_t count : {3, 6}) {
    for (const int lag : {8, 64}) {
      SCOPED_TRACE(std::to_string(count) + " streams, lag " + std::to_string(lag));
      Begin("capacity:80G,pace:lagging,lag:" + std::to_string(lag));
      std::vector<void *> streams(count);
      for (void *&stream : streams) stream = Attached();
      for (int turn = 0; turn < 1600; turn++) {
        void *stream = streams[Between(0, count - 1)];
        const size_t size = Between(32, 320) * kMiB;
        const Block blocks[] = {Alloc(size, stream), Alloc(size, stream), Alloc(size, stream)};
        for (const Block &block : blocks) Free(block);
      }
      EXPECT_LE(weir_max_memory_reserved(gpu) / kMiB, count * (3 * 320 + kPage / kMiB));
      EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
    }
  }
}

TEST_F(Policy, HugeTensorsCostAtMostTwiceWhatPlainAllocationsDo) {
  const auto cost = [&](const char *settings, size_t at_once) {
    Begin("capacity:80G", settings);
    Free(Alloc(kKiB));
    OK(weir_empty_cache(gpu));
    const double before = Driver().driver_us;
    for (size_t made = 0; made < 30; made += at_once) {
      Scratch(at_once, 5'000'000'000);
      OK(weir_empty_cache(gpu));
      EXPECT_EQ(Reserved(), 0U);
    }
    return Driver().driver_us - before;
  };
  for (const size_t at_once : {1, 10}) {
    const double plain = cost("backing:plain", at_once);
    ASSERT_EQ(sim_calls("cuMemAlloc"), 31U);
    EXPECT_LE(cost("", at_once), 2 * plain) << at_once;
  }
}

// ---- Cards ----

TEST_F(Policy, ALimitOrAnotherProcessPacksAsACardOfThatSizeDoes) {
  const auto run = [&] {
    Scratch(3, kGiB);
    Comb(3 * kGiB, 70 * kMiB, 3 * kMiB);
    std::vector<Block> live(24);
    const bool fits = Replace(live, 300, 2 * kMiB, 240 * kMiB);
    const size_t peak = weir_max_memory_reserved(gpu);
    OK(weir_empty_cache(gpu));
    return std::tuple(fits, peak, Reserved(), Stats().num_device_alloc, Stats().num_moves);
  };
  Begin("capacity:4G");
  const auto on_the_card = run();
  ASSERT_TRUE(std::get<0>(on_the_card));

  Begin("capacity:80G", "memory_limit:4G");
  EXPECT_EQ(run(), on_the_card) << "a limit";
  Begin("capacity:80G,held:76G");
  EXPECT_EQ(run(), on_the_card) << "another process";

  // A private pool reserves addresses in smaller steps, so it is compared with another.
  const auto run_in_pool = [&](const char *driver, size_t limit) {
    Begin(driver);
    weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
    options.limit = limit;
    const weir_route route = RouteOf(nullptr);
    OK(weir_route_begin(Pool(options), &route));
    return run();
  };
  const auto limited = run_in_pool("capacity:80G", 4 * kGiB);
  EXPECT_TRUE(std::get<0>(limited));
  EXPECT_EQ(limited, run_in_pool("capacity:4G", 0)) << "a pool's limit";
}

// The card's size decides the chunks', and so where every block lies. With finer steps than these,
// most seeds have a card that fails although a smaller one fits.
TEST_F(Policy, WhatFitsACardFitsEveryLargerOneInStepsOfFivePercent) {
  const auto fits = [&](uint64_t seed, size_t card) {
    Begin("capacity:" + std::to_string(card), "", seed);
    std::vector<void *> live(Between(30, 120));
    const size_t most = Between(32, 256) * kMiB;
    for (int turn = 0; turn < 500; turn++) {
      void *&block = live[Between(0, live.size() - 1)];
      OK(weir_free(allocator, block));
      const size_t bounds[] = {kMiB, kPage, kPage, most, most};
      if (weir_alloc(gpu, Between(1, bounds[Between(0, 4)]), nullptr, &block)) return false;
    }
    return true;
  };
  for (uint64_t seed = 1; seed <= 20; seed++) {
    ASSERT_TRUE(fits(seed, 80 * kGiB));
    const size_t peak = weir_max_memory_allocated(gpu);
    bool has_fitted = false;
    for (size_t card = peak; card < 2 * peak; card += card / 20) {
      const bool fits_this = fits(seed, RoundUp(card, kGranule));
      EXPECT_TRUE(fits_this || !has_fitted) << "seed " << seed << ", " << card / kMiB << " MiB";
      EXPECT_TRUE(fits_this || card < peak + peak / 5) << "seed " << seed;
      has_fitted |= fits_this;
    }
  }
}

// ---- The quick paths ----

class QuickPaths : public Policy {
 protected:
  void SetUp() override {
    Begin("capacity:8G");
    stream = Attached();
    pool = Pool();
  }

  // Compares the pool's and the device's stats with a count of its own, after every call.
  void ExpectExactStats(const std::function<Block(size_t)> &allocate) {
    const Block outside = Alloc(5 * kMiB);
    std::vector<Block> live(16);
    int64_t made = 0, small = 0, large = 0, requested = 0, peak = 0;
    const auto count = [&](Block block, int64_t sign) {
      int64_t &bytes = block.size > kMiB ? large : small;
      bytes += sign * static_cast<int64_t>(RoundUp(block.size, kUnit));
      requested += sign * static_cast<int64_t>(block.size);
      peak = std::max(peak, small + large);
    };
    for (int turn = 0; turn < 1500; turn++) {
      Block &block = live[Between(0, live.size() - 1)];
      if (block.start) {
        count(block, -1);
        Free(std::exchange(block, {}));
      } else {
        const size_t bounds[] = {kMiB, kPage, 10 * kPage};
        count(block = allocate(Between(1, bounds[Between(0, 2)])), 1);
        made++;
      }
      const weir_stats stats = StatsOf(pool);
      ASSERT_EQ(stats.allocation.all.allocated, made);
      ASSERT_EQ(stats.allocated_bytes.small_pool.current, small);
      ASSERT_EQ(stats.active_bytes.large_pool.current, large);
      ASSERT_EQ(stats.allocated_bytes.all.peak, peak);
      ASSERT_EQ(stats.requested_bytes.all.current, requested);
      ASSERT_EQ(weir_memory_allocated(gpu), small + large + outside.size);
      ASSERT_EQ(weir_check(allocator), WEIR_OK) << weir_last_error();
    }
  }

  void *stream = nullptr;
  weir_pool *pool = nullptr;
};

TEST_F(QuickPaths, APrivatePoolKeepsExactStats) {
  ExpectExactStats([&](size_t size) { return Alloc(pool, size, stream); });
}

TEST_F(QuickPaths, AStreamsRouteKeepsExactStatsAndLeavesOtherStreamsAlone) {
  const weir_route route = RouteOf(stream);
  OK(weir_route_begin(pool, &route));
  ExpectExactStats([&](size_t size) {
    Free(Alloc(size));
    return Alloc(size, stream);
  });
}

TEST_F(QuickPaths, APredicatesRouteKeepsExactStatsWhicheverWayItAnswers) {
  bool answer = false;
  weir_route route = WEIR_ROUTE_INIT;
  route.matches = [](void *user, void *) { return *static_cast<bool *>(user); };
  route.user = &answer;
  OK(weir_route_begin(pool, &route));
  ExpectExactStats([&](size_t size) {
    answer = false;
    Free(Alloc(size, stream));
    answer = true;
    return Alloc(size, stream);
  });
  OK(weir_route_end(pool));
}

TEST_F(QuickPaths, GuestsKeepExactStatsHoweverTheyAreFreed) {
  void *side = Attached();
  for (const bool is_private : {false, true}) {
    const auto allocate = [&](size_t size) {
      return is_private ? Alloc(pool, size, stream) : Alloc(size, stream);
    };
    const Block host = allocate(kGiB);
    Free(host);
    // Far more than the allowance in all, so each free must give its share back.
    for (int turn = 0; turn < 60; turn++) {
      const Block guest = allocate(3 * kMiB);
      ASSERT_TRUE(guest.Overlaps(host)) << turn;
      EXPECT_EQ(Stats().allocated_bytes.large_pool.current, 3 << 20);
      EXPECT_EQ(StatsOf(pool).allocated_bytes.large_pool.current, is_private ? 3 << 20 : 0);
      OK(weir_check(allocator));
      Free(turn % 3 ? guest : Share(guest, side));
      OK(weir_check(allocator));
      sim_synchronize(0);
    }
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(Stats().active_bytes.all.current + StatsOf(pool).active_bytes.all.current, 0);
  }
}

// Only the general path sees that a stream has joined a capture, or that a free was captured.
TEST_F(QuickPaths, ADeclaredCaptureTakesEveryRequestOffThem) {
  void *forked = Attached();
  weir_pool *routed = Pool();
  const size_t sizes[] = {kKiB, 3 * kMiB, 100 * kMiB};
  for (const size_t size : sizes) {
    for (void *each : {stream, forked}) {
      Free(Alloc(size, each));
      Free(Alloc(routed, size, each));
    }
  }
  const Block before = Alloc(kKiB, stream);
  sim_synchronize(0);
  const weir_route older = RouteOf(forked), route = RouteOf(stream);
  OK(weir_route_begin(routed, &older));
  OK(weir_capture_begin(pool, &route));
  OK(weir_route_end(routed));  // which must not reopen them
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  sim_stream_wait(0, forked, stream);
  for (const size_t size : sizes) {
    for (void *each : {stream, forked, stream, forked}) Churn(size, each);
  }
  Free(Busy(before, stream));
  sim_stream_wait(0, stream, forked);
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  OK(weir_capture_end(pool));
  EXPECT_EQ(StatsOf(pool).allocation.all.allocated, 12);
  EXPECT_FALSE(Alloc(kKiB, stream).Overlaps(before)) << "the graph still uses it";

  sim_graph_launch(0, stream, graph);
  sim_graph_destroy(graph);
  OK(weir_capture_release(pool));
  Free(Alloc(kKiB, stream));
  const uint64_t calls = Driver().calls;
  for (int turn = 0; turn < 10; turn++) Free(Alloc(kKiB, stream));
  EXPECT_EQ(Driver().calls, calls);
}

}  // namespace
