/* A lock for short sections. A waiter spins briefly, and then sleeps until it is woken.
 *
 * Releasing it takes no atomic instruction and no fence: the rare thread that goes to sleep pays
 * for the fence instead (see os_wait_while). */
#ifndef ALLOCATOR_SYNC_LOCK_H
#define ALLOCATOR_SYNC_LOCK_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "allocator/base/compiler.h"

/* A thread takes locks in this order, and at most one of each rank. Mutexes (see mutex.h) come
 * between the first two. */
typedef enum lock_rank { RANK_PROCESS, RANK_ALLOCATOR, RANK_DEVICE, RANK_COUNT } lock_rank_t;

typedef struct lock {
  atomic_bool held;
  uint8_t rank;
  atomic_uint contended; /* 1 while a thread may be asleep */
} lock_t;

#define LOCK_INIT(its_rank) \
  { .rank = (its_rank) }

/* These four exist only where assertions are on. The first two check the order. */
void lock_note_acquire(const lock_t *lock);
void lock_note_release(const lock_t *lock);
bool lock_is_mine(const lock_t *lock);
bool lock_rank_is_mine(lock_rank_t rank);

void lock_contend(lock_t *lock);
void lock_wake(lock_t *lock);

WARM bool lock_try(lock_t *lock) {
  return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

/* These two are for fork and exit, which cannot keep to the order. */

WARM void lock_acquire_unranked(lock_t *lock) {
  if (UNLIKELY(!lock_try(lock))) lock_contend(lock);
}

WARM void lock_release_unranked(lock_t *lock) {
  atomic_store_explicit(&lock->held, false, memory_order_release);
  atomic_signal_fence(memory_order_seq_cst);
  if (UNLIKELY(atomic_load_explicit(&lock->contended, memory_order_relaxed))) lock_wake(lock);
}

WARM void lock_acquire(lock_t *lock) {
#ifndef NDEBUG
  lock_note_acquire(lock);
#endif
  lock_acquire_unranked(lock);
}

WARM void lock_release(lock_t *lock) {
#ifndef NDEBUG
  lock_note_release(lock);
#endif
  lock_release_unranked(lock);
}

#endif
