// Locks, mutexes and the checks on their order. A wake that is lost makes a test hang.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

extern "C" {
#include "tests/allocator/sync/handles.h"
}

namespace {

void Until(const std::function<bool()> &condition) {
  while (!condition()) std::this_thread::yield();
}

void Together(int count, const std::function<void(int)> &work) {
  std::vector<std::thread> threads(count);
  for (int i = 0; i < count; i++) threads[i] = std::thread(work, i);
  for (std::thread &thread : threads) thread.join();
}

// The holder gives up its core at times, so that others go to sleep.
void ExpectExclusion(int turns, void (*take)(), void (*drop)()) {
  int count = 0;
  Together(16, [&](int) {
    for (int turn = 0; turn < turns; turn++) {
      take();
      const int seen = count;
      if (turn % (turns / 8) == 0) std::this_thread::yield();
      count = seen + 1;
      drop();
    }
  });
  EXPECT_EQ(count, 16 * turns);
}

TEST(Lock, AdmitsOneThreadAtATime) {
  ExpectExclusion(
      20000, [] { take_lock(DEVICE_LOCK); }, [] { drop_lock(DEVICE_LOCK); });
}

TEST(Lock, OneReleaseLeadsToEverySleeperBeingWoken) {
  for (int round = 0; round < 20; round++) {
    std::atomic<int> asking = 0;
    int served = 0;
    take_lock(DEVICE_LOCK);
    std::thread crowd(Together, 4, [&](int) {
      asking++;
      take_lock(DEVICE_LOCK);
      served++;
      drop_lock(DEVICE_LOCK);
    });
    Until([&] { return asking == 4 && lock_has_sleeper(DEVICE_LOCK); });
    EXPECT_EQ(served, 0);
    drop_lock(DEVICE_LOCK);
    crowd.join();
    EXPECT_EQ(served, 4);
  }
}

TEST(Mutex, AdmitsOneThreadAtATime) {
  ExpectExclusion(
      40, [] { take_mutex(0); }, [] { drop_mutex(0); });
}

TEST(Mutex, ServesAllWhoWaitBeforeAnyOfThemAgain) {
  constexpr int kThreads = 40;
  std::vector<int> turns;
  ASSERT_TRUE(take_mutex(0));
  const unsigned before = mutex_tickets(0);
  std::thread crowd(Together, kThreads, [&](int) {
    for (int turn = 0; turn < 2; turn++) {
      EXPECT_TRUE(take_mutex(0));
      turns.push_back(turn);
      drop_mutex(0);
    }
  });
  Until([&] { return mutex_tickets(0) - before == kThreads; });
  drop_mutex(0);
  crowd.join();
  EXPECT_EQ(turns.size(), 2 * kThreads);
  EXPECT_TRUE(std::is_sorted(turns.begin(), turns.end()));
}

TEST(Mutex, IsRefusedToItsHolderHoweverDeeplyNested) {
  ASSERT_TRUE(take_mutex(0));
  EXPECT_FALSE(take_mutex(0));
  ASSERT_TRUE(take_mutex(1));
  EXPECT_FALSE(take_mutex(0));
  drop_mutex(1);
  drop_mutex(0);
  EXPECT_TRUE(take_mutex(1) && take_mutex(0)) << "the other order is no cycle by now";
  drop_mutex(0);
  drop_mutex(1);
}

TEST(Mutex, IsRefusedToAThreadThatWouldCloseACycle) {
  for (const int count : {2, 3}) {
    for (int round = 0; round < 20; round++) {
      std::atomic<int> holding = 0, refused = 0;
      Together(count, [&](int own) {
        EXPECT_TRUE(take_mutex(own));
        holding++;
        Until([&] { return holding == count; });
        const int next = (own + 1) % count;
        take_mutex(next) ? drop_mutex(next) : (void)refused++;
        drop_mutex(own);
      });
      EXPECT_GE(refused, 1);
    }
  }
}

TEST(InFlight, ADrainLetsGoOfTheLockUntilTheLastHasLeft) {
  take_lock(DEVICE_LOCK);
  drain_flight();
  int inside = 0;
  for (; inside < 3; inside++) enter_flight();
  std::thread others(Together, inside, [&](int) {
    take_lock(DEVICE_LOCK);
    EXPECT_TRUE(flight_is_awaited());
    inside--;
    leave_flight();
    drop_lock(DEVICE_LOCK);
  });
  drain_flight();
  EXPECT_EQ(inside, 0);
  drop_lock(DEVICE_LOCK);
  others.join();
}

TEST(OrderDeathTest, LocksAreTakenByRisingRankAndOneOfEach) {
  for (int first = PROCESS_LOCK; first <= OTHER_DEVICE_LOCK; first++) {
    take_lock(first);
    for (int second = PROCESS_LOCK; second <= DEVICE_LOCK; second++) {
      if (second <= first) {
        EXPECT_DEATH(take_lock(second), "lock_note_acquire");
      } else {
        take_lock(second);
        drop_lock(second);
      }
    }
    drop_lock(first);
    EXPECT_DEATH(drop_lock(first), "lock_is_mine");
  }
}

TEST(OrderDeathTest, MutexesComeBeforeLocksAndGoInnermostFirst) {
  for (const int lock : {ALLOCATOR_LOCK, DEVICE_LOCK}) {
    take_lock(lock);
    EXPECT_DEATH(take_mutex(0), "lock_rank_is_mine");
    drop_lock(lock);
  }
  EXPECT_DEATH((take_mutex(0), take_mutex(1), drop_mutex(0)), "innermost");
}

TEST(OrderDeathTest, OnlyQuickDriverCallsAreMadeUnderADevicesLock) {
  call_driver(true);
  take_lock(OTHER_DEVICE_LOCK);
  call_driver(false);
  EXPECT_DEATH(call_driver(true), "driver_entry_is_quick");
  drop_lock(OTHER_DEVICE_LOCK);
}

}  // namespace
