#include "shims/torch/cuda/pools.h"

#include <algorithm>
#include <string>
#include <unordered_map>

namespace torch_shim {
namespace {

// Blocks and history outlive their pool, so entries stay.
struct PoolIds {
  std::mutex mutex;
  std::unordered_map<uint64_t, MempoolId_t> by_weir_id = {{0, kNoPool}};
};

PoolIds &KnownPoolIds() {
  static auto *ids = new PoolIds;
  return *ids;
}

bool IsCapturing(cudaStream_t stream) {
  if (!stream) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &status) != cudaSuccess) (void)cudaGetLastError();
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

MempoolId_t TorchPoolId(uint64_t weir_id) {
  PoolIds &ids = KnownPoolIds();
  std::lock_guard lock(ids.mutex);
  auto found = ids.by_weir_id.find(weir_id);
  // One half of an id that PyTorch made is zero, so another library's pool cannot clash.
  return found != ids.by_weir_id.end() ? found->second : MempoolId_t{weir_id, weir_id};
}

Pools::Pools(weir_device *device, Streams &streams, const std::atomic<bool> &expandable)
    : device_(device),
      index_(static_cast<DeviceIndex>(weir_device_describe(device)->index)),
      streams_(streams),
      expandable_(expandable) {}

weir_pool *Pools::Create(MempoolId_t id, SegmentSource *source, bool no_split) {
  const std::string name = c10::str("torch:", id.first, ":", id.second);
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.name = name.c_str();
  options.unsplit = no_split;
  options.keeps_memory = true;
  if (source) source->Supply(options);
  weir_pool *pool = nullptr;
  Check(weir_pool_create(device_, &options, &pool));

  PoolIds &ids = KnownPoolIds();
  std::lock_guard lock(ids.mutex);
  ids.by_weir_id[weir_pool_id(pool)] = id;
  return pool;
}

// It is the oldest route, so every other comes first.
void Pools::ReplaceDefault() {
  replacement_.source = std::make_shared<SegmentSource>(nullptr, index_);
  replacement_.handle = Create(kNoPool, replacement_.source.get(), /*no_split=*/false);
  weir_route everything = WEIR_ROUTE_INIT;
  everything.matches = [](void * /*user*/, void * /*stream*/) { return true; };
  Check(weir_route_begin(replacement_.handle, &everything));
}

bool Pools::TrimReplacement() {
  if (!replacement_.handle) return false;
  const size_t before = weir_memory_reserved(device_);
  (void)weir_pool_trim(replacement_.handle, 0);  // the caller meets a lost device by itself
  return weir_memory_reserved(device_) < before;
}

// A MemPool's allocator may not outlive it, so its idle segments go back now, not when they finish.
void Pools::Destroy(const Pool &pool) {
  if (pool.is_mem_pool) {
    for (int i = 0; i < pool.holds; i++) WarnOnFailure(weir_capture_release(pool.handle));
    WarnOnFailure(weir_pool_trim(pool.handle, 0));
  }
  WarnOnFailure(weir_pool_destroy(pool.handle));
}

Pools::Pool &Pools::Find(MempoolId_t id) {
  auto found = pools_.find(id);
  TORCH_CHECK(found != pools_.end() && found->second.uses > 0, "weir: there is no pool (", id.first,
              ", ", id.second, ") on device ", int{index_});
  return found->second;
}

Pools::Pool &Pools::FindOrCreate(MempoolId_t id, std::shared_ptr<CUDAAllocator> source) {
  if (auto found = pools_.find(id); found != pools_.end()) return found->second;
  Pool pool;
  if (source || !expandable_) {
    pool.source = std::make_shared<SegmentSource>(std::move(source), index_);
  }
  pool.handle = Create(id, pool.source.get(), /*no_split=*/false);
  return pools_[id] = std::move(pool);
}

void Pools::Acquire(MempoolId_t id, std::shared_ptr<CUDAAllocator> source) {
  std::lock_guard lock(mutex_);
  Pool &pool = FindOrCreate(id, std::move(source));
  pool.is_mem_pool = true;
  pool.uses++;
}

void Pools::Release(MempoolId_t id) {
  {
    std::lock_guard lock(mutex_);
    Find(id).uses--;
  }
  Settle();
}

int Pools::UseCount(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  auto found = pools_.find(id);
  return found == pools_.end() ? 0 : found->second.uses;
}

weir_pool *Pools::Get(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  return Find(id).handle;
}

bool Pools::Matches(void *route, void *stream) noexcept {
  const Route &self = *static_cast<Route *>(route);
  try {
    return !self.ended && self.filter(static_cast<cudaStream_t>(stream));
  } catch (...) {
    return true;  // a private pool is safe for any request; the default one is not safe for a graph
  }
}

// A conditional node is captured on a stream that PyTorch destroys before the whole capture ends.
cudaStream_t Pools::CaptureOrigin(cudaStream_t capturing) const {
  for (const Route &route : routes_) {
    if (route.is_capture && route.thread == std::this_thread::get_id() &&
        IsCapturing(route.origin)) {
      return route.origin;
    }
  }
  return capturing;
}

void Pools::Begin(MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
  cudaStream_t stream = streams_.See(c10::cuda::getCurrentCUDAStream(index_));
  std::list<Route> opened(1);
  Route &route = opened.front();
  // PyTorch opens a capture and a MemPool with the same call. A capture's filter accepts only
  // streams that are being captured, which the current one is not yet. A pool that is entered
  // during a capture is used by the graph too. markCaptureBegin would tell for sure, but it comes
  // after the driver has begun, when another thread's unmap would already be fatal.
  const bool inside_capture = IsCapturing(stream);
  route.is_capture = inside_capture || !filter(stream);
  route.filter = std::move(filter);

  std::unique_lock lock(mutex_);
  route.origin = inside_capture ? CaptureOrigin(stream) : stream;
  route.pool = &FindOrCreate(id, nullptr);
  route.pool->uses++;
  weir_pool *handle = route.pool->handle;
  lock.unlock();

  weir_route request = WEIR_ROUTE_INIT;
  request.stream = stream;
  request.matches = Matches;
  request.token = request.user = &route;
  const weir_status status =
      (route.is_capture ? weir_capture_begin : weir_route_begin)(handle, &request);
  lock.lock();
  if (status != WEIR_OK) route.pool->uses--;
  Check(status);
  // PyTorch does not say which use a Release ends, so a capture's hold lasts as long as the pool.
  route.pool->holds += route.is_capture;
  captures_ += route.is_capture;
  routes_.splice(routes_.begin(), opened);
}

void Pools::End(MempoolId_t id) {
  cudaStream_t origin = nullptr;
  {
    std::lock_guard lock(mutex_);
    const Pool *pool = &Find(id);
    Route *chosen = nullptr;  // this thread's newest, or else anyone's
    for (Route &route : routes_) {
      if (route.pool != pool || route.ended) continue;
      const bool own = route.thread == std::this_thread::get_id();
      if (own || !chosen) chosen = &route;
      if (own) break;
    }
    TORCH_CHECK(chosen, "weir: nothing is being allocated to pool (", id.first, ", ", id.second,
                ")");
    chosen->ended = true;
    if (chosen->is_capture) origin = chosen->origin;
  }
  Settle();
  // At the end of a conditional node PyTorch destroys its stream, whose blocks may live on.
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(index_);
  if (IsCapturing(origin) && Streams::IsForeign(stream) && !IsCapturing(stream.stream())) {
    WarnOnFailure(weir_stream_retire(device_, stream.stream()));
  }
}

// Around a conditional node PyTorch ends a route in the middle of a capture, which must stay
// declared until the driver has ended it too.
void Pools::CloseRoutes() {
  routes_.remove_if([&](const Route &route) {
    if (!route.ended || (route.is_capture && IsCapturing(route.origin))) return false;
    WarnOnFailure(weir_route_end_by_token(route.pool->handle, &route));
    captures_ -= route.is_capture;
    return true;
  });
}

void Pools::Settle() {
  std::vector<Pool> unused;
  {
    std::lock_guard lock(mutex_);
    CloseRoutes();
    std::erase_if(pools_, [&](const auto &entry) {
      const Pool &pool = entry.second;
      auto leads_here = [&](const Route &route) { return route.pool == &pool; };
      if (pool.uses > 0 || std::any_of(routes_.begin(), routes_.end(), leads_here)) return false;
      unused.push_back(pool);
      return true;
    });
  }
  for (const Pool &pool : unused) Destroy(pool);
}

void Pools::SetUseOnOom(MempoolId_t id, bool use) {
  std::lock_guard lock(mutex_);
  Find(id).use_on_oom = use;
}

// A MemPool asks for this as it is made, so the pool that is replaced is empty.
void Pools::SetNoSplit(MempoolId_t id) {
  std::lock_guard lock(mutex_);
  Pool &pool = Find(id);
  weir_stats stats = WEIR_STATS_INIT;
  Check(weir_pool_stats(pool.handle, &stats));
  TORCH_CHECK(pool.uses == 1 && stats.reserved_bytes.all.current == 0,
              "weir: no_split must be set before a pool is used");
  weir_pool *replacement = Create(id, pool.source.get(), /*no_split=*/true);
  Check(weir_pool_destroy(std::exchange(pool.handle, replacement)));
}

void *Pools::Borrow(size_t size, cudaStream_t stream, std::atomic<int64_t> &hidden_ooms) {
  std::vector<std::pair<MempoolId_t, weir_pool *>> lenders;
  {
    std::lock_guard lock(mutex_);
    auto takes_request = [&](Route &route) { return Matches(&route, stream); };
    if (std::any_of(routes_.begin(), routes_.end(), takes_request)) return nullptr;
    for (auto &[id, pool] : pools_) {
      if (!pool.use_on_oom || pool.uses == 0) continue;
      lenders.emplace_back(id, pool.handle);
      pool.uses++;
    }
  }
  void *pointer = nullptr;
  for (const auto &[id, pool] : lenders) {
    if (!pointer) {
      const SegmentSource::Pause only_cached_blocks;
      (void)weir_pool_alloc(pool, size, 0, stream, &pointer);
      hidden_ooms++;  // this failure, or else the one that led here
    }
    Release(id);
  }
  return pointer;
}

}  // namespace torch_shim
