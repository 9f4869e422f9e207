// PyTorch's pinned host memory, on weir's device "pinned".
#ifndef WEIR_SHIMS_TORCH_CUDA_PINNED_H
#define WEIR_SHIMS_TORCH_CUDA_PINNED_H

namespace torch_shim {

// Puts weir in front of PyTorch's own pinned allocator.
void InstallPinned();

// Whether all new pinned tensors come from PyTorch's own.
void LeavePinnedToPyTorch(bool leave);

}  // namespace torch_shim

#endif
