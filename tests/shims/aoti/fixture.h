// The shims on two simulated GPUs whose work finishes only when told, and short ways to call them.
#ifndef WEIR_TESTS_SHIMS_AOTI_FIXTURE_H
#define WEIR_TESTS_SHIMS_AOTI_FIXTURE_H

#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "sim/sim.h"
#include "tests/shims/aoti/views.h"
#include "tests/support/holds.h"
#include "weir/stats.h"

struct Place {
  int32_t type, index;
};
constexpr Place kCpu{WEIR_HOST, -1}, kPinned{WEIR_PINNED, 0};
constexpr Place kGpu0{WEIR_CUDA, 0}, kGpu1{WEIR_CUDA, 1};

#define EXPECT_OK(call) EXPECT_EQ(0, (call)) << weir_last_error()
#define ASSERT_OK(call) ASSERT_EQ(0, (call)) << weir_last_error()
#define EXPECT_FAILS(call, code, words) EXPECT_TRUE(FailedWith((call), (code), (words)))
#define EXPECT_REFUSED(call, words) EXPECT_FAILS(call, WEIR_AOTI_BAD_ARGUMENT, words)

testing::AssertionResult FailedWith(weir_aoti_error error, weir_aoti_error code, const char *words);

// Owns a handle.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Tensor &&other) noexcept : handle_(other.Release()) {}
  Tensor &operator=(Tensor &&other) noexcept;
  ~Tensor() { Delete(); }

  operator weir_aoti_tensor() const { return handle_; }
  weir_aoti_tensor *Out();
  weir_aoti_tensor Release() { return std::exchange(handle_, nullptr); }
  void Delete();

  template <typename T>
  T Get(weir_aoti_error (*getter)(weir_aoti_tensor, T *)) const {
    T value{};
    EXPECT_OK(getter(handle_, &value));
    return value;
  }
  void *Data() const { return Get(aoti_torch_get_data_ptr); }
  View GetView() const;

  // The elements in row-major order, by way of copy_.
  std::vector<double> Read() const;
  void Write(std::vector<double> values) const;

 private:
  weir_aoti_tensor handle_ = nullptr;
};

// Empty `strides` are passed as null.
Tensor Empty(Place place, const Dims &sizes, int32_t dtype = kFloat, const Dims &strides = {});
Tensor Blob(void *data, Place place, const Dims &sizes, int32_t dtype = kFloat);
Tensor Reinterpret(const Tensor &base, const View &view);
// Holds 0, 1, 2 and so on.
Tensor Counting(Place place, const Dims &sizes, int32_t dtype = kFloat);

class StreamGuard {
 public:
  StreamGuard(int device, void *stream);
  StreamGuard(const StreamGuard &) = delete;
  StreamGuard &operator=(const StreamGuard &) = delete;
  ~StreamGuard();

 private:
  weir_aoti_guard handle_ = nullptr;
};

// A new stream that is current while this lives, and is then destroyed, finished or not.
class OnNewStream {
 public:
  explicit OnNewStream(int device = 0);
  OnNewStream(const OnNewStream &) = delete;
  OnNewStream &operator=(const OnNewStream &) = delete;
  ~OnNewStream();

  void *const stream;

 private:
  weir_aoti_guard handle_ = nullptr;
};

// The default allocator, on the simulated driver. The first call starts both.
weir_allocator *Allocator();
weir_device *DeviceAt(Place place);
weir_stats StatsOf(Place place);
int64_t LiveBlocks(Place place);
std::string ListHandles();
uint64_t DriverCopies();
uint64_t HostWaits();

// Expects no handle, no live block and no broken rule, and that all memory can be given back.
void ExpectNothingLeft();

class ShimTest : public testing::Test {
 protected:
  void SetUp() override { Allocator(); }
  void TearDown() override { ExpectNothingLeft(); }
};

#endif
