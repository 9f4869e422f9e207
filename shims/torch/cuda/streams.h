// Tells weir which streams it can count on.
#ifndef WEIR_SHIMS_TORCH_CUDA_STREAMS_H
#define WEIR_SHIMS_TORCH_CUDA_STREAMS_H

#include <array>
#include <atomic>

#include "shims/torch/cuda/base.h"

namespace torch_shim {

// The streams of one device. PyTorch never destroys its own, so each is attached on first sight.
// An ExternalStream stays borrowed.
class Streams {
 public:
  explicit Streams(weir_device *device) : device_(device) {}

  // The handle to give weir.
  cudaStream_t See(c10::cuda::CUDAStream stream) {
    cudaStream_t handle = stream.stream();
    const auto id = static_cast<size_t>(stream.id());
    if (id && id < attached_.size() && !attached_[id].load() && !IsForeign(stream)) {
      // Attaches nest, so two threads that race here do no harm.
      Check(weir_stream_attach(device_, handle));
      attached_[id] = true;
    }
    return handle;
  }

  // An ExternalStream's id is its handle. Other ids are small, and the default stream's is zero.
  static bool IsForeign(c10::cuda::CUDAStream stream) {
    return stream.id() && stream.id() == reinterpret_cast<c10::StreamId>(stream.stream());
  }

 private:
  weir_device *const device_;
  std::array<std::atomic<bool>, 1024> attached_{};
};

}  // namespace torch_shim

#endif
