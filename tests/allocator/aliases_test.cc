// Blocks that are stitched from several holes, and the second mappings that they live in.
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

constexpr size_t kHole = 256 * kMiB, kWall = 64 * kMiB, kStitched = 500 * kMiB;

// A pool that is at its limit, so that only both of its holes together can serve kStitched bytes.
class Aliases : public Weir {
 protected:
  void SetUp() override { Perforate(""); }

  void Perforate(const char *driver) {
    Start(driver, "history:1000");
    weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
    options.limit = 2 * kHole + kWall;
    pool = Pool(options);
    stream = Attached();
    const Block left = Alloc(pool, kHole, stream);
    wall = Alloc(pool, kWall, stream);
    Free(Busy(Alloc(pool, kHole, stream), stream));
    Free(Busy(left, stream));
  }

  Block Stitch() {
    const Block block = Alloc(pool, kStitched, stream);
    EXPECT_GT(Stats().num_moves, 0);
    return block;
  }

  weir_snapshot *Save() {
    weir_snapshot_destroy(saved);
    OK(weir_pool_save(pool, &saved));
    return saved;
  }

  void TearDown() override {
    weir_snapshot_destroy(saved);
    Stop();
  }

  weir_pool *pool = nullptr;
  void *stream = nullptr;
  Block wall;
  weir_snapshot *saved = nullptr;
};

TEST_F(Aliases, AStitchedBlockIsFoundAndCheckedLikeAnyOther) {
  const Block block = Stitch();
  weir_block_info found = WEIR_BLOCK_INFO_INIT;
  weir_ipc_handle handle;
  OK(weir_block_find(allocator, block.start + kStitched - 1, &found));
  EXPECT_EQ(found.base, block.start);
  FAILS(weir_free(allocator, block.start + kHole), INTERIOR_POINTER, "");
  FAILS(weir_export(allocator, block, &handle), UNSUPPORTED, "virtual backing");
  Free(block);
  FAILS(weir_free(allocator, block), DOUBLE_FREE, "");
}

TEST_F(Aliases, AStitchedBlockHoldsItsBytes) {
  Perforate("real_memory:true");
  const Block block = Stitch();
  sim_synchronize(0);
  for (size_t at = 0; at < kStitched; at += 4 * kMiB) std::memcpy(block.start + at, &at, sizeof at);
  std::memset(wall, 0, kKiB);
  for (size_t at = 0; at < kStitched; at += 4 * kMiB) {
    EXPECT_EQ(std::memcmp(block.start + at, &at, sizeof at), 0);
  }
}

TEST_F(Aliases, ASnapshotCountsEachByteOnce) {
  const Block block = Stitch();
  Save();
  size_t total = 0, live = 0;
  for (size_t i = 0; const weir_snapshot_block *each = weir_snapshot_block_at(saved, i); i++) {
    total += each->size;
    live += each->address == block.address() && each->size == kStitched;
  }
  EXPECT_EQ(total, Reserved());
  EXPECT_EQ(live, 1U);
}

TEST_F(Aliases, PeersReachThoseMadeBeforeAndAfter) {
  for (const bool before : {false, true}) {
    Perforate("");
    if (before) Free(Stitch());
    OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
    EXPECT_TRUE(sim_accessible(1, Stitch(), kStitched));
  }
}

TEST_F(Aliases, APendingBlockKeepsItsBytesAtBothAddresses) {
  void *side = Attached();
  Free(Share(Stitch(), side));
  Free(Busy(Alloc(pool, kHole, stream), stream));
  EXPECT_GT(Stats().num_stream_waits, 0);
  Free(wall);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Driver().mappings + Driver().reservations, 0U);
}

TEST_F(Aliases, AGraphKeepsOneThatItsPoolMadeEarlier) {
  const Block input = Stitch();
  const weir_route route = RouteOf(stream);
  OK(weir_capture_begin(pool, &route));
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  Free(Busy(input, stream));
  Churn(kHole, stream);
  void *graph = sim_capture_end(0, stream);
  OK(weir_capture_end(pool));
  OK(weir_empty_cache(gpu));
  sim_graph_launch(0, stream, graph);
  sim_graph_destroy(graph);
  OK(weir_capture_release(pool));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), kWall);
}

TEST_F(Aliases, ASavedLayoutBringsAStitchedBlockBack) {
  const Block block = Stitch();
  OK(weir_pool_restore(pool, Save()));
  void *side = Attached();
  for (const bool pending : {false, true}) {
    Free(pending ? Share(block, side) : block);
    if (!pending) Disclaim(Busy(Alloc(pool, kHole, side), side));
    OK(weir_pool_restore(pool, saved));
    EXPECT_EQ(Claim(block, stream).size, kStitched);
    EXPECT_EQ(weir_memory_allocated(gpu), kStitched + kWall);
    OK(weir_check(allocator));
  }
}

TEST_F(Aliases, ASavedLayoutComesBackInAnAliasThatHasLostOtherChunks) {
  Free(Stitch());
  const Block block = Alloc(pool, kHole + kWall, stream);
  const size_t before = Reserved();
  OK(weir_pool_trim(pool, 0));
  ASSERT_LT(Reserved(), before);
  Save();
  Free(block);
  OK(weir_pool_restore(pool, saved));
  EXPECT_EQ(Claim(block, stream).size, kHole + kWall);
}

TEST_F(Aliases, ASavedLayoutTakesItsBytesBackFromAStitchedBlock) {
  const Block plain = Alloc(pool, kHole, stream);
  Save();
  Free(plain);
  Disclaim(Share(Stitch(), Attached()));
  OK(weir_pool_restore(pool, saved));
  EXPECT_EQ(Claim(plain, stream).size, kHole);
}

// A full device of 16 chunks, where each choice of holes needs an alias of its own.
class ManyAliases : public Weir {
 protected:
  void SetUp() override {
    Start("capacity:32M");
    taker = Attached();
    for (Block &spot : spots_) spot = Alloc(kGranule, taker);
  }

  void Open(const std::vector<size_t> &holes) {
    for (const size_t hole : holes) Free(spots_[hole]);
  }

  void Close(const std::vector<size_t> &holes) {
    for (const size_t hole : holes) spots_[hole] = Alloc(kGranule, taker);
  }

  void MakeHundreds(bool finishing) {
    for (size_t turn = 0; turn < 1000; turn++) {
      std::vector<size_t> holes = {turn % 5, 6 + turn / 5 % 4, 11 + turn / 20 % 5, 5, 10};
      holes.resize(2 + turn / 100 % 4);
      Open(holes);
      Churn(holes.size() * kGranule, taker);
      Close(holes);
      if (finishing) sim_finish(0, taker);
    }
    EXPECT_GT(sim_calls("cuMemAddressReserve"), 150U);
  }

  void *taker = nullptr;

 private:
  Block spots_[16];
};

TEST_F(ManyAliases, OldOnesAreDropped) {
  MakeHundreds(true);
  EXPECT_LT(Driver().reservations, 140U);
}

TEST_F(ManyAliases, NoneIsDroppedUnderTheWorkOfAStreamThatHasNoBlocksLeft) {
  Open({5, 10});
  sim_finish(0, taker);
  Churn(2 * kGranule, Borrowed());
  OK(weir_stream_retire(gpu, taker));
  OK(weir_stream_attach(gpu, taker));
  sim_finish(0, taker);
  Close({5, 10});
  for (int other = 0; other < 200; other++) OK(weir_stream_retire(gpu, Attached()));
  MakeHundreds(false);
  EXPECT_EQ(sim_calls("cuMemAddressFree") > 0, Driver().host_waits > 0);
  sim_finish_all();
  MakeHundreds(true);
  EXPECT_GT(sim_calls("cuMemAddressFree"), 0U) << "only the work kept them";
}

// The stream owns no memory, like a receive that waits for another rank.
TEST_F(ManyAliases, TheyStayBoundedBehindAStreamThatNeverMovesOn) {
  Start("");
  void *stuck = Attached(), *blocks[40] = {};
  sim_busy(0, stuck);
  std::mt19937 random(1);
  for (int turn = 0; turn < 30000; turn++) {
    void *&block = blocks[random() % 40];
    OK(weir_free(allocator, block));
    OK(weir_alloc(gpu, (2 + random() % 16) * kGranule, nullptr, &block));
  }
  EXPECT_GT(Stats().num_moves, 0);
  EXPECT_LT(Driver().reservations, 300U);
}

TEST_F(ManyAliases, AFullDeviceWaitsForThemRatherThanFail) {
  Start("capacity:4G");
  void *slow = Attached();
  std::vector<void *> blocks;
  std::mt19937 random(1);
  int failures = 0;
  for (int turn = 0; turn < 20000; turn++) {
    sim_busy(0, slow);
    const size_t size = (2 + random() % 64) * kGranule;
    void *block = nullptr;
    if (weir_alloc(gpu, size, nullptr, &block) == WEIR_OK) {
      blocks.push_back(block);
    } else {
      failures++;
      sim_finish_all();
      ASSERT_NE(weir_alloc(gpu, size, nullptr, &block), WEIR_OK) << "a wait would have served it";
    }
    while (weir_memory_allocated(gpu) > (turn % 1000 < 950 ? 3500 : 3900) * kMiB) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      OK(weir_free(allocator, blocks.back()));
      blocks.pop_back();
    }
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
