// PyTorch's pinned host memory, on weir's device "pinned".
#ifndef WEIR_SHIMS_TORCH_CUDA_PINNED_H
#define WEIR_SHIMS_TORCH_CUDA_PINNED_H

namespace torch_shim {

// Puts weir in front of PyTorch's own pinned allocator.
void InstallPinned();

// For good, all new pinned tensors come from PyTorch's own.
void LeavePinnedToPyTorch();

}  // namespace torch_shim

#endif
