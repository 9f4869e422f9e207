// Copies, clones, zeroing and items: their values, and what they cost in driver calls.
#include <cmath>
#include <cstring>

#include "tests/shims/aoti/fixture.h"
#include "tests/shims/aoti/random_copies.h"

namespace {

using Values = std::vector<double>;
using Copies = ShimTest;
using Conversions = ShimTest;
using Items = ShimTest;

TEST_F(Copies, RandomOnesAreRightOnTheDefaultStreams) {
  CheckRandomCopies({kCpu, kPinned, kGpu0, kGpu1}, 1, 1500);
}

TEST_F(Copies, RandomOnesAreRightOnAStreamOfEachDevice) {
  OnNewStream first(0);
  OnNewStream second(1);
  CheckRandomCopies({kCpu, kPinned, kGpu0, kGpu1}, 2, 1500);
}

TEST_F(Copies, TheHighestRankIsCopied) {
  Dims sizes(WEIR_AOTI_MAX_DIMS, 1);
  sizes[3] = sizes[60] = 2;
  Tensor dst = Empty(kGpu0, sizes);
  ASSERT_OK(aoti_torch_copy_(dst, Counting(kGpu1, sizes, kInt8), 0));
  EXPECT_EQ(dst.Read(), (Values{0, 1, 2, 3}));
}

struct Cost {
  uint64_t copies, waits;
};

Cost CostOf(Place to_place, const View &to, Place from_place, const View &from,
            int32_t from_dtype = kFloat) {
  Tensor dst = Reinterpret(Empty(to_place, {to.Extent()}), to);
  Tensor src = Reinterpret(Counting(from_place, {from.Extent()}, from_dtype), from);
  Cost before{DriverCopies(), HostWaits()};
  EXPECT_OK(aoti_torch_copy_(dst, src, 0));
  Cost cost{DriverCopies() - before.copies, HostWaits() - before.waits};
  Dims expected = from.BroadcastTo(to.sizes).Elements();
  EXPECT_EQ(dst.Read(), Values(expected.begin(), expected.end()));
  return cost;
}

TEST_F(Copies, ViewsThatMergeIntoABoxTakeOneDriverCallAndNoWait) {
  OnNewStream first(0);
  OnNewStream second(1);
  const View dense{{4, 5, 6, 7}, {210, 42, 7, 1}};
  const View permuted{{4, 5, 6, 7}, {1, 168, 4, 24}};
  const std::pair<View, View> cases[] = {
      {dense, dense},
      {permuted, permuted},
      {dense, {{4, 5, 6, 7}, {300, 60, 10, 1}, 3}},  // padded rows
      {{{4, 5, 6, 7}, {400, 80, 10, 1}}, dense},     // padded rows and planes
      {{{1000}, {3}}, {{1000}, {2}}},
      {{{9, 1, 8}, {8, 77, 1}}, {{9, 1, 8}, {8, 5, 1}}},
  };
  for (const auto &[to, from] : cases) {
    SCOPED_TRACE(testing::Message() << to << " from " << from);
    for (Place source : {kGpu0, kGpu1}) {
      Cost cost = CostOf(kGpu0, to, source, from);
      EXPECT_EQ(cost.copies, 1U);
      EXPECT_EQ(cost.waits, 0U);
    }
    EXPECT_EQ(CostOf(kGpu0, to, kCpu, from).copies, 1U);
    EXPECT_EQ(CostOf(kCpu, to, kGpu0, from).copies, 1U);
  }
}

TEST_F(Copies, OthersAreStagedInOneCallEachWay) {
  const View dense{{30, 40}, {40, 1}};
  for (const View &from : {View{{30, 40}, {1, 30}}, View{{40}, {1}}, View{{30, 1}, {1, 1}}, View{},
                           View{{30, 40}, {1, 1}}}) {
    SCOPED_TRACE(testing::Message() << from);
    EXPECT_EQ(CostOf(kGpu0, dense, kGpu0, from).copies, 2U);
    EXPECT_EQ(CostOf(kGpu0, dense, kCpu, from).copies, 1U);
    EXPECT_EQ(CostOf(kCpu, dense, kGpu0, from).copies, 1U);
  }
  EXPECT_EQ(CostOf(kGpu0, dense, kGpu1, dense, kInt32).copies, 2U);
  const View sparse{{6, 6, 6, 6}, {3001, 301, 31, 2}};
  EXPECT_EQ(CostOf(kGpu0, {sparse.sizes, {216, 36, 6, 1}}, kGpu0, sparse).copies, 2U);
  EXPECT_EQ(CostOf(kGpu0, {{3}, {1}}, kGpu0, View{}).copies, 2U) << "never one for each element";
}

TEST_F(Copies, AFewElementsOfALargeTensorAreStagedWithoutTheRest) {
  Tensor large = Empty(kGpu0, {4 << 20});
  Tensor corners = Reinterpret(large, {{2, 2}, {3 << 20, 1 << 19}});
  corners.Write({1, 2, 3, 4});
  ASSERT_OK(weir_reset_peak_memory_stats(DeviceAt(kCpu)));
  EXPECT_EQ(corners.Read(), (Values{1, 2, 3, 4}));
  EXPECT_EQ(StatsOf(kCpu).allocated_bytes.all.peak, 0);
}

TEST_F(Copies, GapsInTheDestinationAreLeftToOtherStreams) {
  Tensor base = Counting(kGpu0, {4, 1000});
  void *other = sim_stream_create(0);
  sim_busy(0, other);
  sim_write(0, other, static_cast<float *>(base.Data()) + 500, 100 * sizeof(float));
  Reinterpret(base, {{4, 2}, {1000, 1}}).Write(Values(8, -1));
  ASSERT_OK(aoti_torch_zero_(Reinterpret(base, {{4, 2}, {1000, 1}, 2})));
  sim_stream_synchronize(0, other);
  sim_stream_destroy(other);
  EXPECT_EQ(Reinterpret(base, {{5}, {1}, 3000}).Read(), (Values{-1, -1, 0, 0, 3004}));
}

TEST_F(Copies, OverlapOnAGpuIsResolvedThereWithNoWait) {
  OnNewStream current;
  Tensor base = Counting(kGpu0, {6});
  uint64_t waits = HostWaits();
  ASSERT_OK(aoti_torch_copy_(Reinterpret(base, {{4}, {1}, 2}), Reinterpret(base, {{4}, {1}}), 0));
  EXPECT_EQ(HostWaits(), waits);
  EXPECT_EQ(base.Read(), (Values{0, 1, 0, 1, 2, 3}));
}

TEST_F(Copies, OntoItselfOrOfNothingMakesNoDriverCall) {
  Tensor tensor = Counting(kGpu0, {2, 3});
  uint64_t copies = DriverCopies();
  EXPECT_OK(aoti_torch_copy_(tensor, tensor, 0));
  EXPECT_OK(aoti_torch_copy_(tensor, Reinterpret(tensor, {{2, 3}, {3, 1}}), 0));
  EXPECT_OK(aoti_torch_copy_(Empty(kGpu0, {0, 3}), Empty(kCpu, {3}), 0));
  EXPECT_EQ(DriverCopies(), copies);
}

TEST_F(Copies, MismatchesAreRefusedAndWriteNothing) {
  Tensor dst = Counting(kCpu, {2, 3});
  EXPECT_REFUSED(aoti_torch_copy_(dst, Empty(kCpu, {3, 2}), 0), "does not match");
  EXPECT_REFUSED(aoti_torch_copy_(dst, Empty(kCpu, {0}), 0), "does not match");
  EXPECT_REFUSED(aoti_torch_copy_(dst, Empty(kCpu, {1, 2, 3}), 0), "rank");
  EXPECT_REFUSED(aoti_torch_copy_(Reinterpret(dst, {{2, 3}, {0, 1}}), dst, 0), "stride 0");
  EXPECT_FAILS(aoti_torch_copy_(dst, Empty(kCpu, {2, 3}, kFloat8), 0), WEIR_AOTI_UNSUPPORTED,
               "cannot convert float8_e5m2 to float32");
  EXPECT_EQ(dst.Read(), (Values{0, 1, 2, 3, 4, 5}));
}

TEST_F(Copies, DtypesThatDoNotConvertStillCopyToThemselves) {
  double pairs[] = {1, 2, 3, 4, 5, 6, 7, 8};
  Values back(8);
  Tensor gpu = Empty(kGpu0, {2, 2}, kComplex128);
  Tensor transposed = Reinterpret(Blob(pairs, kCpu, {4}, kComplex128), {{2, 2}, {1, 2}});
  ASSERT_OK(aoti_torch_copy_(gpu, transposed, 0));
  ASSERT_OK(aoti_torch_copy_(Blob(back.data(), kCpu, {2, 2}, kComplex128), gpu, 0));
  EXPECT_EQ(back, (Values{1, 2, 5, 6, 3, 4, 7, 8}));
  Tensor host = Empty(kCpu, {2, 2}, kComplex128);
  ASSERT_OK(aoti_torch_copy_(host, transposed, 0));
  EXPECT_TRUE(std::equal(back.begin(), back.end(), static_cast<double *>(host.Data())));
}

TEST_F(Copies, AClonePacksInMemoryOrderOrKeepsTheStrides) {
  const std::pair<View, Dims> cases[] = {
      {{{2, 3}, {2, 10}, 5}, {1, 2}},
      {{{2, 1, 3}, {1, 40, 2}}, {1, 40, 2}},
      {{{2, 3, 2}, {1, 0, 4}}, {1, 2, 6}},
      {{{3, 0}, {7, 9}}, {7, 9}},
  };
  for (Place place : {kCpu, kGpu1}) {
    for (const auto &[view, strides] : cases) {
      Tensor source = Reinterpret(Counting(place, {50}), view);
      Tensor packed;
      Tensor kept;
      ASSERT_OK(aoti_torch_clone(source, packed.Out()));
      ASSERT_OK(aoti_torch_clone_preserve_strides(source, kept.Out()));
      ASSERT_OK(aoti_torch_zero_(source));
      Dims places = view.Elements();
      EXPECT_EQ(packed.GetView().strides, strides);
      EXPECT_EQ(kept.GetView().strides, view.strides);
      for (const Tensor *clone : {&packed, &kept}) {
        EXPECT_EQ(clone->Read(), Values(places.begin(), places.end()));
        EXPECT_EQ(clone->GetView().offset, 0);
        EXPECT_EQ(clone->Get(aoti_torch_get_device_index), place.index);
      }
    }
  }
}

TEST_F(Copies, RepeatedStagingLeavesLongLivedMemoryFlat) {
  Tensor src = Reinterpret(Counting(kGpu0, {300 * 200}), {{300, 200}, {1, 300}});
  Tensor dst = Empty(kGpu1, {300, 200}, kHalf);
  Tensor gapped = Reinterpret(dst, {{30, 1000}, {2000, 1}});
  auto run = [&] {
    EXPECT_OK(aoti_torch_copy_(dst, src, 0));
    EXPECT_OK(aoti_torch_zero_(gapped));
  };
  run();
  weir_stats host = StatsOf(kCpu);
  weir_stats gpu = StatsOf(kGpu1);
  for (int i = 0; i < 50; i++) run();
  for (auto [place, warm] : {std::pair{kCpu, host}, {kGpu1, gpu}}) {
    weir_stats after = StatsOf(place);
    EXPECT_GT(after.allocation.all.allocated, warm.allocation.all.allocated);
    EXPECT_EQ(after.allocated_bytes.all.current, warm.allocated_bytes.all.current);
    EXPECT_EQ(after.reserved_bytes.all.current, warm.reserved_bytes.all.current);
    EXPECT_EQ(after.num_device_alloc, warm.num_device_alloc);
  }
}

template <typename To, typename From>
To Convert(int32_t to, int32_t from, From value) {
  char unaligned[1 + sizeof(From)];
  memcpy(unaligned + 1, &value, sizeof value);
  To result{};
  EXPECT_OK(aoti_torch_copy_(Blob(&result, kCpu, {}, to), Blob(unaligned + 1, kCpu, {}, from), 0));
  return result;
}

TEST_F(Conversions, HalvesRoundToEvenAndKeepTheirSpecialValues) {
  const std::pair<float, uint16_t> cases[] = {
      {1, 0x3c00},     {-0.0F, 0x8000}, {1 + 0x1p-11F, 0x3c00}, {1 + 0x3p-11F, 0x3c02},
      {65519, 0x7bff}, {65520, 0x7c00}, {-1e9F, 0xfc00},        {0x1p-25F, 0},
      {0x1.1p-25F, 1}, {0x3p-25F, 2},   {0x1.ffep-15F, 0x400},  {NAN, 0x7e00},
  };
  for (auto [value, bits] : cases)
    EXPECT_EQ(Convert<uint16_t>(kHalf, kFloat, value), bits) << value;
  EXPECT_EQ(Convert<uint16_t>(kBfloat, kFloat, 1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(Convert<uint16_t>(kBfloat, kFloat, 1 + 0x3p-8F), 0x3f82);
  EXPECT_EQ(Convert<uint16_t>(kBfloat, kUint32, UINT32_MAX), 0x4f80);
  EXPECT_EQ(Convert<uint16_t>(kBfloat, kFloat, NAN), 0x7fc0);
  EXPECT_EQ(Convert<float>(kFloat, kHalf, uint16_t{0x8001}), -0x1p-24F);
  EXPECT_EQ(Convert<float>(kFloat, kHalf, uint16_t{0x7c00}), INFINITY);
  EXPECT_TRUE(std::isnan(Convert<float>(kFloat, kHalf, uint16_t{0x7c01})));
}

TEST_F(Conversions, IntegersWrapFloatsTruncateAndNothingIsRoundedTwice) {
  EXPECT_EQ(Convert<int8_t>(kInt8, kInt32, 0x1ff), -1);
  EXPECT_EQ(Convert<uint64_t>(kUint64, kInt8, int8_t{-1}), UINT64_MAX);
  EXPECT_EQ(Convert<int64_t>(kInt64, kUint64, UINT64_MAX - 1), -2);
  EXPECT_EQ(Convert<int32_t>(kInt32, kFloat, -2.9F), -2);
  EXPECT_EQ(Convert<uint8_t>(kUint8, kDouble, -1.0), 255);
  EXPECT_EQ(Convert<uint64_t>(kUint64, kDouble, 0x1.8p63), uint64_t{3} << 62);
  EXPECT_EQ(Convert<int64_t>(kInt64, kFloat, NAN), INT64_MIN);
  EXPECT_EQ(Convert<float>(kFloat, kInt64, (int64_t{1} << 60) + (int64_t{1} << 36) + 1),
            0x1.000002p60F);
  EXPECT_EQ(Convert<uint8_t>(kBool, kInt32, 256), 1);
  EXPECT_EQ(Convert<uint8_t>(kBool, kDouble, 1e-300), 1);
  EXPECT_EQ(Convert<uint8_t>(kBool, kFloat, -0.0F), 0);
  EXPECT_EQ(Convert<int32_t>(kInt32, kBool, uint8_t{7}), 1);
}

template <typename T>
Tensor Scalar(weir_aoti_error (*wrap)(T, weir_aoti_tensor *), std::common_type_t<T> value) {
  Tensor made;
  EXPECT_OK(wrap(value, made.Out()));
  EXPECT_EQ(made.Get(aoti_torch_get_dim), 0);
  return made;
}

TEST_F(Items, EveryScalarComesBackAsItWent) {
#define ROUND_TRIP(name, value) \
  EXPECT_EQ(Scalar(aoti_torch_scalar_to_tensor_##name, value).Get(aoti_torch_item_##name), value)
  ROUND_TRIP(bool, true);
  ROUND_TRIP(int8, INT8_MIN);
  ROUND_TRIP(int16, INT16_MIN);
  ROUND_TRIP(int32, INT32_MIN);
  ROUND_TRIP(int64, INT64_MAX);
  ROUND_TRIP(uint8, UINT8_MAX);
  ROUND_TRIP(uint16, UINT16_MAX);
  ROUND_TRIP(uint32, UINT32_MAX);
  ROUND_TRIP(uint64, UINT64_MAX);
  ROUND_TRIP(float32, -INFINITY);
  ROUND_TRIP(float64, 1e300);
#undef ROUND_TRIP
  Tensor narrow = Scalar(aoti_torch_scalar_to_tensor_complex64, {1, -2});
  Tensor wide = Scalar(aoti_torch_scalar_to_tensor_complex128, {3, 0});
  EXPECT_EQ(narrow.Get(aoti_torch_item_complex64).imaginary, -2);
  EXPECT_EQ(wide.Get(aoti_torch_item_complex64).real, 3);
  EXPECT_EQ(wide.Get(aoti_torch_item_int8), 3);
  uint16_t halves[] = {0x3c00, 0x4000};
  EXPECT_EQ(
      Blob(halves, kCpu, {}, aoti_torch_dtype_complex32()).Get(aoti_torch_item_complex64).imaginary,
      2);
  float real = 0;
  EXPECT_REFUSED(aoti_torch_item_float32(narrow, &real), "complex");
}

TEST_F(Items, AValueIsConvertedIfItFits) {
  auto real = [](double value) { return Scalar(aoti_torch_scalar_to_tensor_float64, value); };
  auto integer = [](int64_t value) { return Scalar(aoti_torch_scalar_to_tensor_int64, value); };
  EXPECT_EQ(real(-2.5).Get(aoti_torch_item_int8), -2);
  EXPECT_EQ(real(1).Get(aoti_torch_item_float16), 0x3c00);
  EXPECT_EQ(integer(1).Get(aoti_torch_item_bfloat16), 0x3f80);
  EXPECT_EQ(integer(127).Get(aoti_torch_item_int8), 127);
  EXPECT_EQ(integer(5).Get(aoti_torch_item_complex64).imaginary, 0);

  int8_t small = 0;
  int64_t large = 0;
  uint16_t bits = 0;
  EXPECT_REFUSED(aoti_torch_item_int8(integer(128), &small), "128 does not fit in int8");
  EXPECT_REFUSED(aoti_torch_item_int8(integer(-129), &small), "does not fit");
  EXPECT_REFUSED(aoti_torch_item_uint16(integer(-1), &bits), "does not fit");
  EXPECT_REFUSED(aoti_torch_item_float16(real(70000), &bits), "does not fit");
  EXPECT_REFUSED(aoti_torch_item_int64(real(0x1p63), &large), "does not fit");
  EXPECT_REFUSED(aoti_torch_item_int64(real(NAN), &large), "does not fit");
  EXPECT_REFUSED(
      aoti_torch_item_int64(Scalar(aoti_torch_scalar_to_tensor_uint64, uint64_t{1} << 63), &large),
      "does not fit");
  EXPECT_FAILS(aoti_torch_item_int8(Empty(kCpu, {}, kFloat8), &small), WEIR_AOTI_UNSUPPORTED,
               "cannot convert");
}

TEST_F(Items, ThereMustBeOneElementAndForItemBoolABool) {
  bool flag = false;
  EXPECT_REFUSED(aoti_torch_item_bool(Empty(kCpu, {2}, kBool), &flag), "2 elements");
  EXPECT_REFUSED(aoti_torch_item_bool(Empty(kCpu, {0}, kBool), &flag), "0 elements");
  EXPECT_REFUSED(aoti_torch_item_bool(Empty(kCpu, {1}, kInt32), &flag), "int32, not bool");
  EXPECT_EQ(Reinterpret(Counting(kGpu1, {9}), {{1, 1}, {3, 1}, 7}).Get(aoti_torch_item_int32), 7);
}

}  // namespace
