// The real OpenCL driver, under the layer.
#ifndef WEIR_TESTS_ALLOCATOR_OPENCL_FIXTURE_H
#define WEIR_TESTS_ALLOCATOR_OPENCL_FIXTURE_H

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/allocator/opencl/layer.h"
#include "tests/support/holds.h"

extern "C" {
#include "allocator/backend/opencl/loader.h"
}

#define ASSERT_OK(call) ASSERT_EQ((call), WEIR_OK) << weir_last_error()
#define EXPECT_OK(call) EXPECT_EQ((call), WEIR_OK) << weir_last_error()

// An OpenCL function that the back end has no use for.
#define CL(name) reinterpret_cast<decltype(&cl##name)>(opencl_symbol("cl" #name))

constexpr size_t kMiB = size_t{1} << 20;

// The first call must come before OpenCL is loaded.
inline layer_controls &Layer() {
  static auto *const controls = [] {
    const char path[] = "tests/allocator/opencl/liblayer.so";
    setenv("OPENCL_LAYERS", path, 1);
    return static_cast<layer_controls *>(dlsym(dlopen(path, RTLD_NOW), "layer"));
  }();
  return *controls;
}

#endif
