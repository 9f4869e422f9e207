// The debug option, and the log.
#include <algorithm>

#include "tests/allocator/fixture.h"

namespace {

using testing::internal::CaptureStderr;
using testing::internal::GetCapturedStderr;

class Debug : public Weir {
 protected:
  void SetUp() override { Start("real_memory:true,capacity:64M", "debug:true"); }

  void FallBack() {
    Start("");
    sim_fail_from("cuMemCreate", 1, kCudaUnknown);
    for (int turn = 0; turn < 3; turn++) Alloc(4 * kMiB);
    EXPECT_GT(Driver().allocations, 0U);
  }
};

TEST_F(Debug, AFreedBlockIsPoisonedAfterItsWork) {
  void *stream = Attached(), *side = Borrowed();
  const Block block = Alloc(1000, stream);
  OK(weir_fill(gpu, stream, block, 0, block.size));
  Free(Share(block, side));
  EXPECT_NE(block.start[0], 0);
  EXPECT_EQ(std::count(block.start, block.start + 1000, block.start[0]), 1000);
}

TEST_F(Debug, AnOverrunOfOneByteIsReportedAndTheBlockIsStillFreed) {
  for (weir_device *device : {gpu, Device(WEIR_PINNED), Device(WEIR_HOST)}) {
    for (const size_t size : {size_t{1000}, size_t{1024}}) {
      const Block exact = Alloc(size, nullptr, device), overrun = Alloc(size, nullptr, device);
      OK(weir_fill(device, nullptr, exact, 0, size));
      OK(weir_fill(device, nullptr, overrun, 0, size + 1));
      Free(exact);
      Disclaim(overrun);
      CaptureStderr();
      FAILS(weir_free(allocator, overrun), CORRUPT, "overrun");
      EXPECT_PRED2(Holds, GetCapturedStderr(), "byte " + std::to_string(size));
      EXPECT_EQ(weir_memory_allocated(device), 0U);
    }
  }
}

TEST_F(Debug, LiveBlocksAreListedAtTheEndWithTheirTags) {
  Free(Alloc(111));
  OK(weir_tag_set("forgotten"));
  Alloc(222);
  OK(weir_tag_set(nullptr));
  CaptureStderr();
  Stop();
  const std::string printed = GetCapturedStderr();
  EXPECT_PRED2(Holds, printed, "leaked 222 bytes");
  EXPECT_PRED2(Holds, printed, "on cuda:0: forgotten");
  EXPECT_EQ(std::count(printed.begin(), printed.end(), '\n'), 1);
}

TEST_F(Debug, WithoutItNothingIsPrinted) {
  Start("");
  CaptureStderr();
  FAILS(weir_free(allocator, Alloc(222).start + 1), INTERIOR_POINTER, "");
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
  FallBack();
  Stop();
  EXPECT_EQ(GetCapturedStderr(), "");
}

TEST_F(Debug, ALogCallbackGetsFindingsAsPrintableLinesInPlaceOfStandardError) {
  const Log log;
  CaptureStderr();
  const Block overrun = Alloc(1000);
  OK(weir_fill(gpu, nullptr, overrun, 0, 1001));
  Disclaim(overrun);
  FAILS(weir_free(allocator, overrun), CORRUPT, "overrun");
  EXPECT_EQ(log.text, "warning: " + std::string(weir_last_error()) + "\n");
  OK(weir_tag_set("\033[31mred\r\n%s%n"));
  Alloc(222);
  OK(weir_tag_set(nullptr));
  Stop();
  EXPECT_EQ(GetCapturedStderr(), "");
  EXPECT_PRED2(Holds, log.text, "\nwarning: leaked 222 bytes");
  EXPECT_PRED2(Holds, log.text, "%s%n\n");
  EXPECT_EQ(std::count_if(log.text.begin(), log.text.end(), iscntrl), 2) << log.text;
}

TEST_F(Debug, FallingBackToPlainBackingIsNotedOnce) {
  const Log log;
  FallBack();
  EXPECT_PRED2(Holds, log.text, "note: cuda:0 does without virtual backing: cuMemCreate");
  EXPECT_EQ(log.lines, 1);
}

TEST_F(Debug, ChecksThatAnUndeclaredCaptureHoldsUpAreWarnedOfOnce) {
  const Log log;
  void *stream = Borrowed();
  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  Free(Alloc(kKiB, stream));
  void *graph = sim_capture_end(0, stream);
  for (int turn = 0; turn < 3; turn++) Free(Alloc(kKiB));
  EXPECT_EQ(sim_calls("cuMemsetD8Async"), 0U);
  Free(Alloc(kKiB, stream));
  EXPECT_GT(sim_calls("cuMemsetD8Async"), 0U) << "the warning's advice works";
  EXPECT_PRED2(Holds, log.text, "warning: cuda:0 is not checked");
  EXPECT_EQ(log.lines, 1);
  sim_graph_destroy(graph);
}

TEST_F(Debug, PoisonWaitsForUnrecordedReadsUnderHandoffAll) {
  OK(weir_configure(allocator, "handoff:all"));
  void *reader = Attached();
  Free(Busy(Alloc(1000), reader));
  EXPECT_EQ(sim_unfinished(0, reader), 0U);
}

TEST_F(Debug, PoisonThatCannotBeWaitedForKeepsTheBlockFromReuse) {
  void *stream = Attached();
  const Block block = Alloc(1000, stream);
  sim_fail("cuStreamSynchronize", 2, kCudaUnknown);
  Free(block);
  const Block next = Alloc(1000, stream);
  EXPECT_FALSE(next.Overlaps(block));
  Free(next);
}

TEST_F(Debug, ItCanBeTurnedOnAndOffWhileBlocksLive) {
  const Block guarded = Alloc(1000);
  OK(weir_configure(allocator, "debug:false"));
  const Block bare = Alloc(1000);
  Free(guarded);
  OK(weir_configure(allocator, "debug:true"));
  Free(bare);
  EXPECT_EQ(sim_calls("cuMemsetD8Async"), 2U);
}

}  // namespace
