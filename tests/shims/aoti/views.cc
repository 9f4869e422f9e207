#include "tests/shims/aoti/views.h"

#include <algorithm>
#include <numeric>

Dims View::Elements() const {
  Dims places = {offset};
  for (size_t dim = 0; dim < sizes.size(); dim++) {
    Dims longer;
    for (int64_t place : places) {
      for (int64_t i = 0; i < sizes[dim]; i++) longer.push_back(place + i * strides[dim]);
    }
    places = longer;
  }
  return places;
}

int64_t View::Extent() const {
  Dims places = Elements();
  return places.empty() ? 0 : *std::max_element(places.begin(), places.end()) + 1;
}

View View::BroadcastTo(const Dims &wider) const {
  View result{wider, Dims(wider.size()), offset};
  for (size_t dim = 0; dim < sizes.size(); dim++) {
    if (sizes[dim] != 1) result.strides[dim + wider.size() - sizes.size()] = strides[dim];
  }
  return result;
}

std::ostream &operator<<(std::ostream &out, const View &view) {
  out << "[";
  for (size_t dim = 0; dim < view.sizes.size(); dim++) {
    out << (dim ? ", " : "") << view.sizes[dim] << " by " << view.strides[dim];
  }
  return out << "] at " << view.offset;
}

int32_t Random::Dtype() {
  const int32_t dtypes[] = {kUint8,  kInt8, kInt16,  kInt32,  kInt64,  kHalf,  kFloat,
                            kDouble, kBool, kBfloat, kUint16, kUint32, kUint64};
  return dtypes[Below(std::size(dtypes))];
}

Dims Random::Sizes() {
  Dims sizes(Below(8));
  for (int64_t &size : sizes) size = OneIn(60) ? 0 : 1 + Below(sizes.size() > 4 ? 3 : 6);
  return sizes;
}

Dims Random::Narrow(Dims sizes) {
  if (!OneIn(3)) return sizes;
  while (!sizes.empty() && OneIn(3)) sizes.erase(sizes.begin());
  for (int64_t &size : sizes) size = OneIn(3) ? 1 : size;
  return sizes;
}

View Random::Distinct(const Dims &sizes) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (OneIn(2)) std::shuffle(order.begin(), order.end(), engine_);
  bool gaps = OneIn(2);
  View view{sizes, sizes, OneIn(2) ? Below(9) : 0};
  int64_t stride = 1;
  for (size_t dim : order) {
    if (gaps && OneIn(3)) stride = OneIn(2) ? 2 * stride : stride + 1;
    view.strides[dim] = sizes[dim] == 1 && OneIn(2) ? Below(50) : stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return view;
}

View Random::Any(const Dims &sizes) {
  View view = Distinct(sizes);
  if (!OneIn(3)) return view;
  for (int64_t &stride : view.strides) stride = OneIn(2) ? Below(4) : stride;
  return view;
}
