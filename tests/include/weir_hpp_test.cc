#include <gtest/gtest.h>

#include <optional>
#include <type_traits>
#include <vector>

#include "sim/sim.h"
#include "tests/support/holds.h"
#include "weir/weir.hpp"

namespace {

constexpr size_t kSize = 64 << 20;

template <typename... Owners>
constexpr bool kMoveOnly = ((std::is_nothrow_move_assignable_v<Owners> &&
                             !std::is_copy_constructible_v<Owners>)&&...);
static_assert(kMoveOnly<weir::Allocator, weir::Stream, weir::Pool, weir::Block>);
static_assert(!std::is_move_constructible_v<weir::AttachGuard>);
static_assert(!std::is_move_constructible_v<weir::RouteGuard>);
static_assert(!std::is_move_constructible_v<weir::CaptureGuard>);

weir_options Simulated() {
  sim_config config = sim_defaults();
  EXPECT_TRUE(sim_config_parse(&config, "capacity:1G,pace:told,real_memory:true"));
  sim_reset(&config);
  weir_options options;
  weir::check(weir_options_init(&options));
  options.cuda_entry = sim_entry();
  return options;
}

size_t Allocated(const weir::Pool &pool) {
  weir_stats stats = WEIR_STATS_INIT;
  weir::check(weir_pool_stats(pool.get(), &stats));
  return stats.allocated_bytes.all.current;
}

class Cpp : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(weir_check(allocator.get()), WEIR_OK) << weir_last_error();
    EXPECT_EQ(weir_memory_allocated(gpu), 0U);
    allocator = weir::Allocator();
    EXPECT_EQ(sim_count(0).physical_bytes, 0U);
    EXPECT_STREQ(sim_first_violation(), "");
  }

  weir::Allocator allocator{Simulated()};
  weir_device *gpu = allocator.device("cuda:0");
};

TEST_F(Cpp, ABlockIsFreedOnceByItsLastOwner) {
  std::vector<weir::Block> blocks(2);
  blocks[0] = weir::Block(gpu, kSize);
  blocks[1] = weir::Block(gpu, 1000, nullptr, 1 << 16);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks[1].get()) % (1 << 16), 0U);
  EXPECT_EQ(blocks[1].size(), 1000U);
  blocks[1] = std::move(blocks[0]);
  EXPECT_EQ(blocks[0].get(), nullptr);
  EXPECT_EQ(blocks[0].size(), 0U);
  EXPECT_EQ(weir_memory_allocated(gpu), kSize);
}

TEST_F(Cpp, AReleasedBlockIsTheCallers) {
  void *pointer = weir::Block(gpu, kSize).release();
  EXPECT_EQ(weir_free(allocator.get(), pointer), WEIR_OK);
}

TEST_F(Cpp, AnEmptyBlockNeedsNoSpecialCase) {
  EXPECT_EQ(weir::Block(gpu, 0).get(), nullptr);
  EXPECT_NO_THROW(weir::Block().record_stream(nullptr));
}

TEST_F(Cpp, ARecordedStreamHoldsTheBlock) {
  const weir::Stream side(gpu);
  weir::Block shared(gpu, kSize);
  void *address = shared.get();
  shared.record_stream(side.get());
  sim_busy(0, side.get());
  shared = {};
  EXPECT_NE(weir::Block(gpu, kSize).get(), address);
}

TEST_F(Cpp, FailuresThrowWithWeirsMessage) {
  try {
    const weir::Block block(gpu, 32 * kSize);
    FAIL();
  } catch (const std::bad_alloc &error) {
    EXPECT_PRED2(Holds, error.what(), "out of memory");
  }
  try {
    allocator.device("cuda:7");
    FAIL();
  } catch (const weir::Error &error) {
    EXPECT_EQ(error.status(), WEIR_ERROR_BAD_DEVICE);
    EXPECT_PRED2(Holds, error.what(), "cuda:7");
  }
  EXPECT_THROW(weir::Block(nullptr, 1), weir::Error);
  EXPECT_THROW(weir::Block(gpu, 1, nullptr, 3), weir::Error);
  EXPECT_THROW(weir::Stream(nullptr), weir::Error);
  EXPECT_THROW(weir::Pool(nullptr), weir::Error);
  EXPECT_THROW(const weir::AttachGuard guard(nullptr, nullptr), weir::Error);
}

TEST_F(Cpp, ABlockMayOutliveItsStreamAndItsPool) {
  weir::Block block;
  {
    const weir::Stream stream(gpu);
    weir::Pool pool(gpu);
    block = weir::Block(pool, kSize, stream.get());
    sim_busy(0, stream.get());
    EXPECT_EQ(Allocated(pool), kSize);
    EXPECT_EQ(sim_count(0).streams, 1U);
  }
  EXPECT_EQ(sim_count(0).streams, 0U);
  EXPECT_TRUE(sim_accessible(0, block.get(), kSize));
}

TEST_F(Cpp, APoolTakesItsOptions) {
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.limit = kSize;
  weir::Pool pool(gpu, options);
  EXPECT_THROW(weir::Block(pool, 2 * kSize), weir::OutOfMemory);
}

TEST_F(Cpp, AnAttachedStreamIsWarmAndMayBeDestroyedAfterItsGuard) {
  void *stream = sim_stream_create(0);
  weir::Block block;
  {
    const weir::AttachGuard guard(gpu, stream);
    block = weir::Block(gpu, 512, stream);
    const uint64_t calls = sim_count(0).calls;
    block = weir::Block(gpu, 512, stream);
    EXPECT_EQ(sim_count(0).calls, calls);
  }
  sim_stream_destroy(stream);  // the simulator aborts if the free uses it
}

TEST_F(Cpp, ARouteGuardEndsItsOwnRouteWhateverBeganLater) {
  const weir::Stream first(gpu), second(gpu);
  weir::Pool pool(gpu);
  std::optional<weir::RouteGuard> early(std::in_place, pool, first.get());
  const weir::RouteGuard late(pool, second.get());
  early.reset();
  const weir::Block outside(gpu, kSize, first.get()), inside(gpu, 512, second.get());
  EXPECT_EQ(Allocated(pool), 512U);
}

TEST_F(Cpp, ARouteGuardTakesARule) {
  const weir::Stream stream(gpu);
  weir::Pool pool(gpu);
  weir_route rule = WEIR_ROUTE_INIT;
  rule.matches = [](void *, void *asked) { return asked != nullptr; };
  const weir::RouteGuard guard(pool, rule);
  const weir::Block outside(gpu, kSize), inside(gpu, 512, stream.get());
  EXPECT_EQ(Allocated(pool), 512U);
}

TEST_F(Cpp, AGraphKeepsItsMemoryAfterTheCaptureGuard) {
  const weir::Stream stream(gpu);
  weir::Pool pool(gpu);
  void *graph = nullptr;
  {
    const weir::CaptureGuard guard(pool, stream.get());
    ASSERT_TRUE(sim_capture_begin(0, stream.get(), SIM_CAPTURE_GLOBAL));
    sim_write(0, stream.get(), weir::Block(gpu, kSize, stream.get()).get(), kSize);
    graph = sim_capture_end(0, stream.get());
  }
  ASSERT_NE(graph, nullptr);
  weir::check(weir_empty_cache(gpu));
  sim_graph_launch(0, stream.get(), graph);
  sim_graph_destroy(graph);
  weir::check(weir_capture_release(pool.get()));
  weir::check(weir_empty_cache(gpu));
  EXPECT_EQ(weir_memory_reserved(gpu), 0U);
}

TEST_F(Cpp, ContainersLiveOnTheDefaultAllocatorsHost) {
  weir_device *host = weir::device("host");
  weir::HostResource resource(host);
  {
    const std::pmr::vector<int> numbers(1024, 7, &resource);
    EXPECT_EQ(numbers.back(), 7);
    EXPECT_EQ(weir_memory_allocated(host), 4096U);
  }
  void *empty = resource.allocate(0, 1 << 16);
  EXPECT_NE(empty, nullptr);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(empty) % (1 << 16), 0U);
  resource.deallocate(empty, 0, 1 << 16);
  EXPECT_EQ(weir_memory_allocated(host), 0U);
  EXPECT_THROW((void)resource.allocate(size_t{1} << 46), std::bad_alloc);
}

TEST_F(Cpp, APinnedContainerMayEndDuringACopy) {
  const weir::Stream stream(gpu);
  weir::HostResource resource(allocator.device("pinned"), stream.get());
  const void *copied = nullptr;
  {
    const std::pmr::vector<char> source(4096, &resource);
    copied = source.data();
    sim_busy(0, stream.get());
  }
  EXPECT_NE(std::pmr::vector<char>(4096, &resource).data(), copied);
  EXPECT_NE(resource, weir::HostResource(allocator.device("pinned")));
}

TEST_F(Cpp, AHostResourceRefusesMemoryThatTheCpuCannotUse) {
  EXPECT_THROW(weir::HostResource{gpu}, weir::Error);
  EXPECT_THROW(weir::HostResource{nullptr}, weir::Error);
}

}  // namespace
