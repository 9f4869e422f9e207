// Allocators, devices, single blocks, and bad input.
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "tests/allocator/fixture.h"

namespace {

using Blocks = Weir;

TEST_F(Blocks, CreatingAnAllocatorCallsNoDriver) {
  Stop();
  const weir_options options = Simulate("", "");
  OK(weir_create(&options, &allocator));
  EXPECT_EQ(weir_device_next(allocator, nullptr), nullptr);
  EXPECT_EQ(Driver().calls, 0U);
}

TEST_F(Blocks, ListingDevicesCreatesNoContext) {
  int count = 0;
  OK(weir_device_count(allocator, WEIR_CUDA, &count));
  EXPECT_EQ(count, 2);
  weir_device *second = Device(WEIR_CUDA, 1);
  const weir_device_info *info = weir_device_describe(second);
  EXPECT_STREQ(info->label, "cuda:1");
  EXPECT_EQ(info->allocator, allocator);
  EXPECT_EQ(info->capacity, kGiB);
  EXPECT_EQ(info->alignment, kUnit);
  EXPECT_FALSE(info->host_memory);
  EXPECT_EQ(weir_device_next(allocator, nullptr), gpu);
  EXPECT_EQ(weir_device_next(allocator, gpu), second);
  EXPECT_EQ(weir_device_next(allocator, second), nullptr);
  EXPECT_EQ(Driver().context_activations, 0U);
}

TEST_F(Blocks, AFirstSmallRequestReservesLittle) {
  Start("capacity:80G");
  Alloc(4 * kKiB);
  EXPECT_LE(Driver().physical_bytes, 4 * kMiB);
}

TEST_F(Blocks, ZeroBytesAndNullPointersSucceed) {
  void *pointer = this;
  OK(weir_alloc(gpu, 0, nullptr, &pointer));
  EXPECT_EQ(pointer, nullptr);
  OK(weir_free(allocator, nullptr));
  OK(weir_free(nullptr, nullptr));
  OK(weir_record_stream(gpu, nullptr, nullptr));
  OK(weir_pool_destroy(nullptr));
  weir_destroy(nullptr);
  EXPECT_EQ(Stats().allocation.all.allocated, 0);
}

TEST_F(Blocks, EveryAlignmentIsHonouredWithEitherBacking) {
  for (const char *backing : {"backing:virtual", "backing:plain"}) {
    Start("capacity:8G", backing);
    for (size_t alignment = 1; alignment <= kGiB; alignment *= 2) {
      Alloc(1);
      void *pointer = nullptr;
      OK(weir_alloc_aligned(gpu, 1000, alignment, nullptr, &pointer));
      EXPECT_EQ(Claim(pointer).address() % std::max(alignment, kUnit), 0U) << alignment;
    }
  }
}

TEST_F(Blocks, AFreedAlignedOneServesTheSameRequestOnAFullDevice) {
  for (const char *backing : {"backing:virtual", "backing:plain"}) {
    for (const size_t size : {64 * kKiB, 2 * kMiB}) {
      Start("capacity:16M", backing);
      std::vector<void *> all;
      void *pointer = nullptr;
      while (!weir_alloc_aligned(gpu, size, 4 * kKiB, nullptr, &pointer)) all.push_back(pointer);
      OK(weir_free(allocator, all.at(2)));
      OK(weir_alloc_aligned(gpu, size, 4 * kKiB, nullptr, &pointer));
    }
  }
}

TEST_F(Blocks, AHugeAlignmentCostsAddressesButLittleMemory) {
  for (const char *driver : {"capacity:80G", "capacity:256M"}) {
    Start(driver);
    for (int i = 0; i < 3; i++) {
      void *pointer = nullptr;
      OK(weir_alloc_aligned(gpu, kUnit, kGiB, nullptr, &pointer));
      EXPECT_EQ(Claim(pointer).address() % kGiB, 0U);
    }
    EXPECT_LE(weir_max_memory_reserved(gpu), 16 * kMiB);
  }
}

TEST_F(Blocks, AnOlderProgramsOptionsAreNotReadPastTheirEnd) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto *pages = static_cast<char *>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  for (const size_t size : {offsetof(weir_options, history), offsetof(weir_options, cuda_entry)}) {
    auto *old = reinterpret_cast<weir_options *>(pages + page - size);
    OK(weir_options_defaults(old, size));
    OK(weir_options_parse(old, "memory_limit:5M"));
    Stop();
    OK(weir_create(old, &allocator));
    weir_options whole;
    weir_options_init(&whole);
    OK(weir_get_options(allocator, &whole));
    EXPECT_EQ(whole.memory_limit, 5 * kMiB);
  }
  munmap(pages, 2 * page);
}

TEST_F(Blocks, FreeNeighboursMergeAndSplitWithNoDriverCall) {
  for (const size_t size : {128 * kKiB, 2 * kMiB, 32 * kMiB}) {
    Start("");
    Free(Alloc(8 * size));
    const uint64_t calls = Driver().calls;
    std::vector<Block> parts(8);
    for (Block &part : parts) part = Alloc(size);
    for (const int i : {1, 3, 5, 7, 0, 4, 2, 6}) Free(parts[i]);
    Alloc(8 * size);
    EXPECT_EQ(Driver().calls, calls) << size;
  }
}

TEST_F(Blocks, AnExactFitIsFoundBeforeALargerHole) {
  Free(Alloc(200 * kMiB));
  const size_t odd = 33 * kMiB + 3 * kUnit;
  const Block first = Alloc(odd);
  Alloc(2 * kMiB);
  Free(first);
  EXPECT_EQ(Alloc(odd).start, first.start);
}

TEST_F(Blocks, ManyThousandsAreEachFoundAgain) {
  std::vector<void *> all(20000);
  for (void *&pointer : all) ASSERT_EQ(weir_alloc(gpu, 1, nullptr, &pointer), WEIR_OK);
  OK(weir_check(allocator));
  for (void *pointer : all) ASSERT_EQ(weir_free(allocator, pointer), WEIR_OK);
  EXPECT_EQ(weir_memory_allocated(gpu), 0U);
}

TEST_F(Blocks, AreFoundFromAnyOfTheirBytes) {
  void *stream = Attached(1);
  weir_device *second = Device(WEIR_CUDA, 1);
  Alloc(5 * kMiB, stream, second);
  const Block block = Alloc(5 * kMiB + 1, stream, second);
  for (const size_t offset : {size_t{0}, size_t{1}, 5 * kMiB}) {
    weir_block_info found = WEIR_BLOCK_INFO_INIT;
    OK(weir_block_find(allocator, block.start + offset, &found));
    EXPECT_EQ(found.device, second);
    EXPECT_EQ(found.base, block.start);
    EXPECT_EQ(found.size, 5 * kMiB + kUnit);
    EXPECT_EQ(found.requested, 5 * kMiB + 1);
    EXPECT_EQ(found.stream, stream);
  }
  Free(block);
  weir_block_info found = WEIR_BLOCK_INFO_INIT;
  FAILS(weir_block_find(allocator, block, &found), FOREIGN_POINTER, "free");
}

TEST_F(Blocks, TheLargestFreeOneIsKnownWithoutTheDriver) {
  EXPECT_EQ(weir_largest_free_block(gpu), 0U);
  Churn(100 * kMiB, Attached());
  const uint64_t calls = Driver().calls;
  EXPECT_GE(weir_largest_free_block(gpu), 100 * kMiB);
  EXPECT_LE(weir_largest_free_block(gpu), Reserved());
  EXPECT_EQ(Driver().calls, calls);
}

TEST_F(Blocks, AMemoryLimitHoldsUntilItIsLifted) {
  Start("", "memory_limit:100M");
  EXPECT_EQ(weir_memory_limit(gpu), 100 * kMiB);
  EXPECT_EQ(weir_memory_limit(Device(WEIR_HOST)), 0U);
  Alloc(98 * kMiB);
  FAILS(Ask(4 * kMiB), OUT_OF_MEMORY, "limit is 100.00 MiB");
  EXPECT_LE(Driver().peak_physical_bytes, 100 * kMiB);
  OK(weir_set_memory_limit(gpu, 0));
  Alloc(400 * kMiB);
}

TEST_F(Blocks, OptionsCanBeChangedAndReadBack) {
  OK(weir_set_memory_limit(gpu, 64 * kMiB));
  OK(weir_configure(allocator, "stream_wait:never,backing:plain"));
  FAILS(weir_configure(allocator, "stream_wait:bounded,colour:red"), BAD_OPTION, "colour");
  weir_options options;
  weir_options_init(&options);
  OK(weir_get_options(allocator, &options));
  EXPECT_EQ(options.stream_wait, WEIR_STREAM_WAIT_NEVER);
  EXPECT_EQ(weir_memory_limit(gpu), 64 * kMiB);
  Alloc(kMiB);
  EXPECT_EQ(Driver().allocations, 1U);
  OK(weir_configure(allocator, "memory_limit:32M"));
  EXPECT_EQ(weir_memory_limit(gpu), 32 * kMiB);
}

TEST_F(Blocks, DestroyWaitsForWorkAndTakesLiveOnesToo) {
  void *stream = Attached(), *other = Attached(1);
  OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
  Busy(Alloc(10 * kMiB, stream), stream);
  Free(Share(Alloc(Pool(), kMiB), other, 1));
  Stop();
  EXPECT_EQ(sim_unfinished(0, stream) + sim_unfinished(1, other), 0U);
}

TEST_F(Blocks, TheCallersContextIsLeftAsFound) {
  for (const int current : {int{SIM_NO_DEVICE}, 0, 1}) {
    sim_set_device(current);
    Churn(10 * kMiB, Borrowed());
    FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
    OK(weir_empty_cache(gpu));
    EXPECT_EQ(sim_current_device(), current);
    EXPECT_EQ(sim_context_depth(), current != SIM_NO_DEVICE);
  }
}

// Each test here must leave the stats as they were.
class BadInput : public Weir {
 protected:
  void SetUp() override {
    Start("");
    live = Alloc(4 * kKiB);
    freed = Alloc(4 * kKiB);
    Free(freed);
    pending = Share(Alloc(4 * kMiB), Attached());
    Free(pending);
    before_ = Json();
  }

  void TearDown() override {
    EXPECT_EQ(Json(), before_);
    Stop();
  }

  Block live, freed, pending;
  void *out = nullptr;

 private:
  std::string Json() const {
    const weir_stats stats = Stats();
    std::string text(weir_stats_json(&stats, nullptr, 0), ' ');
    weir_stats_json(&stats, text.data(), text.size() + 1);
    return text;
  }

  std::string before_;
};

TEST_F(BadInput, DoubleFree) {
  FAILS(weir_free(allocator, freed), DOUBLE_FREE, "already free");
  FAILS(weir_free(allocator, pending), DOUBLE_FREE, "already free");
  FAILS(weir_record_stream(gpu, freed, nullptr), DOUBLE_FREE, "already free");
}

TEST_F(BadInput, InteriorPointer) {
  FAILS(weir_free(allocator, live.start + 1), INTERIOR_POINTER, "1 bytes into");
  FAILS(weir_free(allocator, live.start + kUnit), INTERIOR_POINTER, "512 bytes into");
}

TEST_F(BadInput, ForeignPointer) {
  for (void *pointer : {static_cast<void *>(this), kLegacy, SIM_HOST}) {
    FAILS(weir_free(allocator, pointer), FOREIGN_POINTER, "not in this allocator");
  }
  weir_allocator *other = nullptr;
  OK(weir_create(nullptr, &other));
  FAILS(weir_free(other, live), FOREIGN_POINTER, "");
  weir_destroy(other);
}

TEST_F(BadInput, Device) {
  weir_device *device = gpu;
  FAILS(weir_device_get(allocator, WEIR_CUDA, 2, &device), BAD_DEVICE, "no cuda:2, only 2");
  EXPECT_EQ(device, nullptr);
  FAILS(weir_device_get(allocator, WEIR_CUDA, -1, &device), BAD_DEVICE, "cuda:-1");
  FAILS(weir_device_get(allocator, 77, 0, &device), BAD_DEVICE, "type 77");
  FAILS(weir_alloc(nullptr, 1, nullptr, &out), BAD_DEVICE, "null");
}

TEST_F(BadInput, StreamOfAnotherDevice) {
  void *stream = Borrowed(1);
  FAILS(Ask(kMiB, stream), ARGUMENT, "cuda:1");
  FAILS(weir_stream_attach(gpu, stream), ARGUMENT, "cuda:1");
  FAILS(weir_record_stream(gpu, live, stream), ARGUMENT, "cuda:1");
}

TEST_F(BadInput, Alignment) {
  for (const size_t alignment : {size_t{3}, size_t{768}, 2 * kGiB, SIZE_MAX}) {
    FAILS(weir_alloc_aligned(gpu, 1, alignment, nullptr, &out), BAD_ALIGNMENT, "power of two");
  }
}

TEST_F(BadInput, SizeThatOverflows) {
  for (const size_t size : {SIZE_MAX, SIZE_MAX - kUnit, SIZE_MAX / 2}) {
    FAILS(Ask(size), SIZE_OVERFLOW, "overflows");
    FAILS(weir_alloc_aligned(gpu, size, kGiB, nullptr, &out), SIZE_OVERFLOW, "overflows");
  }
}

TEST_F(BadInput, NullArguments) {
  weir_stats stats = WEIR_STATS_INIT;
  weir_pool *pool = nullptr;
  weir_snapshot *snapshot = nullptr;
  for (const weir_status status : {
           weir_create(nullptr, nullptr),
           weir_default(nullptr),
           weir_check(nullptr),
           weir_configure(nullptr, ""),
           weir_get_options(allocator, nullptr),
           weir_device_count(allocator, WEIR_CUDA, nullptr),
           weir_device_get(nullptr, WEIR_CUDA, 0, &gpu),
           weir_alloc(gpu, 1, nullptr, nullptr),
           weir_free(nullptr, live),
           weir_record_stream(nullptr, live, nullptr),
           weir_block_find(allocator, live, nullptr),
           weir_stream_attach(nullptr, nullptr),
           weir_stream_retire(nullptr, nullptr),
           weir_set_memory_limit(nullptr, 1),
           weir_memory_stats(nullptr, &stats),
           weir_reset_peak_memory_stats(nullptr),
           weir_reset_accumulated_memory_stats(nullptr),
           weir_empty_cache(nullptr),
           weir_trim(nullptr, 0),
           weir_prometheus(allocator, nullptr),
           weir_pool_create(nullptr, nullptr, &pool),
           weir_pool_alloc(nullptr, 1, 0, nullptr, &out),
           weir_pool_stats(nullptr, &stats),
           weir_pool_trim(nullptr, 0),
           weir_pool_save(nullptr, &snapshot),
           weir_pool_restore(nullptr, nullptr),
           weir_route_begin(nullptr, nullptr),
           weir_route_end(nullptr),
           weir_capture_begin(nullptr, nullptr),
           weir_capture_end(nullptr),
           weir_capture_release(nullptr),
           weir_callbacks_add(gpu, nullptr),
           weir_callbacks_remove(nullptr, nullptr),
           weir_enable_peer_access(gpu, nullptr),
           weir_export(allocator, live, nullptr),
           weir_import(gpu, nullptr, &out),
           weir_import_close(nullptr, nullptr),
           weir_snapshot_take(allocator, 8, &snapshot),
           weir_trace_start(allocator, nullptr),
           weir_trace_step(nullptr),
           weir_trace_stop(nullptr),
           weir_copy(gpu, nullptr, live, live, nullptr),
           weir_fill(gpu, nullptr, nullptr, 0, 1),
           weir_backend_register(allocator, 7, nullptr, nullptr),
       }) {
    EXPECT_EQ(status, WEIR_ERROR_ARGUMENT);
  }
  EXPECT_EQ(weir_memory_allocated(nullptr) + weir_max_memory_reserved(nullptr) +
                weir_memory_limit(nullptr) + weir_largest_free_block(nullptr),
            0U);
  EXPECT_EQ(weir_device_describe(nullptr), nullptr);
}

TEST_F(BadInput, StructThatWasNotInitialised) {
  weir_stats stats = {};
  weir_block_info info = {};
  weir_pool_options options = {};
  weir_pool *pool = nullptr;
  FAILS(weir_memory_stats(gpu, &stats), ARGUMENT, "weir_memory_stats");
  FAILS(weir_block_find(allocator, live, &info), ARGUMENT, "weir_block_find");
  FAILS(weir_pool_create(gpu, &options, &pool), ARGUMENT, "weir_pool_create");
}

}  // namespace
