#include "shims/torch/cuda/pinned.h"

#include <ATen/core/CachingHostAllocator.h>

#include <atomic>
#include <limits>

#include "shims/torch/cuda/base.h"
#include "weir/device.h"

namespace torch_shim {
namespace {

// While any of these is open, requests go to PyTorch's allocator: captures, host pools and history.
std::atomic<int> reasons_to_defer{0};
std::atomic<bool> left_to_pytorch{false};

// Null until the first request, so that installing does not load the driver.
std::atomic<weir_device *> pinned_device{nullptr};

void DeletePinned(void *pointer) { WarnOnFailure(weir_free(Weir(), pointer)); }

// The start of weir's pinned block that holds `pointer`, or null.
void *PinnedBlockAt(const void *pointer) {
  weir_block_info block = WEIR_BLOCK_INFO_INIT;
  if (!pointer || weir_block_find(Weir(), pointer, &block) != WEIR_OK) return nullptr;
  return block.device == pinned_device ? block.base : nullptr;
}

void Add(c10::CachingAllocator::Stat &sum, const weir_stat_family &family) {
  sum.current += family.all.current;
  sum.peak += family.all.peak;
  sum.allocated += family.all.allocated;
  sum.freed += family.all.freed;
}

// Gives nothing where PyTorch has no such call.
template <typename Interface>
auto SegmentsOf(Interface *allocator) {
  if constexpr (requires { allocator->get_segments(); }) return allocator->get_segments();
}

// The interface grows with each release of PyTorch. In a template, a member that this release does
// not declare overrides nothing, and is never compiled.
template <typename Interface>
class PinnedAllocator final : public Interface {
 public:
  explicit PinnedAllocator(Interface *own) : own_(own) {}

  c10::DataPtr allocate(size_t size) override {
    if (!size || left_to_pytorch || reasons_to_defer) return own_->allocate(size);
    weir_device *device = pinned_device;
    if (!device && weir_device_get(Weir(), WEIR_PINNED, 0, &device) == WEIR_OK) {
      pinned_device = device;
    }
    void *pointer = nullptr;
    if (device && weir_alloc(device, size, WEIR_NO_STREAM, &pointer) == WEIR_OK) {
      return {pointer, pointer, DeletePinned, c10::Device(c10::kCPU)};
    }
    TORCH_CHECK_WITH(OutOfMemoryError, !weir_memory_limit(device), "weir: ", weir_last_error());
    return own_->allocate(size);  // whose errors programs know
  }

  bool record_event(void *pointer, void *context, c10::Stream stream) override {
    void *block = PinnedBlockAt(context);
    if (!block) block = PinnedBlockAt(pointer);
    if (!block) return own_->record_event(pointer, context, stream);
    weir_device *device = nullptr;
    Check(weir_device_get(Weir(), WEIR_CUDA, stream.device_index(), &device));
    Check(weir_record_stream(device, block, c10::cuda::CUDAStream(stream).stream()));
    return true;
  }

  void copy_data(void *to, const void *from, size_t size) const override {
    this->default_copy_data(to, from, size);
  }

  void empty_cache() override {
    if (pinned_device) Check(weir_empty_cache(pinned_device));
    own_->empty_cache();
  }

  at::HostStats get_stats() override {
    at::HostStats sum = own_->get_stats();
    weir_stats stats = WEIR_STATS_INIT;
    if (pinned_device) Check(weir_memory_stats(pinned_device, &stats));
    Add(sum.active_requests, stats.active);
    Add(sum.active_bytes, stats.active_bytes);
    Add(sum.allocations, stats.segment);
    Add(sum.allocated_bytes, stats.reserved_bytes);
    sum.num_host_alloc += stats.num_device_alloc;
    sum.num_host_free += stats.num_device_free;
    return sum;
  }

  void reset_accumulated_stats() override {
    if (pinned_device) Check(weir_reset_accumulated_memory_stats(pinned_device));
    own_->reset_accumulated_stats();
  }

  void reset_peak_stats() override {
    if (pinned_device) Check(weir_reset_peak_memory_stats(pinned_device));
    own_->reset_peak_stats();
  }

  // ---- Host pools and history are PyTorch's own ----

  // NOLINTBEGIN(clang-diagnostic-inconsistent-missing-override,modernize-use-override)
  void begin_allocate_to_pool(MempoolId_t pool, std::function<bool(c10::Stream)> filter) {
    own_->begin_allocate_to_pool(pool, std::move(filter));
    reasons_to_defer++;
  }

  void end_allocate_to_pool(MempoolId_t pool) {
    own_->end_allocate_to_pool(pool);
    reasons_to_defer--;
  }

  void begin_allocate_current_thread_to_pool(MempoolId_t pool) {
    own_->begin_allocate_current_thread_to_pool(pool);
    reasons_to_defer++;
  }

  void end_allocate_current_thread_to_pool(MempoolId_t pool) {
    own_->end_allocate_current_thread_to_pool(pool);
    reasons_to_defer--;
  }

  void create_pool(MempoolId_t pool) { own_->create_pool(pool); }
  bool retain_pool(MempoolId_t pool) { return own_->retain_pool(pool); }
  void release_pool(MempoolId_t pool) { own_->release_pool(pool); }
  int get_pool_use_count(MempoolId_t pool) { return own_->get_pool_use_count(pool); }
  bool is_host_mem_pool(MempoolId_t pool) { return own_->is_host_mem_pool(pool); }

  void record_history(bool enabled, CreateContextFn gather, size_t max_entries, RecordContext when,
                      bool clear) {
    const bool was_enabled = own_->is_history_enabled();
    own_->record_history(enabled, gather, max_entries, when, clear);
    reasons_to_defer += int{enabled} - int{was_enabled};
  }

  bool is_history_enabled() const { return own_->is_history_enabled(); }
  std::vector<TraceEntry> get_traces() { return own_->get_traces(); }
  decltype(SegmentsOf<Interface>(nullptr)) get_segments() { return SegmentsOf(own_); }
  void record_external_unregister(void *pointer) { own_->record_external_unregister(pointer); }

  void record_external_register(void *pointer, size_t size) {
    own_->record_external_register(pointer, size);
  }
  // NOLINTEND(clang-diagnostic-inconsistent-missing-override,modernize-use-override)

 private:
  Interface *const own_;
};

}  // namespace

// Never destroyed: tensors may be freed at any point of the process's exit.
void InstallPinned() {
  at::HostAllocator *own = at::getHostAllocator(c10::kCUDA);
  static auto *const ours =
      own ? new (std::nothrow) PinnedAllocator<at::HostAllocator>(own) : nullptr;
  if (ours) at::setHostAllocator(c10::kCUDA, ours, std::numeric_limits<uint8_t>::max());
}

void LeavePinnedToPyTorch(bool leave) { left_to_pytorch = leave; }

}  // namespace torch_shim
