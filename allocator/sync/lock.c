#include "allocator/sync/lock.h"

#include <stddef.h>

#include "allocator/base/os.h"

/* About 500 turns in all, which take as long as it takes to sleep and be woken. */
enum { SHORTEST_SPIN = 8, LONGEST_SPIN = 256 };

/* Looking ever less often leaves the holder's cache lines with the holder. */
static bool spin(lock_t *lock) {
  for (int turns = SHORTEST_SPIN; turns <= LONGEST_SPIN; turns *= 2) {
    for (int turn = 0; turn < turns; turn++) os_relax();
    if (!atomic_load_explicit(&lock->held, memory_order_relaxed) && lock_try(lock)) return true;
  }
  return false;
}

/* A release may overlook the flag until its setter has paid for a fence. The setter goes on to take
 * the lock, so later sleepers can count on it and need none. */
void lock_contend(lock_t *lock) {
  while (!spin(lock)) {
    bool is_first = !atomic_exchange(&lock->contended, 1);
    if (lock_try(lock)) return;
    if (is_first) {
      os_wait_while(&lock->contended, 1, &lock->held);
    } else {
      os_wait(&lock->contended, 1);
    }
  }
}

/* If each sleeper woke the next, the last would wait until every other had had a core. */
void lock_wake(lock_t *lock) {
  if (atomic_exchange(&lock->contended, 0)) os_wake(&lock->contended, true);
}

#ifndef NDEBUG

static _Thread_local const lock_t *mine[RANK_COUNT];

void lock_note_acquire(const lock_t *lock) {
  for (int rank = lock->rank; rank < RANK_COUNT; rank++) assert(!mine[rank]);
  mine[lock->rank] = lock;
}

void lock_note_release(const lock_t *lock) {
  assert(lock_is_mine(lock));
  mine[lock->rank] = NULL;
}

bool lock_is_mine(const lock_t *lock) { return mine[lock->rank] == lock; }

bool lock_rank_is_mine(lock_rank_t rank) { return mine[rank] != NULL; }

#endif
