// weir's stats and snapshots in PyTorch's structs.
#ifndef WEIR_SHIMS_TORCH_CUDA_DESCRIBE_H
#define WEIR_SHIMS_TORCH_CUDA_DESCRIBE_H

#include <optional>
#include <string>
#include <vector>

#include "shims/torch/cuda/base.h"
#include "shims/torch/cuda/history.h"

namespace torch_shim {

DeviceStats DescribeStats(weir_device *device);

// In PyTorch's words, which programs parse, and then in weir's.
std::string DescribeOutOfMemory(weir_device *device, size_t size, const std::string &explanation);

// The segments of one pool, or of all for kNoPool.
std::vector<SegmentInfo> DescribeSegments(const Snapshot &snapshot, MempoolId_t pool,
                                          History &history);

// The segment and the block that hold `pointer`, in time linear in the number of blocks.
std::optional<std::pair<weir_snapshot_segment, weir_snapshot_block>> Locate(
    const Snapshot &snapshot, const void *pointer);

std::vector<void *> LiveBlocks(const Snapshot &snapshot);

}  // namespace torch_shim

#endif
