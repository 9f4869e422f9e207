// Tensors that torch.multiprocessing sends. One in plain memory gets the driver's own handle, which
// PyTorch's allocator can open too.
#ifndef WEIR_SHIMS_TORCH_CUDA_SHARING_H
#define WEIR_SHIMS_TORCH_CUDA_SHARING_H

#include <memory>
#include <string>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

ShareableHandle ExportBlock(void *pointer);

// What the handle's offset counts from. Null if it is of a kind that only PyTorch opens.
std::shared_ptr<void> ImportBlock(weir_device *device, const std::string &handle);

}  // namespace torch_shim

#endif
