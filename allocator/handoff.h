/* When freed memory may leave the streams that used it. The device's lock is held throughout. */
#ifndef ALLOCATOR_HANDOFF_H
#define ALLOCATOR_HANDOFF_H

#include "allocator/state.h"

/* Queues a freed block that has uses. It is in no list, and its annex has its stamp. */
void handoff_add_pending(weir_device *device, block *freed);

/* Whether every stream of the device is past this stamp. May ask the driver. */
bool handoff_all_are_past(weir_device *device, uint64_t stamp);

/* Returns to their lanes the pending blocks whose uses are over. Says if there were any. */
bool handoff_reap(weir_device *device);

/* Moves a zone's finished blocks to its idle lane, and to `taker` those that it is ordered behind.
 * `taker`, which may be null, is the caller's stream, and keeps its own blocks. Returns the bytes
 * that are still out of its reach. */
size_t handoff_collect_zone(zone *area, stream *taker);

/* Both of a pool's zones, for no taker. */
void handoff_collect(weir_pool *pool);

/* Reaps, and collects every pool, in a new round. */
void handoff_collect_all(weir_device *device);

/* Makes `taker` wait for the zone's oldest unfinished block of at least `least_bytes`. False if
 * there is none that it can wait for. */
bool handoff_wait_on_stream(zone *area, stream *taker, size_t least_bytes);

/* Waits on the host, with the lock let go, for the oldest unfinished block of `only` or, if that is
 * null, of any pool. WEIR_ERROR_BUSY, with no message, if there is none that it can wait for.
 * Blocks stamped after `latest` do not count, or a busy thread could keep it waiting for ever. */
weir_status handoff_wait_on_host(weir_device *device, const weir_pool *only, uint64_t latest);

/* A stream whose use of the block is neither finished nor ordered before `taker`; null if none. */
stream *handoff_blocker(weir_device *device, const block *range, const stream *taker);

/* The epoch at which a block that is not live was last used. */
static inline uint64_t block_stamp(const block *range) {
  return range->state == BLOCK_PENDING ? range->annex->stamp : range->stamp;
}

/* Ends a pending block's wait, whatever its uses, and returns it to its own lane. */
void handoff_complete(weir_device *device, block *pending);

/* A lane has freed enough since its last fence to be considered for another. */
void handoff_fence_lane(weir_device *device, lane *home);

#endif
