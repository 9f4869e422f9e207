/* Counts the threads that are using something with its lock let go, so that another can wait for
 * them to finish. That lock is held for each call. Zeroed, it counts none. */
#ifndef ALLOCATOR_SYNC_IN_FLIGHT_H
#define ALLOCATOR_SYNC_IN_FLIGHT_H

#include "allocator/base/os.h"
#include "allocator/sync/lock.h"

typedef struct in_flight {
  atomic_uint count;
  unsigned waiters;
} in_flight_t;

static inline void in_flight_enter(in_flight_t *threads) { threads->count++; }

static inline void in_flight_leave(in_flight_t *threads) {
  if (threads->count) threads->count--; /* a fork in between has reset it */
  if (!threads->count && threads->waiters) os_wake(&threads->count, true);
}

/* Lets go of `lock` while it waits. */
static inline void in_flight_drain(in_flight_t *threads, lock_t *lock) {
  for (unsigned seen; (seen = threads->count);) {
    threads->waiters++;
    lock_release(lock);
    os_wait(&threads->count, seen);
    lock_acquire(lock);
    threads->waiters--;
  }
}

/* In a forked child: forgets the threads that are gone. */
static inline void in_flight_after_fork(in_flight_t *threads) {
  threads->count = threads->waiters = 0;
}

#endif
