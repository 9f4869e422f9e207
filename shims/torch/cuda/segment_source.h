// Where the segments of a private pool come from: a MemPool's own allocator, or cudaMalloc.
#ifndef WEIR_SHIMS_TORCH_CUDA_SEGMENT_SOURCE_H
#define WEIR_SHIMS_TORCH_CUDA_SEGMENT_SOURCE_H

#include <memory>
#include <optional>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

// Whether another library has put its own cudaMalloc in front of the runtime's.
bool CudaMallocIsInterposed();

// Each segment keeps its source alive, since a segment may outlive its pool.
class SegmentSource : public std::enable_shared_from_this<SegmentSource> {
 public:
  // A null allocator means cudaMalloc.
  SegmentSource(std::shared_ptr<CUDAAllocator> allocator, DeviceIndex device)
      : allocator_(std::move(allocator)), device_(device) {}

  // As this release of PyTorch calls them. It must where they can wait for Python's lock.
  static inline bool allocators_run_concurrently = false;

  void Supply(weir_pool_options &options);

  // Throws what an allocator threw during this thread's latest request, if anything.
  static void Rethrow();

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
  void *Take(size_t size, cudaStream_t stream);

  const std::shared_ptr<CUDAAllocator> allocator_;
  const DeviceIndex device_;
};

}  // namespace torch_shim

#endif
