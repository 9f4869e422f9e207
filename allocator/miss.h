/* Finding memory for a request, cheapest source first. */
#ifndef ALLOCATOR_MISS_H
#define ALLOCATOR_MISS_H

#include "allocator/request.h"

/* Gives a claimed block. The device's lock is held on entry and on return, and let go for anything
 * slow. */
weir_status miss_serve(const request *wanted, block **out);

/* While blocks are pending: whether to ask after them before `hole` is cut up for a large block, as
 * one that has finished may fit better. A lagging device is asked only now and then. */
WARM bool miss_should_look_around(weir_device *device, const block *hole, size_t size) {
  return kind_of(size) == KIND_LARGE && hole->units != units_of(size) &&
         --device->splits_until_look < 0;
}

#endif
