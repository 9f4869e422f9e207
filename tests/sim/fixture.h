// A fresh driver for each test, reached through the drop-in as any program would.
#ifndef WEIR_TESTS_SIM_FIXTURE_H
#define WEIR_TESTS_SIM_FIXTURE_H

#include <cuda.h>
#include <gtest/gtest.h>

#include "sim/sim.h"

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGranule = 2 * kMiB;

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS) << sim_first_violation()

// The call gives this error, and counts as a violation.
#define REFUSED(call, error)           \
  EXPECT_EQ(call, CUDA_ERROR_##error); \
  EXPECT_TRUE(Caught(SIM_MISUSE))
#define BREAKS_CAPTURE(call, error)    \
  EXPECT_EQ(call, CUDA_ERROR_##error); \
  EXPECT_TRUE(Caught(SIM_CAPTURE_BROKEN))

// A test fails if it leaves a violation that it has not Caught.
class Driver : public testing::Test {
 protected:
  // A death test must start afresh, since a forked child cannot use the driver.
  Driver() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void SetUp() override { Start(""); }
  void TearDown() override { EXPECT_STREQ(sim_first_violation(), ""); }

  // Two devices whose work finishes when told, with device 0 current.
  static void Start(const char *settings) {
    sim_config config = sim_defaults();
    ASSERT_TRUE(sim_config_parse(&config, "devices:2,pace:told"));
    ASSERT_TRUE(sim_config_parse(&config, settings));
    sim_reset(&config);
    OK(cuInit(0));
    sim_set_device(0);
  }

  // Whether there were violations, all of this kind. It clears them.
  static testing::AssertionResult Caught(sim_violation kind) {
    const bool caught = sim_violations() > 0 && sim_violations_of(kind) == sim_violations();
    testing::AssertionResult result(caught);
    result << sim_violations() << " violations: " << sim_first_violation();
    sim_clear_violations();
    return result;
  }

  static CUstream Stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    OK(cuStreamCreate(&stream, flags));
    return stream;
  }

  static CUevent Recorded(CUstream stream) {
    CUevent event = nullptr;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
  }

  static CUdeviceptr Plain(size_t size = kGranule) {
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, size));
    return address;
  }

  static unsigned char *Pinned(size_t size) {
    void *pointer = nullptr;
    OK(cuMemHostAlloc(&pointer, size, CU_MEMHOSTALLOC_PORTABLE));
    return static_cast<unsigned char *>(pointer);
  }

  static CUmemAllocationProp Properties(int device = 0) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    return properties;
  }

  static CUmemGenericAllocationHandle Chunk(size_t size = kGranule,
                                            const CUmemAllocationProp &properties = Properties()) {
    CUmemGenericAllocationHandle handle = 0;
    OK(cuMemCreate(&handle, size, &properties, 0));
    return handle;
  }

  static CUdeviceptr Reserve(size_t size = 8 * kGranule) {
    CUdeviceptr address = 0;
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    return address;
  }

  static CUresult Grant(CUdeviceptr address, size_t size, int device = 0,
                        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
    return cuMemSetAccess(address, size, &grant, 1);
  }

  static CUdeviceptr Mapped(CUmemGenericAllocationHandle handle = Chunk(),
                            CUdeviceptr address = Reserve()) {
    OK(cuMemMap(address, kGranule, 0, handle, 0));
    OK(Grant(address, kGranule));
    return address;
  }

  static unsigned char *At(CUdeviceptr address) {
    return reinterpret_cast<unsigned char *>(address);
  }

  static CUdeviceptr Address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
};

#endif
