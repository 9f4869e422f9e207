#include "shims/torch/cuda/segment_source.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <dlfcn.h>

#include <deque>
#include <exception>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "weir/backend.h"

namespace torch_shim {
namespace {

struct Supplied {
  struct Segment {
    int32_t sequence;
    std::shared_ptr<SegmentSource> source;
  };
  std::mutex mutex;
  std::unordered_map<void *, Segment> segments;
  int32_t count = 0;
  // What weir is given. A request that was routed to a pool may outlast both pool and source.
  std::deque<std::weak_ptr<SegmentSource>> sources;
};

Supplied &SuppliedSegments() {
  static auto *supplied = new Supplied;
  return *supplied;
}

thread_local bool sources_paused = false;
thread_local std::exception_ptr thrown;

// Lets a source call the driver while this thread or another is capturing.
struct CallScope {
  explicit CallScope(DeviceIndex index) : device(index) {}

  c10::cuda::CUDAGuard device;
  c10::cuda::CUDAStreamCaptureModeGuard mode{cudaStreamCaptureModeRelaxed};
};

}  // namespace

bool CudaMallocIsInterposed() {
  Dl_info library = {};
  if (!dladdr(dlsym(RTLD_DEFAULT, "cudaMalloc"), &library)) return false;
  const std::string_view path = library.dli_fname;
  return !path.substr(path.rfind('/') + 1).starts_with("libcudart");
}

SegmentSource::Pause::Pause() { sources_paused = true; }
SegmentSource::Pause::~Pause() { sources_paused = false; }

void SegmentSource::Supply(weir_pool_options &options) {
  options.segment_alloc = Allocate;
  options.segment_free = Free;
  Supplied &supplied = SuppliedSegments();
  std::lock_guard lock(supplied.mutex);
  options.user = &supplied.sources.emplace_back(weak_from_this());
  options.concurrent_source = !allocator_ || allocators_run_concurrently;
}

std::optional<int32_t> SegmentSource::Sequence(uint64_t address) {
  Supplied &supplied = SuppliedSegments();
  std::lock_guard lock(supplied.mutex);
  auto found = supplied.segments.find(ToPointer(address));
  if (found == supplied.segments.end()) return std::nullopt;
  return found->second.sequence;
}

void SegmentSource::Rethrow() {
  if (thrown) std::rethrow_exception(std::exchange(thrown, nullptr));
}

void *SegmentSource::Take(size_t size, cudaStream_t stream) {
  const CallScope scope(device_);
  void *pointer = nullptr;
  if (allocator_) {
    pointer = allocator_->raw_alloc_with_stream(size, stream);
  } else if (cudaError_t error = cudaMalloc(&pointer, size); error != cudaErrorMemoryAllocation) {
    C10_CUDA_CHECK(error);
  } else {
    pointer = nullptr;
  }
  if (!pointer) (void)cudaGetLastError();  // or the next kernel launch would report it
  return pointer;
}

void *SegmentSource::Allocate(void *source, size_t size, void *stream) noexcept {
  thrown = nullptr;
  const auto self = static_cast<std::weak_ptr<SegmentSource> *>(source)->lock();
  if (sources_paused || !self) return nullptr;
  try {
    void *pointer = self->Take(size, static_cast<cudaStream_t>(stream));
    if (!pointer) return nullptr;
    Supplied &supplied = SuppliedSegments();
    std::lock_guard lock(supplied.mutex);
    supplied.segments[pointer] = {supplied.count++, self};
    return pointer;
  } catch (...) {
    thrown = std::current_exception();
    weir_fail(WEIR_ERROR_DRIVER, "the allocator of a PyTorch pool threw an exception");
    return nullptr;
  }
}

void SegmentSource::Free(void *source, void *pointer, size_t /*size*/) noexcept {
  try {
    const auto self = static_cast<std::weak_ptr<SegmentSource> *>(source)->lock();
    Supplied &supplied = SuppliedSegments();
    {
      std::lock_guard lock(supplied.mutex);
      supplied.segments.erase(pointer);
    }
    const CallScope scope(self->device_);
    if (self->allocator_) {
      self->allocator_->raw_delete(pointer);
    } else {
      C10_CUDA_CHECK(cudaFree(pointer));
    }
  } catch (const std::exception &error) {
    TORCH_WARN("weir: a pool's allocator failed to free a segment: ", error.what());
  }
}

}  // namespace torch_shim
