#include "allocator/backend/cpu.h"

#include <stdio.h>
#include <string.h>

#include "allocator/base/os.h"

void cpu_describe(const char *name, size_t alignment, weir_device_traits *out) {
  snprintf(out->name, sizeof out->name, "%s", name);
  out->capacity = os_memory_capacity();
  out->alignment = alignment;
  out->host_memory = true;
}

weir_status cpu_available(void *context, int device, size_t *out) {
  (void)context, (void)device;
  *out = os_memory_available();
  return WEIR_OK;
}

weir_status cpu_copy(void *context, int device, void *stream, void *dst, const void *src,
                     const weir_copy_shape *shape) {
  (void)context, (void)device, (void)stream;
  for (size_t z = 0; z < shape->depth; z++) {
    char *to = (char *)dst + z * shape->dst_slice_pitch;
    const char *from = (const char *)src + z * shape->src_slice_pitch;
    for (size_t y = 0; y < shape->height; y++) {
      memcpy(to + y * shape->dst_pitch, from + y * shape->src_pitch, shape->width);
    }
  }
  return WEIR_OK;
}

weir_status cpu_fill(void *context, int device, void *stream, void *dst, unsigned char value,
                     size_t size) {
  (void)context, (void)device, (void)stream;
  memset(dst, value, size);
  return WEIR_OK;
}
