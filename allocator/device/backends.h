/* An allocator's back ends: adding them, and loading their drivers. No lock is held. */
#ifndef ALLOCATOR_DEVICE_BACKENDS_H
#define ALLOCATOR_DEVICE_BACKENDS_H

#include "allocator/device/device.h"

/* `table` is whole, and is copied. */
weir_status backend_add(weir_allocator *allocator, int type, const weir_backend *table,
                        void *context, backend_traits_t traits);

/* Null if the type has none. */
backend_t *backend_find(const weir_allocator *allocator, int type);

/* Finds a type's back end and counts its devices: once, and again if `index` is past them. */
weir_status backend_load(weir_allocator *allocator, int type, int index, backend_t **out);

/* Their devices are gone. */
void backends_destroy(weir_allocator *allocator);

#endif
