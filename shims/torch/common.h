// What every part of the PyTorch shim shares.
#ifndef WEIR_SHIMS_TORCH_COMMON_H
#define WEIR_SHIMS_TORCH_COMMON_H

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <vector>

#include "weir/pool.h"
#include "weir/snapshot.h"
#include "weir/weir.h"

#define TORCH_SINCE(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major)*100 + (minor))

namespace torch_shim {

// PyTorch has moved types from the first of these to the second between releases.
using namespace c10::cuda::CUDACachingAllocator;
using namespace c10::CachingDeviceAllocator;

using c10::DeviceIndex;
using c10::MempoolId_t;

// What PyTorch calls a device's default pool, or all pools.
constexpr MempoolId_t kNoPool = {0, 0};

// Turns a failure into the exception that Python sees as a RuntimeError.
inline void Check(weir_status status) {
  TORCH_CHECK(status == WEIR_OK, "weir: ", weir_last_error());
}

// For calls that destructors make. A device is lost for good, as at exit, so that is no news.
inline void WarnOnFailure(weir_status status) {
  if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST) {
    TORCH_WARN("weir: ", weir_last_error());
  }
}

inline weir_allocator *Weir() {
  static weir_allocator *const allocator = [] {
    weir_allocator *found = nullptr;
    Check(weir_default(&found));
    return found;
  }();
  return allocator;
}

inline void *ToPointer(uint64_t address) { return reinterpret_cast<void *>(address); }

// Owns a weir_snapshot, and lists its parts.
class Snapshot {
 public:
  explicit Snapshot(unsigned parts) { Check(weir_snapshot_take(Weir(), parts, &snapshot_)); }
  explicit Snapshot(weir_pool *pool) { Check(weir_pool_save(pool, &snapshot_)); }
  Snapshot(const Snapshot &) = delete;
  Snapshot &operator=(const Snapshot &) = delete;
  ~Snapshot() { weir_snapshot_destroy(snapshot_); }

  const weir_snapshot *get() const { return snapshot_; }

  // These three leave out what is not on a CUDA device.
  auto Segments() const { return OnCuda(weir_snapshot_segment_at); }
  auto Events() const { return OnCuda(weir_snapshot_event_at); }
  auto Pools() const { return OnCuda(weir_snapshot_pool_at); }

  std::vector<weir_snapshot_block> Blocks(const weir_snapshot_segment &segment) const {
    std::vector<weir_snapshot_block> blocks;
    blocks.reserve(segment.block_count);
    for (size_t i = 0; i < segment.block_count; i++) {
      blocks.push_back(*weir_snapshot_block_at(snapshot_, segment.first_block + i));
    }
    return blocks;
  }

 private:
  template <typename Part>
  std::vector<Part> OnCuda(const Part *(*at)(const weir_snapshot *, size_t)) const {
    std::vector<Part> parts;
    for (size_t i = 0; const Part *part = at(snapshot_, i); i++) {
      if (part->device_type == WEIR_CUDA) parts.push_back(*part);
    }
    return parts;
  }

  weir_snapshot *snapshot_ = nullptr;
};

}  // namespace torch_shim

#endif
