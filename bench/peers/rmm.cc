// RMM's pool over cudaMalloc, one for each device. It starts empty, and has no record_stream.
#include <rmm/detail/export.hpp>

// Clang does not take an attribute before the name of a namespace.
#ifdef __clang__
#undef RMM_EXPORT
#define RMM_EXPORT
#endif

#include <array>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "weir/plugin.h"

// librmm.so has a CUDA runtime linked into it, which cannot run on the simulated driver. These are
// all that the pool would ask of it, and none is on the warm path.
namespace rmm {

cuda_device_id get_current_cuda_device() {
  int device = 0;
  RMM_CUDA_TRY(cudaGetDevice(&device));
  return cuda_device_id{device};
}

std::pair<std::size_t, std::size_t> available_device_memory() {
  std::pair<std::size_t, std::size_t> available_and_total;
  RMM_CUDA_TRY(cudaMemGetInfo(&available_and_total.first, &available_and_total.second));
  return available_and_total;
}

}  // namespace rmm

namespace {

struct alignas(128) Pool {
  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> resource{&upstream, 0};
};

// A pool belongs to the device that is current when it is made.
const std::array<Pool *, 2> pools = [] {
  std::array<Pool *, 2> made = {};
  int count = 0;
  RMM_CUDA_TRY(cudaGetDeviceCount(&count));
  for (int device = std::min<int>(count, made.size()); device--;) {
    RMM_CUDA_TRY(cudaSetDevice(device));
    made[device] = new Pool;
  }
  return made;
}();

}  // namespace

void *weir_plugin_alloc(size_t size, int device, void *stream) try {
  return pools[device]->resource.allocate(static_cast<cudaStream_t>(stream), size);
} catch (const std::bad_alloc &) {
  return nullptr;
}

void weir_plugin_free(void *ptr, size_t size, int device, void *stream) {
  pools[device]->resource.deallocate(static_cast<cudaStream_t>(stream), ptr, size);
}
