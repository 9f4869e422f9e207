// Finding libcuda.so.1. It stays loaded for good, so each case has a process of its own.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

extern "C" {
#include "allocator/backend/builtin.h"
}

namespace {

// Exits with the status of the table's first call, and prints its message.
[[noreturn]] void CountDevices(const weir_backend &table, const char *library) {
  if (library && !dlopen(library, RTLD_NOW)) _exit(100);
  void *context = nullptr;
  int count = 0;
  weir_status status = cuda_context_create(nullptr, &context);
  if (!status) status = table.count(context, &count);
  fprintf(stderr, "%d devices: %s\n", count, weir_last_error());
  table.destroy(context);
  _exit(status);
}

TEST(Loading, TheToolkitsStubIsNoDriver) {
  EXPECT_EXIT(CountDevices(cuda_backend, "tests/allocator/backend/libstub.so"),
              testing::ExitedWithCode(WEIR_ERROR_NO_DRIVER), "0 devices: .* stub, not a driver");
}

TEST(Loading, ADriverOlderThanCuda12IsNoDriver) {
  EXPECT_EXIT(CountDevices(cuda_backend, "tests/allocator/backend/libold.so"),
              testing::ExitedWithCode(WEIR_ERROR_NO_DRIVER), "0 devices: .* older than CUDA 12.0");
}

TEST(Loading, ADriverIsFoundByItsName) {
  EXPECT_EXIT(CountDevices(cuda_backend, "sim/libcuda.so.1"), testing::ExitedWithCode(WEIR_OK),
              "1 devices");
}

// Last, since on a machine with a driver it loads that.
TEST(Loading, NoLibraryIsNoDriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY)) GTEST_SKIP() << "this machine has a driver";
  for (const weir_backend *table : {&cuda_backend, &pinned_backend}) {
    EXPECT_EXIT(CountDevices(*table, nullptr), testing::ExitedWithCode(WEIR_ERROR_NO_DRIVER),
                "0 devices: CUDA is not available: libcuda.so.1: cannot open");
  }
}

}  // namespace
