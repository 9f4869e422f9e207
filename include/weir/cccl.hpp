// weir as a memory resource of CCCL 3 and of Thrust. It needs their headers.
// With CCCL 3.0, define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE for the whole program.
//
// A stream must exist until the blocks allocated on it are freed, unless it has been retired.
#ifndef WEIR_CCCL_HPP
#define WEIR_CCCL_HPP

#include <thrust/device_ptr.h>
#include <thrust/mr/memory_resource.h>

#include <cstddef>
#include <cuda/memory_resource>

#include "weir/device.h"
#include "weir/weir.hpp"

#if CCCL_VERSION < 3001000 && !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#error "CCCL before 3.1 needs -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE"
#endif

namespace weir {

// A cuda::mr resource for the memory of a CUDA device. Copies of it are equal.
class CcclResource {
 public:
  explicit CcclResource(weir_device *device) : device_(device) {
    if (!device || weir_device_describe(device)->type != WEIR_CUDA) {
      throw Error(WEIR_ERROR_ARGUMENT, "a CcclResource needs a CUDA device");
    }
  }

  void *allocate(::cuda::stream_ref stream, std::size_t size, std::size_t alignment = 0) {
    return Block(device_, size, stream.get(), alignment).release();
  }
  void deallocate(::cuda::stream_ref stream, void *pointer, std::size_t, std::size_t = 0) noexcept {
    weir_free_on_stream(device_, pointer, stream.get());
  }

  // Waits for the default stream, after which the block is ready for any stream.
  void *allocate_sync(std::size_t size, std::size_t alignment = 0) {
    Block block(device_, size, nullptr, alignment);
    check(weir_stream_synchronize(device_, nullptr));
    return block.release();
  }
  // Work on the block must be finished, but for the default stream's.
  void deallocate_sync(void *pointer, std::size_t, std::size_t = 0) noexcept {
    weir_free_on_stream(device_, pointer, nullptr);
  }

#if CCCL_VERSION < 3001000  // the same four, by the names that they had
  void *allocate_async(std::size_t size, std::size_t alignment, ::cuda::stream_ref stream) {
    return allocate(stream, size, alignment);
  }
  void deallocate_async(void *pointer, std::size_t size, std::size_t,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, size);
  }
  void *allocate(std::size_t size, std::size_t alignment) { return allocate_sync(size, alignment); }
  void deallocate(void *pointer, std::size_t size, std::size_t) noexcept {
    deallocate_sync(pointer, size);
  }
#endif

  bool operator==(const CcclResource &other) const noexcept { return device_ == other.device_; }
  bool operator!=(const CcclResource &other) const noexcept { return device_ != other.device_; }
  friend constexpr void get_property(const CcclResource &, ::cuda::mr::device_accessible) noexcept {
  }

 private:
  weir_device *device_;
};

// For thrust::mr::allocator: memory for Thrust's device system, whose work must run on `stream`.
// A vector fills itself on the default stream, so another suits only an algorithm's temporaries.
class ThrustResource final : public ::thrust::mr::memory_resource<::thrust::device_ptr<void>> {
 public:
  explicit ThrustResource(weir_device *device, void *stream = nullptr)
      : device_(device), stream_(stream) {}

  pointer do_allocate(std::size_t size, std::size_t alignment) override {
    return pointer(Block(device_, size, stream_, alignment).release());
  }
  void do_deallocate(pointer block, std::size_t, std::size_t) override {
    weir_free_on_stream(device_, block.get(), stream_);
  }

 private:
  weir_device *device_;
  void *stream_;
};

}  // namespace weir

#endif
