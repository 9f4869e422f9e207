#include "shims/aoti/device.h"

#include <stdatomic.h>

enum { KNOWN_TYPES = 24, KNOWN_INDICES = 16 };

/* The default allocator is never destroyed, so nor are its devices. */
static _Atomic(weir_device *) known[KNOWN_TYPES][KNOWN_INDICES];

static weir_aoti_error ask_allocator(int type, int index, weir_device **out) {
  weir_allocator *allocator = NULL;
  TRY(error_from(weir_default(&allocator)));
  return error_from(index == -1 ? weir_device_current(allocator, type, out)
                                : weir_device_get(allocator, type, index, out));
}

weir_aoti_error device_find(int32_t type, int32_t index, weir_device **out) {
  if (type == WEIR_HOST && index == -1) index = 0;
  if (type < 0 || type >= KNOWN_TYPES || index < 0 || index >= KNOWN_INDICES) {
    CHECK(type != WEIR_PINNED, "device type %d is not one of PyTorch's", WEIR_PINNED);
    return ask_allocator(type, index, out);
  }
  *out = atomic_load_explicit(&known[type][index], memory_order_acquire);
  if (*out) return WEIR_AOTI_OK;
  TRY(ask_allocator(type, index, out));
  atomic_store_explicit(&known[type][index], *out, memory_order_release);
  return WEIR_AOTI_OK;
}

weir_aoti_error device_find_pinned(weir_device **out) { return ask_allocator(WEIR_PINNED, 0, out); }
