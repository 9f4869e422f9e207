/* Finding memory for a request, cheapest source first. */
#ifndef ALLOCATOR_POLICY_MISS_H
#define ALLOCATOR_POLICY_MISS_H

#include "allocator/device/device.h"
#include "allocator/heap/fit.h"

/* Gives a claimed block. The device's lock is held on entry and on return, and let go for anything
 * slow. */
weir_status miss_serve(weir_device *device, request_t *request, block_t **out);

#endif
