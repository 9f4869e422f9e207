/* Finding memory for a request, cheapest source first. */
#ifndef ALLOCATOR_POLICY_MISS_H
#define ALLOCATOR_POLICY_MISS_H

#include "allocator/device/device.h"
#include "allocator/heap/fit.h"

/* Gives a claimed block. The device's lock is held on entry and on return, and let go for anything
 * slow. */
weir_status miss_serve(weir_device *device, const request_t *request, block_t **out);

/* While blocks are pending: whether to ask after them before `block` is cut up for a large request,
 * as one that has finished may fit better. A lagging device is asked only now and then. */
WARM bool miss_should_look_around(cache_t *cache, const block_t *block, size_t size) {
  return kind_of(size) == KIND_LARGE && block->units != units_of(size) &&
         --cache->splits_until_look < 0;
}

#endif
