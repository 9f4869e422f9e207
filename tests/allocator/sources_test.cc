// Pools that keep their memory, and those whose segments come from the caller.
#include "tests/allocator/stall.h"

namespace {

class Sources : public Weir {
 protected:
  // Its addresses are on no device, as those of managed or sleeping memory are not.
  weir_pool *SourcePool(size_t limit = 0, bool concurrent = false) {
    weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
    options.limit = limit;
    options.concurrent_source = concurrent;
    options.user = this;
    options.segment_alloc = [](void *user, size_t size, void *) -> void * {
      auto *self = static_cast<Sources *>(user);
      if (self->before_alloc && !self->before_alloc()) return nullptr;
      self->held += size;
      return reinterpret_cast<void *>(self->next_address_.fetch_add(size));
    };
    options.segment_free = [](void *user, void *, size_t size) {
      auto *self = static_cast<Sources *>(user);
      if (self->before_free) self->before_free();
      self->held -= size;
    };
    return Pool(options);
  }

  static void *Take(weir_pool *pool, size_t size) {
    void *block = nullptr;
    OK(weir_pool_alloc(pool, size, 0, nullptr, &block));
    return block;
  }

  void Cache(weir_pool *pool, size_t size) { OK(weir_free(allocator, Take(pool, size))); }

  void TearDown() override {
    before_free = nullptr;
    Weir::TearDown();
    EXPECT_EQ(held, 0U);
  }

  std::function<bool()> before_alloc;
  std::function<void()> before_free;
  std::atomic<size_t> held = 0;

 private:
  std::atomic<uintptr_t> next_address_ = uintptr_t{1} << 40;
};

TEST_F(Sources, OnlyItsOwnerTakesMemoryFromAPoolThatKeepsIt) {
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.keeps_memory = true;
  OK(weir_set_memory_limit(gpu, 500 * kMiB));
  for (weir_pool *pool : {SourcePool(), Pool(options)}) {
    Cache(pool, 300 * kMiB);
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(Ask(300 * kMiB), WEIR_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(Reserved(), 300 * kMiB);
    OK(weir_pool_trim(pool, 0));
    EXPECT_EQ(Reserved() + held, 0U);
    void *last = Take(pool, 300 * kMiB);
    OK(weir_pool_destroy(pool));
    OK(weir_free(allocator, last));
    Free(Alloc(300 * kMiB));
    OK(weir_empty_cache(gpu));
  }
}

TEST_F(Sources, ItsOwnLimitTakesSegmentsBackBeforeNewOnesAreAskedFor) {
  weir_pool *pool = SourcePool(100 * kMiB);
  Cache(pool, 60 * kMiB);
  before_alloc = [&] { return held == 0; };
  Take(pool, 80 * kMiB);
  EXPECT_EQ(held, 80 * kMiB);
}

TEST_F(Sources, OneThatIsUsedUpGetsItsOwnIdleSegmentsBack) {
  weir_pool *pool = SourcePool();
  before_alloc = [&] { return held == 0; };
  Cache(pool, 40 * kMiB);
  Take(pool, 50 * kMiB);
}

TEST_F(Sources, ARequestOnAFullDeviceWaitsForASegmentThatIsGoingBack) {
  weir_pool *pool = SourcePool();
  Cache(pool, 600 * kMiB);
  sim_hold_memory(0, 600 * kMiB);
  Pause freeing;
  before_free = [&] { freeing.Stay(), sim_hold_memory(0, 0); };
  std::thread thread([&] { OK(weir_pool_trim(pool, 0)); });
  freeing.AwaitThread();
  const Rival request([&] { OK(Ask(600 * kMiB)); });
  freeing.End();
  thread.join();
}

TEST_F(Sources, WhatIsNotOnTheDeviceLeavesRoomThere) {
  weir_pool *pool = SourcePool();
  Take(pool, 5 * kGiB);
  Alloc(900 * kMiB);
  Take(pool, kGiB);
  FAILS(Ask(900 * kMiB), OUT_OF_MEMORY, "");
}

TEST_F(Sources, TheCacheMakesRoomForASourceThatIsOutOfMemory) {
  Free(Alloc(400 * kMiB));
  before_alloc = [] { return Driver().physical_bytes <= 324 * kMiB; };
  Take(SourcePool(), 700 * kMiB);
}

TEST_F(Sources, MakingRoomForASourceWaitsForStreamsThatWereNeverSeen) {
  Start("", "handoff:all");
  Free(Busy(Alloc(400 * kMiB), Borrowed()));
  before_alloc = [] { return Driver().physical_bytes == 0; };
  Take(SourcePool(), 700 * kMiB);
}

TEST_F(Sources, OneRunsAtATimeUnlessItsPoolSaysOtherwise) {
  for (const bool concurrent : {false, true}) {
    Pause pause;
    before_alloc = [&] { return pause.Stay(), true; };
    std::thread first([&] { Take(SourcePool(), kMiB); });
    pause.AwaitThread();
    {
      const Rival second([&] { Take(SourcePool(0, concurrent), kMiB); });
      EXPECT_NE(second.Waits(), concurrent);
      pause.End();
    }
    first.join();
  }
}

TEST_F(Sources, OneWithLittleToGiveIsAskedForNoMoreThanTheBlockNeeds) {
  int calls = 0;
  before_alloc = [&] { return calls++ > 0; };
  Take(SourcePool(), 3 * kMiB);
  EXPECT_EQ(held, 4 * kMiB);
}

TEST_F(Sources, AnErrorOfTheSourceIsPassedOnAtOnceAndCostsNoCache) {
  Free(Alloc(400 * kMiB));
  int calls = 0;
  before_alloc = [&] { return calls++, weir_fail(WEIR_ERROR_IO, "no network card"), false; };
  void *block = nullptr;
  FAILS(weir_pool_alloc(SourcePool(), kMiB, 0, nullptr, &block), IO, "no network card");
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(Reserved(), 400 * kMiB);
  EXPECT_EQ(Stats().num_ooms, 0);
}

TEST_F(Sources, OtherThreadsGrowAndTrimWhileOneIsInTheSource) {
  weir_pool *pool = SourcePool(100 * kMiB);
  Pause allocating, freeing;
  before_alloc = [&] { return allocating.Stay(), true; };
  before_free = [&] { freeing.Stay(); };
  std::thread thread([&] {
    Cache(pool, 60 * kMiB);
    OK(weir_pool_trim(pool, 0));
  });
  for (Pause *pause : {&allocating, &freeing}) {
    pause->AwaitThread();
    for (int i = 0; i < 40; i++) Alloc(kMiB);
    OK(weir_empty_cache(gpu));
    OK(weir_check(allocator));
    void *block = nullptr;
    if (pause == &allocating) {
      FAILS(weir_pool_alloc(pool, 60 * kMiB, 0, nullptr, &block), OUT_OF_MEMORY, "limit");
    }
    pause->End();
  }
  thread.join();
}

TEST_F(Sources, ASourceMayAllocateFromWeir) {
  before_alloc = [&] { return Free(Alloc(200 * kMiB)), true; };
  before_free = [&] { Free(Alloc(400 * kMiB)); };
  weir_pool *pool = SourcePool();
  Cache(pool, kMiB);
  OK(weir_pool_trim(pool, 0));
  EXPECT_EQ(held, 0U);
}

TEST_F(Sources, ACaptureBeginsOnlyOnceASegmentHasGoneBack) {
  weir_pool *pool = SourcePool(), *graph = Pool();
  Cache(pool, kMiB);
  Pause freeing;
  before_free = [&] { freeing.Stay(); };
  std::thread thread([&] { OK(weir_pool_trim(pool, 0)); });
  freeing.AwaitThread();
  const weir_route route = RouteOf(Attached());
  {
    const Rival capture([&] { OK(weir_capture_begin(graph, &route)); });
    EXPECT_TRUE(capture.Waits());
    freeing.End();
  }
  thread.join();
  OK(weir_capture_end(graph));
}

}  // namespace
