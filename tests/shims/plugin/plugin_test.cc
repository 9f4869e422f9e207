// The C hooks. They act on the default allocator, which lasts as long as the process, so these
// tests share it and one simulated driver.
#include "weir/plugin.h"

#include <vector>

#include "tests/allocator/fixture.h"

namespace {

constexpr size_t kSize = 64 * kMiB;

int64_t Stat(int device, const char *key) {
  int64_t value = -1;
  EXPECT_EQ(weir_plugin_stat(device, key, &value), 0) << weir_last_error();
  return value;
}

class Plugin : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    const weir_options options = Simulate("devices:3,capacity:1G,pace:told", "");
    OK(weir_default_create(&options));
    EXPECT_EQ(Stat(2, "allocated_bytes.all.peak"), 0);
    EXPECT_EQ(Stat(2, "max_split_size"), -1);
    weir_plugin_empty_cache();
    EXPECT_EQ(sim_count(SIM_ALL_DEVICES).calls, 0U) << "nothing so far needed the driver";
  }

  void SetUp() override { OK(weir_default(&allocator)); }

  void TearDown() override {
    for (const Block &block : taken_) Give(block);
    weir_plugin_empty_cache();
    OK(weir_check(allocator));
    EXPECT_STREQ(sim_first_violation(), "");
    EXPECT_EQ(sim_count(SIM_ALL_DEVICES).physical_bytes, 0U);
    EXPECT_EQ(sim_count(2).context_activations, 0U);
  }

  static Block Take(void *stream, int device = 0) {
    const Block block = {static_cast<char *>(weir_plugin_alloc(kSize, device, stream)), kSize};
    sim_claim(device, stream, block, kSize);
    return block;
  }

  static void Give(Block block) {
    sim_disclaim(block, block.size);
    weir_plugin_free(block, block.size, 0, nullptr);
  }

  // Until the test ends.
  Block Keep(void *stream, int device = 0) { return taken_.emplace_back(Take(stream, device)); }

  weir_allocator *allocator = nullptr;

 private:
  std::vector<Block> taken_;
};

TEST_F(Plugin, CountsEachDevicesBlocks) {
  Keep(nullptr, 1);
  EXPECT_EQ(Stat(1, "allocated_bytes.all.current"), int64_t{kSize});
  EXPECT_EQ(Stat(0, "allocated_bytes.all.current"), 0);
  EXPECT_EQ(Stat(2, "allocated_bytes.all.current"), 0);
}

TEST_F(Plugin, AttachesEveryStreamSoThatTheWarmPathCallsNoDriver) {
  std::vector<void *> streams(200);
  for (void *&stream : streams) {
    stream = sim_stream_create(0);
    sim_busy(0, stream);
    weir_plugin_free(weir_plugin_alloc(kKiB, 0, stream), kKiB, 0, stream);
  }
  const uint64_t calls = sim_count(0).calls;
  for (void *stream : streams)
    weir_plugin_free(weir_plugin_alloc(kKiB, 0, stream), kKiB, 0, stream);
  EXPECT_EQ(sim_count(0).calls, calls);
}

TEST_F(Plugin, AStreamCountsAsAttachedOnlyOnceItIs) {
  Keep(nullptr);
  void *stream = sim_stream_create(0);
  sim_fail_from(nullptr, 1, kCudaUnknown);
  EXPECT_EQ(weir_plugin_alloc(kKiB, 0, stream), nullptr);
  sim_stop_failing();
  Give(Take(stream));
  const uint64_t calls = sim_count(0).calls;
  weir_plugin_free(weir_plugin_alloc(kSize, 0, stream), kSize, 0, stream);
  EXPECT_EQ(sim_count(0).calls, calls);
}

TEST_F(Plugin, ARecordedStreamOfAnyDeviceHoldsTheBlock) {
  weir_device *first = nullptr, *second = nullptr;
  OK(weir_device_get(allocator, WEIR_CUDA, 0, &first));
  OK(weir_device_get(allocator, WEIR_CUDA, 1, &second));
  OK(weir_enable_peer_access(first, second));
  for (const int device : {0, 1}) {
    void *side = sim_stream_create(device);
    const Block shared = Take(nullptr);
    weir_plugin_record_stream(shared.start + kMiB, side);
    Give(Weir::Busy(shared, side, device));
    EXPECT_FALSE(Keep(nullptr).Overlaps(shared));
    sim_finish(device, side);
    EXPECT_TRUE(Keep(nullptr).Overlaps(shared));
  }
}

TEST_F(Plugin, ARetiredStreamsHandleMayBeRecycled) {
  weir_device *gpu = nullptr;
  OK(weir_device_get(allocator, WEIR_CUDA, 0, &gpu));
  for (int life = 0; life < 3; life++) {
    void *stream = sim_stream_create(0);
    const Block block = Weir::Busy(Take(stream), stream);
    OK(weir_stream_retire(gpu, stream));
    sim_stream_destroy(stream);
    Give(block);
  }
}

TEST_F(Plugin, FailuresGiveNullOrNonzeroAndLeaveTheCause) {
  EXPECT_EQ(weir_plugin_alloc(2 * kGiB, 0, nullptr), nullptr);
  EXPECT_PRED2(Holds, weir_last_error(), "out of memory");
  int64_t value = 0;
  for (const int device : {-1, 3, 64, 1 << 30}) {
    EXPECT_EQ(weir_plugin_alloc(1, device, nullptr), nullptr);
    EXPECT_PRED2(Holds, weir_last_error(), "no cuda:" + std::to_string(device));
    EXPECT_NE(weir_plugin_stat(device, "num_ooms", &value), 0);
  }
  EXPECT_NE(weir_plugin_stat(0, "no.such.key", &value), 0);
  EXPECT_PRED2(Holds, weir_last_error(), "no.such.key");
  EXPECT_NE(weir_plugin_stat(0, nullptr, &value), 0);
  EXPECT_NE(weir_plugin_stat(0, "num_ooms", nullptr), 0);
  weir_plugin_free(&value, 1, 0, nullptr);
  EXPECT_PRED2(Holds, weir_last_error(), "not in this allocator");
  weir_plugin_record_stream(&value, nullptr);
  weir_plugin_record_stream(nullptr, nullptr);
  weir_plugin_free(nullptr, 0, 0, nullptr);
}

TEST_F(Plugin, OnnxRuntimesHooksFollowTheCurrentDevice) {
  sim_set_device(1);
  void *block = weir_ort_alloc(kSize);
  EXPECT_EQ(Stat(1, "allocated_bytes.all.current"), int64_t{kSize});
  EXPECT_EQ(weir_ort_alloc(2 * kGiB), nullptr);
  weir_ort_free(block);
  weir_ort_empty_cache();
  EXPECT_EQ(Stat(1, "reserved_bytes.all.current"), 0);
}

TEST_F(Plugin, TheDefaultAllocatorIsMadeOnceAndNeverDestroyed) {
  FAILS(weir_default_create(nullptr), BUSY, "exists already");
  weir_destroy(allocator);
  Keep(nullptr);
}

}  // namespace
