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

void Program::CreatePool() {
  if (pools_.size() < kMostPools) AddPool(*Any(gpus_));
}

bool Program::IsRouted(const Pool &pool) const {
  return std::any_of(streams_.begin(), streams_.end(),
                     [&](const Stream &stream) { return stream.route.get() == &pool; });
}

void Program::DestroyPool() {
  if (pools_.empty()) return;
  const auto place = pools_.begin() + Below(pools_.size());
  Pool &pool = **place;
  if (IsRouted(pool)) return REQUIRE(weir_pool_destroy(pool.handle) == WEIR_ERROR_BUSY);
  if (pool.graphs) return;
  REQUIRE(weir_pool_destroy(pool.handle) == WEIR_OK);
  pool.handle = nullptr;
  pools_.erase(place);
}

void Program::ToggleRoute() {
  Stream &stream = Any(streams_);
  if (stream.route) {
    REQUIRE(weir_route_end(stream.route->handle) == WEIR_OK);
    stream.route = nullptr;
    return;
  }
  if (pools_.empty() || stream.capture) return;
  const PoolRef pool = Any(pools_);
  if (pool->device != stream.device || pool->graphs || IsRouted(*pool)) return;
  const weir_route route =
      stream.created() && OneIn(2) ? ByPredicate(stream.handle) : RouteOf(HandleOf(stream));
  if (Succeeded(weir_route_begin(pool->handle, &route))) stream.route = pool;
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
  if (pools_.empty() || faulty_ || !graphs_.empty()) return;
  const PoolRef pool = Any(pools_);
  std::vector<Block> saved;
  std::copy_if(blocks_.begin(), blocks_.end(), std::back_inserter(saved),
               [&](const Block &block) { return block.pool == pool; });
  if (std::any_of(saved.begin(), saved.end(), [](const Block &b) { return !b.owner; })) return;
  weir_snapshot *layout = nullptr;
  REQUIRE(weir_pool_save(pool->handle, &layout) == WEIR_OK);

  const auto free_all = [&] {
    for (size_t i = blocks_.size(); i--;) {
      if (blocks_[i].pool == pool) FreeAt(i);
    }
  };
  const int64_t given_back = StatsOf(pool->handle).segment.all.freed;
  free_all();
  Settle(*pool, false);
  for (int turn = 0; turn < 4; turn++) {
    Stream &stream = Any(streams_);
    if (stream.device == pool->device) Allocate(*pool->device, stream, pool);
  }
  free_all();
  for (const Block &block : saved) PayReaders(*block.owner);

  const weir_status status = weir_pool_restore(pool->handle, layout);
  weir_snapshot_destroy(layout);
  // With no hold on the pool its memory may have left, and a graph may not be known to be over.
  if (status == WEIR_ERROR_ARGUMENT && StatsOf(pool->handle).segment.all.freed > given_back) return;
  if (status == WEIR_ERROR_BUSY && graphs_about_) return;
  REQUIRE(status == WEIR_OK);
  for (Block &block : saved) {
    block.uses.clear();
    Admit(block);
  }
  totals_.restores += !saved.empty();
}

void Program::BeginCapture() {
  Stream &stream = Any(streams_);
  if (graphs_.size() >= kMostGraphs || !stream.handle || stream.capture || stream.route) return;
  Kind kind = static_cast<Kind>(Below(4));
  if (kind == Kind::kBorrowed && stream.attached()) kind = Kind::kGuarded;
  if (!stream.created() && kind != Kind::kBorrowed) kind = Kind::kDeclared;

  PoolRef pool = std::make_shared<Pool>();
  pool->device = stream.device;
  PayReaders(stream);
  if (kind == Kind::kDeclared || kind == Kind::kPredicate) {
    pool = pools_.size() < kMostPools && OneIn(2) ? AddPool(*stream.device) : nullptr;
    if (!pool && !pools_.empty()) pool = Any(pools_);
    const auto shares = [&](const Stream &other) {
      return other.capture && other.capture->pool == pool;
    };
    if (!pool || pool->device != stream.device || IsRouted(*pool)) return;
    if (std::any_of(streams_.begin(), streams_.end(), shares)) return;
    Settle(*pool, true);
    const weir_route route =
        kind == Kind::kDeclared ? RouteOf(stream.handle) : ByPredicate(stream.handle);
    if (!Succeeded(weir_capture_begin(pool->handle, &route))) return;
  }
  REQUIRE(sim_capture_begin(stream.device->gpu, stream.handle, SIM_CAPTURE_GLOBAL));
  pool->graphs++;
  graphs_about_ = true;
  stream.capture = &graphs_.emplace_back(Graph{kind, pool, {&stream}});

  // weir can spare only a capture that it has seen.
  bool seen = true;
  if (kind == Kind::kGuarded) {
    seen = Succeeded(weir_stream_attach(stream.device->handle, stream.handle));
    stream.attachments += seen;
    if (!seen) stream.capture->kind = Kind::kBorrowed;
  } else if (kind == Kind::kBorrowed) {
    seen = Allocate(*stream.device, stream, nullptr);
  }
  if (!seen) EndCapture(*stream.capture);
}

void Program::EndCapture(Graph &graph) {
  Stream &origin = *graph.streams[0];
  const int gpu = origin.device->gpu;
  for (Stream *fork : graph.streams) {
    if (fork != &origin) sim_stream_wait(gpu, origin.handle, fork->handle);
  }
  const bool retires_inside = graph.kind == Kind::kGuarded && OneIn(2);
  if (retires_inside) Retire(origin);
  const bool spoiled = OneIn(6);
  if (spoiled) sim_capture_spoil(gpu, origin.handle);
  graph.executable = sim_capture_end(gpu, origin.handle);
  REQUIRE(spoiled || graph.executable);
  for (Stream *stream : graph.streams) stream->capture = nullptr;
  graph.streams.clear();
  if (graph.pool->handle) REQUIRE(weir_capture_end(graph.pool->handle) == WEIR_OK);
  if (graph.kind == Kind::kGuarded && !retires_inside) Retire(origin);
  if (spoiled) DropGraph(graph);
}

void Program::Capture() {
  if (graphs_.empty()) return;
  Graph &graph = Any(graphs_);
  if (graph.streams.empty()) return;
  Stream &stream = *Any(graph.streams);
  const size_t choice = Below(12);
  if (choice == 0) return EndCapture(graph);
  if (choice == 1) {
    Stream &fork = Any(streams_);
    if (!fork.created() || fork.device != stream.device || fork.capture || fork.route) return;
    if (graph.kind == Kind::kBorrowed && fork.attached()) return;
    if (graph.kind == Kind::kPredicate) return;
    PayReaders(fork);
    sim_stream_wait(stream.device->gpu, fork.handle, stream.handle);
    fork.capture = &graph;
    graph.streams.push_back(&fork);
  } else if (choice < 6) {
    if (blocks_.size() < most_blocks_) Allocate(*stream.device, stream, nullptr);
  } else {
    // The graph consumes one of its stream's blocks, which may be older than the capture.
    const auto owns = [&](Use use) { return use.owner && use.stream == &stream; };
    for (size_t i = blocks_.size(); i--;) {
      if (std::none_of(blocks_[i].uses.begin(), blocks_[i].uses.end(), owns)) continue;
      sim_use(stream.device->gpu, stream.handle, blocks_[i].pointer, blocks_[i].size);
      return FreeAt(i);
    }
  }
}

// Graphs may share pools and blocks, so they replay one after another.
void Program::Launch() {
  const Stream *stream = AnyStream();
  if (graphs_.empty() || !stream || stream->capture) return;
  const Graph &graph = Any(graphs_);
  if (!graph.executable || graph.pool->device != stream->device) return;
  const int gpu = stream->device->gpu;
  sim_stream_wait(gpu, stream->handle, launches_);
  sim_graph_launch(gpu, stream->handle, graph.executable);
  sim_stream_wait(gpu, launches_, stream->handle);
  graph.pool->replayed = true;
  totals_.replays++;
}

void Program::DropGraph(Graph &graph) {
  if (graph.executable) sim_graph_destroy(graph.executable);
  if (graph.pool->handle) REQUIRE(weir_capture_release(graph.pool->handle) == WEIR_OK);
  graph.pool->graphs--;
  graphs_.remove_if([&](const Graph &other) { return &other == &graph; });
}

void Program::DestroyGraph() {
  if (graphs_.empty()) return;
  Graph &graph = Any(graphs_);
  if (graph.streams.empty()) DropGraph(graph);
}
