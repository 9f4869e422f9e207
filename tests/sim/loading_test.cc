// Start-up, symbols, contexts, and the life of the process.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "tests/sim/fixture.h"

namespace {

class Loading : public Driver {
 protected:
  static void *Find(const char *name, int version, cuuint64_t flags = 0) {
    void *function = &function;
    const auto find = reinterpret_cast<decltype(&cuGetProcAddress)>(sim_entry());
    OK(find(name, &function, version, flags, &status_));
    return function;
  }

  static inline CUdriverProcAddressQueryResult status_;
};

TEST_F(Loading, OnlyVersionsAndSymbolsComeBeforeInit) {
  sim_reset(nullptr);
  int number = 0;
  REFUSED(cuDeviceGetCount(&number), NOT_INITIALIZED);
  OK(cuDriverGetVersion(&number));
  EXPECT_EQ(number, 13000);
  EXPECT_NE(Find("cuInit", 2000), nullptr);
  REFUSED(cuInit(1), INVALID_VALUE);
  OK(cuInit(0));
  OK(cuDeviceGetCount(&number));
  EXPECT_EQ(number, 1);
}

TEST_F(Loading, InitFailsWithNoDevice) {
  sim_config config = sim_defaults();
  config.devices = 0;
  sim_reset(&config);
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
}

TEST_F(Loading, AnUnknownOrSuffixedNameSucceedsWithNull) {
  EXPECT_EQ(Find("cuMemAlloc_v2", 12000), nullptr);
  EXPECT_EQ(status_, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  EXPECT_EQ(Find("cuStreamGetId", 11080), nullptr);
  EXPECT_EQ(status_, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST_F(Loading, AVersionAboveTheDriversIsInvalid) {
  Start("driver_version:12040");
  void *function = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &function, 12050, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_NE(Find("cuInit", 12040), nullptr);
}

TEST_F(Loading, TheVersionSelectsTheSignature) {
  EXPECT_EQ(Find("cuCtxSynchronize", 2000), Find("cuCtxSynchronize", 12090));
  using Synchronize = CUresult (*)(const void *);
  const auto newer = reinterpret_cast<Synchronize>(Find("cuCtxSynchronize", 13000));
  REFUSED(newer("whatever was in the register"), INVALID_CONTEXT);
  OK(newer(nullptr));
  EXPECT_NE(Find("cuStreamGetCaptureInfo", 11030), Find("cuStreamGetCaptureInfo", 12030));
}

TEST_F(Loading, ABareNameIsTheObsoleteEntry) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  ASSERT_NE(library, nullptr);
  const auto allocate = [](void *function) {
    CUdeviceptr address = 0;
    return reinterpret_cast<decltype(&cuMemAlloc)>(function)(&address, 1);
  };
  REFUSED(allocate(dlsym(library, "cuMemAlloc")), INVALID_CONTEXT);
  REFUSED(allocate(Find("cuMemAlloc", 2000)), INVALID_CONTEXT);
  OK(allocate(dlsym(library, "cuMemAlloc_v2")));
  OK(allocate(Find("cuMemAlloc", 3020)));
  EXPECT_NE(dlsym(library, "cuStreamQuery_ptsz"), nullptr);
  dlclose(library);
}

TEST_F(Loading, ThePerThreadVariantChangesWhatHandleZeroMeans) {
  const auto query = [](cuuint64_t flags) {
    return reinterpret_cast<decltype(&cuStreamQuery)>(Find("cuStreamQuery", 2000, flags))(nullptr);
  };
  sim_work(0, CU_STREAM_LEGACY);
  EXPECT_EQ(query(CU_GET_PROC_ADDRESS_LEGACY_STREAM), CUDA_ERROR_NOT_READY);
  OK(query(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

TEST_F(Loading, SettingsAreParsedWholeOrNotAtAll) {
  sim_config config = sim_defaults();
  ASSERT_TRUE(sim_config_parse(&config, "capacity:3G,pace:lagging,lag:7,vmm:false,rdma:broken"));
  EXPECT_EQ(config.capacity, 3072 * kMiB);
  EXPECT_EQ(config.pace, SIM_LAGGING);
  EXPECT_EQ(config.rdma, SIM_RDMA_BROKEN);
  EXPECT_FALSE(config.vmm);
  for (const char *bad : {"lag:1,colour:2", "lag", "lag:", "lag:-1", "lag:1X", "lag:1KK",
                          "lag:99999999999T", "devices:17", "vmm:2", "pace:soon"}) {
    EXPECT_FALSE(sim_config_parse(&config, bad)) << bad;
    EXPECT_EQ(config.lag, 7U);
  }
}

using Contexts = Driver;

TEST_F(Contexts, RetainingDoesNotMakeCurrent) {
  sim_set_device(SIM_NO_DEVICE);
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
  OK(cuDevicePrimaryCtxRetain(&context, 1));
  REFUSED(cuMemAlloc(&address, 1), INVALID_CONTEXT);
  REFUSED(cuMemAddressReserve(&address, kGranule, 0, 0, 0), INVALID_CONTEXT);
  REFUSED(cuStreamQuery(nullptr), INVALID_CONTEXT);
  OK(cuCtxPushCurrent(context));
  OK(cuMemAlloc(&address, 1));
  EXPECT_EQ(sim_count(1).allocations, 1U);
}

TEST_F(Contexts, TheLastReleaseDestroysEverythingAndPopsNothing) {
  CUcontext context = nullptr;
  OK(cuDevicePrimaryCtxRetain(&context, 1));
  OK(cuDevicePrimaryCtxRetain(&context, 1));
  OK(cuCtxPushCurrent(context));
  Plain();
  Recorded(Stream());
  OK(cuDevicePrimaryCtxRelease(1));
  EXPECT_EQ(sim_count(1).physical_bytes, kGranule);
  OK(cuDevicePrimaryCtxRelease(1));
  EXPECT_EQ(sim_count(1).physical_bytes, 0U);
  EXPECT_EQ(sim_count(1).abandoned, 3U);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  REFUSED(cuDevicePrimaryCtxRelease(1), INVALID_CONTEXT);
}

TEST_F(Contexts, AResetDestroysAllocationsButNotReferences) {
  CUcontext context = nullptr;
  unsigned flags = 0;
  int active = 1;
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  const CUdeviceptr address = Plain();
  OK(cuDevicePrimaryCtxReset(0));
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT_EQ(active, 0);
  EXPECT_EQ(sim_count(0).context_references, 1U);
  EXPECT_FALSE(sim_accessible(0, At(address), 1));
}

TEST_F(Contexts, EachThreadHasAStack) {
  CUcontext own = nullptr;
  OK(cuCtxCreate(&own, nullptr, 0, 1));
  EXPECT_EQ(sim_current_device(), 1);
  std::thread([] {
    CUcontext current = nullptr;
    OK(cuCtxGetCurrent(&current));
    EXPECT_EQ(current, nullptr);
    REFUSED(cuCtxPopCurrent(&current), INVALID_CONTEXT);
  }).join();
  OK(cuCtxSetCurrent(own));
  EXPECT_EQ(sim_context_depth(), 2);
  OK(cuCtxSetCurrent(nullptr));
  EXPECT_EQ(sim_current_device(), 0);
  OK(cuCtxDestroy(own));
  REFUSED(cuCtxDestroy(own), INVALID_CONTEXT);
}

using Process = Driver;

TEST_F(Process, AForkedChildCannotEvenInit) {
  const pid_t child = fork();
  if (child == 0) {
    CUdeviceptr address = 0;
    _exit(static_cast<int>(cuInit(0) * 10 + cuMemAlloc(&address, 1)));
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 33);
  Plain();
}

TEST(Exit, ACallAfterItHasBegunAborts) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto call_too_late = [] {
    std::atexit([] { cuCtxSynchronize(); });
    cuInit(0);
    std::exit(0);
  };
  EXPECT_DEATH(call_too_late(), "after the process began to exit");
}

}  // namespace
