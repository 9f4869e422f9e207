/* The streams that may still be using a freed block, and whether they have finished. */
#ifndef ALLOCATOR_CACHE_USERS_H
#define ALLOCATOR_CACHE_USERS_H

#include "allocator/cache/cache.h"

typedef struct users {
  uint64_t epoch;             /* up to which they may use it */
  const block_extra_t *extra; /* whose uses come first */
  size_t next_use;
  const stream_t *owner;
  stream_t *next_owner;
  const streams_t *all_of; /* set if every stream of this device counts as an owner */
} users_t;

/* Only those that were recorded for a pending block. */
users_t users_recorded(const block_t *block);

/* Those that stand between a free or pending block and `taker`, which is null for the host. */
users_t users_before(const block_t *block, const stream_t *taker);

/* Every stream of the device. */
users_t users_all(const streams_t *streams, uint64_t epoch);

/* Steps to the next that, from what is known, has not finished and is not ordered before `taker`.
 * Null after the last. */
stream_t *users_next_blocker(users_t *users, const stream_t *taker);

typedef enum verdict { USERS_FINISHED, USERS_ORDERED, USERS_UNFINISHED } verdict_t;

/* Asks the driver after every user, so that each has an event by the next time. */
verdict_t users_poll(users_t users, const stream_t *taker);

#endif
