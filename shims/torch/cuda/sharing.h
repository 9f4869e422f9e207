// Tensors that torch.multiprocessing sends. Either process may be on PyTorch's own allocator.
#ifndef WEIR_SHIMS_TORCH_CUDA_SHARING_H
#define WEIR_SHIMS_TORCH_CUDA_SHARING_H

#include <memory>
#include <string>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

ShareableHandle ExportBlock(void *pointer);

// The start of the segment that `handle` names. Null if it is of a kind that only PyTorch opens.
std::shared_ptr<void> ImportSegment(weir_device *device, const std::string &handle);

}  // namespace torch_shim

#endif
