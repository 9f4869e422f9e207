// The steps that take, use and free blocks.
#include <thread>

#include "tests/allocator/random/program.h"

size_t Program::ChooseSize(const Device &device) {
  const size_t largest = device.gpu < 0 ? 3 * kMiB : largest_;
  switch (Below(8)) {
    case 0: return 1 + Below(4 * kKiB);
    case 1:
    case 2: return 1 + Below(kMiB);
    case 3: return (kMiB << Below(2)) - 1 + Below(3);
    case 4: return largest >> Below(4);
    case 5: return 1 + Below(largest / 4);
    default: return 1 + Below(largest);
  }
}

void Program::Admit(Block block) {
  weir_block_info info = WEIR_BLOCK_INFO_INIT;
  REQUIRE(weir_block_find(allocator_, block.pointer, &info) == WEIR_OK);
  REQUIRE(info.base == block.pointer && info.device == block.device->handle);
  REQUIRE(info.requested == block.requested && info.size >= block.requested);
  block.size = info.size;
  block.large = (block.pool && block.pool->options.unsplit ? block.requested : block.size) > kMiB;
  addresses_.Add(block.pointer, block.size);
  block.device->books.Add(block.large, block.size, block.requested);
  if (block.pool) block.pool->books.Add(block.large, block.size, block.requested);

  Stream &stream = *block.owner;
  if (block.device->gpu >= 0) {
    REQUIRE(info.stream == stream.handle);
    sim_claim(stream.device->gpu, stream.handle, block.pointer, block.size);
    block.uses.push_back({&stream, stream.attached(), true});
  } else if (block.device->pinned) {
    sim_claim(0, SIM_HOST, block.pointer, block.size);
    block.uses.push_back({&stream, stream.attached(), false});
  }
  blocks_.push_back(std::move(block));
  totals_.allocations++;
}

// A request may fail only if emptying the cache would not have made room for it.
void Program::JudgeOutOfMemory(Device &device, const Pool *pool, size_t span) {
  totals_.ooms++;
  if (faulty_ || graphs_about_ || !OneIn(8)) return;
  EmptyCache(device);
  const size_t needed = RoundUp(span + 2 * kUnit, kGranule);
  size_t ceiling = capacity_ - (device.gpu == 0 ? held_ : 0);
  if (device.limit) ceiling = std::min(ceiling, device.limit);
  const bool pool_is_full =
      pool && pool->options.limit &&
      StatsOf(pool->handle).reserved_bytes.all.current + needed > pool->options.limit;
  REQUIRE(pool_is_full || weir_memory_reserved(device.handle) + needed > ceiling);
}

bool Program::Allocate(Device &device, Stream &stream, const PoolRef &named) {
  PoolRef pool = named;
  if (!pool && device.gpu >= 0) pool = stream.capture ? stream.capture->pool : stream.route;
  if (pool && !stream.capture) Settle(*pool, false);
  const bool unsplit = pool && pool->options.unsplit;
  size_t size = ChooseSize(device);
  if (unsplit && size <= kMiB) size = size / 2 + 1;  // guard bytes must not change its kind
  const size_t alignment = !unsplit && OneIn(16) ? size_t{1} << Below(23) : 0;
  if (!stream.capture) PayReaders(stream);
  if (device.pinned) sim_set_device(stream.device->gpu);

  const size_t reserved = weir_memory_reserved(device.handle);
  void *pointer = nullptr, *handle = HandleOf(stream);
  const weir_status status =
      named ? weir_pool_alloc(named->handle, size, alignment, handle, &pointer)
            : weir_alloc_aligned(device.handle, size, alignment, handle, &pointer);
  REQUIRE(!device.limit || weir_memory_reserved(device.handle) <= std::max(reserved, device.limit));
  REQUIRE(!status == (pointer != nullptr));
  if (status == WEIR_ERROR_OUT_OF_MEMORY && device.gpu >= 0 && !faulty_) {
    JudgeOutOfMemory(device, pool.get(), size + alignment);
    return false;
  }
  if (status && faulty_ && (debug_ || device.pinned)) {
    // The block may have been counted before its guard or its stream could be set up.
    for (const bool peaks : {false, true}) ResetStatsOf(device, peaks);
  }
  if (status == WEIR_ERROR_OUT_OF_MEMORY && faulty_) return false;
  if (!Succeeded(status)) return false;

  REQUIRE(reinterpret_cast<uintptr_t>(pointer) % std::max<size_t>(alignment, 256) == 0);
  Admit({static_cast<char *>(pointer), 0, size, false, &device, pool, &stream, {}});
  REQUIRE(debug_ || unsplit || blocks_.back().size == RoundUp(size, kUnit));
  return true;
}

void Program::AllocateOnGpu() {
  if (blocks_.size() >= most_blocks_) return Free();
  if (Stream *stream = AnyStream()) Allocate(*stream->device, *stream, nullptr);
}

void Program::AllocateOnHost() {
  Device &device = *std::next(devices_.begin(), gpus_.size() + Below(2));
  Stream *stream = AnyStream();
  if (stream && blocks_.size() < most_blocks_) Allocate(device, *stream, nullptr);
}

void Program::AllocateInPool() {
  Stream *stream = AnyStream();
  if (!stream || stream->capture || pools_.empty() || blocks_.size() >= most_blocks_) return;
  const PoolRef pool = Any(pools_);
  if (pool->device == stream->device && !pool->graphs) Allocate(*pool->device, *stream, pool);
}

void Program::Forget(size_t index) {
  Block &block = blocks_[index];
  if (block.device->gpu >= 0 || block.device->pinned) sim_disclaim(block.pointer, block.size);
  addresses_.Remove(block.pointer);
  block.device->books.Remove(block.large, block.size, block.requested);
  if (block.pool) block.pool->books.Remove(block.large, block.size, block.requested);
  std::swap(block, blocks_.back());
  blocks_.pop_back();
}

void Program::FreeAt(size_t index) {
  void *pointer = blocks_[index].pointer;
  Forget(index);
  while (!Succeeded(weir_free(allocator_, pointer))) faults_before_ = sim_failures();
}

void Program::Free() {
  if (!blocks_.empty()) FreeAt(OneIn(2) ? Below(blocks_.size()) : blocks_.size() - 1);
}

bool Program::Relieve(const weir_device *device) {
  for (size_t i = 0; i < blocks_.size(); i++) {
    if (blocks_[i].device->handle != device || !OneIn(8)) continue;
    FreeAt(i);
    return true;
  }
  return false;
}

bool Program::CanReach(const Stream &stream, const Block &block) const {
  return block.device == stream.device || block.device->pinned ||
         block.device->peers >> stream.device->gpu & 1;
}

// A replay would race with work on its pool's blocks, so that waits until the graphs are gone.
bool Program::TakeForEagerWork(const Block &block) {
  if (!block.pool) return true;
  if (block.pool->graphs) return false;
  return block.pool->used_eagerly = true;
}

void Program::Work() {
  if (blocks_.empty()) return;
  Block &block = Any(blocks_);
  if (block.uses.empty()) return;
  const Stream &stream = *Any(block.uses).stream;
  if (stream.capture || IsBarred(stream) || !TakeForEagerWork(block)) return;
  if (OneIn(20)) sim_busy(stream.device->gpu, stream.handle);
  sim_use(stream.device->gpu, stream.handle, block.pointer, block.size);
}

void Program::Record() {
  Stream *stream = AnyStream();
  if (!stream || blocks_.empty()) return;
  Block &block = Any(blocks_);
  if (!CanReach(*stream, block) || (!stream->capture && !TakeForEagerWork(block))) return;
  if (!Succeeded(weir_record_stream(stream->device->handle, block.pointer, HandleOf(*stream)))) {
    // It may have been noted all the same, so the stream must outlive the block.
    return FreeAt(&block - blocks_.data());
  }
  block.uses.push_back({stream, stream->attached(), false});
  sim_use(stream->device->gpu, stream->handle, block.pointer, block.size);
}

// As PyTorch programs do: only the owner is ordered behind the read, and only before it allocates.
void Program::ReadUnrecorded() {
  Stream *reader = AnyStream();
  if (!all_streams_ || !reader || !reader->attached() || reader->capture || blocks_.empty()) return;
  Block &block = Any(blocks_);
  if (block.device != reader->device || !block.owner || block.owner->capture) return;
  if (!TakeForEagerWork(block)) return;
  sim_use(block.device->gpu, reader->handle, block.pointer, block.size);
  sim_stream_wait(block.device->gpu, block.device->readers, reader->handle);
  block.owner->owes_readers = true;
}

void Program::Misuse() {
  if (blocks_.empty()) return;
  const size_t index = Below(blocks_.size());
  char *pointer = blocks_[index].pointer, *inside = pointer + 1 + Below(blocks_[index].size - 1);
  weir_block_info info = WEIR_BLOCK_INFO_INIT;
  REQUIRE(weir_block_find(allocator_, inside, &info) == WEIR_OK && info.base == pointer);
  REQUIRE(weir_free(allocator_, inside) == WEIR_ERROR_INTERIOR_POINTER);
  REQUIRE(weir_free(allocator_, &info) == WEIR_ERROR_FOREIGN_POINTER);
  FreeAt(index);
  REQUIRE(weir_free(allocator_, pointer) == WEIR_ERROR_DOUBLE_FREE);
}

// Another thread frees some blocks, and leaves others behind on its own per-thread stream.
void Program::VisitFromThread() {
  Stream stream = {Any(gpus_), kPerThread, true};
  std::exception_ptr failure;
  std::thread([&] {
    try {
      for (int turn = 0; turn < 6; turn++) {
        OneIn(2) ? Free() : (void)Allocate(*stream.device, stream, nullptr);
      }
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
  for (Block &block : blocks_) {
    if (block.owner != &stream) continue;
    block.owner = nullptr;
    block.uses.clear();
  }
}
