/* Freeing, for the allocator's own use. */
#ifndef ALLOCATOR_FREE_H
#define ALLOCATOR_FREE_H

#include "allocator/state.h"

/* Frees a live block, with the device's lock held. It stays live only if the status is
 * WEIR_ERROR_HOST_MEMORY or the driver's. */
weir_status free_locked(weir_device *device, block *live);

/* Takes back a block that never reached its caller. No lock is held. */
void free_unseen(weir_device *device, void *pointer);

#endif
