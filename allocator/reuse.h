/* Serving a request from memory that is mapped already. The device's lock is held throughout. */
#ifndef ALLOCATOR_REUSE_H
#define ALLOCATOR_REUSE_H

#include "allocator/request.h"

/* These two give a claimed block or null, and need two spare records. The first looks at what the
 * stream may use at once, with no driver call. The second asks after other streams' work too. */
block *reuse_cached(const request *wanted);
block *reuse_from_others(const request *wanted);

/* Makes the request's stream wait for some memory that might help. False if there is none. */
bool reuse_by_waiting(const request *wanted);

/* Brings what has finished within reach, for a better fit. See reuse_should_look_around. */
void reuse_look_around(const request *wanted);

/* While blocks are pending: whether to ask after them before `hole` is cut up for a large block, as
 * one that has finished may fit better. A lagging device is asked only now and then. */
WARM bool reuse_should_look_around(weir_device *device, const block *hole, size_t size) {
  return kind_of(size) == KIND_LARGE && hole->units != units_of(size) &&
         --device->splits_until_look < 0;
}

#endif
