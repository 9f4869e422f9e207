/* From PyTorch's device numbers to the default allocator's devices. */
#ifndef WEIR_SHIMS_AOTI_DEVICE_H
#define WEIR_SHIMS_AOTI_DEVICE_H

#include <stdatomic.h>

#include "shims/aoti/error.h"

enum { DEVICE_CACHED_TYPES = 24, DEVICE_CACHED_INDICES = 16 };

/* The default allocator is never destroyed, so nor are its devices. */
SHARED _Atomic(weir_device *) device_cache[DEVICE_CACHED_TYPES][DEVICE_CACHED_INDICES];
SHARED _Atomic(weir_allocator *) device_allocator; /* set once any device is found */

WARM bool device_is_cacheable(int32_t type, int32_t index) {
  return type >= 0 && type < DEVICE_CACHED_TYPES && index >= 0 && index < DEVICE_CACHED_INDICES;
}

weir_aoti_error device_look_up(int32_t type, int32_t index, weir_device **out);

/* Index -1 is the current device. */
WARM weir_aoti_error device_find(int32_t type, int32_t index, weir_device **out) {
  if (type == WEIR_HOST && index == -1) index = 0;
  *out = device_is_cacheable(type, index) ? device_cache[type][index] : NULL;
  return RARELY(!*out) ? device_look_up(type, index, out) : WEIR_AOTI_OK;
}

weir_aoti_error device_find_pinned(weir_device **out);

static inline int device_type_of(const weir_device *device) {
  return weir_device_describe(device)->type;
}

/* PyTorch counts pinned memory as the host's. */
static inline bool device_is_host(const weir_device *device) {
  int type = device_type_of(device);
  return type == WEIR_HOST || type == WEIR_PINNED;
}

#endif
