#include "allocator/sync/mutex.h"

#include <string.h>

#include "allocator/base/os.h"
#include "allocator/sync/lock.h"

static _Thread_local mutex_t *innermost;

mutex_t *mutex_innermost(void) { return innermost; }

bool mutex_is_mine(const mutex_t *mutex) {
  const mutex_t *mine = innermost;
  while (mine && mine != mutex) mine = mine->outer;
  return mine != NULL;
}

/* Each thread says what it waits for before it looks, so the last to close a cycle sees it. */
static bool would_deadlock(mutex_t *wanted) {
  innermost->inner = wanted;
  while (wanted && wanted != innermost) wanted = wanted->inner;
  if (wanted) innermost->inner = NULL;
  return wanted != NULL;
}

bool mutex_acquire(mutex_t *mutex) {
  assert(!lock_rank_is_mine(RANK_ALLOCATOR) && !lock_rank_is_mine(RANK_DEVICE));
  if (innermost && would_deadlock(mutex)) return false;
  const unsigned ticket = atomic_fetch_add(&mutex->next_ticket, 1);
  atomic_uint *turn = &mutex->turns[ticket % MUTEX_TURNS];
  for (unsigned seen; (seen = atomic_load(turn)) != ticket;) os_wait(turn, seen);
  mutex->ticket = ticket;
  mutex->outer = innermost;
  innermost = mutex;
  return true;
}

void mutex_release(mutex_t *mutex) {
  assert(mutex == innermost);
  if ((innermost = mutex->outer)) innermost->inner = NULL;
  const unsigned next = mutex->ticket + 1;
  atomic_uint *turn = &mutex->turns[next % MUTEX_TURNS];
  atomic_store(turn, next);
  if (atomic_load(&mutex->next_ticket) != next) os_wake(turn, true);
}

void mutex_after_fork(mutex_t *mutex) {
  if (mutex_is_mine(mutex)) {
    mutex->next_ticket = mutex->ticket + 1;
  } else {
    memset(mutex, 0, sizeof *mutex);
  }
}
