// Reads bytes as a program of shim calls, sound or not, on the host and two simulated GPUs. No call
// may crash, break a driver rule or leak, and a copy that succeeds must move the right values.
#include <algorithm>
#include <set>

#include "tests/shims/aoti/fixture.h"

namespace {

constexpr int64_t kMostElements = 4096;  // that a call may move, to keep each input quick

class Program {
 public:
  Program(const uint8_t *data, size_t size) : next_(data), end_(data + size) {}

  void Run() {
    while (next_ < end_) Step();
    while (!streams_.empty()) streams_.pop_back();
    for (weir_aoti_tensor handle : live_) EXPECT_OK(aoti_torch_delete_tensor_object(handle));
  }

 private:
  uint8_t Byte() { return next_ < end_ ? *next_++ : 0; }

  int64_t Number() {
    const int64_t odd[] = {-1, INT64_MIN, INT64_MAX, int64_t{1} << 62, int64_t{1} << 45, 700};
    uint8_t byte = Byte();
    return byte < 250 ? byte % 10 : odd[byte - 250];
  }

  int32_t Dtype() { return Byte() % 48 - 1; }

  View Shape(int64_t rank) {
    View view{Dims(rank), Dims(Byte() % 4 ? rank : 0), Number()};
    for (int64_t &size : view.sizes) size = Number();
    for (int64_t &stride : view.strides) stride = Number();
    return view;
  }

  // It may be null, or deleted.
  weir_aoti_tensor &Slot() { return slots_[Byte() % std::size(slots_)]; }

  void Keep(weir_aoti_error error, weir_aoti_tensor made) {
    EXPECT_EQ(error != 0, made == nullptr);
    if (made) live_.insert(Slot() = made);
  }

  static bool IsLarge(weir_aoti_tensor handle) {
    int64_t count = 0;
    int64_t stored = 0;
    aoti_torch_get_numel(handle, &count);
    aoti_torch_get_storage_numel(handle, &stored);
    return std::max(count, stored) > kMostElements;
  }

  void Create(weir_aoti_tensor self) {
    View view = Shape(Byte() % 8);
    int64_t rank = view.rank();
    const int64_t *sizes = view.sizes.data();
    const int64_t *strides = view.strides.data();
    int32_t dtype = Dtype();
    int32_t type = Byte() % 3;
    int32_t index = Byte() % 4 - 1;
    weir_aoti_tensor made = nullptr;
    weir_aoti_error error = 0;
    switch (Byte() % 5) {
      case 0:
        error = aoti_torch_empty_strided(rank, sizes, strides, dtype, type, index, &made);
        break;
      case 1:
        error = aoti_torch_empty_strided_pinned(rank, sizes, strides, dtype, type, index, &made);
        break;
      case 2:
        error = aoti_torch__reinterpret_tensor(self, rank, sizes, strides, view.offset, &made);
        break;
      case 3:
        error = aoti_torch__alloc_from_pool(self, view.offset, dtype, rank, sizes, strides, &made);
        break;
      default:  // a blob's extent is the caller's promise, so this one is never read
        aoti_torch_create_tensor_from_blob_v2(this, rank, sizes, strides, view.offset, dtype, type,
                                              index, &made, 0, nullptr, 0);
        EXPECT_OK(aoti_torch_delete_tensor_object(made));
        return;
    }
    if (made && IsLarge(made)) {
      EXPECT_OK(aoti_torch_delete_tensor_object(made));
    } else {
      Keep(error, made);
    }
  }

  // If the dtypes are the same, each element of `dst` must end up with the bytes of its source.
  void Copy(weir_aoti_tensor dst, weir_aoti_tensor src) {
    Tensor to;
    Tensor from;
    bool defined = !aoti_torch_zero_(dst) && !aoti_torch_new_tensor_handle(dst, to.Out()) &&
                   !aoti_torch_clone(src, from.Out());
    if (aoti_torch_copy_(dst, src, Byte() % 2) || !defined) return;
    int32_t dtype = to.Get(aoti_torch_get_dtype);
    Dims places = to.GetView().Elements();
    bool distinct = std::set(places.begin(), places.end()).size() == places.size();
    if (distinct && dtype == from.Get(aoti_torch_get_dtype)) {
      EXPECT_EQ(Bytes(to, to.GetView().sizes), Bytes(from, to.GetView().sizes));
    }
  }

  static std::vector<char> Bytes(const Tensor &tensor, const Dims &sizes) {
    int32_t dtype = tensor.Get(aoti_torch_get_dtype);
    size_t count = aoti_torch_dtype_element_size(dtype);
    for (int64_t size : sizes) count *= size;
    std::vector<char> bytes(count);
    EXPECT_OK(aoti_torch_copy_(Blob(bytes.data(), kCpu, sizes, dtype), tensor, 0));
    return bytes;
  }

  void Fill(weir_aoti_tensor handle) {
    Tensor tensor;
    int32_t dtype = 0;
    if (aoti_torch_get_dtype(handle, &dtype)) return;
    ASSERT_OK(aoti_torch_new_tensor_handle(handle, tensor.Out()));
    std::vector<uint8_t> bytes(tensor.Get(aoti_torch_get_numel) * 16);
    uint8_t value = Byte();
    for (uint8_t &byte : bytes) byte = value += 37;
    aoti_torch_copy_(tensor, Blob(bytes.data(), kCpu, tensor.GetView().sizes, dtype), 0);
  }

  // Ordering one tensor's data between streams is the caller's job.
  void SwitchStream() {
    sim_synchronize(SIM_ALL_DEVICES);
    uint8_t choice = Byte();
    if (choice % 2 && !streams_.empty()) {
      streams_.pop_back();
    } else {
      streams_.push_back(std::make_unique<OnNewStream>(choice / 2 % 2));
    }
  }

  void Step() {
    weir_aoti_tensor self = Slot();
    weir_aoti_tensor made = nullptr;
    auto keep = [&](weir_aoti_error error) { Keep(error, made); };
    int64_t integer = 0;
    uint16_t half = 0;
    bool flag = false;
    switch (Byte() % 16) {
      case 0: Copy(self, Slot()); break;
      case 1: Fill(self); break;
      case 2: keep(aoti_torch_clone(self, &made)); break;
      case 3: keep(aoti_torch_clone_preserve_strides(self, &made)); break;
      case 4: keep(aoti_torch_assign_tensors_out(self, &made)); break;
      case 5: keep(aoti_torch_new_uninitialized_tensor(&made)); break;
      case 6: aoti_torch_assign_tensors(self, Slot()); break;
      case 7:
        EXPECT_EQ(aoti_torch_delete_tensor_object(self) == 0, !self || live_.erase(self));
        break;
      case 8:
        aoti_torch_item_bool(self, &flag);
        aoti_torch_item_int64(self, &integer);
        aoti_torch_item_float16(self, &half);
        break;
      case 9:
        aoti_torch_get_size(self, Number(), &integer);
        aoti_torch_is_contiguous(self, &flag);
        EXPECT_EQ(weir_aoti_count_handles(), live_.size());
        break;
      case 10: SwitchStream(); break;
      default: Create(self);
    }
  }

  const uint8_t *next_, *end_;
  weir_aoti_tensor slots_[4] = {};
  std::set<weir_aoti_tensor> live_;
  std::vector<std::unique_ptr<OnNewStream>> streams_;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  GTEST_FLAG_SET(break_on_failure, true);
  Allocator();
  Program(data, size).Run();
  sim_synchronize(SIM_ALL_DEVICES);
  EXPECT_EQ(weir_aoti_count_handles(), 0U);
  for (Place place : {kCpu, kPinned, kGpu0, kGpu1}) EXPECT_EQ(LiveBlocks(place), 0);
  EXPECT_OK(weir_check(Allocator()));
  EXPECT_STREQ(sim_first_violation(), "");
  return 0;
}
