/* A lock for sections of a few dozen instructions. Zeroed, it is unlocked.
 *
 * Unlocking is a plain store, which is why nobody can be woken: a waiter spins briefly and then
 * naps, so a holder that has lost its core gets it back. */
#ifndef ALLOCATOR_LOCK_H
#define ALLOCATOR_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct short_lock {
  atomic_bool held;
} short_lock;

static inline bool lock_try(short_lock *lock) {
  return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

void lock_contend(short_lock *lock);

static inline void lock_acquire(short_lock *lock) {
  if (!lock_try(lock)) lock_contend(lock);
}

static inline void lock_release(short_lock *lock) {
  atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* Lets go of the lock for a moment, for a caller that waits for another thread to change what it
 * guards. */
void lock_pause(short_lock *lock);

#endif
