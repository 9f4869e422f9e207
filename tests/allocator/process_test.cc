// Fork, exit, and devices that fail for good.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "tests/allocator/child.h"
#include "tests/allocator/fixture.h"
#include "tests/allocator/stall.h"

namespace {

using Process = Weir;

TEST_F(Process, AChildsGpuRequestsFailClearlyAndItsFreesAreHarmless) {
  void *borrowed = Borrowed();
  weir_pool *pool = Pool();
  const Block blocks[] = {Alloc(kMiB), Alloc(kMiB, borrowed), Alloc(pool, kMiB)};
  Free(Alloc(kKiB));
  EXPECT_TRUE(PassesInChild([&] {
    const uint64_t calls = Driver().calls;
    weir_device *other = nullptr;
    FAILS(Ask(kKiB), DEVICE_LOST, "after fork");
    FAILS(weir_empty_cache(gpu), DEVICE_LOST, "after fork");
    FAILS(weir_device_get(allocator, WEIR_CUDA, 1, &other), DEVICE_LOST, "after fork");
    FAILS(weir_device_get(allocator, WEIR_PINNED, 0, &other), DEVICE_LOST, "after fork");
    for (const Block &block : blocks) OK(weir_free(allocator, block));
    OK(weir_stream_retire(gpu, borrowed));
    OK(weir_pool_destroy(pool));
    OK(weir_check(allocator));
    weir_destroy(allocator);
    EXPECT_EQ(Driver().calls, calls);
  }));
  Alloc(100 * kMiB);
}

TEST_F(Process, AChildIsNotStuckBehindAThreadThatWasInTheDriver) {
  // The first is called under the lock that every request takes.
  for (const char *entry : {"cuStreamGetId", "cuMemCreate"}) {
    Start("");
    weir_device *host = Device(WEIR_HOST);
    const Block on_gpu = Alloc(kMiB), on_host = Alloc(kMiB, nullptr, host);
    const Stall stall(entry, [&] { Alloc(100 * kMiB, Borrowed()); });
    EXPECT_TRUE(PassesInChild([&] {
      OK(weir_free(allocator, on_gpu));
      FAILS(Ask(kKiB), DEVICE_LOST, "after fork");
      EXPECT_EQ(weir_memory_allocated(host), kMiB);
      OK(weir_free(allocator, on_host));
      OK(Ask(10 * kMiB, nullptr, host));
      EXPECT_GT(Reserved(), 0U);
    })) << entry;
  }
}

TEST_F(Process, AChildOfAParentThatNeverLoadedTheDriverMayUseIt) {
  Stop();
  const weir_options options = Simulate("", "");
  OK(weir_create(&options, &allocator));
  Alloc(kMiB, nullptr, Device(WEIR_HOST));
  EXPECT_TRUE(PassesInChild([&] { Alloc(kMiB, nullptr, Device(WEIR_CUDA)); }));
}

TEST_F(Process, AChildDoesNotWaitForAThreadThatWasInARouteOrACallback) {
  weir_device *host = Device(WEIR_HOST);
  weir_pool *pool = nullptr;
  OK(weir_pool_create(host, nullptr, &pool));
  OK(weir_set_memory_limit(host, kMiB));
  Pause in_route, in_callback;
  RouteThrough(in_route, pool);
  RelieveThrough(in_callback, host);
  std::thread asker([&] { FAILS(Ask(4 * kMiB, nullptr, host), OUT_OF_MEMORY, ""); });
  for (Pause *pause : {&in_route, &in_callback}) {
    pause->AwaitThread();
    EXPECT_TRUE(PassesInChild([&] {
      OK(weir_route_end(pool));
      OK(weir_callbacks_remove(host, &in_callback));
    }));
    pause->End();
  }
  asker.join();
}

TEST_F(Process, AMappingCallbackMayReadTheOptionsWhileAForkWaitsForIt) {
  weir_device *host = Device(WEIR_HOST);
  Pause pause;
  weir_callbacks callbacks = WEIR_CALLBACKS_INIT;
  callbacks.user = &pause;
  callbacks.on_map = [](void *user, weir_device *device, uint64_t, void *, size_t) {
    static_cast<Pause *>(user)->Stay();
    weir_options options;
    weir_options_init(&options);
    OK(weir_get_options(weir_device_describe(device)->allocator, &options));
  };
  OK(weir_callbacks_add(host, &callbacks));
  std::thread mapper([&] { OK(Ask(4 * kMiB, nullptr, host)); });
  pause.AwaitThread();
  const Rival forking(
      [&] { EXPECT_TRUE(PassesInChild([&] { OK(Ask(8 * kMiB, nullptr, host)); })); });
  EXPECT_TRUE(forking.Waits());
  pause.End();
  mapper.join();
}

TEST_F(Process, TheEndOfAThreadThatForkedIsNotItsChildsExit) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer allows no new thread in such a child";
#endif
  Stop();
  const weir_options options = Simulate("", "");
  OK(weir_create(&options, &allocator));
  pid_t child = 0;
  std::thread([&] {
    if ((child = fork())) return;
    alarm(60);
    gpu = Device(WEIR_CUDA);
    std::thread([this, forker = pthread_self()] {
      _exit(pthread_join(forker, nullptr) ? -1 : Ask(kMiB));
    }).detach();
  }).join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Environment, AnUnknownKeyIsQuotedWithoutItsControlCharacters) {
  EXPECT_TRUE(PassesInChild([] {
    setenv("WEIR_CONF", "be\033[2J\a\nep:1", 1);
    weir_allocator *allocator = nullptr;
    FAILS(weir_default(&allocator), BAD_OPTION, "WEIR_CONF: unknown option \"be");
    EXPECT_EQ(std::string(weir_last_error()).find_first_of("\033\a\n"), std::string::npos);
  }));
}

std::string TracePath() { return testing::TempDir() + "process_test_trace.csv"; }

std::string TakeTrace() {
  std::ostringstream text;
  text << std::ifstream(TracePath()).rdbuf();
  unlink(TracePath().c_str());
  return text.str();
}

TEST_F(Process, AChildLeavesItsParentsTraceAlone) {
  weir_device *host = Device(WEIR_HOST);
  OK(weir_trace_start(allocator, TracePath().c_str()));
  Alloc(111, nullptr, host);
  EXPECT_TRUE(PassesInChild([&] {
    Alloc(222, nullptr, host);
    weir_destroy(allocator);
  }));
  OK(weir_trace_stop(allocator));
  const std::string trace = TakeTrace();
  EXPECT_EQ(trace.find(",111,"), trace.rfind(",111,"));
  EXPECT_PRED2(Holds, trace, ",111,");
  EXPECT_FALSE(Holds(trace, ",222,"));
}

// The simulator aborts at any call after its own exit handler, which runs before CleanUp.
struct Leaver {
  static inline weir_allocator *allocator;
  static inline weir_device *gpu;
  static inline void *blocks[2];

  static void CleanUp() {
    void *late = nullptr;
    EXPECT_TRUE(sim_exiting());
    for (void *block : blocks) OK(weir_free(allocator, block));
    FAILS(weir_alloc(gpu, kGiB, nullptr, &late), DEVICE_LOST, "exiting");
    FAILS(weir_empty_cache(gpu), DEVICE_LOST, "exiting");
    weir_destroy(allocator);
    if (testing::Test::HasFailure()) _exit(1);
  }

  static void Run(bool from_main_thread) {
    std::atexit(CleanUp);
    const weir_options options = Simulate("", "trace_file:" + TracePath());
    OK(weir_create(&options, &allocator));
    OK(weir_device_get(allocator, WEIR_CUDA, 0, &gpu));
    OK(weir_alloc(gpu, 111, sim_stream_create(0), &blocks[0]));
    OK(weir_alloc(gpu, kMiB, nullptr, &blocks[1]));
    OK(weir_record_stream(gpu, blocks[1], sim_stream_create(0)));
    if (from_main_thread) std::exit(0);
    std::thread([] { std::exit(0); }).join();
  }
};

TEST(Exit, NoDriverCallIsMadeOnceItHasBegunAndTheTraceIsClosed) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  for (const bool from_main_thread : {true, false}) {
    EXPECT_EXIT(Leaver::Run(from_main_thread), testing::ExitedWithCode(0), "");
  }
  EXPECT_PRED2(Holds, TakeTrace(), "# end");
}

void ExitFromASignalIn(const char *entry, const std::string &settings) {
  alarm(60);
  std::signal(SIGUSR1, [](int) { std::exit(7); });  // NOLINT(bugprone-signal-handler): programs do
  const weir_options options = Simulate("", settings);
  OK(weir_create(&options, &Leaver::allocator));
  OK(weir_device_get(Leaver::allocator, WEIR_CUDA, 0, &Leaver::gpu));
  sim_set_hook(
      [](const char *called, void *wanted) {
        if (std::strcmp(called, static_cast<char *>(wanted)) == 0) std::raise(SIGUSR1);
      },
      const_cast<char *>(entry));
  OK(weir_alloc(Leaver::gpu, kMiB, sim_stream_create(0), Leaver::blocks));
}

TEST(Exit, FromASignalHandlerNeedsNoLockThatItsThreadHolds) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  for (const std::string &settings : {std::string(), "trace_file:" + TracePath()}) {
    // Under the device's lock, and under its mapping mutex.
    for (const char *entry : {"cuStreamGetId", "cuMemCreate"}) {
      EXPECT_EXIT(ExitFromASignalIn(entry, settings), testing::ExitedWithCode(7), "");
    }
  }
  EXPECT_PRED2(Holds, TakeTrace(), "# end");
}

class StickyError : public Weir {
 protected:
  void TearDown() override { StopLost(); }
};

TEST_F(StickyError, IsReportedAndNeverTakenForCompletion) {
  Churn(600 * kMiB, Attached());
  Churn(100 * kMiB, Borrowed());
  void *other = Attached();
  sim_set_sticky_error(0, kCudaIllegalAddress);
  FAILS(Ask(50 * kMiB, other), DEVICE_LOST, "ILLEGAL_ADDRESS");
  FAILS(weir_empty_cache(gpu), DEVICE_LOST, "ILLEGAL_ADDRESS");
  EXPECT_EQ(sim_calls("cuMemUnmap"), 0U);
}

TEST_F(StickyError, StopsRequestsButNotFreesOrOtherDevices) {
  void *stream = Borrowed();
  const Block block = Alloc(kMiB, stream);
  Free(Alloc(kKiB));
  sim_set_sticky_error(0, kCudaIllegalAddress);
  Free(block);
  OK(weir_stream_retire(gpu, stream));
  const uint64_t calls = Driver().calls;
  FAILS(Ask(kKiB), DEVICE_LOST, "cuda:0 is lost");
  EXPECT_EQ(Driver().calls, calls);
  EXPECT_EQ(weir_memory_allocated(gpu), 0U);
  weir_device *second = Device(WEIR_CUDA, 1);
  Free(Alloc(kMiB, nullptr, second));
}

TEST_F(StickyError, OnOneDeviceKeepsOnlyItsOwnUsesFromOthers) {
  weir_device *pinned = Device(WEIR_PINNED);
  sim_set_device(0);
  void *doomed = Attached(1);
  const Block used = Share(Alloc(600 * kMiB), nullptr);
  OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
  const Block staging = Busy(Alloc(4 * kMiB, doomed, pinned), doomed, 1);
  Free(Share(used, doomed, 1));
  Free(staging);
  sim_set_sticky_error(1, kCudaIllegalAddress);
  EXPECT_FALSE(Alloc(4 * kMiB, nullptr, pinned).Overlaps(staging));
  Churn(300 * kMiB, Attached());
  FAILS(Ask(600 * kMiB), OUT_OF_MEMORY, "600.00 pending");
  Free(Alloc(400 * kMiB));
}

}  // namespace
