// PyTorch's CUDACachingAllocator, from libc10_cuda.so. PYTORCH_ALLOC_CONF chooses its mode.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/PeerToPeerAccess.h>

#include <string_view>

#include "weir/plugin.h"

// libtorch_cuda.so, which is too large to load for this, would set the hook.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*)(DeviceIndex));
}

namespace {

c10::cuda::CUDACachingAllocator::CUDAAllocator *const allocator = [] {
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  c10::cuda::CUDACachingAllocator::init(c10::cuda::device_count());
  c10::cuda::detail::init_p2p_access_cache(c10::cuda::device_count());
  return c10::cuda::CUDACachingAllocator::get();
}();

}  // namespace

void *weir_plugin_alloc(size_t size, int /*device*/, void *stream) try {
  return allocator->raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream));
} catch (const c10::OutOfMemoryError &) {
  return nullptr;
}

void weir_plugin_free(void *ptr, size_t /*size*/, int /*device*/, void * /*stream*/) {
  allocator->raw_delete(ptr);
}

void weir_plugin_record_stream(void *ptr, void *stream) {
  c10::DataPtr borrowed(ptr, ptr, allocator->raw_deleter(), c10::Device(c10::kCUDA, 0));
  allocator->recordStream(
      borrowed, stream ? c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream), 0)
                       : c10::cuda::getDefaultCUDAStream(0));
  borrowed.release_context();
}

void weir_plugin_empty_cache() { allocator->emptyCache(); }

int weir_plugin_stat(int device, const char *key, int64_t *out) {
  const auto stats = allocator->getDeviceStats(static_cast<c10::DeviceIndex>(device));
  const std::pair<std::string_view, int64_t> known[] = {
      {"requested_bytes.all.peak", stats.requested_bytes[0].peak},
      {"reserved_bytes.all.peak", stats.reserved_bytes[0].peak},
      {"allocation.all.allocated", stats.allocation[0].allocated}};
  for (const auto &[name, value] : known) {
    if (name != key) continue;
    *out = value;
    return 0;
  }
  return 1;
}
