/* The `debug` option: guard bytes, poison and the list of leaks. During a capture, whose work they
 * would invalidate, blocks go without the first two. */
#ifndef ALLOCATOR_DEVICE_DEBUG_H
#define ALLOCATOR_DEVICE_DEBUG_H

#include "allocator/device/device.h"

enum { GUARD_SIZE = 256, GUARD_BYTE = 0xFD, POISON_BYTE = 0xDD };

/* With no lock held: queues the guard bytes of a block that its caller has not seen yet. */
weir_status debug_write_guard(weir_device *device, void *stream, void *pointer, size_t requested);

/* Waits, with the lock let go, for the work on a guarded block that is about to be freed. Then
 * checks its guard bytes and poisons it. Says WEIR_ERROR_CORRUPT if they were overwritten; where it
 * cannot look, WEIR_OK. */
weir_status debug_check_and_poison(weir_device *device, block_t *block);

/* With no lock held, and no other thread about. */
void debug_list_leaks(const weir_device *device);

#endif
