#include "tests/shims/aoti/random_copies.h"

namespace {

// A flat tensor of small numbers, and what it should hold.
struct Modelled {
  Modelled(Random &random, const std::vector<Place> &places, int64_t count) : values(count) {
    dtype = random.OneIn(3) ? random.Dtype() : kFloat;
    for (double &value : values)
      value = static_cast<double>(random.Below(dtype == kBool ? 2 : 128));
    tensor = Empty(places[random.Below(std::size(places))], {count}, dtype);
    tensor.Write(values);
  }

  std::vector<double> At(const View &view) const {
    std::vector<double> picked;
    for (int64_t place : view.Elements()) picked.push_back(values[place]);
    return picked;
  }

  std::vector<double> values;
  int32_t dtype;
  Tensor tensor;
};

void CheckOne(Random &random, const std::vector<Place> &places) {
  View to = random.Distinct(random.Sizes());
  View from = random.Any(random.Narrow(to.sizes));
  SCOPED_TRACE(testing::Message() << to << " from " << from);
  int64_t count = std::max(to.Extent(), from.Extent());
  Modelled dst(random, places, count);
  Modelled other(random, places, count);
  Modelled &src = random.OneIn(4) ? dst : other;

  std::vector<double> moved = src.At(from.BroadcastTo(to.sizes));
  Dims targets = to.Elements();
  for (size_t i = 0; i < targets.size(); i++) {
    dst.values[targets[i]] = dst.dtype == kBool ? moved[i] != 0 : moved[i];
  }
  uint64_t copies = DriverCopies();
  ASSERT_OK(aoti_torch_copy_(Reinterpret(dst.tensor, to), Reinterpret(src.tensor, from),
                             random.OneIn(2)));
  if (&src != &dst) {  // one call may fetch the source, and each other moves several elements
    EXPECT_LE(DriverCopies() - copies, 1 + std::max<size_t>(1, targets.size() / 2));
  }
  ASSERT_EQ(dst.tensor.Read(), dst.values);

  Tensor clone;
  auto *make = random.OneIn(2) ? aoti_torch_clone : aoti_torch_clone_preserve_strides;
  ASSERT_OK(make(Reinterpret(src.tensor, from), clone.Out()));
  ASSERT_OK(aoti_torch_zero_(Reinterpret(src.tensor, from)));
  ASSERT_EQ(clone.Read(), src.At(from));
  for (int64_t place : from.Elements()) src.values[place] = 0;
  ASSERT_EQ(src.tensor.Read(), src.values);
}

}  // namespace

void CheckRandomCopies(const std::vector<Place> &places, uint64_t seed, int count) {
  Random random(seed);
  for (int round = 0; round < count && !testing::Test::HasFailure(); round++) {
    SCOPED_TRACE(round);
    CheckOne(random, places);
    EXPECT_EQ(sim_violations(), 0U) << sim_first_violation();
  }
}
