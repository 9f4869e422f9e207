// libweir.so as a host program meets it: opened at run time, here with no driver to be found.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

#include "tests/support/holds.h"
#include "weir/options.h"
#include "weir/plugin.h"
#include "weir/stats.h"

namespace {

#define CALL(function, ...) \
  reinterpret_cast<decltype(&function)>(dlsym(library, #function))(__VA_ARGS__)

class Loading : public testing::Test {
 protected:
  void SetUp() override {
    library = dlopen("./libweir.so", RTLD_NOW | RTLD_GLOBAL);
    ASSERT_NE(library, nullptr) << dlerror();
  }

  void *library = nullptr;
};

TEST_F(Loading, OpensNoDriverAndBringsNoMallocOfItsOwn) {
  EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
  for (const char *name : {"malloc", "calloc", "realloc", "free", "posix_memalign"}) {
    EXPECT_EQ(dlsym(library, name), dlsym(RTLD_DEFAULT, name)) << name;
  }
}

// One test, since the default allocator is made only once.
TEST_F(Loading, TheDefaultAllocatorFollowsWeirConfAndServesTheHostWithNoDriver) {
  setenv("WEIR_CONF", "histroy:5", 1);
  int64_t value = -1;
  EXPECT_EQ(CALL(weir_plugin_alloc, 1, 0, nullptr), nullptr);
  EXPECT_PRED2(Holds, CALL(weir_last_error), "WEIR_CONF");
  EXPECT_PRED2(Holds, CALL(weir_last_error), "histroy");
  EXPECT_NE(CALL(weir_plugin_stat, 0, "num_ooms", &value), 0);
  CALL(weir_plugin_empty_cache);

  setenv("WEIR_CONF", " History = 5 ", 1);
  weir_allocator *allocator = nullptr;
  ASSERT_EQ(CALL(weir_default, &allocator), WEIR_OK);
  weir_options options;
  CALL(weir_options_defaults, &options, sizeof options);
  CALL(weir_get_options, allocator, &options);
  EXPECT_EQ(options.history, 5U);

  weir_device *host = nullptr;
  void *block = nullptr;
  ASSERT_EQ(CALL(weir_device_get, allocator, WEIR_HOST, 0, &host), WEIR_OK);
  ASSERT_EQ(CALL(weir_alloc, host, 4096, nullptr, &block), WEIR_OK);
  std::memset(block, 1, 4096);
  EXPECT_EQ(CALL(weir_memory_allocated, host), 4096U);
  EXPECT_EQ(CALL(weir_free, allocator, block), WEIR_OK);

  if (dlopen("libcuda.so.1", RTLD_NOW)) GTEST_SKIP() << "this machine has a driver";
  EXPECT_EQ(CALL(weir_device_get, allocator, WEIR_CUDA, 0, &host), WEIR_ERROR_NO_DRIVER);
  EXPECT_EQ(CALL(weir_plugin_alloc, 1, 0, nullptr), nullptr);
  EXPECT_PRED2(Holds, CALL(weir_last_error), "libcuda.so.1");
  EXPECT_EQ(CALL(weir_plugin_stat, 0, "num_ooms", &value), 0);
  EXPECT_EQ(value, 0);
}

}  // namespace
