// Moving chunks, waiting for other streams, and running out of memory.
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

class Packing : public Weir {
 protected:
  // Leaves 512 MiB free in holes of 128 MiB between live blocks, with work still queued on them.
  void Perforate(void *stream) {
    std::vector<Block> holes;
    for (int i = 0; i < 4; i++) {
      holes.push_back(Alloc(128 * kMiB, stream));
      Alloc(64 * kMiB, stream);
    }
    for (const Block &hole : holes) Free(Busy(hole, stream));
  }

  // Each block is handed to a stream that runs `lag` blocks behind. Returns the peak reserved.
  size_t Pipeline(const char *settings, size_t lag) {
    Start("capacity:8G", settings);
    void *consumer = Attached();
    for (size_t turn = 0; turn < 20; turn++) {
      Free(Share(Alloc(100 * kMiB), consumer));
      if (turn >= lag) sim_finish_some(0, consumer, 2);
    }
    EXPECT_EQ(Driver().host_waits, 0U);
    EXPECT_EQ(Stats().num_stream_waits, static_cast<int64_t>(Driver().stream_waits));
    return weir_max_memory_reserved(gpu);
  }
};

TEST_F(Packing, ASmallBlockDoesNotPinAHugeFreedOne) {
  Free(Alloc(800 * kMiB));
  Alloc(20 * kMiB);
  Alloc(900 * kMiB);
  EXPECT_EQ(Stats().num_ooms, 0);
}

TEST_F(Packing, ANearlyFullLoopSettlesDown) {
  Alloc(700 * kMiB);
  const auto step = [&] {
    const Block early = Alloc(100 * kMiB), small = Alloc(kKiB);
    Free(early);
    Churn(270 * kMiB);
    Free(small);
  };
  for (int turn = 0; turn < 3; turn++) step();
  const uint64_t calls = Driver().memory_calls;
  for (int turn = 0; turn < 50; turn++) step();
  EXPECT_EQ(Driver().memory_calls, calls);
}

TEST_F(Packing, OnlyTheShortfallIsReclaimed) {
  Start("", "backing:plain");
  std::vector<Block> cached(9);
  for (Block &block : cached) block = Alloc(100 * kMiB);
  for (const Block &block : cached) Free(block);
  Alloc(200 * kMiB);
  EXPECT_LE(Stats().reserved_bytes.all.freed, 200 << 20);
}

TEST_F(Packing, IdleChunksMoveRatherThanGrowAndNeedNoWaitOnTheirOwnStream) {
  Start("capacity:8G");
  Perforate(nullptr);
  const size_t reserved = Reserved();
  Alloc(384 * kMiB);
  EXPECT_GT(Stats().num_moves, 0);
  EXPECT_LE(Reserved(), reserved + 128 * kMiB);
  EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
}

TEST_F(Packing, AMovedChunkStaysWithItsStreamUntilTheOldWorkIsFinished) {
  Start("capacity:8G");
  void *stream = Attached();
  Perforate(stream);
  const Block moved = Alloc(321 * kMiB, stream);
  ASSERT_GT(Stats().num_moves, 0);
  for (int other = 0; other < 8; other++) Alloc(24 * kMiB, Attached());
  Free(moved);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().mappings, Driver().handles);
}

TEST_F(Packing, ChunksAlsoMoveWhenWorkFinishesAWhileLater) {
  for (const char *settings : {"handoff:owner", "handoff:all"}) {
    Start("capacity:8G,pace:lagging,lag:8", settings);
    void *streams[] = {Attached(), Attached()};
    // Each round's temporary is too long for the holes that the earlier ones have left.
    for (size_t round = 0; round < 16; round++) {
      void *stream = streams[round % 2];
      const Block temporary = Alloc((256 + 16 * round) * kMiB, stream);
      Alloc(24 * kMiB, stream);
      Free(temporary);
      for (int kernel = 0; kernel < 4; kernel++) sim_work(0, stream);
      ASSERT_GT(sim_unfinished(0, stream), 0U);
    }
    EXPECT_GT(Stats().num_moves, 0) << settings;
    EXPECT_LE(Reserved(), 4 * weir_max_memory_allocated(gpu)) << settings;
    EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
  }
}

TEST_F(Packing, MovesNeverGivesNoChunkASecondAddressEvenWhenFull) {
  Start("", "moves:never");
  Perforate(nullptr);
  Alloc(640 * kMiB);
  EXPECT_EQ(Stats().num_moves, 0);
  EXPECT_EQ(Driver().mappings, Driver().handles);
}

TEST_F(Packing, ARepeatedStitchMakesNoDriverCall) {
  Start("capacity:8G");
  Perforate(nullptr);
  Free(Alloc(384 * kMiB));
  ASSERT_GT(Stats().num_moves, 0);
  const uint64_t calls = Driver().calls;
  for (int step = 0; step < 10; step++) Free(Busy(Alloc(384 * kMiB)));
  EXPECT_EQ(Driver().calls, calls);
}

TEST_F(Packing, SlackAndMovesPressureTradeMemoryForFewerMoves) {
  for (const char *settings : {"moves:pressure", "slack:1"}) {
    Start("capacity:8G", settings);
    Perforate(nullptr);
    sim_finish_all();
    Alloc(384 * kMiB);
    EXPECT_EQ(Stats().num_moves, 0) << settings;
  }
}

TEST_F(Packing, NoRequestFailsWhileEnoughWholeChunksAreFree) {
  for (const char *moves : {"ordered", "pressure", "never"}) {
    for (const char *wait : {"pressure", "bounded", "never"}) {
      for (const bool own_stream : {false, true}) {
        Start("", std::string("slack:1,moves:") + moves + ",stream_wait:" + wait);
        void *stream = Attached();
        Perforate(stream);
        Alloc(640 * kMiB, own_stream ? stream : Borrowed());
        EXPECT_EQ(Stats().num_ooms, 0);
      }
    }
  }
}

TEST_F(Packing, SmallBlocksMemoryServesALargeRequest) {
  Start("capacity:64M");
  std::vector<Block> small(64);
  for (Block &block : small) block = Alloc(kMiB);
  for (const Block &block : small) Free(Busy(block));
  Alloc(64 * kMiB);
  EXPECT_EQ(Stats().reserved_bytes.small_pool.current, 0);
}

TEST_F(Packing, AFullDeviceWaitsOnAStreamRatherThanOnTheHost) {
  void *busy = Attached();
  Churn(800 * kMiB, busy);
  Alloc(800 * kMiB, Attached());
  EXPECT_GT(sim_unfinished(0, busy), 0U);
  EXPECT_EQ(Stats().num_stream_waits, 1);
  EXPECT_EQ(Driver().host_waits, 0U);
}

TEST_F(Packing, StreamWaitNeverWaitsOnTheHost) {
  Start("", "stream_wait:never");
  Churn(800 * kMiB, Attached());
  Alloc(800 * kMiB, Attached());
  EXPECT_EQ(Driver().stream_waits, 0U);
  EXPECT_EQ(Driver().host_waits, 1U);
  EXPECT_EQ(Stats().num_host_waits, 1);
}

TEST_F(Packing, ByDefaultALaggingStreamCostsMemoryAndNoWait) {
  EXPECT_GE(Pipeline("", 20), 2000 * kMiB);
  EXPECT_EQ(Driver().stream_waits, 0U);
}

TEST_F(Packing, StreamWaitBoundedMakesThePeakIndependentOfLag) {
  const size_t peak = Pipeline("stream_wait:bounded", 4);
  EXPECT_LE(peak, 300 * kMiB);
  EXPECT_EQ(Pipeline("stream_wait:bounded", 20), peak);
}

TEST_F(Packing, PendingBoundSaysHowMuchMayBeUnfinished) {
  const size_t peak = Pipeline("stream_wait:bounded,pending_bound:450M", 20);
  EXPECT_GE(peak, 500 * kMiB);
  EXPECT_LE(peak, 700 * kMiB);
}

TEST_F(Packing, OutOfMemorySaysWhereEverythingIs) {
  Start("held:100M");
  const Block hole = Alloc(11 * kMiB);
  Alloc(301 * kMiB);
  Free(Share(Alloc(50 * kMiB), Attached()));
  Free(hole);
  FAILS(Ask(900 * kMiB), OUT_OF_MEMORY, "cuda:0 is out of memory: asked for 900.00 MiB");
  const std::string message = weir_last_error();
  // The whole number that ends just before `words`.
  const auto before = [&](const char *words) {
    const size_t end = message.find(words);
    return std::stoul(message.substr(message.find_last_of(" (", end - 1) + 1));
  };
  EXPECT_EQ(before(" live"), 301U);
  EXPECT_EQ(before(" pending"), 50U);
  EXPECT_EQ(before(" MiB is held by others"), 100U);
  EXPECT_EQ(before(" live") + before(" cached") + before(" pending"), Reserved() / kMiB);
  EXPECT_EQ(100 + Reserved() / kMiB + before(" MiB is free"), 1024U);
  const size_t largest = weir_largest_free_block(gpu) / kMiB;
  EXPECT_PRED2(Holds, message, "largest hole is " + std::to_string(largest) + ".");
  Alloc(500 * kMiB);
}

TEST_F(Packing, AHopelessRequestLeavesTheCacheAndWaitsForNothing) {
  Churn(500 * kMiB, Attached());
  const size_t reserved = Reserved();
  for (const size_t size : {kGiB + 1, 1000 * kGiB, 2000 * kGiB, size_t{1} << 62}) {
    FAILS(Ask(size), OUT_OF_MEMORY, "out of memory");
  }
  EXPECT_EQ(Reserved(), reserved);
  EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
}

TEST_F(Packing, WorksInWhatAnotherUserLeavesAndGrowsWhenThatGoes) {
  sim_hold_memory(0, 768 * kMiB);
  Free(Alloc(100 * kMiB));
  Alloc(256 * kMiB);
  FAILS(Ask(kMiB), OUT_OF_MEMORY, "768.00 MiB is held by others");
  sim_hold_memory(0, 0);
  Alloc(768 * kMiB);
}

TEST_F(Packing, ADriverThatRefusesWhatItSaysIsFreeEndsInAnError) {
  sim_fail_from("cuMemCreate", 1, kCudaOutOfMemory);
  FAILS(Ask(10 * kMiB), OUT_OF_MEMORY, "out of memory");
  sim_stop_failing();
  Alloc(kGiB);
}

TEST_F(Packing, ScarceAddressSpaceIsEnough) {
  Start("address_space:1536M");
  Alloc(300 * kMiB);
  Alloc(kKiB);
  Alloc(300 * kMiB);
  EXPECT_EQ(Driver().allocations, 0U);
}

TEST_F(Packing, WhatFitsASmallCardFitsALimitOrAShareOfALargeOne) {
  for (int bound = 0; bound < 5; bound++) {
    const char *drivers[] = {"capacity:1G", "capacity:80G,held:79G", "capacity:80G"};
    Start(drivers[std::min(bound, 2)], bound == 2 ? "memory_limit:1G" : "");
    if (bound == 3) OK(weir_set_memory_limit(gpu, kGiB));
    weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
    options.limit = kGiB;
    const weir_route route = RouteOf(nullptr);
    if (bound == 4) OK(weir_route_begin(Pool(options), &route));
    Free(Alloc(960 * kMiB));
    std::vector<Block> blocks(240);
    for (Block &block : blocks) block = Alloc(4 * kMiB);
    for (size_t i = 0; i < blocks.size(); i++) {
      if (i % 8 != 3) Free(blocks[i]);
    }
    EXPECT_EQ(Ask(256 * kMiB), WEIR_OK) << bound << ": " << weir_last_error();
    EXPECT_LE(weir_max_memory_reserved(gpu), kGiB);
  }
}

}  // namespace
