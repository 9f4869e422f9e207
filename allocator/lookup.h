/* Finding the device and the live block that a caller's pointer names. */
#ifndef ALLOCATOR_LOOKUP_H
#define ALLOCATOR_LOOKUP_H

#include "allocator/state.h"

/* Drivers give a device its addresses in stretches of at least this size. */
WARM weir_device *_Atomic *lookup_hint(weir_allocator *allocator, const void *pointer) {
  return &allocator->hints[(uintptr_t)pointer / (32 * MIB) % HINT_COUNT];
}

/* On success the block's device is locked. Unless `anywhere`, the pointer must be its start. */
weir_status lookup_enter(weir_allocator *allocator, const void *pointer, bool anywhere,
                         weir_device **device, block **live);

/* Whether some device's records were left behind in a parent process. */
bool lookup_is_blind(weir_allocator *allocator);

#endif
