// Those who want to hear of allocations: the profiler, the sanitizer, trackers such as NCCL's,
// out-of-memory observers, and caches that can give memory back.
#ifndef WEIR_SHIMS_TORCH_CUDA_OBSERVERS_H
#define WEIR_SHIMS_TORCH_CUDA_OBSERVERS_H

#include <c10/core/impl/GPUTrace.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

class Observers {
 public:
  // Subscribes to weir's callbacks. The object must then live for good.
  void Watch(weir_device *device);

  void Add(OutOfMemoryObserver observer);
  void Add(AllocatorTraceTracker tracker);

  // Whether ReportBlock has anyone to tell.
  bool WantBlocks() const {
    return has_trackers_.load(std::memory_order_relaxed) || c10::memoryProfilingEnabled() ||
           c10::impl::GPUTrace::get_trace();
  }

  // `action` is ALLOC or FREE_REQUESTED, and weir has done it.
  void ReportBlock(TraceEntry::Action action, const weir_block_info &block);
  void ReportOutOfMemory(weir_device *device, size_t size);

 private:
  static bool OnPressure(void *self, weir_device *device, size_t bytes) noexcept;
  template <TraceEntry::Action kAction>
  static void OnMapping(void *self, weir_device *device, uint64_t pool, void *address,
                        size_t size) noexcept;
  void Track(const TraceEntry &entry);

  std::atomic<bool> has_trackers_{false};

  std::mutex mutex_;  // not held while any of these runs
  std::vector<OutOfMemoryObserver> oom_observers_;
  std::vector<AllocatorTraceTracker> trackers_;
};

}  // namespace torch_shim

#endif
