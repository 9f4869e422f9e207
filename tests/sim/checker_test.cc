// The happens-before checker catches wrong reuse, and lets the right sequence beside it pass.
#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "tests/sim/fixture.h"

namespace {

class Checker : public Driver {
 protected:
  void SetUp() override {
    Driver::SetUp();
    first_ = Stream();
    second_ = Stream();
    chunk_ = Chunk();
    block_ = Mapped(chunk_);
    Own(first_, block_);
  }

  static void Own(void *stream, CUdeviceptr address, size_t size = 4096) {
    sim_claim(0, stream, At(address), size);
    sim_disclaim(At(address), size);
  }

  CUstream first_ = nullptr;
  CUstream second_ = nullptr;
  CUmemGenericAllocationHandle chunk_ = 0;
  CUdeviceptr block_ = 0;  // freed, with its work still queued on the first stream
};

TEST_F(Checker, ReuseOnTheSameStreamIsInOrder) { Own(first_, block_); }

TEST_F(Checker, ReuseOnAnotherStreamIsCaughtToTheByte) {
  Own(second_, block_ + 4096);
  EXPECT_EQ(sim_violations(), 0U);
  Own(second_, block_ + 4095, 1);
  EXPECT_NE(std::string(sim_first_violation()).find("reused"), std::string::npos);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
}

TEST_F(Checker, FinishedWorkIsNotEnoughUntilTheHostHasSeenIt) {
  Own(first_, block_ + 4096);
  sim_finish_all();
  Own(second_, block_);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
  OK(cuStreamQuery(first_));
  Own(second_, block_ + 4096);
}

TEST_F(Checker, AWaitOrdersOnlyWhatCameBeforeTheRecord) {
  CUevent event = Recorded(first_);
  Own(first_, block_ + 4096);
  OK(cuStreamWaitEvent(second_, event, 0));
  Own(second_, block_);
  EXPECT_EQ(sim_violations(), 0U);
  Own(second_, block_ + 4096);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
}

TEST_F(Checker, OrderPassesThroughOtherStreamsAndDevices) {
  void *far = sim_stream_create(1);
  sim_stream_wait(1, far, first_);
  sim_stream_wait(0, second_, far);
  Own(second_, block_);
}

TEST_F(Checker, SeeingAWaitingStreamFinishCoversWhatItWaitedFor) {
  sim_stream_wait(0, second_, first_);
  OK(cuStreamSynchronize(second_));
  OK(cuMemUnmap(block_, kGranule));
}

TEST_F(Checker, UseOnASecondStreamMustEndBeforeReuseOnTheFirst) {
  sim_use(0, second_, At(block_), 8192);
  EXPECT_EQ(sim_violations(), 0U);
  Own(first_, block_);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
  sim_stream_wait(0, first_, second_);
  Own(first_, block_ + 4096);
}

TEST_F(Checker, ReuseThroughASecondAddressIsJudgedByPhysicalByte) {
  const CUdeviceptr alias = Mapped(chunk_);
  Own(first_, alias);
  EXPECT_EQ(sim_violations(), 0U);
  Own(second_, block_);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
}

TEST_F(Checker, TheOldAddressOfAMovedChunkGoesOnceItsOwnWorkIsSeen) {
  CUevent old_work = Recorded(first_);
  const CUdeviceptr alias = Mapped(chunk_);
  sim_claim(0, first_, At(alias), 4096);
  OK(cuEventSynchronize(old_work));
  OK(cuMemUnmap(block_, kGranule));
  EXPECT_EQ(sim_unfinished(0, first_), 1U);
}

TEST_F(Checker, AnEarlyUnmapSucceedsAndTheDeviceFaults) {
  OK(cuMemUnmap(block_, kGranule));
  EXPECT_TRUE(Caught(SIM_UNMAP_EARLY));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Checker, OnlyAWaitForThePrimaryContextCoversAGreenContextsDefaultStream) {
  sim_push_green_context(0);
  OK(cuMemsetD8Async(Mapped(), 0, 1, nullptr));
  CUstream stream = Stream();
  sim_busy(0, stream);
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  sim_pop_context();
  OK(cuStreamQuery(nullptr));
  OK(cuCtxSynchronize());
  EXPECT_EQ(sim_unfinished(0, stream), 0U);
}

TEST_F(Checker, TwoOwnersOverlapEvenAtDifferentAddresses) {
  const CUdeviceptr alias = Mapped(chunk_);
  sim_claim(0, first_, At(block_), 4096);
  sim_claim(0, first_, At(alias + 4096), 4096);
  EXPECT_EQ(sim_violations(), 0U);
  sim_claim(0, first_, At(alias + 512), 512);
  EXPECT_TRUE(Caught(SIM_OVERLAP));
}

TEST_F(Checker, UnmappingAClaimedBlockIsCaught) {
  sim_claim(0, first_, At(block_), 4096);
  sim_synchronize(0);
  OK(cuMemUnmap(block_, kGranule));
  EXPECT_TRUE(Caught(SIM_UNMAP_LIVE));
}

TEST_F(Checker, RevokingAccessUnderWorkIsCaught) {
  EXPECT_NE(Grant(block_, kGranule, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE), CUDA_SUCCESS);
  EXPECT_TRUE(Caught(SIM_UNMAP_EARLY));
  OK(Grant(block_, kGranule, 1));
}

TEST_F(Checker, DisclaimingWhatWasNotClaimedIsCaught) {
  sim_disclaim(At(block_), 4096);
  EXPECT_TRUE(Caught(SIM_MISUSE));
}

TEST_F(Checker, ABlockThatRunsOffItsMappingIsCaught) {
  sim_use(0, first_, At(block_), kGranule + 1);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
  Mapped(Chunk(), block_ + kGranule);
  Own(first_, block_, kGranule + 1);
}

TEST_F(Checker, FreeingPlainMemoryStallsButMakesNothingSafe) {
  const CUdeviceptr plain = Plain();
  Own(first_, plain);
  OK(cuMemFree(plain));
  EXPECT_TRUE(Caught(SIM_UNMAP_EARLY));
  EXPECT_EQ(sim_count(0).host_waits, 1U);
  Own(second_, block_);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
}

TEST_F(Checker, FreeCanBeMadeToWaitForOtherAllocators) {
  Start("free_synchronizes:true");
  const CUdeviceptr plain = Plain();
  Own(nullptr, plain);
  OK(cuMemFree(plain));
  EXPECT_EQ(sim_unfinished(0, nullptr), 0U);
}

TEST_F(Checker, TheHostMayReadBesideACopyButNotWrite) {
  unsigned char *pinned = Pinned(4096);
  OK(cuMemcpyHtoDAsync(block_, pinned, 4096, first_));
  sim_read(0, SIM_HOST, pinned, 4096);
  EXPECT_EQ(sim_violations(), 0U);
  sim_write(0, SIM_HOST, pinned, 4096);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
  OK(cuStreamSynchronize(first_));
  sim_write(0, SIM_HOST, pinned, 4096);
}

TEST_F(Checker, CopiesAndFillsAreCheckedByThemselves) {
  OK(cuMemcpyDtoDAsync(block_ + 8192, block_, 16, second_));
  EXPECT_TRUE(Caught(SIM_UNORDERED));
  OK(cuMemsetD8Async(block_ + 8192, 0, 16, first_));
  EXPECT_TRUE(Caught(SIM_UNORDERED));
}

TEST_F(Checker, AViolationCanAbort) {
  Start("abort_on_violation:true");
  const CUdeviceptr plain = Plain();
  Own(Stream(), plain);
  EXPECT_DEATH(Own(Stream(), plain), "may still use them");
}

// The reference keeps every access of every byte, and a whole vector clock for each stream.
TEST_F(Checker, AgreesWithASimpleModelOnRandomSequences) {
  constexpr size_t kStreams = 4;
  constexpr size_t kBytes = 48;
  using Clock = std::array<int, kStreams>;
  struct Access {
    size_t stream;
    int time;
    bool writes;
  };
  Start("");
  const CUdeviceptr base = Mapped();
  const CUdeviceptr start = Mapped(Chunk(), base + kGranule) - kBytes / 2;
  const std::array<CUstream, kStreams> streams = {Stream(), Stream(), Stream(), Stream()};
  std::array<Clock, kStreams> clocks = {};
  std::array<std::vector<Access>, kBytes> history;
  Clock seen = {};
  const auto merge = [](Clock &into, const Clock &from) {
    for (size_t i = 0; i < kStreams; i++) into[i] = std::max(into[i], from[i]);
  };

  std::mt19937 random(1);
  int races = 0;
  for (int step = 0; step < 50000; step++) {
    const size_t stream = random() % kStreams;
    const size_t other = random() % kStreams;
    const size_t from = random() % kBytes;
    const size_t size = 1 + random() % std::min<size_t>(12, kBytes - from);
    const size_t choice = random() % 16;
    if (choice == 0) {
      sim_stream_synchronize(0, streams[stream]);
      merge(seen, clocks[stream]);
      continue;
    }
    if (choice < 7) {
      sim_stream_wait(0, streams[stream], streams[other]);
      merge(clocks[stream], clocks[other]);
      continue;
    }
    const bool uses = choice < 10;
    const bool writes = choice >= 13;
    bool race = false;
    clocks[stream][stream]++;
    for (size_t byte = from; byte < from + size; byte++) {
      for (const Access &old : history[byte]) {
        const bool ordered = old.time <= std::max(seen[old.stream], clocks[stream][old.stream]);
        race |= !uses && (writes || old.writes) && !ordered;
      }
      if (writes) history[byte].clear();
      history[byte].push_back({stream, clocks[stream][stream], writes});
    }
    (uses ? sim_use : writes ? sim_write : sim_read)(0, streams[stream], At(start + from), size);
    ASSERT_EQ(sim_violations_of(SIM_UNORDERED), race ? 1U : 0U) << "step " << step;
    races += race ? 1 : 0;
    sim_clear_violations();
  }
  EXPECT_GT(races, 1000);
  EXPECT_LT(races, 15000);
}

}  // namespace
