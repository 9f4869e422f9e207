// A runtime's own back end gets the same shims under its own device type.
#include "weir/backend.h"

#include <cstring>
#include <map>

#include "tests/shims/aoti/fixture.h"
#include "tests/shims/aoti/random_copies.h"

namespace {

// A device whose addresses the host cannot follow, and that cannot say where a pointer is.
struct Toy {
  static constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;

  char *Resolve(const void *pointer) {
    auto address = reinterpret_cast<uintptr_t>(pointer);
    if (address < kFirstAddress) return reinterpret_cast<char *>(address);
    auto segment = std::prev(segments.upper_bound(address));
    return &segment->second.at(address - segment->first);
  }

  std::map<uintptr_t, std::vector<char>> segments;
  uintptr_t next_address = kFirstAddress;
  void *latest_stream = nullptr;
} toy;

weir_backend ToyTable() {
  weir_backend table{};
  table.struct_size = sizeof table;
  table.name = "toy";
  table.count = [](void *, int *out) {
    *out = 2;
    return WEIR_OK;
  };
  table.describe = [](void *, int, weir_device_traits *out) {
    out->capacity = size_t{1} << 30;
    out->alignment = 256;
    return WEIR_OK;
  };
  table.allocate = [](void *, int, size_t size, void **out) {
    toy.segments[toy.next_address].resize(size);
    *out = reinterpret_cast<void *>(std::exchange(toy.next_address, toy.next_address + 2 * size));
    return WEIR_OK;
  };
  table.deallocate = [](void *, int, void *pointer, size_t) {
    toy.segments.erase(reinterpret_cast<uintptr_t>(pointer));
    return WEIR_OK;
  };
  table.copy = [](void *, int, void *stream, void *dst, const void *src,
                  const weir_copy_shape *box) {
    toy.latest_stream = stream;
    for (size_t z = 0; z < box->depth; z++) {
      for (size_t y = 0; y < box->height; y++) {
        memcpy(toy.Resolve(dst) + z * box->dst_slice_pitch + y * box->dst_pitch,
               toy.Resolve(src) + z * box->src_slice_pitch + y * box->src_pitch, box->width);
      }
    }
    return WEIR_OK;
  };
  table.fill = [](void *, int, void *, void *dst, unsigned char value, size_t size) {
    memset(toy.Resolve(dst), value, size);
    return WEIR_OK;
  };
  return table;
}

constexpr int32_t kMps = 13;
constexpr Place kToy0{kMps, 0}, kToy1{kMps, 1};

class OwnBackEnd : public ShimTest {
 protected:
  static void SetUpTestSuite() {
    weir_backend table = ToyTable();
    ASSERT_OK(weir_backend_register(Allocator(), aoti_torch_device_type_mps(), &table, nullptr));
  }
};

TEST_F(OwnBackEnd, HoldsTensorsThatShowInItsStats) {
  Tensor tensor = Empty(kToy1, {1000});
  EXPECT_GE(reinterpret_cast<uintptr_t>(tensor.Data()), Toy::kFirstAddress);
  EXPECT_EQ(tensor.Get(aoti_torch_get_device_type), kMps);
  EXPECT_EQ(tensor.Get(aoti_torch_get_device_index), 1);
  EXPECT_EQ(StatsOf(kToy1).requested_bytes.all.current, 4000);
  EXPECT_PRED2(Holds, ListHandles(), "on toy:1");
  EXPECT_EQ(Empty({kMps, -1}, {}).Get(aoti_torch_get_device_index), 0);
}

TEST_F(OwnBackEnd, CopiesToAndFromEveryOtherKindOfDevice) {
  OnNewStream current;
  CheckRandomCopies({kToy0, kToy1, kCpu, kPinned, kGpu0}, 3, 1000);
}

TEST_F(OwnBackEnd, ItsOwnedAndBorrowedItemsAreRead) {
  Tensor flags = Empty(kToy0, {2}, kBool);
  flags.Write({0, 1});
  EXPECT_FALSE(Reinterpret(flags, {}).Get(aoti_torch_item_bool));
  EXPECT_TRUE(
      Blob(static_cast<char *>(flags.Data()) + 1, kToy0, {}, kBool).Get(aoti_torch_item_bool));
}

TEST_F(OwnBackEnd, ItsStreamsAreMadeCurrentByAGuard) {
  int queue = 0;
  weir_aoti_guard guard = nullptr;
  ASSERT_OK(weir_aoti_create_stream_guard(&queue, kMps, 0, &guard));
  Tensor tensor = Counting(kToy0, {2});
  EXPECT_EQ(toy.latest_stream, &queue);
  ASSERT_OK(weir_aoti_delete_stream_guard(guard));
  EXPECT_EQ(tensor.Read(), (std::vector<double>{0, 1}));
  EXPECT_EQ(toy.latest_stream, nullptr);
}

}  // namespace
