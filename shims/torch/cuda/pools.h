// PyTorch's counted private pools, as weir's pools, routes and captures.
#ifndef WEIR_SHIMS_TORCH_CUDA_POOLS_H
#define WEIR_SHIMS_TORCH_CUDA_POOLS_H

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "shims/torch/cuda/base.h"
#include "shims/torch/cuda/segment_source.h"
#include "shims/torch/cuda/streams.h"

namespace torch_shim {

// PyTorch's id for a pool of weir's, even one that is gone.
MempoolId_t TorchPoolId(uint64_t weir_id);

// The private pools of one device. Unless expandable segments are asked for, their segments come
// from cudaMalloc, as under PyTorch: programs export them, register them and interpose that call.
class Pools {
 public:
  Pools(weir_device *device, Streams &streams, const std::atomic<bool> &expandable);

  // From now on the requests that no other pool takes are served from cudaMalloc too.
  void ReplaceDefault();
  // Gives back the idle memory of that replacement, and says whether there was any.
  bool TrimReplacement();

  // Each Acquire and Begin counts as a use. The first creates the pool, and the Release of the
  // last destroys it. Its segments come from `source` if that is not null.
  void Acquire(MempoolId_t id, std::shared_ptr<CUDAAllocator> source);
  void Release(MempoolId_t id);
  int UseCount(MempoolId_t id);

  // From Begin until End, requests on streams that `filter` accepts go to the pool.
  void Begin(MempoolId_t id, std::function<bool(cudaStream_t)> filter);
  void End(MempoolId_t id);

  // Ends what End and Release had to put off.
  void Settle();

  void SetUseOnOom(MempoolId_t id, bool use);
  void SetNoSplit(MempoolId_t id);

  // A block from a pool that is marked for use on out-of-memory, or null. Adds the failures that
  // weir has counted and PyTorch would not.
  void *Borrow(size_t size, cudaStream_t stream, std::atomic<int64_t> &hidden_ooms);

  // Valid while the caller holds a use.
  weir_pool *Get(MempoolId_t id);

  bool capturing() const { return captures_ > 0; }

 private:
  struct Pool {
    weir_pool *handle = nullptr;
    std::shared_ptr<SegmentSource> source;
    int uses = 0, holds = 0;
    bool use_on_oom = false, is_mem_pool = false;
  };

  struct Route {
    Pool *pool = nullptr;
    std::function<bool(cudaStream_t)> filter;
    std::thread::id thread = std::this_thread::get_id();
    bool is_capture = false;
    cudaStream_t origin = nullptr;   // where the capture began
    std::atomic<bool> ended{false};  // for PyTorch; weir may not have been told yet
  };

  static bool Matches(void *route, void *stream) noexcept;
  weir_pool *Create(MempoolId_t id, SegmentSource *source, bool no_split);
  static void Destroy(const Pool &pool);
  Pool &Find(MempoolId_t id);
  Pool &FindOrCreate(MempoolId_t id, std::shared_ptr<CUDAAllocator> source);
  cudaStream_t CaptureOrigin(cudaStream_t capturing) const;
  void CloseRoutes();

  weir_device *const device_;
  const DeviceIndex index_;
  Streams &streams_;
  const std::atomic<bool> &expandable_;
  std::atomic<int> captures_{0};
  Pool replacement_;  // fixed before the first request

  std::mutex mutex_;  // never held while a SegmentSource runs, as that may take Python's lock
  std::map<MempoolId_t, Pool> pools_;
  std::list<Route> routes_;  // newest first
};

}  // namespace torch_shim

#endif
