#include "shims/torch/cuda/segment_source.h"

#include <c10/cuda/CUDAGuard.h>

#include <mutex>
#include <unordered_map>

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
};

Supplied &SuppliedSegments() {
  static auto *supplied = new Supplied;
  return *supplied;
}

thread_local bool sources_paused = false;

}  // namespace

SegmentSource::Pause::Pause() { sources_paused = true; }
SegmentSource::Pause::~Pause() { sources_paused = false; }

void SegmentSource::Supply(weir_pool_options &options) {
  options.segment_alloc = Allocate;
  options.segment_free = Free;
  options.user = this;
}

std::optional<int32_t> SegmentSource::Sequence(uint64_t address) {
  Supplied &supplied = SuppliedSegments();
  std::lock_guard lock(supplied.mutex);
  auto found = supplied.segments.find(ToPointer(address));
  if (found == supplied.segments.end()) return std::nullopt;
  return found->second.sequence;
}

void *SegmentSource::Allocate(void *source, size_t size, void * /*stream*/) noexcept {
  if (sources_paused) return nullptr;
  auto &self = *static_cast<SegmentSource *>(source);
  try {
    const c10::cuda::CUDAGuard guard(self.device_);
    void *pointer = self.allocator_->raw_alloc(size);
    if (!pointer) return nullptr;
    Supplied &supplied = SuppliedSegments();
    std::lock_guard lock(supplied.mutex);
    supplied.segments[pointer] = {supplied.count++, self.shared_from_this()};
    return pointer;
  } catch (const std::exception &error) {
    TORCH_WARN("weir: a MemPool's allocator failed: ", error.what());
    return nullptr;
  }
}

void SegmentSource::Free(void *source, void *pointer, size_t /*size*/) noexcept {
  try {
    const auto self = static_cast<SegmentSource *>(source)->shared_from_this();
    Supplied &supplied = SuppliedSegments();
    {
      std::lock_guard lock(supplied.mutex);
      supplied.segments.erase(pointer);
    }
    const c10::cuda::CUDAGuard guard(self->device_);
    self->allocator_->raw_delete(pointer);
  } catch (const std::exception &error) {
    TORCH_WARN("weir: a MemPool's allocator failed to free a segment: ", error.what());
  }
}

}  // namespace torch_shim
