// CUB's CachingDeviceAllocator, which has no record_stream. By default it caches at most 6 MiB,
// which would leave every trace to cudaMalloc, so here it has power-of-two bins and no limit.
#include <cub/util_allocator.cuh>

#include "weir/plugin.h"

namespace {

constexpr unsigned kGrowth = 2;
constexpr unsigned kFirstBin = 9;  // 512 bytes
cub::CachingDeviceAllocator *const allocator = new cub::CachingDeviceAllocator(kGrowth, kFirstBin);

}  // namespace

void *weir_plugin_alloc(size_t size, int device, void *stream) {
  void *pointer = nullptr;
  const auto code =
      allocator->DeviceAllocate(device, &pointer, size, static_cast<cudaStream_t>(stream));
  return code == cudaSuccess ? pointer : nullptr;
}

void weir_plugin_free(void *ptr, size_t /*size*/, int device, void * /*stream*/) {
  allocator->DeviceFree(device, ptr);
}
