#include "shims/torch/cuda/sharing.h"

#include <c10/cuda/CUDAGuard.h>

#include <cstring>
#include <string_view>

#include "weir/device.h"
#include "weir/sharing.h"

namespace torch_shim {
namespace {

// Comes before a weir_share_handle, here and in weir/torch/_sharing.py. PyTorch takes a handle of
// exactly the driver's size to be the driver's, and this one to be from a later release.
constexpr std::string_view kMark = "weir";
static_assert(kMark.size() + sizeof(weir_share_handle) != sizeof(cudaIpcMemHandle_t));

template <typename Bytes>
std::string AsString(const Bytes &bytes) {
  return {reinterpret_cast<const char *>(&bytes), sizeof bytes};
}

// PyTorch closes a handle before it waits for the tensor's work, and counts on the close to wait.
void Close(weir_device *device, void *pointer) noexcept {
  try {
    const c10::cuda::CUDAGuard guard(static_cast<DeviceIndex>(weir_device_describe(device)->index));
    C10_CUDA_CHECK(cudaDeviceSynchronize());
    WarnOnFailure(weir_import_close(device, pointer));
  } catch (const std::exception &error) {
    TORCH_WARN("weir: a tensor from another process stays mapped: ", error.what());
  }
}

}  // namespace

ShareableHandle ExportBlock(void *pointer) {
  weir_ipc_handle plain;
  const weir_status status = weir_export(Weir(), pointer, &plain);
  if (status == WEIR_OK) return {static_cast<ptrdiff_t>(plain.offset), AsString(plain.segment)};
  if (status != WEIR_ERROR_UNSUPPORTED) Check(status);
  weir_share_handle handle = WEIR_SHARE_HANDLE_INIT;
  Check(weir_share(Weir(), pointer, &handle));
  return {0, std::string(kMark) + AsString(handle)};
}

std::shared_ptr<void> ImportBlock(weir_device *device, const std::string &handle) {
  weir_ipc_handle plain = {.segment = {}, .offset = 0, .size = 1};
  weir_share_handle shared = WEIR_SHARE_HANDLE_INIT;
  void *pointer = nullptr;
  if (handle.size() == sizeof plain.segment) {
    std::memcpy(plain.segment, handle.data(), handle.size());
    Check(weir_import(device, &plain, &pointer));
  } else if (handle.starts_with(kMark)) {
    TORCH_CHECK(handle.size() == kMark.size() + sizeof shared, "weir: the handle is damaged");
    std::memcpy(&shared, handle.data() + kMark.size(), sizeof shared);
    Check(weir_share_open(device, &shared, &pointer));
  } else {
    return nullptr;
  }
  return {pointer, [device](void *opened) { Close(device, opened); }};
}

}  // namespace torch_shim
