/* Giving memory back on request. */
#ifndef ALLOCATOR_POLICY_TRIM_H
#define ALLOCATOR_POLICY_TRIM_H

#include "allocator/device/device.h"

/* Until at most `keep` bytes are reserved in `only` or, if that is null, on the device. No lock is
 * held. */
weir_status trim(weir_device *device, const weir_pool *only, size_t keep);

#endif
