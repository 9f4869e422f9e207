#include "shims/torch/cuda/sharing.h"

#include <cstring>

#include "weir/sharing.h"

namespace torch_shim {

ShareableHandle ExportBlock(void *pointer) {
  weir_ipc_handle handle;
  const weir_status status = weir_export(Weir(), pointer, &handle);
  TORCH_CHECK(status != WEIR_ERROR_UNSUPPORTED,
              "weir: cannot share this tensor: ", weir_last_error(),
              ". To share CUDA tensors between processes, run with WEIR_CONF=backing:plain");
  Check(status);
  // PyTorch takes a handle of exactly the driver's size to be the driver's.
  return {static_cast<ptrdiff_t>(handle.offset),
          std::string(reinterpret_cast<const char *>(handle.segment), sizeof handle.segment)};
}

std::shared_ptr<void> ImportSegment(weir_device *device, const std::string &handle) {
  weir_ipc_handle segment = {.segment = {}, .offset = 0, .size = 1};
  if (handle.size() != sizeof segment.segment) return nullptr;
  std::memcpy(segment.segment, handle.data(), handle.size());
  void *base = nullptr;
  Check(weir_import(device, &segment, &base));
  return {base, [device](void *pointer) { WarnOnFailure(weir_import_close(device, pointer)); }};
}

}  // namespace torch_shim
