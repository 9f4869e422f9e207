/* From PyTorch's device numbers to the default allocator's devices. */
#ifndef WEIR_SHIMS_AOTI_DEVICE_H
#define WEIR_SHIMS_AOTI_DEVICE_H

#include "shims/aoti/error.h"

/* Index -1 is the current device. */
weir_aoti_error device_find(int32_t type, int32_t index, weir_device **out);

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
