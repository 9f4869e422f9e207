// Threads that race, or that wait in the driver. Run these under --config=tsan too.
#include <random>
#include <utility>
#include <vector>

#include "tests/allocator/fixture.h"
#include "tests/allocator/stall.h"

namespace {

using Threads = Weir;

// It would hang if a lock on the warm path were held.
TEST_F(Threads, TheWarmPathGoesOnWhileAnotherThreadIsInASlowCall) {
  for (const char *entry : {"cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess",
                            "cuEventSynchronize", "cuMemUnmap", "cuMemRelease", "cuMemAddressFree",
                            "cuMemAlloc", "cuMemFree", "cuMemGetInfo", "cuCtxEnablePeerAccess"}) {
    Start("");
    weir_device *second = Device(WEIR_CUDA, 1);
    void *stream = Attached();
    Alloc(kKiB, stream);
    weir_pool_options plain = WEIR_POOL_OPTIONS_INIT;
    plain.backing = WEIR_BACKING_PLAIN;
    Block spare = Alloc(kKiB, stream);
    const Stall stall(entry, [&] {
      Churn(100 * kMiB, Attached());
      Free(Alloc(Pool(plain), 10 * kMiB));
      FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
      OK(weir_empty_cache(gpu));
      OK(weir_enable_peer_access(gpu, second));
    });
    for (int turn = 0; turn < 3; turn++) {
      Free(spare);
      spare = Alloc(kKiB, stream);
    }
    EXPECT_EQ(Stats().allocation.small_pool.current, 2) << entry;
    Alloc(10 * kMiB, nullptr, second);
  }
}

TEST_F(Threads, BlocksBesideAWindowMayComeAndGoWhileItIsMapped) {
  const Block left = Alloc(3 * kMiB), last = Alloc(3 * kMiB);
  Free(last);
  Block grown;
  Stall stall("cuMemMap", [&] { grown = Alloc(100 * kMiB); });
  Free(left);
  const Block again = Alloc(2 * kMiB);
  weir_snapshot *snapshot = nullptr;
  OK(weir_snapshot_take(allocator, WEIR_SNAPSHOT_ALL, &snapshot));
  weir_snapshot_destroy(snapshot);
  stall.Finish();
  EXPECT_FALSE(again.Overlaps(grown));
}

TEST_F(Threads, AnAddressThatOneDeviceIsGivingUpMayAlreadyBeAnothers) {
  Start("capacity:128M");
  weir_device *second = Device(WEIR_CUDA, 1);
  const auto stitch = [&](weir_device *device, Block left, Block right) {
    Free(left);
    Free(right);
    void *pointer = nullptr;
    OK(weir_alloc(device, 96 * kMiB, nullptr, &pointer));
    return pointer;
  };
  Block holes[2][2];
  for (weir_device *device : {gpu, second}) {
    holes[device == second][0] = Alloc(48 * kMiB, nullptr, device);
    Alloc(32 * kMiB, nullptr, device);
    holes[device == second][1] = Alloc(48 * kMiB, nullptr, device);
  }
  void *old = stitch(gpu, holes[0][0], holes[0][1]);
  OK(weir_free(allocator, old));
  Stall stall(
      "cuCtxPopCurrent", [&] { OK(weir_empty_cache(gpu)); }, "cuMemAddressFree");
  void *fresh = stitch(second, holes[1][0], holes[1][1]);
  EXPECT_EQ(fresh, old);
  OK(weir_free(allocator, fresh));
}

TEST_F(Threads, AFreeDuringAHostWaitIsNotTakenAsFinished) {
  void *stream = Borrowed();
  const Block late = Alloc(64 * kMiB, stream);
  Churn(64 * kMiB, stream);
  Stall stall("cuEventSynchronize", [&] { OK(weir_empty_cache(gpu)); });
  Free(Busy(late, stream));
  stall.Finish();
  EXPECT_EQ(Reserved(), 0U);
}

TEST_F(Threads, ACaptureIsNotDeclaredWhileAnotherThreadsCallCouldRuinIt) {
  for (const bool debug : {false, true}) {
    Start("", debug ? "debug:true,handoff:all" : "");
    void *stream = Attached();
    weir_pool *pool = Pool();
    const weir_route route = RouteOf(stream);
    OK(weir_capture_begin(pool, &route));
    Free(Alloc(kKiB, stream));
    OK(weir_capture_end(pool));
    OK(weir_capture_release(pool));
    const Block block = Alloc(kKiB);
    Stall stall("cuCtxSynchronize", [&] {
      Free(block);
      OK(weir_empty_cache(gpu));
    });
    {
      const Rival declaring([&] {
        OK(weir_capture_begin(pool, &route));
        EXPECT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_RELAXED));
      });
      EXPECT_TRUE(declaring.Waits());
      stall.Finish();
    }
    sim_graph_destroy(sim_capture_end(0, stream));
    OK(weir_capture_end(pool));
  }
}

TEST_F(Threads, EndingARouteOrACallbackWaitsForThoseInside) {
  Pause in_route, in_callback;
  weir_pool *pool = Pool();
  RouteThrough(in_route, pool);
  RelieveThrough(in_callback, gpu);
  std::thread asker([&] { FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, ""); });
  in_route.AwaitThread();
  const Rival ending([&] { OK(weir_route_end(pool)); });
  EXPECT_TRUE(ending.Waits());
  in_route.End();
  in_callback.AwaitThread();
  const Rival removing([&] { OK(weir_callbacks_remove(gpu, &in_callback)); });
  EXPECT_TRUE(removing.Waits());
  in_callback.End();
  asker.join();
}

// It would hang if the device's lock were held.
TEST_F(Threads, NobodyWaitsWhileADevicesContextIsCreated) {
  const weir_route route = RouteOf(kPerThread);
  Block elsewhere;
  const std::function<weir_status()> first_uses[] = {
      [&] { return Ask(kKiB, kPerThread); }, [&] { return weir_stream_attach(gpu, Borrowed()); },
      [&] { return weir_record_stream(gpu, elsewhere, kPerThread); },
      [&] { return weir_route_begin(Pool(), &route); },
      [&] { return weir_capture_begin(Pool(), &route); }};
  for (const auto &first_use : first_uses) {
    Start("");
    elsewhere = Alloc(kKiB, nullptr, Device(WEIR_CUDA, 1));
    const Block block = Alloc(kKiB, nullptr, Device(WEIR_CUDA, 1));
    const Stall stall("cuDevicePrimaryCtxRetain", [&] { OK(first_use()); });
    Free(block);
    FAILS(weir_free(allocator, this), FOREIGN_POINTER, "");  // which looks at every device
  }
}

TEST_F(Threads, ARetireThatIsUnderWayDoesNotEndANewerAttachment) {
  for (const bool pinned : {false, true}) {
    Start("devices:3");
    // A retire visits the devices in this order, and is held up on the first.
    weir_device *first = Device(WEIR_CUDA, 1);
    weir_device *last = pinned ? Device(WEIR_PINNED) : Device(WEIR_CUDA, 2);
    if (!pinned) OK(weir_enable_peer_access(last, gpu));
    void *stream = Attached();
    const Block block = Alloc(4 * kMiB, nullptr, last);
    OK(weir_record_stream(gpu, Alloc(kKiB, nullptr, first), stream));
    OK(weir_record_stream(gpu, Alloc(4 * kMiB, nullptr, last), stream));
    Stall stall(
        "cuEventRecord", [&] { OK(weir_stream_retire(gpu, stream)); }, "cuEventRecord");
    OK(weir_stream_attach(gpu, stream));
    OK(weir_record_stream(gpu, block, stream));
    stall.Finish();
    sim_finish_all();
    Free(Busy(block, stream));
    EXPECT_FALSE(Alloc(4 * kMiB, nullptr, last).Overlaps(block)) << pinned;
  }
}

// The simulator aborts on a dead handle.
TEST_F(Threads, ARetireReachesARecordThatAPeerIsStillMaking) {
  weir_device *second = Device(WEIR_CUDA, 1);
  void *stream = Attached();
  const Block block = Alloc(kKiB, nullptr, second);
  Stall stall("cuStreamGetId", [&] { OK(weir_record_stream(gpu, block, stream)); });
  {
    const Rival retiring([&] { OK(weir_stream_retire(gpu, stream)); });
    stall.Finish();
  }
  sim_stream_destroy(stream);
  Free(block);
  OK(weir_empty_cache(second));
  EXPECT_EQ(weir_memory_reserved(second), 0U);
}

constexpr int kDevices = 4, kThreads = 16, kTurns = 700;

// One thread of the crowd, with a stream and a pool of its own.
class Worker {
 public:
  Worker(Weir &test, int number, std::atomic<char *> &mailbox)
      : test_(test), random_(number), index_(number % kDevices), mailbox_(mailbox) {
    device_ = test.Device(WEIR_CUDA, index_);
    sim_set_device(index_);
    const int kind = number / kDevices;
    stream_ = kind == 0 ? nullptr : kind == 1 ? kPerThread : Weir::Borrowed(index_);
    if (kind == 3) OK(weir_stream_attach(device_, stream_));
    side_ = test.Attached((index_ + 1) % kDevices);
    OK(weir_enable_peer_access(device_, test.Device(WEIR_CUDA, (index_ + 1) % kDevices)));
    OK(weir_pool_create(device_, nullptr, &pool_));
  }

  void Run() {
    for (int turn = 0; turn < kTurns && !testing::Test::HasFailure(); turn++) {
      const size_t choice = random_() % 100;
      if (choice < 45) {
        Take(choice < 4 ? test_.Device(WEIR_PINNED) : device_, choice >= 40 ? pool_ : nullptr);
      } else if (choice < 88) {
        Give(choice);
      } else if (choice < 90) {
        CaptureAndReplay();
      } else {
        Meddle(choice - 90);
      }
    }
    for (const Block &block : blocks_) test_.Free(block);
    OK(weir_pool_destroy(pool_));
  }

 private:
  // Nothing if the device is full.
  Block Get(weir_device *device, weir_pool *pool) {
    const size_t size = 1 + random_() % (random_() % 2 || device != device_ ? kMiB : 24 * kMiB);
    void *pointer = nullptr;
    const weir_status status = pool ? weir_pool_alloc(pool, size, 0, stream_, &pointer)
                                    : weir_alloc(device, size, stream_, &pointer);
    if (status != WEIR_ERROR_OUT_OF_MEMORY) OK(status);
    if (!pointer) return {};
    const Block block = test_.Claim(pointer, stream_);
    sim_use(index_, stream_, block, block.size);
    return block;
  }

  void Take(weir_device *device, weir_pool *pool) {
    if (blocks_.size() == 8) return;
    if (const Block block = Get(device, pool); block.start) blocks_.push_back(block);
  }

  void Give(size_t choice) {
    if (blocks_.empty()) return;
    std::swap(blocks_[random_() % blocks_.size()], blocks_.back());
    Block block = blocks_.back();
    blocks_.pop_back();
    if (choice % 4 == 0) test_.Share(block, side_, (index_ + 1) % kDevices);
    if (choice % 3 == 0) block.start = mailbox_.exchange(block.start);  // for any thread to free
    test_.Free(block);
  }

  void CaptureAndReplay() {
    if (!stream_) return;
    void *const usual = std::exchange(stream_, Weir::Borrowed(index_));
    weir_pool *pool = nullptr;
    const weir_route route = RouteOf(stream_);
    OK(weir_pool_create(device_, nullptr, &pool));
    OK(weir_capture_begin(pool, &route));
    EXPECT_TRUE(sim_capture_begin(index_, stream_, SIM_CAPTURE_GLOBAL));
    for (int block = 0; block < 3; block++) test_.Free(Get(device_, nullptr));
    void *graph = sim_capture_end(index_, stream_);
    OK(weir_capture_end(pool));
    ASSERT_NE(graph, nullptr) << sim_first_violation();
    sim_graph_launch(index_, stream_, graph);
    sim_graph_destroy(graph);
    OK(weir_pool_destroy(pool));
    sim_stream_destroy(std::exchange(stream_, usual));
  }

  static void Reattach(weir_device *device, void *stream) {
    OK(weir_stream_retire(device, stream));
    OK(weir_stream_attach(device, stream));
  }

  void Meddle(size_t choice) {
    weir_device *any = test_.Device(WEIR_CUDA, static_cast<int>(random_() % kDevices));
    weir_snapshot *snapshot = nullptr;
    char *text = nullptr;
    const weir_stats stats = StatsOf(any);
    EXPECT_LE(stats.allocated_bytes.all.current, stats.active_bytes.all.current);
    EXPECT_LE(stats.active_bytes.all.current, stats.reserved_bytes.all.current);
    EXPECT_EQ(stats.allocation.all.current,
              stats.allocation.all.allocated - stats.allocation.all.freed);
    switch (choice) {
      case 0: OK(weir_empty_cache(any)); break;
      case 1: OK(weir_empty_cache(test_.Device(WEIR_PINNED))); break;
      case 2: OK(weir_snapshot_take(test_.allocator, WEIR_SNAPSHOT_ALL, &snapshot)); break;
      case 3: OK(weir_prometheus(test_.allocator, &text)); break;
      case 4: OK(weir_check(test_.allocator)); break;
      case 5: OK(weir_configure(test_.allocator, random_() % 4 ? "history:0" : "history:9")); break;
      case 6: OK(weir_tag_set("a tag")); break;
      case 7: OK(weir_reset_peak_memory_stats(any)); break;
      case 8: Reattach(test_.Device(WEIR_CUDA, (index_ + 1) % kDevices), side_); break;
      default: sim_finish((index_ + 1) % kDevices, side_);
    }
    weir_snapshot_destroy(snapshot);
    free(text);
  }

  Weir &test_;
  std::mt19937_64 random_;
  const int index_;
  std::atomic<char *> &mailbox_;
  weir_device *device_;
  weir_pool *pool_ = nullptr;
  void *stream_, *side_;
  std::vector<Block> blocks_;
};

TEST_F(Threads, SixteenOverFourDevicesRaceWithEverything) {
  for (const char *settings : {"", "stream_wait:bounded,handoff:all,trace_file:/dev/null",
                               "backing:plain,stream_wait:never,debug:true"}) {
    Start("devices:4,capacity:192M,pace:lagging,lag:20", settings);
    std::atomic<char *> mailbox = nullptr;
    std::vector<std::thread> crowd;
    crowd.reserve(kThreads);
    for (int number = 0; number < kThreads; number++) {
      crowd.emplace_back([&, number] { Worker(*this, number, mailbox).Run(); });
    }
    for (std::thread &thread : crowd) thread.join();
    Free({mailbox.load()});
    int64_t moves = 0;
    for (int index = 0; index < kDevices; index++)
      moves += StatsOf(Device(WEIR_CUDA, index)).num_moves;
    EXPECT_EQ(moves > 0, !Holds(settings, "plain"));
    for (weir_device *each = nullptr; (each = weir_device_next(allocator, each));) {
      OK(weir_empty_cache(each));
      EXPECT_GT(StatsOf(each).allocation.all.allocated, 0);
      EXPECT_EQ(weir_memory_reserved(each), 0U) << settings;
    }
  }
}

}  // namespace
