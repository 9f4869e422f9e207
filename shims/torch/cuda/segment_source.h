// The allocator that a MemPool was given, as the source of a pool's segments.
#ifndef WEIR_SHIMS_TORCH_CUDA_SEGMENT_SOURCE_H
#define WEIR_SHIMS_TORCH_CUDA_SEGMENT_SOURCE_H

#include <memory>
#include <optional>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

// Each segment keeps its source alive, since a segment may outlive its pool.
class SegmentSource : public std::enable_shared_from_this<SegmentSource> {
 public:
  SegmentSource(std::shared_ptr<CUDAAllocator> allocator, DeviceIndex device)
      : allocator_(std::move(allocator)), device_(device) {}

  void Supply(weir_pool_options &options);

  // Where a segment stands among all that sources gave. NCCL needs it to register a pool's
  // segments in the same order on every rank.
  static std::optional<int32_t> Sequence(uint64_t address);

  // While one exists, no source gives its thread a segment.
  struct Pause {
    Pause();
    Pause(const Pause &) = delete;
    Pause &operator=(const Pause &) = delete;
    ~Pause();
  };

 private:
  static void *Allocate(void *source, size_t size, void *stream) noexcept;
  static void Free(void *source, void *pointer, size_t size) noexcept;

  const std::shared_ptr<CUDAAllocator> allocator_;
  const DeviceIndex device_;
};

}  // namespace torch_shim

#endif
