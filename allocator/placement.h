/* Policy: where a block goes when no free one fits, and whether its memory is new or moved.
 * No driver call but those that ask whether work is finished. The device's locks are held. */
#ifndef ALLOCATOR_PLACEMENT_H
#define ALLOCATOR_PLACEMENT_H

#include "allocator/backing.h"

/* Fills in `*work`, which starts zeroed, keeping its new memory within `room` if it can. Leaves
 * `first` null if no run of addresses is long enough. The caller frees the pieces. */
weir_status placement_plan(const request *wanted, size_t room, plan *work);

/* Whether the pool's chunks may change address. */
static inline bool placement_may_move(const weir_pool *pool) {
  return !pool->options.fixed && !pool_is_held(pool);
}

/* How much address space to add for a request that has found none. */
size_t placement_region_size(const request *wanted);

/* How long a plain segment to take: within `room`, unless the request itself is larger. */
size_t placement_segment_size(const request *wanted, size_t room);

#endif
