#include "shims/torch/cuda/observers.h"

#include "shims/torch/cuda/history.h"
#include "shims/torch/cuda/pools.h"
#include "weir/device.h"
#include "weir/sharing.h"

namespace torch_shim {
namespace {

c10::Device TorchDevice(weir_device *device) {
  return {c10::kCUDA, static_cast<DeviceIndex>(weir_device_describe(device)->index)};
}

}  // namespace

void Observers::Watch(weir_device *device) {
  weir_callbacks callbacks = WEIR_CALLBACKS_INIT;
  callbacks.user = this;
  callbacks.on_pressure = OnPressure;
  // Trackers register a whole segment with a network card, and leave mapped ranges alone.
  callbacks.on_segment_alloc = OnMapping<TraceEntry::SEGMENT_ALLOC>;
  callbacks.on_segment_free = OnMapping<TraceEntry::SEGMENT_FREE>;
  callbacks.on_map = OnMapping<TraceEntry::SEGMENT_MAP>;
  callbacks.on_unmap = OnMapping<TraceEntry::SEGMENT_UNMAP>;
  Check(weir_callbacks_add(device, &callbacks));
}

void Observers::Add(OutOfMemoryObserver observer) {
  std::lock_guard lock(mutex_);
  oom_observers_.push_back(std::move(observer));
}

void Observers::Add(AllocatorTraceTracker tracker) {
  std::lock_guard lock(mutex_);
  trackers_.push_back(std::move(tracker));
  has_trackers_ = true;
}

void Observers::Track(const TraceEntry &entry) {
  std::unique_lock lock(mutex_);
  const std::vector<AllocatorTraceTracker> trackers = trackers_;
  lock.unlock();
  for (const AllocatorTraceTracker &tracker : trackers) tracker(entry);
}

// PyTorch's one callback frees the tensors that other processes have finished with.
bool Observers::OnPressure(void * /*self*/, weir_device * /*device*/, size_t /*bytes*/) noexcept {
  bool freed = false;
  try {
    auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const std::string &name : registry->Keys()) freed |= registry->Create(name)->Execute();
  } catch (const std::exception &error) {
    TORCH_WARN("weir: a callback that frees memory failed: ", error.what());
  }
  return freed;
}

template <TraceEntry::Action kAction>
void Observers::OnMapping(void *self, weir_device *device, uint64_t pool, void *address,
                          size_t size) noexcept {
  auto &observers = *static_cast<Observers *>(self);
  if (!observers.has_trackers_) return;
  try {
    const auto start = reinterpret_cast<uint64_t>(address);
    observers.Track(NewTraceEntry(kAction, TorchDevice(device).index(), start, size, nullptr,
                                  TorchPoolId(pool)));
  } catch (const std::exception &error) {
    TORCH_WARN("weir: an allocator trace tracker failed: ", error.what());
  }
}

void Observers::ReportBlock(TraceEntry::Action action, const weir_block_info &block) {
  const bool allocated = action == TraceEntry::ALLOC;
  const c10::Device device = TorchDevice(block.device);
  const auto address = reinterpret_cast<uintptr_t>(block.base);
  const auto size = static_cast<int64_t>(block.size);
  c10::reportMemoryUsageToProfiler(block.base, allocated ? size : -size,
                                   weir_memory_allocated(block.device),
                                   weir_memory_reserved(block.device), device);
  if (const c10::impl::PyInterpreter *sanitizer = c10::impl::GPUTrace::get_trace()) {
    if (allocated) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, address);
    } else {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
  }
  if (has_trackers_) {
    Track(NewTraceEntry(action, device.index(), address, block.requested, block.stream, kNoPool));
  }
}

void Observers::ReportOutOfMemory(weir_device *device, size_t size) {
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), weir_memory_allocated(device),
                                   weir_memory_reserved(device), TorchDevice(device));
  std::unique_lock lock(mutex_);
  const std::vector<OutOfMemoryObserver> observers = oom_observers_;
  lock.unlock();
  if (observers.empty()) return;

  const weir_device_info *info = weir_device_describe(device);
  const size_t limit = weir_memory_limit(device);
  size_t available = 0;
  (void)weir_device_available(device, &available);
  for (const OutOfMemoryObserver &observer : observers) {
    observer(info->index, size, limit ? limit : info->capacity, available);
  }
}

}  // namespace torch_shim
