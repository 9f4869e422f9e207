// What every part of the CUDA allocator shares.
#ifndef WEIR_SHIMS_TORCH_CUDA_BASE_H
#define WEIR_SHIMS_TORCH_CUDA_BASE_H

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <vector>

#include "shims/torch/common/status.h"
#include "weir/pool.h"
#include "weir/snapshot.h"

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
