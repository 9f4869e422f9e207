// The debug option.
#include <algorithm>

#include "tests/allocator/fixture.h"

namespace {

using testing::internal::CaptureStderr;
using testing::internal::GetCapturedStderr;

class Debug : public Weir {
 protected:
  void SetUp() override { Start("real_memory:true,capacity:64M", "debug:true"); }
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
  Stop();
  EXPECT_EQ(GetCapturedStderr(), "");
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
