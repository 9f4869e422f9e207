/* Finding the device and the live block that a caller's pointer names. */
#ifndef ALLOCATOR_DEVICE_LOOKUP_H
#define ALLOCATOR_DEVICE_LOOKUP_H

#include "allocator/device/device.h"

/* Drivers give a device its addresses in stretches of at least this size. */
#define HINT_STRETCH (32 * MIB)

WARM weir_device *_Atomic *lookup_hint(weir_allocator *allocator, const void *pointer) {
  return &allocator->hints[(uintptr_t)pointer / HINT_STRETCH % HINT_COUNT];
}

/* Spares the block's free a look at the other devices. */
static inline void lookup_set_hint(weir_device *device, const void *pointer) {
  weir_device *_Atomic *hint = lookup_hint(device->info.allocator, pointer);
  if (atomic_load_explicit(hint, memory_order_relaxed) == device) return;
  atomic_store_explicit(hint, device, memory_order_release);
}

/* On success the block's device is locked. Unless `anywhere`, the pointer must be its start. */
weir_status lookup_enter(weir_allocator *allocator, const void *pointer, bool anywhere,
                         weir_device **device, block_t **block);

/* Whether some device's records were left behind in a parent process. */
bool lookup_is_blind(const weir_allocator *allocator);

#endif
