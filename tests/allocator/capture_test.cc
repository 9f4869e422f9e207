// Graph captures, declared and detected.
#include <functional>
#include <thread>

#include "tests/allocator/fixture.h"

namespace {

constexpr size_t kSize = 60 * kMiB;  // a whole number of chunks

// How weir comes to know of a capture.
enum Manner { kDeclaredAttached, kDeclaredBorrowed, kDeclaredPerThread, kGuarded, kBorrowed };

class Capture : public Weir {
 protected:
  void Prepare(Manner chosen) {
    manner = chosen;
    stream = manner == kDeclaredAttached    ? Attached()
             : manner == kDeclaredPerThread ? kPerThread
                                            : Borrowed();
    pool = manner < kGuarded ? Pool() : nullptr;
  }

  void Begin() {
    const weir_route route = RouteOf(stream);
    if (pool) OK(weir_capture_begin(pool, &route));
    EXPECT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
    if (manner == kGuarded) OK(weir_stream_attach(gpu, stream));
  }

  // Null if the capture was invalidated.
  void *End() {
    if (manner == kGuarded) OK(weir_stream_retire(gpu, stream));
    void *graph = sim_capture_end(0, stream);
    if (pool) OK(weir_capture_end(pool));
    return graph;
  }

  void *Record(const std::function<void()> &work) {
    Begin();
    work();
    void *graph = End();
    if (!graph) throw std::runtime_error(sim_first_violation());
    return graph;
  }

  void Replay(void *graph) {
    sim_graph_launch(0, stream, graph);
    sim_stream_synchronize(0, stream);
  }

  void Drop(void *graph) {
    if (graph) sim_graph_destroy(graph);
    if (pool) OK(weir_capture_release(pool));
  }

  Manner manner = kBorrowed;
  void *stream = nullptr;
  weir_pool *pool = nullptr;
};

class AnyCapture : public Capture, public testing::WithParamInterface<Manner> {
 protected:
  void SetUp() override {
    Start("");
    Prepare(GetParam());
  }
};

std::string NameOf(const testing::TestParamInfo<Manner> &info) {
  const char *names[] = {"DeclaredAttached", "DeclaredBorrowed", "DeclaredPerThread", "Guarded",
                         "Borrowed"};
  return names[info.param];
}

INSTANTIATE_TEST_SUITE_P(, AnyCapture,
                         testing::Values(kDeclaredAttached, kDeclaredBorrowed, kDeclaredPerThread,
                                         kGuarded, kBorrowed),
                         NameOf);

TEST_P(AnyCapture, KeepsItsMemoryMappedAndUnsharedUntilTheGraphIsGone) {
  Block temporary;
  void *graph = Record([&] { temporary = Churn(600 * kMiB, stream); });
  OK(weir_empty_cache(gpu));
  FAILS(Ask(600 * kMiB, stream), OUT_OF_MEMORY, "");
  EXPECT_FALSE(Alloc(kSize, stream).Overlaps(temporary));
  Replay(graph);
  Drop(graph);
  Alloc(900 * kMiB, stream);
}

TEST_P(AnyCapture, ReusesItsOwnTemporaries) {
  void *graph = Record([&] {
    for (int turn = 0; turn < 10; turn++) Churn(kSize, stream);
  });
  EXPECT_EQ(Reserved(), kSize);
  Replay(graph);
  Drop(graph);
}

TEST_P(AnyCapture, SurvivesRunningOutOfMemory) {
  Churn(600 * kMiB, Attached());
  Drop(Record([&] {
    FAILS(Ask(2 * kGiB, stream), OUT_OF_MEMORY, "");
    const weir_status status = Ask(600 * kMiB, stream);
    EXPECT_TRUE(status == WEIR_ERROR_OUT_OF_MEMORY || manner == kBorrowed);
    Alloc(kSize, stream);
  }));
}

TEST_P(AnyCapture, DefersTheFreeOfABlockThatItRecorded) {
  void *owner = Attached();
  const Block input = Alloc(kSize, owner);
  void *graph = Record([&] {
    Free(Share(input, stream));
    EXPECT_FALSE(Alloc(kSize, owner).Overlaps(input));
  });
  sim_synchronize(0);
  OK(weir_empty_cache(gpu));
  EXPECT_FALSE(Alloc(kSize, owner).Overlaps(input));
  Replay(graph);
  Drop(graph);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Stats().active.all.current, 2);
}

TEST_P(AnyCapture, KeepsAnOlderBlockOfItsStreamThatItFrees) {
  const Block input = Alloc(kSize, stream);
  void *graph = Record([&] { Free(Busy(input, stream)); });
  EXPECT_FALSE(Alloc(kSize, stream).Overlaps(input));
  OK(weir_empty_cache(gpu));
  Replay(graph);
  Drop(graph);
}

TEST_P(AnyCapture, KeepsPinnedMemoryThatItUses) {
  weir_device *pinned = Device(WEIR_PINNED);
  sim_set_device(0);
  Block staging;
  void *graph = Record([&] {
    Alloc(kKiB, stream);
    Free(staging = Busy(Alloc(4 * kMiB, stream, pinned), stream));
  });
  OK(weir_empty_cache(pinned));
  Replay(graph);
  Drop(graph);
  OK(weir_empty_cache(pinned));
  EXPECT_EQ(Driver().pinned_bytes, 0U);
}

TEST_P(AnyCapture, ThatFailsLeaksNothing) {
  Begin();
  const Block block = Alloc(kSize, stream);
  sim_capture_spoil(0, stream);
  Free(Alloc(kSize, stream));
  Free(block);
  EXPECT_EQ(End(), nullptr);
  Drop(nullptr);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_P(AnyCapture, TakesInStreamsThatForkFromIt) {
  void *fork = manner == kBorrowed ? Borrowed() : Attached();
  const Block cached = Churn(kSize, fork);
  Block forked;
  void *graph = Record([&] {
    sim_stream_wait(0, fork, stream);
    forked = Churn(kSize, fork);
    sim_stream_wait(0, stream, fork);
  });
  EXPECT_FALSE(forked.Overlaps(cached));
  EXPECT_TRUE(!pool || StatsOf(pool).allocation.all.allocated == 1);
  OK(weir_empty_cache(gpu));
  Replay(graph);
  Drop(graph);
}

TEST_P(AnyCapture, IsNotDisturbedByAnotherThread) {
  void *other = Attached(), *borrowed = Borrowed();
  const Block older = Alloc(kSize, stream), shared = Share(Alloc(kSize, other), stream);
  Churn(kSize, stream);
  Drop(Record([&] {
    Alloc(kKiB, stream);
    std::thread([&] {
      Free(older);
      Free(shared);
      Churn(100 * kMiB, other);
      Churn(200 * kMiB, borrowed);
      FAILS(Ask(1023 * kMiB, other), OUT_OF_MEMORY, "");
      OK(weir_empty_cache(gpu));
    }).join();
  }));
}

TEST_P(AnyCapture, RefusesAWaitForItsStream) {
  Drop(Record([&] { FAILS(weir_stream_synchronize(gpu, stream), BUSY, "capture"); }));
}

TEST_P(AnyCapture, CoversLaterWorkOnAnOutputThatOutlivesTheGraph) {
  Block output;
  Drop(Record([&] { output = Alloc(kSize, stream); }));
  OK(weir_empty_cache(gpu));
  Free(manner == kGuarded ? Share(output, stream) : Busy(output, stream));  // a guard retires it
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_P(AnyCapture, KeepsABlockWhoseFreeMeetsADriverFault) {
  const Block input = Alloc(kSize, stream);
  void *graph = Record([&] {
    sim_fail("cuStreamGetCaptureInfo", 1, kCudaUnknown);
    Free(Busy(input, stream));
    EXPECT_EQ(sim_failures(), 1U);
  });
  OK(weir_empty_cache(gpu));
  Replay(graph);
  Drop(graph);
}

TEST_F(Capture, WhileOneIsDeclaredNothingIsUnmappedOrWaitedFor) {
  Prepare(kDeclaredAttached);
  Free(Alloc(600 * kMiB));
  sim_synchronize(0);
  Drop(Record([&] {
    OK(weir_empty_cache(gpu));
    FAILS(Ask(600 * kMiB, stream), OUT_OF_MEMORY, "A capture is open");
    FAILS(weir_capture_release(pool), BUSY, "still open");
    FAILS(weir_pool_destroy(pool), BUSY, "capture");
  }));
  EXPECT_EQ(sim_calls("cuMemUnmap") + Driver().host_waits, 0U);
}

TEST_F(Capture, WhatWasCachedBeforeStillComesBackDuringOne) {
  Prepare(kDeclaredAttached);
  const Block cached = Churn(kSize, stream);
  void *other = Attached();
  Drop(Record([&] {
    sim_finish_all();
    EXPECT_TRUE(Alloc(kSize, other).Overlaps(cached));
  }));
}

TEST_F(Capture, GraphsShareAPoolUntilTheLastIsReleased) {
  for (const Manner each : {kDeclaredAttached, kDeclaredBorrowed, kDeclaredPerThread}) {
    Start("");
    Prepare(each);
    void *first = Record([&] { Churn(kSize, stream); });
    void *second = Record([&] { Churn(kSize, stream); });
    EXPECT_EQ(Reserved(), kSize) << each;
    Replay(first);
    Drop(first);
    OK(weir_empty_cache(gpu));
    Replay(second);
    Drop(second);
    FAILS(weir_capture_release(pool), ARGUMENT, "no graph");
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(Reserved(), 0U);
  }
}

TEST_F(Capture, AReplayThatIsStillRunningIsWaitedFor) {
  for (const bool by_destroy : {false, true}) {
    Start("");
    Prepare(kDeclaredAttached);
    void *graph = Record([&] { Churn(800 * kMiB, stream); }), *unseen = Borrowed();
    sim_graph_launch(0, unseen, graph);
    sim_graph_destroy(graph);
    OK(by_destroy ? weir_pool_destroy(pool) : weir_capture_release(pool));
    Alloc(800 * kMiB);
    EXPECT_EQ(sim_unfinished(0, unseen), 0U);
  }
}

TEST_F(Capture, OneCanBeDeclaredByPredicateAndNestInItsPool) {
  Prepare(kDeclaredAttached);
  void *inner = Borrowed();
  weir_route route = WEIR_ROUTE_INIT;
  route.user = inner;
  route.matches = [](void *wanted, void *seen) { return wanted == seen; };
  void *graph = Record([&] {
    OK(weir_capture_begin(pool, &route));
    Alloc(kKiB, inner);
    OK(weir_capture_end(pool));
    Alloc(2 * kKiB, inner);
    Alloc(4 * kKiB, stream);
  });
  EXPECT_EQ(StatsOf(pool).allocated_bytes.all.current, 5 << 10);
  FAILS(weir_capture_end(pool), ARGUMENT, "no open capture");
  Drop(graph);
  Drop(nullptr);
}

TEST_F(Capture, HoldsAnyPoolThatItAllocatesFrom) {
  Prepare(kDeclaredAttached);
  weir_pool *named = Pool();
  void *graph = Record([&] { Free(Alloc(named, kSize, stream)); });
  OK(weir_pool_destroy(named));
  OK(weir_empty_cache(gpu));
  Replay(graph);
  Drop(graph);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Capture, OnABlockingStreamKeepsWeirOffTheDefaultOne) {
  for (const char *settings : {"", "debug:true"}) {
    for (const Manner each : {kDeclaredBorrowed, kGuarded, kBorrowed}) {
      Start("", settings);
      Prepare(each);
      stream = sim_stream_create_blocking(0);
      const Block older = Busy(Alloc(kSize));
      Drop(Record([&] {
        Free(Alloc(kKiB, stream));
        void *unused = nullptr;
        OK(weir_alloc(gpu, kKiB, nullptr, &unused));
        OK(weir_free(allocator, unused));
        Free(older);
        Free(Alloc(kSize, Borrowed()));
        OK(weir_empty_cache(gpu));
      }));
      EXPECT_STREQ(sim_first_violation(), "");
    }
  }
  Begin();
  sim_work(0, nullptr);
  EXPECT_EQ(End(), nullptr) << "one touch of the default stream would have shown";
  sim_clear_violations();
}

TEST_F(Capture, AReleasedPoolComesBackThoughAnUndeclaredOneSeemsOpen) {
  for (const Manner each : {kDeclaredAttached, kDeclaredBorrowed, kDeclaredPerThread}) {
    for (const bool by_emptying : {false, true}) {
      Start("");
      Prepare(kBorrowed);
      void *bystander = Record([&] { Churn(kKiB, stream); });
      Prepare(each);
      void *graph = Record([&] { Churn(800 * kMiB, stream); });
      sim_graph_launch(0, Borrowed(), graph);
      Drop(graph);
      FAILS(Ask(500 * kMiB), OUT_OF_MEMORY, "");  // the replay is still running
      sim_synchronize(0);
      if (by_emptying) OK(weir_empty_cache(gpu));
      EXPECT_EQ(Reserved() < kSize, by_emptying) << each;
      OK(Ask(500 * kMiB));
      EXPECT_EQ(sim_calls("cuCtxSynchronize"), 0U);
      sim_graph_destroy(bystander);
    }
  }
}

TEST_F(Capture, ABlockFreedInOneThatCannotBeWatchedStaysPendingForGood) {
  for (const char *entry : {"cuUserObjectCreate", "cuGraphRetainUserObject"}) {
    Start("");
    Prepare(kBorrowed);
    const Log log;
    const Block input = Alloc(kSize, stream);
    void *graph = Record([&] {
      sim_fail_from(entry, 1, kCudaUnknown);
      Free(Busy(input, stream));
    });
    EXPECT_PRED2(Holds, log.text, std::string("will not be reused: ") + entry);
    EXPECT_EQ(weir_memory_allocated(gpu), 0U);
    FAILS(weir_free(allocator, input), DOUBLE_FREE, "");
    OK(weir_empty_cache(gpu));
    Replay(graph);
    Drop(graph);
    FAILS(Ask(kGiB - kSize / 2, stream), OUT_OF_MEMORY, "60.00 pending");
    EXPECT_FALSE(Alloc(kSize, stream).Overlaps(input));
  }
}

TEST_F(Capture, TheDefaultStreamAndTheHostCannotBeDeclared) {
  for (void *name : {static_cast<void *>(nullptr), kLegacy}) {
    const weir_route route = RouteOf(name);
    FAILS(weir_capture_begin(Pool(), &route), ARGUMENT, "default stream");
  }
  OK(weir_pool_create(Device(WEIR_HOST), nullptr, &pool));
  const weir_route route = RouteOf(Borrowed());
  FAILS(weir_capture_begin(pool, &route), UNSUPPORTED, "no streams");
}

TEST_F(Capture, AGraphMayOutliveItsAllocator) {
  Prepare(kBorrowed);
  void *graph = Record([&] { Churn(kSize, stream); });
  Stop();
  sim_graph_destroy(graph);
  EXPECT_EQ(Driver().user_objects, 0U);
}

}  // namespace
