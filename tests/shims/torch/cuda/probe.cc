// Makes the calls of PyTorch's allocator interface that only C++ callers such as cuDNN and NCCL
// make, and supplies segments to a MemPool.
#include <c10/cuda/CUDACachingAllocator.h>

namespace allocator = c10::cuda::CUDACachingAllocator;

static size_t tracked, supplied;

extern "C" {

C10_EXPORT size_t largest_block(size_t guess) {
  allocator::cacheInfo(0, &guess);
  return guess;
}

C10_EXPORT size_t segment_start(void *pointer) {
  return reinterpret_cast<size_t>(allocator::getBaseAllocation(pointer, nullptr));
}

C10_EXPORT void track_segments() {
  static bool attached = false;
  if (std::exchange(attached, true)) return;
  allocator::attachAllocatorTraceTracker([](const auto &entry) {
    if (entry.action_ == entry.SEGMENT_ALLOC) tracked += entry.size_;
    if (entry.action_ == entry.SEGMENT_FREE) tracked -= entry.size_;
  });
}

C10_EXPORT size_t tracked_segment_bytes() { return tracked; }

// What a graph's conditional node does: it changes the route in the middle of the capture.
C10_EXPORT void reroute(unsigned long long first, unsigned long long second, void (*between)()) {
  allocator::endAllocateToPool(0, {first, second});
  between();
  allocator::beginAllocateToPool(0, {first, second}, [](cudaStream_t) { return true; });
  allocator::releasePool(0, {first, second});
}

// Keeps a tensor until static destructors run, and then prints the thread's metadata.
C10_EXPORT void keep_until_exit() {
  static struct Keeper {
    c10::DataPtr tensor = allocator::get()->allocate(512);
    ~Keeper() {
      tensor.clear();
      puts(allocator::getUserMetadata().c_str());
    }
  } keeper;
}

C10_EXPORT void *supply(size_t size, int /*device*/, cudaStream_t /*stream*/) {
  void *pointer = nullptr;
  if (cudaMalloc(&pointer, size) == cudaSuccess) supplied += size;
  (void)cudaGetLastError();
  return pointer;
}

C10_EXPORT void take_back(void *pointer, size_t size, int /*device*/, cudaStream_t /*stream*/) {
  if (cudaFree(pointer) == cudaSuccess) supplied -= size;
}

C10_EXPORT size_t supplied_bytes() { return supplied; }
}
