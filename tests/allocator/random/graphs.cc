// The steps that concern pools, routes, saved layouts, captures and replays.
#include "tests/allocator/random/program.h"

namespace {

constexpr size_t kMostPools = 5, kMostGraphs = 3;

weir_route ByPredicate(void *stream) {
  weir_route route = WEIR_ROUTE_INIT;
  route.matches = [](void *wanted, void *seen) { return wanted == seen; };
  route.user = stream;
  return route;
}

}  // namespace

Program::PoolRef Program::AddPool(Device &device) {
  const PoolRef pool = std::make_shared<Pool>();
  pool->device = &device;
  pool->options.backing = OneIn(4) ? WEIR_BACKING_PLAIN : WEIR_BACKING_AUTO;
  pool->options.limit = OneIn(3) ? largest_ + Below(2 * largest_) : 0;
  pool->options.fixed = OneIn(4);
  pool->options.unsplit = OneIn(8);
  REQUIRE(weir_pool_create(device.handle, &pool->options, &pool->handle) == WEIR_OK);
  return pools_.emplace_back(pool);
}

// Shared for the rest of the step, or null.
Program::PoolRef Program::AnyPool() {
  if (pools_.empty()) return nullptr;
  const PoolRef &pool = Any(pools_);
  return Share(*pool) ? pool : nullptr;
}

void Program::CreatePool() {
  if (pools_.size() < kMostPools) AddPool(*Any(gpus_));
}

bool Program::IsRouted(const Pool &pool) const {
  return std::any_of(streams_.begin(), streams_.end(),
                     [&](const Stream &stream) { return stream.route.get() == &pool; });
}

void Program::DestroyPool() {
  const PoolRef pool = AnyPool();
  if (!pool || !Take(*pool)) return;
  if (IsRouted(*pool)) return REQUIRE(weir_pool_destroy(pool->handle) == WEIR_ERROR_BUSY);
  if (pool->graphs) return;
  TRACE("destroy pool %p", static_cast<void *>(pool.get()));
  REQUIRE(weir_pool_destroy(pool->handle) == WEIR_OK);
  pool->handle = nullptr;
  pools_.erase(std::find(pools_.begin(), pools_.end(), pool));
}

void Program::ToggleRoute() {
  Stream *stream = AnyStream();
  if (!stream || stream->capture || !Take(*stream)) return;
  const PoolRef pool = stream->route ? stream->route : AnyPool();
  if (!pool || !Take(*pool)) return;
  if (stream->route) {
    REQUIRE(weir_route_end(pool->handle) == WEIR_OK);
    stream->route = nullptr;
    return;
  }
  if (pool->device != stream->device || pool->graphs || IsRouted(*pool)) return;
  const weir_route route =
      stream->created() && OneIn(2) ? ByPredicate(stream->handle) : RouteOf(HandleOf(*stream));
  if (Succeeded(weir_route_begin(pool->handle, &route))) stream->route = pool;
}

// Replays and other work in one pool are the program's to keep apart.
void Program::Settle(Pool &pool, bool for_graph) {
  if (for_graph ? pool.used_eagerly : pool.replayed) {
    sim_synchronize(SIM_ALL_DEVICES);
    pool.replayed = pool.used_eagerly = false;
  }
  pool.used_eagerly |= !for_graph;
}

void Program::SaveAndRestore() {
  RunAlone();
  if (pools_.empty() || faulty_ || !graphs_.empty()) return;
  const PoolRef pool = Any(pools_);
  std::vector<Block> saved;
  std::copy_if(blocks_.begin(), blocks_.end(), std::back_inserter(saved),
               [&](const Block &block) { return block.pool == pool; });
  const auto is_out_of_reach = [](const Block &block) {
    return !block.owner || (block.owner->thread && block.owner->thread != self_);
  };
  if (std::any_of(saved.begin(), saved.end(), is_out_of_reach)) return;
  weir_snapshot *layout = nullptr;
  REQUIRE(weir_pool_save(pool->handle, &layout) == WEIR_OK);

  const auto free_all = [&] {
    for (auto next = blocks_.begin(); next != blocks_.end();) {
      Block &block = *next++;
      if (block.pool == pool) Release(block);
    }
  };
  const int64_t given_back = StatsOf(pool->handle).segment.all.freed;
  free_all();
  Settle(*pool, false);
  for (int turn = 0; turn < 4; turn++) {
    Stream &stream = *AnyStream();
    if (stream.device == pool->device) Allocate(*pool->device, stream, pool);
  }
  free_all();
  for (const Block &block : saved) {
    PayReaders(*block.owner);
    block.owner->passes++;
  }

  const weir_status status = weir_pool_restore(pool->handle, layout);
  weir_snapshot_destroy(layout);
  // With no hold on the pool its memory may have left, and a graph may not be known to be over.
  if (status == WEIR_ERROR_ARGUMENT && StatsOf(pool->handle).segment.all.freed > given_back) return;
  if (status == WEIR_ERROR_BUSY && graphs_about_) return;
  REQUIRE(status == WEIR_OK);
  for (const Block &block : saved) Admit(block, BeginUse(*block.owner));
  totals_.restores += !saved.empty();
}

// Capturing a blocking stream bars the default stream too.
bool Program::TakeForCapture(Stream &stream) {
  if (!stream.handle || stream.capture || stream.route || !Take(stream)) return false;
  return std::all_of(streams_.begin(), streams_.end(), [&](Stream &other) {
    return !stream.blocking || other.handle || other.device != stream.device || Take(other);
  });
}

// Only a declaration protects a capture from other threads, so any other begins, forks and ends
// while none is in weir.
void Program::BeginCapture() {
  Kind kind = static_cast<Kind>(Below(4));
  if (kind == Kind::kBorrowed || kind == Kind::kGuarded) RunAlone();
  Stream *stream = AnyStream();
  if (graphs_.size() >= kMostGraphs || !stream || !TakeForCapture(*stream)) return;
  if (kind == Kind::kBorrowed && stream->attached()) kind = Kind::kGuarded;
  if (!stream->created() && kind != Kind::kBorrowed) kind = Kind::kDeclared;

  Graph draft = {{}, kind, std::make_shared<Pool>(), self_, {stream}};
  PoolRef &pool = draft.pool;
  pool->device = stream->device;
  if (draft.declared()) {
    pool = pools_.size() < kMostPools && OneIn(2) ? AddPool(*stream->device) : AnyPool();
    const auto shares = [&](const Stream &other) {
      return other.capture && other.capture->pool == pool;
    };
    if (!pool || !Take(*pool) || pool->device != stream->device || IsRouted(*pool)) return;
    if (std::any_of(streams_.begin(), streams_.end(), shares)) return;
    Settle(*pool, true);
  }
  TRACE("capture %p of cuda:%d, kind %d, into pool %p", stream->handle, stream->device->gpu,
        static_cast<int>(kind), static_cast<void *>(pool.get()));
  PayReaders(*stream);
  pool->graphs++;
  graphs_about_ = true;
  Graph &graph = graphs_.emplace_back(draft);
  Take(graph);
  stream->capture = &graph;
  if (graph.declared()) {
    const weir_route route =
        kind == Kind::kDeclared ? RouteOf(HandleOf(*stream)) : ByPredicate(stream->handle);
    if (!Succeeded(weir_capture_begin(pool->handle, &route))) {
      stream->capture = nullptr;
      return Forget(graph);
    }
  }
  REQUIRE(sim_capture_begin(stream->device->gpu, stream->handle, SIM_CAPTURE_GLOBAL));

  // weir can spare only a capture that it has seen.
  if (kind == Kind::kGuarded && !Attach(*stream)) {
    graph.kind = Kind::kBorrowed;
    EndCapture(graph);
  } else if (kind == Kind::kBorrowed && !Allocate(*stream->device, *stream, nullptr)) {
    EndCapture(graph);
  }
}

void Program::EndCapture(Graph &graph) {
  const auto take = [&](Stream *stream) { return Take(*stream); };
  if (!Take(graph) || !Share(*graph.pool)) return;
  if (!std::all_of(graph.streams.begin(), graph.streams.end(), take)) return;
  Stream &origin = *graph.streams[0];
  const int gpu = origin.device->gpu;
  TRACE("end the capture of %p", origin.handle);
  for (Stream *fork : graph.streams) {
    if (fork != &origin) sim_stream_wait(gpu, origin.handle, fork->handle);
  }
  const bool retires_inside = graph.kind == Kind::kGuarded && OneIn(2);
  if (retires_inside) Retire(origin);
  const bool spoiled = OneIn(6);
  if (spoiled) sim_capture_spoil(gpu, origin.handle);
  graph.executable = sim_capture_end(gpu, origin.handle);
  REQUIRE(spoiled || graph.executable);
  for (Stream *stream : graph.streams) {
    stream->capture = nullptr;
    if (stream->created()) stream->thread = nullptr;
  }
  graph.streams.clear();
  if (graph.pool->handle) REQUIRE(weir_capture_end(graph.pool->handle) == WEIR_OK);
  if (graph.kind == Kind::kGuarded && !retires_inside) Retire(origin);
  if (spoiled) DropGraph(graph);
}

void Program::EndOwnCaptures() {
  const auto is_own = [](const Graph &graph) {
    return graph.thread == self_ && !graph.streams.empty();
  };
  while (std::any_of(graphs_.begin(), graphs_.end(), is_own)) {
    RunAlone();
    EndCapture(*std::find_if(graphs_.begin(), graphs_.end(), is_own));
  }
}

void Program::Capture() {
  if (graphs_.empty()) return;
  Graph &graph = Any(graphs_);
  if (graph.streams.empty()) return;
  const size_t choice = Below(12);
  if (choice < (style_.brief ? 4 : 1) && graph.thread == self_) {
    if (!graph.declared()) RunAlone();
    return EndCapture(graph);
  }
  Stream &stream = *Any(graph.streams);
  if ((stream.thread && stream.thread != self_) || !Share(graph) || !Share(stream)) return;
  if (choice == 4) {
    Stream *fork = AnyStream();
    if (!fork || !fork->created() || fork->device != stream.device) return;
    if (graph.kind == Kind::kBorrowed && fork->attached()) return;
    if (graph.kind == Kind::kPredicate || (!graph.declared() && !IsAlone())) return;
    if (!TakeForCapture(*fork)) return;
    TRACE("fork %p from %p", fork->handle, stream.handle);
    PayReaders(*fork);
    sim_stream_wait(stream.device->gpu, fork->handle, stream.handle);
    fork->capture = &graph;
    fork->thread = stream.thread;  // no other can tell that it forked from a per-thread stream
    graph.streams.push_back(fork);
  } else if (choice < 7) {
    if (blocks_.size() < most_blocks_) Allocate(*stream.device, stream, nullptr);
  } else {
    // The graph consumes one of its stream's blocks, which may be older than the capture.
    const auto owns = [&](Use use) { return use.owner && use.covered && use.stream == &stream; };
    for (Block &block : blocks_) {
      if (std::none_of(block.uses.begin(), block.uses.end(), owns) || !Take(block)) continue;
      TRACE("captured work on %p, on %p", static_cast<void *>(block.pointer), stream.handle);
      sim_use(stream.device->gpu, stream.handle, block.pointer, block.size);
      return Release(block);
    }
  }
}

// Graphs may share pools and blocks, so they replay one after another.
void Program::Launch() {
  const Stream *stream = AnyStream();
  if (graphs_.empty() || !stream || stream->capture) return;
  Graph &graph = Any(graphs_);
  if (!graph.executable || graph.pool->device != stream->device || !Share(graph)) return;
  TRACE("launch %p on %p", graph.executable, stream->handle);
  const int gpu = stream->device->gpu;
  sim_stream_wait(gpu, stream->handle, launches_);
  sim_graph_launch(gpu, stream->handle, graph.executable);
  sim_stream_wait(gpu, launches_, stream->handle);
  graph.pool->replayed = true;
  totals_.replays++;
}

void Program::DropGraph(Graph &graph) {
  TRACE("destroy graph %p", graph.executable);
  if (graph.executable) sim_graph_destroy(graph.executable);
  if (graph.pool->handle) REQUIRE(weir_capture_release(graph.pool->handle) == WEIR_OK);
  Forget(graph);
}

void Program::Forget(Graph &graph) {
  graph.pool->graphs--;
  graphs_.remove_if([&](const Graph &other) { return &other == &graph; });
}

void Program::DestroyGraph() {
  if (graphs_.empty()) return;
  Graph &graph = Any(graphs_);
  if (graph.streams.empty() && Take(graph)) DropGraph(graph);
}
