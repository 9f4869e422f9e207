/* Calls the callbacks of weir/sharing.h. */
#ifndef ALLOCATOR_CALLBACKS_H
#define ALLOCATOR_CALLBACKS_H

#include "allocator/state.h"

/* With the backing mutex held and the lock let go. */
void callbacks_announce(const weir_pool *pool, bool mapped, uintptr_t address, size_t size);

/* Asks for memory until a callback says that it freed some. Lets go of the lock around each. */
bool callbacks_relieve(weir_device *device, size_t bytes);

void callbacks_destroy(weir_device *device);

#endif
