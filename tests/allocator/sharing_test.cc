// Trimming, callbacks, and blocks in other processes.
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <set>
#include <thread>
#include <tuple>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

// Callbacks that keep the set of mapped ranges, and run what a test gives them.
struct Listener {
  using Range = std::tuple<uint64_t, void *, size_t>;
  std::set<Range> mapped;
  std::function<bool(size_t)> on_pressure = [](size_t) { return false; };
  std::function<void()> on_map = [] {};
  int pressures = 0;

  void AddTo(weir_device *device) {
    weir_callbacks callbacks = WEIR_CALLBACKS_INIT;
    callbacks.user = this;
    callbacks.on_pressure = [](void *user, weir_device *, size_t bytes) {
      auto *self = static_cast<Listener *>(user);
      self->pressures++;
      return self->on_pressure(bytes);
    };
    callbacks.on_map = [](void *user, weir_device *, uint64_t pool, void *address, size_t size) {
      EXPECT_TRUE(sim_accessible(0, address, size));
      EXPECT_TRUE(static_cast<Listener *>(user)->mapped.emplace(pool, address, size).second);
      static_cast<Listener *>(user)->on_map();
    };
    callbacks.on_unmap = [](void *user, weir_device *, uint64_t pool, void *address, size_t size) {
      EXPECT_TRUE(sim_accessible(0, address, size));
      EXPECT_EQ(static_cast<Listener *>(user)->mapped.erase({pool, address, size}), 1U);
    };
    OK(weir_callbacks_add(device, &callbacks));
  }

  size_t Bytes() const {
    size_t sum = 0;
    for (const Range &range : mapped) sum += std::get<2>(range);
    return sum;
  }
};

class Sharing : public Weir {
 protected:
  Listener listener;
};

TEST_F(Sharing, TrimStopsAtItsTargetAndAtLiveBlocks) {
  Alloc(100 * kMiB);
  Free(Alloc(700 * kMiB));
  OK(weir_trim(gpu, 400 * kMiB));
  EXPECT_LE(Reserved(), 400 * kMiB);
  EXPECT_GE(Reserved(), 200 * kMiB);
  OK(weir_trim(gpu, 0));
  EXPECT_LE(Reserved(), 200 * kMiB);
  EXPECT_GE(Reserved(), 100 * kMiB);
}

TEST_F(Sharing, TrimWaitsOnlyIfFinishedMemoryIsNotEnough) {
  void *busy = Attached(), *idle = Attached();
  Churn(256 * kMiB, busy);
  Churn(512 * kMiB, idle);
  sim_finish(0, idle);
  OK(weir_trim(gpu, 400 * kMiB));
  EXPECT_LE(Reserved(), 400 * kMiB);
  EXPECT_GT(sim_unfinished(0, busy), 0U);
  OK(weir_trim(gpu, 0));
  EXPECT_EQ(Reserved(), 0U);
  EXPECT_EQ(sim_unfinished(0, busy), 0U);
}

TEST_F(Sharing, OneClientsIdleCacheDoesNotStarveAnother) {
  weir_options options;
  weir_options_init(&options);
  options.cuda_entry = sim_entry();
  weir_allocator *other = nullptr;
  weir_device *others_gpu = nullptr;
  OK(weir_create(&options, &other));
  OK(weir_device_get(other, WEIR_CUDA, 0, &others_gpu));
  Churn(820 * kMiB);
  FAILS(Ask(820 * kMiB, nullptr, others_gpu), OUT_OF_MEMORY, "held by others");
  listener.on_pressure = [&](size_t bytes) { return weir_trim(gpu, kGiB - bytes) == WEIR_OK; };
  listener.AddTo(others_gpu);
  OK(Ask(820 * kMiB, nullptr, others_gpu));
  weir_destroy(other);
}

TEST_F(Sharing, APressureCallbackRunsLastAndMayFreeBitByBit) {
  std::vector<Block> spare(10);
  for (Block &block : spare) block = Busy(Alloc(64 * kMiB));
  listener.on_pressure = [&](size_t bytes) {
    EXPECT_EQ(bytes, 900 * kMiB);
    Free(spare.back());
    spare.pop_back();
    return true;
  };
  listener.AddTo(gpu);
  Churn(300 * kMiB, Attached());
  Churn(300 * kMiB, Attached());
  EXPECT_EQ(listener.pressures, 0);
  Alloc(900 * kMiB);
  EXPECT_EQ(listener.pressures, 9);
  EXPECT_EQ(Stats().num_ooms, 0);
}

TEST_F(Sharing, APressureCallbackThatFreesNothingCannotLoopForEver) {
  Listener second;
  second.on_pressure = [](size_t) { return true; };
  listener.AddTo(gpu);
  second.AddTo(gpu);
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "asked for 2048.00 MiB");
  EXPECT_GT(listener.pressures, 0);
  EXPECT_GT(second.pressures, 0);
  OK(weir_callbacks_remove(gpu, &second));
}

TEST_F(Sharing, APressureCallbackMayCallWeirButGetsNoNestedCallback) {
  listener.on_pressure = [&](size_t) {
    Free(Alloc(kMiB));
    FAILS(Ask(3 * kGiB), OUT_OF_MEMORY, "");
    OK(weir_empty_cache(gpu));
    FAILS(weir_callbacks_remove(gpu, &listener), BUSY, "may not remove");
    return false;
  };
  listener.AddTo(gpu);
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "asked for 2048.00 MiB");
  EXPECT_EQ(listener.pressures, 1);
}

TEST_F(Sharing, MappingCallbacksBalanceThroughMovesTrimsAndDestroy) {
  for (const char *backing : {"backing:virtual", "backing:plain"}) {
    Start("", backing);
    const Block hole = Alloc(400 * kMiB);
    listener.AddTo(gpu);
    Alloc(64 * kMiB);
    Alloc(Pool(), kKiB);
    EXPECT_EQ(listener.Bytes(), Reserved());
    Free(Busy(hole));
    Churn(800 * kMiB);
    OK(weir_trim(gpu, 500 * kMiB));
    EXPECT_EQ(listener.Bytes(), Reserved());
    Stop();
    EXPECT_EQ(listener.Bytes(), 0U);
  }
}

TEST_F(Sharing, CallbacksThatComeAndGoHearOfOldAddressesStillInUse) {
  const Block hole = Alloc(400 * kMiB);
  Alloc(64 * kMiB);
  Free(Busy(hole));
  Alloc(800 * kMiB);
  listener.AddTo(gpu);
  EXPECT_EQ(listener.mapped.size(), Driver().mappings);
  OK(weir_callbacks_remove(gpu, &listener));
  Alloc(kKiB);
  EXPECT_EQ(listener.Bytes(), 0U);
  FAILS(weir_callbacks_remove(gpu, &listener), ARGUMENT, "no callbacks");
}

TEST_F(Sharing, AMappingCallbackMayReadAndFreeButNotChangeMemory) {
  const Block spare = Alloc(kKiB);
  listener.AddTo(gpu);
  listener.on_map = [&] {
    if (weir_memory_allocated(gpu)) Free(spare);
    FAILS(Ask(100 * kMiB), BUSY, "mapping callback");
    FAILS(weir_empty_cache(gpu), BUSY, "mapping callback");
  };
  Alloc(10 * kMiB);
  EXPECT_EQ(weir_memory_allocated(gpu), 10 * kMiB);
}

TEST_F(Sharing, OfTwoDevicesMappingCallbacksThatAllocateOnEachOtherOneIsRefused) {
  struct Meeting {
    Weir *test;
    weir_device *second;
    std::atomic<int> inside = 0, refused = 0;
  } meeting = {this, Device(WEIR_CUDA, 1)};
  weir_callbacks callbacks = WEIR_CALLBACKS_INIT;
  callbacks.user = &meeting;
  callbacks.on_map = [](void *user, weir_device *device, uint64_t, void *, size_t) {
    auto &[test, second, inside, refused] = *static_cast<Meeting *>(user);
    if (++inside > 2) return;
    while (inside < 2) std::this_thread::yield();
    const weir_status status =
        test->Ask(100 * kMiB, nullptr, device == second ? test->gpu : second);
    if (status) FAILS(status, BUSY, "mapping callback");
    refused += status != WEIR_OK;
  };
  for (weir_device *device : {gpu, meeting.second}) OK(weir_callbacks_add(device, &callbacks));
  std::thread other([&] { Alloc(kKiB, nullptr, meeting.second); });
  Alloc(kKiB);
  other.join();
  EXPECT_GE(meeting.refused, 1);
}

TEST_F(Sharing, SegmentCallbacksTakePlainMemoryOverFromMappingCallbacks) {
  using Bytes = std::pair<size_t, size_t>;  // in chunks, and in segments
  Bytes heard;
  weir_callbacks callbacks = WEIR_CALLBACKS_INIT;
  callbacks.user = &heard;
  callbacks.on_map = [](void *sum, auto, auto, auto, size_t size) {
    static_cast<Bytes *>(sum)->first += size;
  };
  callbacks.on_unmap = [](void *sum, auto, auto, auto, size_t size) {
    static_cast<Bytes *>(sum)->first -= size;
  };
  callbacks.on_segment_alloc = [](void *sum, auto, auto, auto, size_t size) {
    static_cast<Bytes *>(sum)->second += size;
  };
  callbacks.on_segment_free = [](void *sum, auto, auto, auto, size_t size) {
    static_cast<Bytes *>(sum)->second -= size;
  };
  weir_pool_options plain = WEIR_POOL_OPTIONS_INIT;
  plain.backing = WEIR_BACKING_PLAIN;
  for (const bool older_program : {false, true}) {
    if (older_program) callbacks.struct_size = offsetof(weir_callbacks, on_segment_alloc);
    Start("");
    Alloc(Pool(plain), 10 * kMiB);
    OK(weir_callbacks_add(gpu, &callbacks));
    Alloc(8 * kMiB);
    Free(Alloc(Pool(plain), 12 * kMiB));
    for (int look = 0; look < 2; look++) {
      size_t in_segments = older_program ? 0 : (look ? 10 : 22) * kMiB;
      EXPECT_EQ(heard, Bytes(Reserved() - in_segments, in_segments));
      OK(weir_empty_cache(gpu));
    }
    Stop();
    EXPECT_EQ(heard, Bytes());
  }
}

TEST_F(Sharing, OnlyPlainBackingCanBeExported) {
  weir_pool_options plain = WEIR_POOL_OPTIONS_INIT;
  plain.backing = WEIR_BACKING_PLAIN;
  const Block exportable = Alloc(Pool(plain), 100);
  weir_ipc_handle handle;
  OK(weir_export(allocator, exportable, &handle));
  EXPECT_EQ(handle.size, 100U);
  FAILS(weir_export(allocator, Alloc(100), &handle), UNSUPPORTED, "backing:plain");
  FAILS(weir_export(allocator, exportable.start + 1, &handle), INTERIOR_POINTER, "");
  FAILS(weir_import_close(gpu, exportable), FOREIGN_POINTER, "not imported");
  std::memset(handle.segment, 0, sizeof handle.segment);
  void *out = nullptr;
  FAILS(weir_import(gpu, &handle, &out), DRIVER, "cuIpcOpenMemHandle");
}

// The other process runs this test again from its start, and finds the handle in its environment.
TEST_F(Sharing, AnotherProcessReadsAndWritesAnExportedBlock) {
  constexpr const char *kVariable = "WEIR_TEST_HANDLE";
  Start("real_memory:true", "backing:plain");
  Alloc(kKiB);
  const Block block = Alloc(kKiB);
  std::strcpy(block.start, std::getenv(kVariable) ? "the importer's own" : "ping");
  weir_ipc_handle handle;
  auto *bytes = reinterpret_cast<unsigned char *>(&handle);
  OK(weir_export(allocator, block, &handle));
  std::string text;
  for (size_t i = 0; i < sizeof handle; i++)
    text += {char('a' + bytes[i] / 16), char('a' + bytes[i] % 16)};
  setenv(kVariable, text.c_str(), 0);

  const auto import = [&] {
    const char *sent = std::getenv(kVariable);
    for (size_t i = 0; i < sizeof handle; i++)
      bytes[i] = (sent[2 * i] - 'a') * 16 + sent[2 * i + 1] - 'a';
    void *first = nullptr, *second = nullptr;
    OK(weir_import(gpu, &handle, &first));
    OK(weir_import(gpu, &handle, &second));
    EXPECT_EQ(weir_memory_allocated(gpu), 2 * kKiB);
    FAILS(weir_free(allocator, first), FOREIGN_POINTER, "");
    OK(weir_import_close(gpu, first));
    EXPECT_STREQ(static_cast<char *>(second), "ping");
    std::strcpy(static_cast<char *>(second), "pong");
    Stop();
    std::exit(HasFailure());
  };
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  EXPECT_EXIT(import(), testing::ExitedWithCode(0), "");
  unsetenv(kVariable);
  EXPECT_STREQ(block.start, "pong");
}

}  // namespace
