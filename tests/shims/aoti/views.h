// Dtypes, and shapes and strides: worked out the slow and obvious way, and seeded random ones.
#ifndef WEIR_TESTS_SHIMS_AOTI_VIEWS_H
#define WEIR_TESTS_SHIMS_AOTI_VIEWS_H

#include <cstdint>
#include <ostream>
#include <random>
#include <vector>

#include "weir/aoti.h"

constexpr int32_t kUint8 = 0, kInt8 = 1, kInt16 = 2, kInt32 = 3, kInt64 = 4, kBool = 11;
constexpr int32_t kUint16 = 27, kUint32 = 28, kUint64 = 29;
constexpr int32_t kHalf = 5, kFloat = 6, kDouble = 7, kBfloat = 15, kComplex128 = 10, kFloat8 = 23;

using Dims = std::vector<int64_t>;

struct View {
  Dims sizes, strides;
  int64_t offset = 0;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  // Where each element is in the storage, in row-major order.
  Dims Elements() const;
  // How many elements of storage it needs.
  int64_t Extent() const;
  View BroadcastTo(const Dims &wider) const;
};

std::ostream &operator<<(std::ostream &out, const View &view);

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  uint64_t Bits() { return engine_(); }

  // One of those that convert to each other.
  int32_t Dtype();
  // Up to 7 dimensions and a few hundred elements; now and then none.
  Dims Sizes();
  // Sizes that broadcast to these.
  Dims Narrow(Dims sizes);
  // Permuted and with gaps, but no two elements in one place.
  View Distinct(const Dims &sizes);
  // Those, and also zero and overlapping strides.
  View Any(const Dims &sizes);

 private:
  std::mt19937_64 engine_;
};

#endif
