/* Giving memory back to the driver. */
#ifndef ALLOCATOR_BACKING_RELEASE_H
#define ALLOCATOR_BACKING_RELEASE_H

#include "allocator/backing/backing.h"
#include "allocator/heap/fit.h"

/* A driver's own free waits for the whole device, and programs that need handoff:all rely on that,
 * for streams that weir has never seen. This makes the holder of the mutex wait likewise before its
 * next unmap, and clear `owes_device_wait`. */
void release_owe_device_wait(backing_t *backing);

/* Drops the mappings, and the pool's aliases, that are no longer wanted, and gives back chunks that
 * waited for that. What the driver refuses stays queued for the next sweep. */
weir_status release_sweep(backing_t *backing, weir_pool *pool);

/* Gives back the chunks of shared free blocks until `bytes` have gone, or none is left. */
weir_status release_from_pool(backing_t *backing, weir_pool *pool, size_t bytes);

/* Collects the arena's finished blocks first, and says how much went. A refusal by the driver only
 * means that less did. */
size_t release_finished(backing_t *backing, arena_t *arena, size_t bytes);

/* The same in constant time, from among its longest free blocks. */
size_t release_longest(backing_t *backing, arena_t *arena, size_t bytes);

/* Gives back the pool's reservations in which nothing is mapped. */
weir_status release_addresses(backing_t *backing, weir_pool *pool);

/* Gives back the finished memory of ownerless pools, and ends those that are empty. */
void release_ownerless_pools(backing_t *backing);

/* Host memory has no hard end that would prompt a release, so blocks that are too short pile up.
 * This gives back what would be too much once `growth` is added, and says if any went. */
bool release_host_surplus(backing_t *backing, const request_t *request, size_t growth);

/* Gives back everything, in use or not. No lock is held, and no other thread is about. */
void release_everything(backing_t *backing);

#endif
