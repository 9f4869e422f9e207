/* The `debug` option: guard bytes, poison and the list of leaks. */
#ifndef ALLOCATOR_DEBUG_H
#define ALLOCATOR_DEBUG_H

#include "allocator/state.h"

enum { GUARD_SIZE = 256, GUARD_BYTE = 0xFD, POISON_BYTE = 0xDD };

/* With no lock held: queues the guard bytes of a block that its caller has not seen yet. During a
 * capture it goes without. */
weir_status debug_write_guard(weir_device *device, void *handle, void *pointer, size_t requested);

/* Waits, with the lock let go, for the work on a guarded block that is about to be freed. Then
 * checks its guard bytes and poisons it. Says WEIR_ERROR_CORRUPT if they were overwritten; where it
 * cannot look, WEIR_OK. */
weir_status debug_check_and_poison(weir_device *device, block *live);

/* Waits, with the lock let go, for the two above to return on other threads. */
void debug_wait(weir_device *device);

void debug_list_leaks(const weir_device *device);

#endif
