// Setting up, choosing each step, checking, and the steps that concern a whole device.
#include "tests/allocator/random/program.h"

std::string Program::ChooseOptions() {
  debug_ = OneIn(12);
  return std::string("backing:") + OneOf({"auto", "auto", "auto", "plain"}) +
         ",stream_wait:" + OneOf({"pressure", "bounded", "never"}) +
         ",moves:" + OneOf({"ordered", "ordered", "pressure", "never"}) +
         ",slack:" + OneOf({"0", "0.02", "0.5"}) + ",pending_bound:" + OneOf({"0", "1", "8M"}) +
         ",history:" + OneOf({"0", "0", "0", "50"}) + ",rdma:" + OneOf({"true", "false"}) +
         ",debug:" + (debug_ ? "true" : "false");
}

Program::Program(uint64_t seed, Totals &totals) : random_(seed), totals_(totals) {
  const int gpus = 1 + static_cast<int>(Below(3));
  capacity_ = (64 * kMiB) << 2 * Below(4);
  largest_ = capacity_ >> (2 + Below(4));
  most_blocks_ = size_t{16} << Below(4);
  all_streams_ = OneIn(3);
  faulty_ = OneIn(4);
  std::string driver = "devices:" + std::to_string(gpus) + ",capacity:" + std::to_string(capacity_);
  driver += std::string(",pace:") + OneOf({"asked", "told", "told", "lagging", "lagging"});
  driver += std::string(",lag:") + OneOf({"3", "30", "300"});
  driver += std::string(",rdma:") + OneOf({"works", "works", "absent", "broken"});
  const bool has_virtual = !OneIn(10);
  if (!has_virtual) driver += ",vmm:false";
  std::string settings = ChooseOptions() + (all_streams_ ? ",handoff:all" : "");
  if (has_virtual && OneIn(8)) settings += ",backing:virtual,rdma:false";
  description_ = "driver " + driver + "; options " + settings;

  const weir_options options = Simulate(driver, settings);
  REQUIRE(weir_create(&options, &allocator_) == WEIR_OK);
  for (int gpu = 0; gpu < gpus; gpu++) AddDevice(WEIR_CUDA, gpu);
  AddDevice(WEIR_PINNED, 0);
  AddDevice(WEIR_HOST, 0);
  launches_ = sim_stream_create(0);
}

void Program::AddDevice(int type, int index) {
  Device &device = devices_.emplace_back();
  REQUIRE(weir_device_get(allocator_, type, index, &device.handle) == WEIR_OK);
  device.pinned = type == WEIR_PINNED;
  weir_callbacks counting = WEIR_CALLBACKS_INIT;
  counting.user = &device.mapped;
  counting.on_map = [](void *sum, weir_device *, uint64_t, void *, size_t size) {
    *static_cast<int64_t *>(sum) += size;
  };
  counting.on_unmap = [](void *sum, weir_device *, uint64_t, void *, size_t size) {
    *static_cast<int64_t *>(sum) -= size;
  };
  REQUIRE(weir_callbacks_add(device.handle, &counting) == WEIR_OK);
  if (type != WEIR_CUDA) return;

  device.gpu = index;
  device.readers = sim_stream_create(index);
  gpus_.push_back(&device);
  streams_.push_back({&device, nullptr, false});
  streams_.push_back({&device, kPerThread, true});
  weir_callbacks relieving = WEIR_CALLBACKS_INIT;
  relieving.user = this;
  relieving.on_pressure = [](void *self, weir_device *full, size_t) {
    return static_cast<Program *>(self)->Relieve(full);
  };
  if (OneIn(2)) REQUIRE(weir_callbacks_add(device.handle, &relieving) == WEIR_OK);
}

// Only an injected fault excuses a failure.
bool Program::Succeeded(weir_status status) {
  REQUIRE(status == WEIR_OK || sim_failures() > faults_before_);
  return status == WEIR_OK;
}

void Program::Step() {
  static constexpr struct {
    size_t weight;
    void (Program::*step)();
  } kSteps[] = {
      {2600, &Program::AllocateOnGpu},
      {2700, &Program::Free},
      {1300, &Program::Work},
      {700, &Program::Record},
      {700, &Program::Progress},
      {500, &Program::Capture},
      {300, &Program::AllocateInPool},
      {200, &Program::AllocateOnHost},
      {200, &Program::ReadUnrecorded},
      {120, &Program::Attach},
      {100, &Program::RetireAny},
      {100, &Program::Launch},
      {70, &Program::CreateStream},
      {60, &Program::DestroyStream},
      {60, &Program::InjectFault},
      {50, &Program::Synchronize},
      {40, &Program::Misuse},
      {40, &Program::DestroyGraph},
      {30, &Program::BeginCapture},
      {25, &Program::ToggleRoute},
      {20, &Program::Trim},
      {20, &Program::CreatePool},
      {15, &Program::DestroyPool},
      {40, &Program::SaveAndRestore},
      {10, &Program::ResetStats},
      {8, &Program::ChangeCapacity},
      {8, &Program::VisitFromThread},
      {5, &Program::EnablePeer},
      {4, &Program::Reconfigure},
  };
  static const size_t total = [] {
    size_t sum = 0;
    for (const auto &entry : kSteps) sum += entry.weight;
    return sum;
  }();
  const auto *entry = kSteps;
  for (size_t ticket = Below(total); ticket >= entry->weight; entry++) ticket -= entry->weight;

  if (faulty_) faults_before_ = sim_failures();
  (this->*entry->step)();
  totals_.operations++;
  REQUIRE(sim_violations() == 0);
  REQUIRE(sim_context_depth() <= 1);
  for (const Device &device : devices_) {
    REQUIRE(weir_memory_allocated(device.handle) == device.books.allocated());
  }
}

void Program::CheckEverything() {
  REQUIRE(weir_check(allocator_) == WEIR_OK);
  for (const Device &device : devices_) {
    const weir_stats stats = StatsOf(device.handle);
    device.books.Compare(stats, false);
    const uint64_t reserved = stats.reserved_bytes.all.current;
    if (device.gpu >= 0) REQUIRE(reserved == sim_count(device.gpu).physical_bytes);
    if (device.pinned) REQUIRE(reserved == sim_count(SIM_ALL_DEVICES).pinned_bytes);
  }
  for (const PoolRef &pool : pools_) {
    const weir_stats stats = StatsOf(pool->handle);
    // After a fault, a stream that forked from a capture may get a pool of the graph's own.
    if (!sim_failures()) pool->books.Compare(stats, false);
    const size_t limit = pool->options.limit;
    REQUIRE(!limit || static_cast<size_t>(stats.reserved_bytes.all.peak) <= limit);
  }
}

void Program::CheckSnapshot() {
  weir_snapshot *snapshot = nullptr;
  REQUIRE(weir_snapshot_take(allocator_, WEIR_SNAPSHOT_ALL, &snapshot) == WEIR_OK);
  size_t live = 0;
  for (size_t i = 0; const weir_snapshot_block *block = weir_snapshot_block_at(snapshot, i); i++) {
    if (block->state != WEIR_BLOCK_LIVE) continue;
    REQUIRE(addresses_.Has(reinterpret_cast<char *>(block->address), block->size));
    live++;
  }
  REQUIRE(live == addresses_.count());
  weir_snapshot_destroy(snapshot);
}

void Program::Reconfigure() {
  REQUIRE(weir_configure(allocator_, ChooseOptions().c_str()) == WEIR_OK);
}

void Program::ChangeCapacity() {
  Device &device = *Any(gpus_);
  if (OneIn(2)) {
    device.limit = OneIn(2) ? 0 : capacity_ / 4 + Below(capacity_);
    REQUIRE(weir_set_memory_limit(device.handle, device.limit) == WEIR_OK);
  } else if (device.gpu == 0) {
    const size_t left = capacity_ - weir_memory_reserved(device.handle);
    held_ = OneIn(2) ? 0 : Below(left / kGranule + 1) * kGranule;
    sim_hold_memory(0, held_);
  }
}

void Program::EnablePeer() {
  Device &device = *Any(gpus_), &peer = *Any(gpus_);
  if (Succeeded(weir_enable_peer_access(device.handle, peer.handle))) device.peers |= 1 << peer.gpu;
}

void Program::Trim() {
  if (!pools_.empty() && OneIn(3)) {
    Succeeded(weir_pool_trim(Any(pools_)->handle, Below(largest_)));
  } else if (OneIn(2)) {
    Succeeded(weir_trim(Any(devices_).handle, Below(capacity_)));
  } else {
    EmptyCache(Any(devices_));
  }
  if (OneIn(4)) CheckSnapshot();
}

// With no graph about, nothing is pending afterwards, and only live blocks keep memory.
void Program::EmptyCache(Device &device) {
  graphs_about_ = !graphs_.empty() || sim_count(SIM_ALL_DEVICES).user_objects;
  if (!Succeeded(weir_empty_cache(device.handle)) || faulty_ || graphs_about_) return;
  device.books.Compare(StatsOf(device.handle), true);
  REQUIRE(device.books.allocated() || !weir_memory_reserved(device.handle));
}

void Program::ResetStatsOf(Device &device, bool peaks) {
  if (!peaks) {
    const weir_stats stats = StatsOf(device.handle);
    totals_.moves += stats.num_moves;
    totals_.stream_waits += stats.num_stream_waits;
    totals_.host_waits += stats.num_host_waits;
  }
  const auto reset = peaks ? weir_reset_peak_memory_stats : weir_reset_accumulated_memory_stats;
  const auto follow = peaks ? &Books::ResetPeaks : &Books::ResetSums;
  REQUIRE(reset(device.handle) == WEIR_OK);
  (device.books.*follow)();
  for (const PoolRef &pool : pools_) {
    if (pool->device == &device) (pool->books.*follow)();
  }
}

void Program::ResetStats() {
  Device &device = Any(devices_);
  ResetStatsOf(device, OneIn(2));
}

void Program::InjectFault() {
  if (!faulty_) return;
  const char *entry = OneOf({nullptr, nullptr, nullptr, "cuMemCreate", "cuMemMap", "cuMemSetAccess",
                             "cuMemUnmap", "cuMemRelease", "cuEventRecord", "cuEventQuery"});
  const size_t nth = 1 + Below(entry ? 3 : 200);
  sim_fail(entry, nth, OneIn(3) ? kCudaOutOfMemory : kCudaUnknown);
}

void Program::Finish() {
  sim_stop_failing();
  totals_.faults += faults_before_ = sim_failures();
  faulty_ = false;
  CheckSnapshot();
  while (!graphs_.empty()) {
    Graph &graph = graphs_.front();
    graph.streams.empty() ? DropGraph(graph) : EndCapture(graph);
  }
  // Half of the programs leave their blocks and their queued work to weir_destroy.
  if (OneIn(2) || debug_) {
    while (!blocks_.empty()) FreeAt(blocks_.size() - 1);
    sim_finish_all();
    for (Device &device : devices_) EmptyCache(device);
  }
  for (const Block &block : blocks_) {
    if (block.device->gpu >= 0 || block.device->pinned) sim_disclaim(block.pointer, block.size);
  }
  CheckEverything();
  for (Device &device : devices_) ResetStatsOf(device, false);
  weir_destroy(allocator_);
  for (const Device &device : devices_) REQUIRE(device.mapped == 0);
  REQUIRE(sim_violations() == 0);
  if (!DriverLeaks().empty()) throw std::runtime_error("leaked " + DriverLeaks());
}
