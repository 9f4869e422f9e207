#include "weir/scratch.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "sim/sim.h"
#include "tests/support/holds.h"
#include "weir/options.h"
#include "weir/stats.h"

namespace {

class OverABuffer : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(weir_scratch_init(&arena_, buffer_, sizeof buffer_), WEIR_OK); }

  alignas(64) char buffer_[256] = {};
  weir_scratch arena_{};
};

TEST_F(OverABuffer, AlignsTheAddressAndCountsThePadding) {
  ASSERT_EQ(weir_scratch_init(&arena_, buffer_ + 1, 200), WEIR_OK);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 1, 1), buffer_ + 1);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 3, 0), buffer_ + alignof(void *));
  EXPECT_EQ(weir_scratch_alloc_array(&arena_, 2, 5, 64), buffer_ + 64);
  EXPECT_EQ(weir_scratch_used(&arena_), 73U);
}

TEST_F(OverABuffer, ZeroBytesGivesTheAlignedCursor) {
  weir_scratch_alloc(&arena_, 1, 1);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 0, 16), buffer_ + 16);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 240, 1), buffer_ + 16);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 0, 1), buffer_ + 256);
}

TEST_F(OverABuffer, ARefusalGivesNullAndChangesNothing) {
  weir_scratch_alloc(&arena_, 201, 1);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 56, 1), nullptr);
  EXPECT_PRED2(Holds, weir_last_error(), "no room");
  EXPECT_EQ(weir_scratch_alloc(&arena_, 50, 8), nullptr);
  EXPECT_EQ(weir_scratch_alloc(&arena_, SIZE_MAX, 8), nullptr);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 1, size_t{1} << 63), nullptr);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 1, 3), nullptr);
  EXPECT_PRED2(Holds, weir_last_error(), "power of two");
  EXPECT_EQ(weir_scratch_alloc_array(&arena_, size_t{1} << 63, 2, 1), nullptr);
  EXPECT_PRED2(Holds, weir_last_error(), "overflow");
  EXPECT_EQ(weir_scratch_high_water(&arena_), 201U);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 55, 1), buffer_ + 201);
}

TEST_F(OverABuffer, RewindAndResetTakeMemoryBackButKeepTheHighWaterMark) {
  weir_scratch_alloc(&arena_, 10, 1);
  weir_scratch_mark early = weir_scratch_tell(&arena_);
  weir_scratch_alloc(&arena_, 90, 1);
  weir_scratch_mark late = weir_scratch_tell(&arena_);
  ASSERT_EQ(weir_scratch_rewind(&arena_, early), WEIR_OK);
  EXPECT_EQ(weir_scratch_rewind(&arena_, late), WEIR_ERROR_ARGUMENT);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 1, 1), buffer_ + 10);
  weir_scratch_reset(&arena_);
  EXPECT_EQ(weir_scratch_used(&arena_), 0U);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 1, 1), buffer_);
  EXPECT_EQ(weir_scratch_high_water(&arena_), 100U);
}

TEST_F(OverABuffer, ANullBufferAndADestroyedArenaRefuseEveryRequest) {
  weir_scratch_destroy(&arena_);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 0, 1), nullptr);
  ASSERT_EQ(weir_scratch_init(&arena_, nullptr, 100), WEIR_OK);
  EXPECT_EQ(weir_scratch_capacity(&arena_), 0U);
  EXPECT_EQ(weir_scratch_alloc(&arena_, 0, 1), nullptr);
}

TEST_F(OverABuffer, BadArgumentsAreRefused) {
  EXPECT_EQ(weir_scratch_init(nullptr, buffer_, 1), WEIR_ERROR_ARGUMENT);
  EXPECT_EQ(weir_scratch_init(&arena_, buffer_, SIZE_MAX), WEIR_ERROR_SIZE_OVERFLOW);
  EXPECT_EQ(weir_scratch_init_device(&arena_, nullptr, nullptr), WEIR_ERROR_ARGUMENT);
  EXPECT_EQ(weir_scratch_capacity(&arena_), 256U);
  EXPECT_EQ(weir_scratch_init_device(nullptr, nullptr, nullptr), WEIR_ERROR_ARGUMENT);
  EXPECT_EQ(weir_scratch_rewind(nullptr, weir_scratch_tell(nullptr)), WEIR_ERROR_ARGUMENT);
  EXPECT_EQ(weir_scratch_alloc(nullptr, 1, 1), nullptr);
  weir_scratch_reset(nullptr);
  weir_scratch_destroy(nullptr);
  EXPECT_EQ(weir_scratch_used(nullptr) + weir_scratch_high_water(nullptr), 0U);
}

TEST_F(OverABuffer, TheLongLivedArenaIsChosenOnlyIfTheTemporaryIsAbsentOrTooSmall) {
  weir_scratch lasting{};
  weir_scratch empty{};
  ASSERT_EQ(weir_scratch_init(&empty, buffer_, 0), WEIR_OK);
  weir_scratch_alloc(&arena_, 56, 1);
  EXPECT_EQ(weir_scratch_choose(&arena_, &lasting, 200), &arena_);
  EXPECT_EQ(weir_scratch_choose(&arena_, &lasting, 201), &lasting);
  EXPECT_EQ(weir_scratch_choose(nullptr, &lasting, 1), &lasting);
  EXPECT_EQ(weir_scratch_choose(&empty, &lasting, 0), &lasting);
}

class OverBlocks : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    sim_config config = sim_defaults();
    config.pace = SIM_WHEN_TOLD;
    sim_reset(&config);
    weir_options options;
    ASSERT_EQ(weir_options_init(&options), WEIR_OK);
    options.cuda_entry = sim_entry();
    ASSERT_EQ(weir_create(&options, &allocator_), WEIR_OK);
    ASSERT_EQ(weir_device_get(allocator_, GetParam(), 0, &device_), WEIR_OK);
    stream_ = sim_stream_create(0);
    ASSERT_EQ(weir_scratch_init_device(&arena_, device_, stream_), WEIR_OK);
  }

  void TearDown() override {
    weir_scratch_destroy(&arena_);
    EXPECT_EQ(weir_memory_allocated(device_), 0U);
    weir_destroy(allocator_);
    EXPECT_EQ(sim_violations(), 0U) << sim_first_violation();
  }

  int64_t Allocations() {
    weir_stats stats = WEIR_STATS_INIT;
    EXPECT_EQ(weir_memory_stats(device_, &stats), WEIR_OK);
    return stats.allocation.all.allocated;
  }

  // Random requests and rewinds. What is live must be aligned, apart, and inside live blocks.
  void Exercise(uint64_t seed) {
    struct Piece {
      weir_scratch_mark before;
      char *start, *end;
    };
    std::mt19937_64 random(seed);
    std::vector<Piece> live;
    for (int step = 0; step < 200; step++) {
      if (!live.empty() && random() % 8 == 0) {
        size_t keep = random() % live.size();
        ASSERT_EQ(weir_scratch_rewind(&arena_, live[keep].before), WEIR_OK);
        live.resize(keep);
      }
      size_t size = 1 + random() % (size_t{1} << (random() % 19));
      size_t alignment = size_t{1} << (random() % 15);
      weir_scratch_mark before = weir_scratch_tell(&arena_);
      auto *start = static_cast<char *>(weir_scratch_alloc(&arena_, size, alignment));
      ASSERT_EQ(reinterpret_cast<uintptr_t>(start) % alignment, 0U);
      weir_block_info block = WEIR_BLOCK_INFO_INIT;
      ASSERT_EQ(weir_block_find(allocator_, start, &block), WEIR_OK);
      ASSERT_LE(start + size, static_cast<char *>(block.base) + block.requested);
      for (const Piece &other : live)
        ASSERT_TRUE(start >= other.end || start + size <= other.start);
      live.push_back({before, start, start + size});
    }
    weir_scratch_reset(&arena_);
  }

  weir_allocator *allocator_ = nullptr;
  weir_device *device_ = nullptr;
  void *stream_ = nullptr;
  weir_scratch arena_{};
};

INSTANTIATE_TEST_SUITE_P(Devices, OverBlocks, testing::Values(WEIR_HOST, WEIR_CUDA, WEIR_PINNED));

TEST_P(OverBlocks, GrowsAndOnceWarmMakesNoAllocatorCall) {
  for (uint64_t seed = 0; seed < 10; seed++) {
    weir_scratch_destroy(&arena_);
    ASSERT_EQ(weir_scratch_init_device(&arena_, device_, stream_), WEIR_OK);
    Exercise(seed);
    int64_t warm = Allocations();
    uint64_t driver_calls = sim_count(SIM_ALL_DEVICES).calls;
    Exercise(seed);
    EXPECT_EQ(Allocations(), warm);
    EXPECT_EQ(sim_count(SIM_ALL_DEVICES).calls, driver_calls);
  }
}

TEST_P(OverBlocks, EverLargerRequestsHoldABoundedMultiple) {
  for (size_t size = 1000; size <= 1000000; size += 1000) {
    ASSERT_NE(weir_scratch_alloc(&arena_, size, 0), nullptr);
    weir_scratch_reset(&arena_);
  }
  EXPECT_EQ(weir_scratch_high_water(&arena_), 1000000U);
  EXPECT_LE(weir_scratch_capacity(&arena_), 5000000U);
}

TEST_P(OverBlocks, NearTheLimitItTakesOnlyWhatItNeedsAndThenFailsCleanly) {
  ASSERT_EQ(weir_set_memory_limit(device_, size_t{80} << 20), WEIR_OK);
  ASSERT_NE(weir_scratch_alloc(&arena_, size_t{64} << 20, 0), nullptr);
  ASSERT_NE(weir_scratch_alloc(&arena_, size_t{4} << 20, 0), nullptr);
  EXPECT_EQ(weir_scratch_alloc(&arena_, size_t{20} << 20, 0), nullptr);
  EXPECT_EQ(weir_scratch_alloc(&arena_, SIZE_MAX, 0), nullptr);
  EXPECT_EQ(weir_scratch_used(&arena_), size_t{68} << 20);
  EXPECT_EQ(weir_scratch_capacity(&arena_), size_t{68} << 20);
}

TEST_P(OverBlocks, ItsBlocksAreNotReusedElsewhereWhileItsStreamIsBusy) {
  void *piece = weir_scratch_alloc(&arena_, 4096, 0);
  sim_busy(0, stream_);
  weir_scratch_destroy(&arena_);
  void *other = nullptr;
  ASSERT_EQ(weir_alloc(device_, 4096, sim_stream_create(0), &other), WEIR_OK);
  EXPECT_EQ(other == piece, GetParam() == WEIR_HOST) << "only the host ignores streams";
  EXPECT_EQ(weir_free(allocator_, other), WEIR_OK);
}

TEST_P(OverBlocks, RepeatedJobsLeaveTheLongLivedArenaFlatOnlyWithATemporaryOne) {
  char buffer[512];
  weir_scratch temporary;
  ASSERT_EQ(weir_scratch_init(&temporary, buffer, sizeof buffer), WEIR_OK);
  for (weir_scratch *offered : {&temporary, static_cast<weir_scratch *>(nullptr)}) {
    for (int job = 0; job < 1000; job++) {
      ASSERT_NE(weir_scratch_alloc(weir_scratch_choose(offered, &arena_, 300), 296, 1), nullptr);
      weir_scratch_reset(offered);
    }
    EXPECT_EQ(weir_scratch_used(&arena_), offered ? 0U : 296000U);
  }
  EXPECT_EQ(weir_scratch_choose(&arena_, &temporary, SIZE_MAX), &arena_) << "it can grow";
}

}  // namespace
