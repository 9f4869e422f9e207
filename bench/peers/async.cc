// cudaMallocAsync, with pools that stay warm: by default they shrink at each synchronize.
#include <cuda_runtime_api.h>

#include "weir/plugin.h"

namespace {

const bool warm = [] {
  int count = 0;
  bool kept = cudaGetDeviceCount(&count) == cudaSuccess;
  for (int device = 0; kept && device < count; device++) {
    cudaMemPool_t pool = nullptr;
    uint64_t threshold = UINT64_MAX;
    kept =
        cudaDeviceGetDefaultMemPool(&pool, device) == cudaSuccess &&
        cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold) == cudaSuccess;
  }
  return kept;
}();

}  // namespace

void *weir_plugin_alloc(size_t size, int /*device*/, void *stream) {
  void *pointer = nullptr;
  if (!warm) return nullptr;
  const auto code = cudaMallocAsync(&pointer, size, static_cast<cudaStream_t>(stream));
  return code == cudaSuccess ? pointer : nullptr;
}

void weir_plugin_free(void *ptr, size_t /*size*/, int /*device*/, void *stream) {
  cudaFreeAsync(ptr, static_cast<cudaStream_t>(stream));
}
