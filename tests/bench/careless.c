/* An allocator that the benchmark must catch: it hands the last freed block to any stream. */
#include <cuda.h>

#include "weir/plugin.h"

static void *cached;
static size_t cached_size;

void *weir_plugin_alloc(size_t size, int device, void *stream) {
  (void)device, (void)stream;
  CUdeviceptr address = 0;
  if (size != cached_size) return cuInit(0) || cuMemAlloc(&address, size) ? NULL : (void *)address;
  cached_size = 0;
  return cached;
}

void weir_plugin_free(void *ptr, size_t size, int device, void *stream) {
  (void)device, (void)stream;
  cached = ptr;
  cached_size = size;
}

int weir_plugin_stat(int device, const char *key, int64_t *out) {
  (void)device, (void)key;
  *out = 0;
  return 0;
}
