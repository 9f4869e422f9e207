/* A mutex for long sections, such as driver calls and callbacks. Zeroed, it is free.
 *
 * Threads get it in the order in which they asked, so that none waits for long while others go on.
 * A callback may take further mutexes in any order, so a deadlock is found and refused. */
#ifndef ALLOCATOR_SYNC_MUTEX_H
#define ALLOCATOR_SYNC_MUTEX_H

#include <stdatomic.h>
#include <stdbool.h>

enum { MUTEX_TURNS = 64 }; /* so that a release wakes one thread, unless more than this wait */

typedef struct mutex {
  atomic_uint next_ticket;
  atomic_uint turns[MUTEX_TURNS]; /* each ticket waits to see itself at its own place */
  unsigned ticket;                /* the holder's */
  struct mutex *outer;            /* that the holder took before this one */
  struct mutex *_Atomic inner;    /* that the holder has taken, or waits for, since */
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
