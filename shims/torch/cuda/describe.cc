#include "shims/torch/cuda/describe.h"

#include "shims/torch/cuda/pools.h"
#include "shims/torch/cuda/segment_source.h"
#include "weir/device.h"

namespace torch_shim {
namespace {

Stat ToStat(const weir_stat &stat) {
  return {
      .current = stat.current, .peak = stat.peak, .allocated = stat.allocated, .freed = stat.freed};
}

StatArray ToStats(const weir_stat_family &family) {
  return {ToStat(family.all), ToStat(family.small_pool), ToStat(family.large_pool)};
}

void AddBlock(const weir_snapshot_block &block, History &history, SegmentInfo &segment) {
  BlockInfo info;
  info.size = block.size;
  info.requested_size = block.requested;
  info.allocated = block.state == WEIR_BLOCK_LIVE;
  info.active = block.state != WEIR_BLOCK_FREE;
  if (info.allocated) {
    info.context_when_allocated = history.FramesOf(block.context);
    segment.allocated_size += block.size;
  }
  // PyTorch has one stream for a segment, and weir one for each block.
  if (segment.blocks.empty() || (info.active && segment.active_size == 0)) {
    segment.stream = static_cast<cudaStream_t>(block.stream);
  }
  if (info.active) {
    segment.active_size += block.size;
    segment.requested_size += block.requested;
  }
  segment.blocks.push_back(std::move(info));
}

}  // namespace

DeviceStats DescribeStats(weir_device *device) {
  weir_stats stats = WEIR_STATS_INIT;
  Check(weir_memory_stats(device, &stats));
  DeviceStats out;
  out.allocation = ToStats(stats.allocation);
  out.allocated_bytes = ToStats(stats.allocated_bytes);
  out.active = ToStats(stats.active);
  out.active_bytes = ToStats(stats.active_bytes);
  out.requested_bytes = ToStats(stats.requested_bytes);
  out.segment = ToStats(stats.segment);
  out.reserved_bytes = ToStats(stats.reserved_bytes);
  out.inactive_split = ToStats(stats.inactive_split);
  out.inactive_split_bytes = ToStats(stats.inactive_split_bytes);
  out.oversize_allocations = ToStat(stats.oversize_allocations);
  out.oversize_segments = ToStat(stats.oversize_segments);
  out.max_split_size = stats.max_split_size;
  out.num_alloc_retries = stats.num_alloc_retries;
  out.num_ooms = stats.num_ooms;
  out.num_sync_all_streams = stats.num_sync_all_streams;
  out.num_device_alloc = stats.num_device_alloc;
  out.num_device_free = stats.num_device_free;
#if TORCH_SINCE(2, 13)
  const Snapshot snapshot(WEIR_SNAPSHOT_POOLS);
  for (const weir_snapshot_pool &pool : snapshot.Pools()) {
    if (pool.device_index != weir_device_describe(device)->index) continue;
    out.reserved_bytes_by_private_pools[TorchPoolId(pool.id)] = ToStats(pool.stats->reserved_bytes);
  }
#endif
  return out;
}

std::string DescribeOutOfMemory(weir_device *device, size_t size, const std::string &explanation) {
  using c10::CachingAllocator::format_size;
  constexpr size_t kExabyte = size_t{1} << 60;
  if (size >= kExabyte) return "CUDA out of memory. Tried to allocate more than 1EB memory.";
  const weir_device_info *info = weir_device_describe(device);
  const size_t limit = weir_memory_limit(device), allocated = weir_memory_allocated(device);
  const size_t reserved = std::max(allocated, weir_memory_reserved(device));
  size_t available = 0;
  (void)weir_device_available(device, &available);
  return c10::str("CUDA out of memory. Tried to allocate ", format_size(size), ". GPU ",
                  info->index, " has a total capacity of ", format_size(info->capacity),
                  " of which ", format_size(available), " is free. ",
                  limit ? format_size(limit) + " allowed; " : "", "Of the allocated memory ",
                  format_size(allocated), " is allocated by PyTorch, and ",
                  format_size(reserved - allocated),
                  " is reserved by PyTorch but unallocated. weir: ", explanation);
}

std::vector<SegmentInfo> DescribeSegments(const Snapshot &snapshot, MempoolId_t pool,
                                          History &history) {
  std::vector<SegmentInfo> segments;
  for (const weir_snapshot_segment &segment : snapshot.Segments()) {
    SegmentInfo info;
    info.owner_private_pool_id = TorchPoolId(segment.pool_id);
    if (pool != kNoPool && pool != info.owner_private_pool_id) continue;
    info.device = static_cast<DeviceIndex>(segment.device_index);
    info.address = segment.address;
    info.total_size = segment.size;
    info.is_large = !segment.small;
    info.is_expandable = segment.is_virtual;
#if TORCH_SINCE(2, 11)
    info.registration_counter =
        SegmentSource::Sequence(segment.address).value_or(static_cast<int32_t>(segments.size()));
#endif
    for (const weir_snapshot_block &block : snapshot.Blocks(segment)) {
      AddBlock(block, history, info);
    }
    segments.push_back(std::move(info));
  }
  return segments;
}

std::optional<std::pair<weir_snapshot_segment, weir_snapshot_block>> Locate(
    const Snapshot &snapshot, const void *pointer) {
  auto holds = [&](const auto &range) {
    return reinterpret_cast<uint64_t>(pointer) - range.address < range.size;
  };
  for (const weir_snapshot_segment &segment : snapshot.Segments()) {
    if (!holds(segment)) continue;
    for (const weir_snapshot_block &block : snapshot.Blocks(segment)) {
      if (holds(block)) return {{segment, block}};
    }
  }
  return std::nullopt;
}

std::vector<void *> LiveBlocks(const Snapshot &snapshot) {
  std::vector<void *> pointers;
  for (const weir_snapshot_segment &segment : snapshot.Segments()) {
    for (const weir_snapshot_block &block : snapshot.Blocks(segment)) {
      if (block.state == WEIR_BLOCK_LIVE) pointers.push_back(ToPointer(block.address));
    }
  }
  return pointers;
}

}  // namespace torch_shim
