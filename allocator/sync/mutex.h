/* A mutex for long sections, such as driver calls and callbacks. Zeroed, it is free.
 *
 * Threads get it in batches: all that are waiting when one batch ends have their turn before any
 * that ask later. So none starves, yet the mutex does not lie idle until one particular thread has
 * a core again, which with many threads would add up to seconds.
 *
 * A callback may take further mutexes in any order, so a deadlock is found and refused. */
#ifndef ALLOCATOR_SYNC_MUTEX_H
#define ALLOCATOR_SYNC_MUTEX_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct mutex {
  atomic_uint next_ticket;
  atomic_uint last_admitted; /* the last ticket of the batch */
  atomic_uint releases;
  atomic_bool held;
  struct mutex *outer;         /* that the holder took before this one */
  struct mutex *_Atomic inner; /* that the holder has taken, or waits for, since */
} mutex_t;

/* False, without the mutex, if the wait would never end. */
bool mutex_acquire(mutex_t *mutex);

/* It must be this thread's innermost. */
void mutex_release(mutex_t *mutex);

/* The last that this thread took, or null. */
mutex_t *mutex_innermost(void);

bool mutex_is_mine(const mutex_t *mutex);

/* In a forked child: forgets the threads that are gone. */
void mutex_after_fork(mutex_t *mutex);

#endif
