// PyTorch's CPU allocator, on weir's host device.
#include <c10/core/CPUAllocator.h>

#include <string>

#include "shims/torch/common/status.h"

namespace {

// A block of weir's is never shorter, so millions of scalars would cost more than with malloc.
constexpr size_t kSmallestBlock = 512;

// Set once, before PyTorch is given the allocator.
weir_allocator *weir;
weir_device *host;

void DeleteBlock(void *pointer) {
  c10::profiledCPUMemoryReporter().Delete(pointer);
  torch_shim::WarnOnFailure(weir_free(weir, pointer));
}

// oneDNN keeps only the address, which may be the default allocator's. weir_free cannot be asked:
// in a forked child it takes an unknown address for the parent's GPU memory, and succeeds.
void DeleteRaw(void *pointer) {
  weir_block_info block = WEIR_BLOCK_INFO_INIT;
  if (weir_block_find(weir, pointer, &block) == WEIR_OK) {
    DeleteBlock(pointer);
  } else {
    c10::GetDefaultCPUAllocator()->raw_deallocate(pointer);
  }
}

// The device ends with the machine's memory. A program may go further on swap, or with tensors that
// it never touches, and must still run unless it has asked for a limit.
c10::DataPtr Overflow(size_t size) {
  const std::string explanation = weir_last_error();
  if (weir_memory_limit(host) || size > weir_device_describe(host)->capacity) {
    c10::profiledCPUMemoryReporter().OutOfMemory(size);
  } else {
    try {
      return c10::GetDefaultCPUAllocator()->allocate(size);
    } catch (const c10::Error &) {  // it has told the profiler, and weir's account says more
    }
  }
  // Libraries that retry with a smaller batch look for the first words.
  C10_THROW_ERROR(OutOfMemoryError,
                  "DefaultCPUAllocator: can't allocate memory. weir: " + explanation);
}

class HostAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (size < kSmallestBlock) return c10::GetDefaultCPUAllocator()->allocate(size);
    void *pointer = nullptr;
    if (weir_alloc(host, size, nullptr, &pointer) != WEIR_OK) return Overflow(size);
    c10::DataPtr owner(pointer, pointer, DeleteBlock, c10::Device(c10::DeviceType::CPU));
    c10::profiledCPUMemoryReporter().New(pointer, size);
    return owner;
  }

  c10::DeleterFnPtr raw_deleter() const override { return DeleteRaw; }

  void copy_data(void *to, const void *from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

// Gives null, or why PyTorch keeps the allocator that it has.
extern "C" __attribute__((visibility("default"))) const char *torch_cpu_shim_install() {
  static auto *const ours = new HostAllocator;  // tensors may outlive static destructors
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
    if (weir_default(&weir) != WEIR_OK || weir_device_get(weir, WEIR_HOST, 0, &host) != WEIR_OK) {
      return weir_last_error();
    }
    c10::SetCPUAllocator(ours);
  }
  return c10::GetCPUAllocator() == ours ? nullptr : "another library has replaced it already";
}
