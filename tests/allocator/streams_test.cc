// When memory may pass from one stream to another.
#include <thread>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

using Streams = Weir;

constexpr size_t kSize = 60 * kMiB;  // a whole number of chunks

TEST_F(Streams, TheWarmPathCallsNoDriver) {
  for (void *stream : {static_cast<void *>(nullptr), kLegacy, Attached()}) {
    Churn(4 * kKiB, stream);
    Churn(kSize, stream);
    const uint64_t calls = Driver().calls;
    for (int pair = 0; pair < 1000000; pair++) {
      void *pointer = nullptr;
      if (weir_alloc(gpu, pair % 2 ? kSize : 4 * kKiB, stream, &pointer)) FAIL();
      if (weir_free(allocator, pointer)) FAIL();
    }
    EXPECT_EQ(Driver().calls, calls);
  }
}

TEST_F(Streams, OfEveryKindGetTheirOwnBlocksBackAtOnce) {
  for (void *stream : {static_cast<void *>(nullptr), kPerThread, Attached(), Borrowed()}) {
    const Block first = Churn(kSize, stream);
    EXPECT_TRUE(Alloc(kSize, stream).Overlaps(first));
  }
  EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
}

TEST_F(Streams, OfEveryKindKeepTheirBlocksUntilFinished) {
  for (int kind = 0; kind < 4; kind++) {
    Start("");
    void *const streams[] = {nullptr, kPerThread, Attached(), Borrowed()};
    const Block first = Churn(kSize, streams[kind]);
    EXPECT_FALSE(Alloc(kSize, Attached()).Overlaps(first)) << kind;
    sim_finish(0, streams[kind]);
    const size_t reserved = Reserved();
    if (kind % 2 == 0) OK(weir_set_memory_limit(gpu, reserved));  // attached, and found lagging
    EXPECT_TRUE(Alloc(kSize, Attached()).Overlaps(first)) << kind;
    EXPECT_EQ(Reserved(), reserved);
    EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
  }
}

TEST_F(Streams, ThatWeirCreatesAreAttachedAndGetAnEventWhenDestroyed) {
  void *stream = nullptr;
  OK(weir_stream_create(gpu, &stream));
  OK(weir_stream_attach(gpu, stream));
  Churn(kSize, stream);
  const uint64_t calls = Driver().calls;
  const Block last = Busy(Alloc(kSize, stream), stream);
  EXPECT_EQ(Driver().calls, calls);
  FAILS(weir_stream_destroy(Device(WEIR_CUDA, 1), stream), ARGUMENT, "belongs to cuda:0");
  OK(weir_stream_destroy(gpu, stream));
  Free(last);
  void *heir = nullptr;
  OK(weir_stream_create(gpu, &heir));
  ASSERT_EQ(heir, stream);
  EXPECT_FALSE(Alloc(kSize, heir).Overlaps(last));
  OK(weir_stream_destroy(gpu, heir));
  EXPECT_EQ(Driver().streams, 0U);
}

TEST_F(Streams, BothNamesOfTheDefaultStreamShareACache) {
  const Block first = Churn(kSize, kLegacy);
  EXPECT_TRUE(Alloc(kSize, nullptr).Overlaps(first));
}

TEST_F(Streams, AnEventDoesNotCoverALaterFree) {
  void *stream = Attached();
  const Block late = Alloc(kSize, stream);
  Churn(2 * kMiB, stream);
  Alloc(kSize, Attached());  // records an event on the stream
  sim_finish(0, stream);
  Free(Busy(late, stream));
  EXPECT_FALSE(Alloc(kSize, Attached()).Overlaps(late));
}

TEST_F(Streams, ABlockComesBackThoughItsStreamIsNeverIdle) {
  void *stream = Attached();
  const Block first = Churn(kSize, stream);
  Alloc(kSize, Attached());
  sim_finish(0, stream);
  sim_busy(0, stream);
  OK(weir_set_memory_limit(gpu, Reserved()));
  EXPECT_TRUE(Alloc(kSize, Attached()).Overlaps(first));
  EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
}

TEST_F(Streams, OneThatLaggedKeepsItsMemoryOnlyWhileItUsesIt) {
  Start("capacity:80G", "slack:0");
  void *stream = Attached(), *other = Attached();
  const Block first = Churn(kSize, stream);
  for (int miss = 0; miss < 100; miss++) {
    ASSERT_FALSE(Alloc(kSize, other).Overlaps(first)) << miss;
    ASSERT_TRUE(Churn(kSize, stream).Overlaps(first));
    sim_finish(0, stream);
  }
  int misses = 0;
  while (misses < 100 && !Alloc(kSize, other).Overlaps(first)) misses++;
  EXPECT_LE(misses, 64);
}

TEST_F(Streams, OneThatLaggedKeepsUnfinishedMemoryHoweverLongItLiesUnused) {
  Start("capacity:80G", "slack:0");
  void *other = Attached();
  const Block first = Churn(kSize, Attached());
  for (int miss = 0; miss < 200; miss++) ASSERT_FALSE(Alloc(kSize, other).Overlaps(first)) << miss;
}

TEST_F(Streams, ANewOneForEachTaskStrandsNothing) {
  for (const char *driver : {"capacity:80G", "capacity:8G,oversubscribe:true"}) {
    Start(driver);
    for (int task = 0; task < 32; task++) {
      void *stream = task % 2 ? Attached() : Borrowed();
      Churn(kGiB, stream);
      sim_finish(0, stream);
    }
    EXPECT_EQ(weir_max_memory_reserved(gpu), kGiB);
  }
}

TEST_F(Streams, ThePerThreadHandleNamesADifferentOneOnEachThread) {
  const Block first = Churn(kSize, kPerThread);
  std::thread([&] { EXPECT_FALSE(Alloc(kSize, kPerThread).Overlaps(first)); }).join();
  EXPECT_TRUE(Alloc(kSize, kPerThread).Overlaps(first));
}

TEST_F(Streams, APerThreadBlockMayBeFreedAfterItsThreadEnds) {
  OK(weir_stream_attach(gpu, kPerThread));
  Block orphan;
  std::thread([&] { orphan = Busy(Alloc(kSize, kPerThread), kPerThread); }).join();
  Free(orphan);
  EXPECT_FALSE(Alloc(kSize, kPerThread).Overlaps(orphan));
  sim_finish_all();
  EXPECT_TRUE(Alloc(kSize, Attached()).Overlaps(orphan));
}

TEST_F(Streams, ARecycledHandleInheritsNothing) {
  for (const bool attached : {false, true}) {
    Start("");
    void *old = attached ? Attached() : Borrowed();
    const Block first = Churn(kSize, old);
    if (attached) OK(weir_stream_retire(gpu, old));
    sim_stream_destroy(old);
    void *fresh = attached ? Attached() : Borrowed();
    ASSERT_EQ(fresh, old);
    EXPECT_FALSE(Alloc(kSize, fresh).Overlaps(first));
  }
}

// The simulator aborts on a dead handle.
TEST_F(Streams, ADestroyedOneIsNeverTouched) {
  void *doomed = Borrowed(), *other = Borrowed();
  Churn(600 * kMiB, doomed);
  sim_stream_destroy(doomed);
  Free(Alloc(600 * kMiB, other));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Streams, ARetiredOnesBlocksMayBeFreedLater) {
  for (const bool attached : {false, true}) {
    Start("");
    void *doomed = attached ? Attached() : Borrowed(), *other = Attached();
    const Block own = Busy(Alloc(kSize, doomed), doomed), used = Share(Alloc(kSize, other), doomed);
    OK(weir_stream_retire(gpu, doomed));
    sim_stream_destroy(doomed);
    Free(own);
    Free(used);
    const Block next = Alloc(kSize, other);
    EXPECT_FALSE(next.Overlaps(own) || next.Overlaps(used));
    sim_finish_all();
    const size_t reserved = Reserved();
    Alloc(2 * kSize, other);
    EXPECT_EQ(Reserved(), reserved);
    EXPECT_EQ(Driver().host_waits, 0U);
  }
}

TEST_F(Streams, AttachesNest) {
  void *stream = Attached();
  OK(weir_stream_attach(gpu, stream));
  Churn(kSize, stream);
  OK(weir_stream_retire(gpu, stream));
  const uint64_t calls = Driver().calls;
  Churn(kSize, stream);
  EXPECT_EQ(Driver().calls, calls);
  OK(weir_stream_retire(gpu, stream));
  EXPECT_EQ(sim_calls("cuEventRecord"), 1U);
}

TEST_F(Streams, AttachingAgainKeepsTheCacheAndRenewsTheEvent) {
  void *stream = Attached();
  const Block kept = Alloc(kSize, stream), cached = Churn(kSize, stream);
  OK(weir_stream_retire(gpu, stream));
  OK(weir_stream_attach(gpu, stream));
  sim_finish(0, stream);
  EXPECT_TRUE(Churn(kSize, stream).Overlaps(cached));
  EXPECT_FALSE(Alloc(kSize).Overlaps(cached));
  sim_finish(0, stream);
  Busy(kept, stream);
  OK(weir_stream_retire(gpu, stream));
  Free(kept);
  EXPECT_FALSE(Alloc(kSize).Overlaps(kept));
}

TEST_F(Streams, ThousandsOfShortLivedOnesLeaveFewEvents) {
  const Block weights = Alloc(kSize);
  for (int task = 0; task < 2000; task++) {
    void *stream = Attached();
    Share(weights, stream);
    Churn(kMiB, stream);
    OK(weir_stream_retire(gpu, stream));
    sim_finish(0, stream);
    sim_stream_destroy(stream);
  }
  EXPECT_LT(Driver().events, 200U);
  EXPECT_LT(Reserved(), 2 * kSize);
}

TEST_F(Streams, ABlockWithManyUsersForgetsNoneThatIsUnfinished) {
  const Block weights = Alloc(kSize);
  void *slow = Attached(), *idle = Borrowed();
  Share(weights, slow);
  OK(weir_stream_retire(gpu, slow));
  Share(weights, idle);
  sim_finish(0, idle);
  for (int task = 0; task < 100; task++) {
    void *stream = Attached();
    Share(weights, stream);
    OK(weir_stream_retire(gpu, stream));
    sim_finish(0, stream);
  }
  Free(Busy(weights, idle));
  sim_finish(0, idle);
  EXPECT_FALSE(Alloc(kSize).Overlaps(weights));
}

TEST_F(Streams, ALaggingBorrowedOneTiesUpFewEvents) {
  void *stream = Borrowed();
  for (int turn = 0; turn < 2000; turn++) Churn(kMiB, stream);
  EXPECT_LT(Driver().events, 100U);
}

TEST_F(Streams, ARecordedBlockWaitsForEveryUser) {
  void *attached = Attached(), *borrowed = Borrowed();
  const Block shared = Share(Share(Alloc(kSize), attached), borrowed);
  Free(shared);
  EXPECT_FALSE(Alloc(kSize).Overlaps(shared));
  sim_finish(0, attached);
  EXPECT_FALSE(Alloc(kSize).Overlaps(shared));
  sim_finish(0, borrowed);
  EXPECT_TRUE(Alloc(kSize).Overlaps(shared));
}

TEST_F(Streams, RecordingCoversWorkUpToTheFree) {
  void *side = Attached();
  const Block shared = Share(Alloc(kSize), side);
  sim_finish(0, side);
  Free(Busy(shared, side));
  EXPECT_FALSE(Alloc(kSize).Overlaps(shared));
}

TEST_F(Streams, ARecordedBlockStillWaitsForItsOwner) {
  void *owner = Attached(), *side = Attached();
  const Block shared = Share(Busy(Alloc(kSize, owner), owner), side);
  Free(shared);
  sim_finish(0, side);
  EXPECT_FALSE(Alloc(kSize, side).Overlaps(shared));
}

TEST_F(Streams, RecordingABlocksOwnStreamCostsNothing) {
  void *stream = Attached();
  const Block block = Share(Alloc(kSize, stream), stream);
  Free(block);
  EXPECT_EQ(Stats().active.all.current, 0);
  EXPECT_EQ(sim_calls("cuEventRecord"), 0U);
}

TEST_F(Streams, OfAnotherDeviceCanBeRecorded) {
  for (int kind = 0; kind < 4; kind++) {
    Start("");
    OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
    void *const streams[] = {nullptr, kPerThread, Attached(1), Borrowed(1)};
    const Block shared = Share(Alloc(kSize), streams[kind], 1);
    Free(shared);
    sim_finish(0, nullptr);
    EXPECT_FALSE(Alloc(kSize).Overlaps(shared)) << kind;
    sim_finish(1, streams[kind]);
    EXPECT_TRUE(Alloc(kSize).Overlaps(shared)) << kind;
  }
}

TEST_F(Streams, RetiringReachesOtherDevicesRecords) {
  weir_device *second = Device(WEIR_CUDA, 1);
  OK(weir_enable_peer_access(gpu, second));
  void *doomed = Attached(1);
  const Block shared = Share(Alloc(kSize), doomed, 1);
  OK(weir_stream_retire(second, doomed));
  sim_stream_destroy(doomed);
  Free(shared);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Streams, TwoHundredOnEachOfEightDevicesExhaustNothing) {
  Start("devices:8,capacity:80G");
  for (int index = 0; index < 8; index++) {
    for (int count = 0; count < 200; count++) {
      void *stream = Attached(index);
      Alloc(kKiB, stream, Device(WEIR_CUDA, index));
      Alloc(3 * kMiB, stream, Device(WEIR_CUDA, index));
    }
    EXPECT_LE(sim_count(index).reserved_address_bytes, 8 * (80 * kGiB));
    EXPECT_LE(sim_count(index).physical_bytes, kGiB);
  }
  EXPECT_EQ(Driver().allocations, 0U);
}

TEST_F(Streams, AFreeOnTheBlocksOwnIsAPlainFree) {
  for (void *stream : {static_cast<void *>(nullptr), Attached(), Borrowed()}) {
    const Block block = Busy(Alloc(kSize, stream), stream);
    Disclaim(block);
    OK(weir_free_on_stream(gpu, block, stream));
    EXPECT_EQ(Alloc(kSize, stream).start, block.start);
  }
  EXPECT_EQ(sim_calls("cuEventRecord"), 1U) << "the borrowed one's";
}

TEST_F(Streams, AFreeOnAnotherWaitsForItOnAnyDevice) {
  for (const int type : {WEIR_CUDA, WEIR_PINNED}) {
    for (int kind = 0; kind < 5; kind++) {
      Start("");
      sim_set_device(0);
      OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
      void *owner = Attached(), *const users[] = {nullptr, Attached(), Borrowed(), nullptr,
                                                  Attached(1)};
      const int index = kind / 3;
      const Block block = Busy(Alloc(kSize, owner, Device(type)), users[kind], index);
      Disclaim(block);
      OK(weir_free_on_stream(Device(WEIR_CUDA, index), block, users[kind]));
      EXPECT_EQ(weir_memory_allocated(Device(type)), 0U);
      EXPECT_FALSE(Alloc(kSize, owner, Device(type)).Overlaps(block)) << kind;
      sim_finish_all();
      EXPECT_TRUE(Alloc(kSize, owner, Device(type)).Overlaps(block)) << kind;
    }
  }
}

TEST_F(Streams, AFreeOnOneThroughThePinnedDeviceWaitsForIt) {
  weir_device *pinned = Device(WEIR_PINNED);
  void *owner = Attached(), *user = Attached(1);
  const Block block = Busy(Alloc(kSize, owner, pinned), user, 1);
  Disclaim(block);
  OK(weir_free_on_stream(pinned, block, user));
  EXPECT_FALSE(Alloc(kSize, owner, pinned).Overlaps(block));
}

TEST_F(Streams, AFreeOnOneThatIsRefusedLeavesTheBlockLive) {
  const Block block = Alloc(kSize);
  OK(weir_free_on_stream(gpu, nullptr, nullptr));
  FAILS(weir_free_on_stream(nullptr, block, nullptr), ARGUMENT, "weir_free_on_stream");
  FAILS(weir_free_on_stream(gpu, block, Borrowed(1)), ARGUMENT, "belongs to cuda:1");
  FAILS(weir_free_on_stream(gpu, block.start + kUnit, nullptr), INTERIOR_POINTER, "");
  FAILS(weir_free_on_stream(gpu, this, nullptr), FOREIGN_POINTER, "");
  EXPECT_EQ(weir_memory_allocated(gpu), kSize);
  Free(block);
  FAILS(weir_free_on_stream(gpu, block, nullptr), DOUBLE_FREE, "");
}

// The ways in which a stream comes to have work on a block.
enum Use { kOwn, kRecorded, kOnPeer, kPinned };

class AnyUse : public Weir, public testing::WithParamInterface<Use> {
 protected:
  // Two such blocks cannot be reserved at once.
  static constexpr size_t kMost = 600 * kMiB;

  void Begin(const char *settings = "") {
    Start("", settings);
    const int index = GetParam() == kOnPeer;
    keeper = GetParam() == kPinned ? Device(WEIR_PINNED) : Device(WEIR_CUDA, index);
    other = Attached(index);
    if (GetParam() == kOnPeer) OK(weir_enable_peer_access(keeper, gpu));
    OK(weir_set_memory_limit(keeper, kGiB));
  }

  Block UsedOn(void *stream, size_t size = kSize) {
    if (GetParam() == kOwn || GetParam() == kPinned)
      return Busy(Alloc(size, stream, keeper), stream);
    return Share(Alloc(size, other, keeper), stream);
  }

  bool IsReused(Block block) { return Alloc(block.size, other, keeper).Overlaps(block); }

  // A borrowed stream's block, after the stream has been attached and retired.
  Block Detach(void *stream) {
    const Block block = UsedOn(stream);
    OK(weir_stream_attach(gpu, stream));
    OK(weir_stream_retire(gpu, stream));
    return block;
  }

  weir_device *keeper = nullptr;
  void *other = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, AnyUse, testing::Values(kOwn, kRecorded, kOnPeer, kPinned));

TEST_P(AnyUse, OnAnotherContextsStreamKeepsTheBlockUntilFinished) {
  for (const bool attached : {false, true}) {
    Begin();
    void *stream = Foreign(attached);
    const Block block = UsedOn(stream);
    Free(block);
    EXPECT_FALSE(IsReused(block));
    sim_finish_all();
    if (attached && GetParam() == kOwn) OK(weir_set_memory_limit(gpu, Reserved()));  // it lagged
    EXPECT_TRUE(IsReused(block));
    EXPECT_EQ(StatsOf(keeper).num_host_waits + StatsOf(keeper).num_stream_waits, 0);
  }
}

TEST_P(AnyUse, OnAnotherContextsStreamIsWaitedForWhenFullEmptiedOrDestroyed) {
  for (const bool attached : {false, true}) {
    for (const char *settings : {"", "stream_wait:never"}) {
      Begin(settings);
      void *stream = Foreign(attached);
      Free(UsedOn(stream, kMost));
      Free(Alloc(kMost, other, keeper));
      Free(UsedOn(stream));
      OK(weir_empty_cache(keeper));
      EXPECT_EQ(weir_memory_reserved(keeper) + sim_unfinished(0, stream), 0U);
      Free(UsedOn(stream));
      Stop();
      EXPECT_EQ(sim_unfinished(0, stream), 0U);
    }
  }
}

TEST_P(AnyUse, OfALiveBlockOnAnotherContextsStreamIsWaitedForByDestroy) {
  for (const bool attached : {false, true}) {
    SCOPED_TRACE(attached ? "attached" : "borrowed");
    Begin();
    void *stream = Foreign(attached);
    UsedOn(stream);
    Stop();
    EXPECT_EQ(sim_unfinished(0, stream), 0U);
  }
}

TEST_P(AnyUse, OnAnotherContextsStreamIsNotEndedByAWaitForTheDevice) {
  Begin();
  void *stream = Foreign(true);
  const Block foreign = UsedOn(stream, kMost), native = UsedOn(Borrowed());
  sim_fail_from("cuEventRecord", 1, kCudaUnknown);
  Free(foreign);
  Free(native);
  OK(weir_empty_cache(keeper));
  EXPECT_GT(sim_calls("cuCtxSynchronize"), 0U);
  FAILS(Ask(kMost, other, keeper), OUT_OF_MEMORY, "");
  sim_stop_failing();
  Alloc(kMost, other, keeper);
}

// The simulator aborts on a dead handle.
TEST_P(AnyUse, FromBeforeAnAttachLetsTheStreamBeDestroyedAfterTheRetire) {
  Begin();
  void *stream = Borrowed();
  const Block block = Detach(stream);
  sim_stream_destroy(stream);
  Free(block);
  Free(Alloc(kSize, other, keeper));
  OK(weir_empty_cache(keeper));
  EXPECT_EQ(weir_memory_reserved(keeper), 0U);
}

TEST_P(AnyUse, FromBeforeAnAttachMayGoOnAfterTheRetire) {
  Begin();
  void *stream = Borrowed();
  const Block block = Detach(stream);
  sim_finish_all();
  Free(Busy(block, stream));
  EXPECT_FALSE(IsReused(block));
  UsedOn(stream, kKiB);  // which shows that the stream is alive
  EXPECT_FALSE(IsReused(block));
  sim_finish_all();
  EXPECT_TRUE(IsReused(block));
  EXPECT_EQ(Driver().host_waits, 0U);
}

TEST_P(AnyUse, FromBeforeAnAttachIsNotEndedByTheHeirToTheHandle) {
  Begin();
  void *stream = Borrowed();
  const Block block = Detach(stream);
  sim_stream_destroy(stream);
  ASSERT_EQ(Borrowed(), stream);
  Free(block);
  EXPECT_FALSE(UsedOn(stream).Overlaps(block));
  sim_finish(0, stream);
  EXPECT_FALSE(IsReused(block));
}

// A PyTorch program allocates on a side stream, reads on the main one with no record_stream,
// deletes, and orders the two only in its next iteration.
class UnrecordedRead : public Weir {
 protected:
  void SetUp() override {
    Start("", "handoff:all");
    side = Attached();
  }

  Block ReadAndDelete(void *main) {
    const Block batch = Alloc(600 * kMiB, side);
    sim_stream_wait(0, main, side);
    Free(Busy(batch, main));
    sim_finish(0, side);
    return batch;
  }

  void *side = nullptr;
};

TEST_F(UnrecordedRead, KeepsTheBlockFromOtherStreams) {
  const Block batch = ReadAndDelete(nullptr);
  EXPECT_FALSE(Alloc(kSize, Attached()).Overlaps(batch));
  sim_finish(0, nullptr);
  EXPECT_TRUE(Alloc(500 * kMiB, Attached()).Overlaps(batch));
}

TEST_F(UnrecordedRead, LeavesTheBlockToItsOwnStream) {
  const Block batch = ReadAndDelete(nullptr);
  sim_stream_wait(0, side, nullptr);
  EXPECT_TRUE(Alloc(batch.size, side).Overlaps(batch));
  EXPECT_EQ(Driver().host_waits + Driver().stream_waits, 0U);
}

TEST_F(UnrecordedRead, IsWaitedForWhenTheDeviceIsFull) {
  const Block batch = ReadAndDelete(Attached());
  Alloc(batch.size, Attached());
  EXPECT_GT(Stats().num_stream_waits, 0);
}

TEST_F(UnrecordedRead, IsWaitedForBeforeAnUnmap) {
  void *main = Attached();
  ReadAndDelete(main);
  OK(weir_stream_retire(gpu, main));
  for (int other = 0; other < 200; other++) OK(weir_stream_retire(gpu, Attached()));
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
  EXPECT_EQ(sim_unfinished(0, main), 0U);
}

using SmallBlocks = Weir;

TEST_F(SmallBlocks, ShareEventsOnAnAttachedStreamAndStillWaitForIt) {
  void *other = Attached();
  for (int i = 0; i < 1000; i++) Free(Share(Alloc(4 * kKiB), other));
  EXPECT_LE(sim_calls("cuEventRecord"), 20U);
  EXPECT_EQ(Stats().active.all.current, 1000);
  sim_finish_all();
  for (int i = 0; i < 1000; i++) Alloc(4 * kKiB);
  EXPECT_EQ(Reserved(), 2 * kGranule);
}

}  // namespace
