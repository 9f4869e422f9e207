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
  for (unsigned last; (int)(ticket - (last = mutex->last_admitted)) > 0;) {
    os_wait(&mutex->last_admitted, last);
  }
  for (unsigned seen; seen = mutex->releases, atomic_exchange(&mutex->held, true);) {
    os_wait(&mutex->releases, seen);
  }
  mutex->outer = innermost;
  innermost = mutex;
  return true;
}

void mutex_release(mutex_t *mutex) {
  assert(mutex == innermost);
  if ((innermost = mutex->outer)) innermost->inner = NULL;
  mutex->held = false;
  const unsigned released = ++mutex->releases;
  if (released != mutex->last_admitted + 1) {
    os_wake(&mutex->releases, true);
    return;
  }
  /* With nobody waiting, the next batch is the next thread to ask. */
  const unsigned asked = mutex->next_ticket;
  mutex->last_admitted = asked == released ? released : asked - 1;
  if (mutex->next_ticket != released) os_wake(&mutex->last_admitted, true);
}

void mutex_after_fork(mutex_t *mutex) {
  if (mutex_is_mine(mutex)) {
    mutex->next_ticket = 1;
    mutex->last_admitted = mutex->releases = 0;
  } else {
    memset(mutex, 0, sizeof *mutex);
  }
}
