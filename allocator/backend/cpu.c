#include "allocator/backend/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t pages_as_bytes(int name) {
  long pages = sysconf(name);
  return pages > 0 ? (size_t)pages * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

size_t cpu_capacity(void) { return pages_as_bytes(_SC_PHYS_PAGES); }

void cpu_describe(const char *name, size_t alignment, weir_device_traits *out) {
  snprintf(out->name, sizeof out->name, "%s", name);
  out->capacity = cpu_capacity();
  out->alignment = alignment;
  out->host_memory = true;
}

/* sysconf counts the page cache as taken, so it is only the fallback. */
weir_status cpu_available(void *context, int device, size_t *out) {
  (void)context, (void)device;
  static const char label[] = "MemAvailable:";
  *out = pages_as_bytes(_SC_AVPHYS_PAGES);
  FILE *file = fopen("/proc/meminfo", "re");
  if (!file) return WEIR_OK;
  for (char line[128]; fgets(line, sizeof line, file);) {
    if (strncmp(line, label, strlen(label)) != 0) continue;
    *out = strtoull(line + strlen(label), NULL, 10) * 1024;
    break;
  }
  fclose(file);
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
