#include "shims/aoti/device.h"

_Atomic(weir_device *) device_cache[DEVICE_CACHED_TYPES][DEVICE_CACHED_INDICES];
_Atomic(weir_allocator *) device_allocator;

static weir_aoti_error ask_allocator(int type, int index, weir_device **out) {
  weir_allocator *allocator = NULL;
  TRY(error_from(weir_default(&allocator)));
  if (!device_allocator) device_allocator = allocator;
  return error_from(index == -1 ? weir_device_current(allocator, type, out)
                                : weir_device_get(allocator, type, index, out));
}

weir_aoti_error device_look_up(int32_t type, int32_t index, weir_device **out) {
  CHECK(type != WEIR_PINNED, "device type %d is not one of PyTorch's", WEIR_PINNED);
  TRY(ask_allocator(type, index, out));
  if (device_is_cacheable(type, index)) device_cache[type][index] = *out;
  return WEIR_AOTI_OK;
}

weir_aoti_error device_find_pinned(weir_device **out) { return ask_allocator(WEIR_PINNED, 0, out); }
