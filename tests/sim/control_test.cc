// Injected failures, the hook, counters, and threads.
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "tests/sim/fixture.h"

namespace {

using Control = Driver;

TEST_F(Control, TheNthCallOfAnEntryFailsOnceAndDoesNothing) {
  CUdeviceptr address = 0;
  sim_fail("cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY);
  Plain();
  Chunk();
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
  Plain();
  EXPECT_EQ(sim_count(0).allocations, 2U);
  EXPECT_EQ(sim_calls("cuMemAlloc"), 3U);
  EXPECT_EQ(sim_failures(), 1U);
  EXPECT_STREQ(sim_last_failure(), "cuMemAlloc");
  EXPECT_DEATH(sim_fail("cuMemAloc", 1, 2), "no entry point");
}

TEST_F(Control, EveryCallCanFailFromSomePointOn) {
  const char *name = nullptr;
  sim_fail_from(nullptr, 2, CUDA_ERROR_UNKNOWN);
  OK(cuCtxSynchronize());
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_UNKNOWN);
  OK(cuGetErrorName(cuCtxSynchronize(), &name));
  EXPECT_STREQ(name, "CUDA_ERROR_UNKNOWN");
  sim_stop_failing();
  OK(cuCtxSynchronize());
}

TEST_F(Control, AStickyErrorStaysWithItsDevice) {
  CUevent event = Recorded(nullptr);
  CUdeviceptr address = 0;
  sim_fail("cuStreamQuery", 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  sim_set_device(1);
  Plain();
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_ILLEGAL_ADDRESS);
  sim_set_sticky_error(0, 0);
  OK(cuEventQuery(event));
}

TEST_F(Control, AHookCanBlockOneCallWhileOthersGoOn) {
  struct Gate {
    std::promise<void> entered, opened;
  } gate;
  const auto hook = [](const char *entry, void *context) {
    if (std::strcmp(entry, "cuMemCreate") != 0) return;
    static_cast<Gate *>(context)->entered.set_value();
    static_cast<Gate *>(context)->opened.get_future().wait();
  };
  sim_set_hook(hook, &gate);
  std::thread blocked([] {
    sim_set_device(0);
    Chunk();
  });
  gate.entered.get_future().wait();
  Plain();
  EXPECT_EQ(sim_count(0).handles, 0U);
  gate.opened.set_value();
  blocked.join();
  EXPECT_EQ(sim_count(0).handles, 1U);
}

TEST_F(Control, DriverTimeFollowsTheCostModel) {
  const CUdeviceptr address = Reserve();
  const CUmemGenericAllocationHandle handle = Chunk();
  OK(cuMemMap(address, kGranule, 0, handle, 0));
  OK(cuMemMap(address + kGranule, kGranule, 0, handle, 0));
  OK(Grant(address, 2 * kGranule));
  OK(cuMemUnmap(address, 2 * kGranule));
  OK(cuMemRelease(handle));
  double expected = 2 + 70 + 2 * (2 + 40 + 30) + 25 + 2 * 0.37;
  EXPECT_NEAR(sim_count(0).driver_us, expected, 1e-9);

  OK(cuMemFree(Plain(100 * kMiB)));
  CUevent event = Recorded(nullptr);
  OK(cuEventQuery(event));
  OK(cuStreamWaitEvent(Stream(), event, 0));
  expected += 220 + 10 + 75 + 37 + 1.5 + 1 + 3;
  EXPECT_NEAR(sim_count(0).driver_us, expected, 1e-9);
  EXPECT_EQ(sim_count(0).memory_calls, 9U);
  EXPECT_EQ(sim_count(0).stream_waits, 1U);
  EXPECT_EQ(sim_count(1).stream_waits, 0U);
}

TEST_F(Control, UncheckedWorkFinishesAtOnce) {
  Start("unchecked:true,real_memory:true");
  const CUdeviceptr address = Plain();
  OK(cuMemsetD8Async(address, 1, 1, Stream()));
  OK(cuMemsetD8Async(address, 2, 1, Stream()));
  EXPECT_EQ(*At(address), 2);
  EXPECT_EQ(cuStreamBeginCapture(Stream(), CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Control, ThreadsShareTheDriverAndLoseNoCount) {
  constexpr size_t kThreads = 8;
  constexpr size_t kRounds = 200;
  for (const char *settings : {"pace:lagging,lag:5", "unchecked:true"}) {
    Start(settings);
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (size_t i = 0; i < kThreads; i++) {
      threads.emplace_back([device = static_cast<int>(i % 2)] {
        sim_set_device(device);
        for (size_t round = 0; round < kRounds; round++) {
          const CUdeviceptr address = Plain();
          OK(cuMemsetD8Async(address, 0, 64, CU_STREAM_PER_THREAD));
          CUevent event = Recorded(CU_STREAM_PER_THREAD);
          OK(cuStreamWaitEvent(nullptr, event, 0));
          OK(cuStreamSynchronize(nullptr));
          OK(cuEventDestroy(event));
          OK(cuMemFree(address));
        }
      });
    }
    for (std::thread &thread : threads) thread.join();
    EXPECT_EQ(sim_calls("cuEventRecord"), kThreads * kRounds);
    EXPECT_EQ(sim_count(SIM_ALL_DEVICES).stream_waits, kThreads * kRounds);
    EXPECT_EQ(sim_count(SIM_ALL_DEVICES).physical_bytes, 0U);
    EXPECT_STREQ(sim_first_violation(), "");
  }
}

TEST_F(Control, OrderCrossesEightDevicesOfTwoHundredStreams) {
  Start("devices:8");
  const CUdeviceptr address = Plain();
  void *previous = sim_stream_create(0);
  sim_write(0, previous, At(address), 1);
  for (int i = 0; i < 1600; i++) {
    void *next = sim_stream_create(i % 8);
    sim_stream_wait(0, next, previous);
    previous = next;
  }
  sim_stream_synchronize(0, previous);
  OK(cuMemFree(address));
}

}  // namespace
