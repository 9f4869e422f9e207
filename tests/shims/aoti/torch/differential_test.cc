// Makes the same seeded calls on $WEIR_SHIMS and on $WEIR_LIBTORCH, and compares all that they say.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <sstream>
#include <stdexcept>

#include "bench/aoti/library.h"
#include "tests/shims/aoti/views.h"

namespace {

bool IsReal(int32_t dtype) { return (dtype >= kHalf && dtype <= kDouble) || dtype == kBfloat; }

shim_library Open(const char *variable) {
  const char *path = getenv(variable);
  if (!path) throw std::runtime_error(std::string(variable) + " is not set; see .ci/suites/aoti");
  return shim_library_open(path);
}

// One library's pass through a script, and the transcript of what it answered.
class Pass {
 public:
  Pass(shim_library shims, uint64_t seed) : library(shims), random(seed) {}
  Pass(const Pass &) = delete;
  Pass &operator=(const Pass &) = delete;
  ~Pass() {
    for (weir_aoti_tensor tensor : made_) EXPECT_EQ(0, SHIM(library, delete_tensor_object)(tensor));
  }

  // Where the next handle goes. It is deleted with the pass.
  weir_aoti_tensor *Next() { return &made_.emplace_back(); }
  weir_aoti_tensor Made(weir_aoti_error error) {
    if (error) throw std::runtime_error("a valid call failed after:\n" + said.str());
    return made_.back();
  }

  weir_aoti_tensor Empty(const View &view, int32_t dtype) {
    return Made(SHIM(library, empty_strided)(view.rank(), view.sizes.data(), view.strides.data(),
                                             dtype, WEIR_HOST, -1, Next()));
  }

  weir_aoti_tensor Reinterpret(weir_aoti_tensor base, const View &view) {
    return Made(SHIM(library, _reinterpret_tensor)(base, view.rank(), view.sizes.data(),
                                                   view.strides.data(), view.offset, Next()));
  }

  // Random bits; or, if `tame`, numbers that every dtype can hold.
  weir_aoti_tensor Filled(int64_t count, int32_t dtype, bool tame = false) {
    weir_aoti_tensor tensor = Empty({{count}, {1}}, dtype);
    if (tame) {
      weir_aoti_tensor numbers = Empty({{count}, {1}}, kDouble);
      auto *values = reinterpret_cast<double *>(Data(numbers));
      for (int64_t i = 0; i < count; i++) values[i] = static_cast<double>(random.Below(500)) / 4;
      Copy(tensor, numbers);
      return tensor;
    }
    size_t item = SHIM(library, dtype_element_size)(dtype);
    for (int64_t i = 0; i < count; i++) {
      uint64_t bits = dtype == kBool ? random.Below(2) : random.Bits();
      if (!IsReal(dtype)) bits >>= random.OneIn(2) ? random.Below(64) : 0;
      memcpy(Data(tensor) + i * item, &bits, item);
    }
    return tensor;
  }

  void Copy(weir_aoti_tensor dst, weir_aoti_tensor src) {
    said << "copy_ " << (SHIM(library, copy_)(dst, src, 0) != 0) << "\n";
  }

  char *Data(weir_aoti_tensor tensor) {
    return static_cast<char *>(Get(SHIM(library, get_data_ptr), tensor));
  }

  View ViewOf(weir_aoti_tensor tensor) {
    int64_t rank = Get(SHIM(library, get_dim), tensor);
    int64_t *sizes = Get(SHIM(library, get_sizes), tensor);
    int64_t *strides = Get(SHIM(library, get_strides), tensor);
    return {{sizes, sizes + rank},
            {strides, strides + rank},
            Get(SHIM(library, get_storage_offset), tensor)};
  }

  void Describe(const char *what, weir_aoti_tensor tensor) {
    View view = ViewOf(tensor);
    said << what << " " << view << " numel " << Get(SHIM(library, get_numel), tensor) << " dtype "
         << Get(SHIM(library, get_dtype), tensor) << " device "
         << Get(SHIM(library, get_device_type), tensor) << ":"
         << Get(SHIM(library, get_device_index), tensor) << " layout "
         << Get(SHIM(library, get_layout), tensor) << " contiguous "
         << Get(SHIM(library, is_contiguous), tensor) << " storage "
         << Get(SHIM(library, get_storage_size), tensor) << " "
         << Get(SHIM(library, get_storage_numel), tensor) << " null " << !Data(tensor);
    for (int64_t dim = -view.rank(); dim < 0; dim++) {
      int64_t size = -1;
      int64_t stride = -1;
      said << " " << SHIM(library, get_size)(tensor, dim, &size)
           << SHIM(library, get_stride)(tensor, dim, &stride) << ":" << size << ":" << stride;
    }
    said << "\n";
  }

  void Dump(weir_aoti_tensor tensor) {
    int32_t dtype = Get(SHIM(library, get_dtype), tensor);
    size_t item = SHIM(library, dtype_element_size)(dtype);
    View view = ViewOf(tensor);
    const char *data = Data(tensor);
    for (int64_t place : view.Elements()) {
      uint64_t bits = 0;
      memcpy(&bits, data + (place - view.offset) * item, item);
      Say(bits, dtype);
    }
  }

  // libtorch's own NaN payloads differ between its vector and scalar loops.
  void Say(uint64_t bits, int32_t dtype) {
    uint64_t infinity = dtype == kHalf     ? 0x7c00
                        : dtype == kBfloat ? 0x7f80
                        : dtype == kFloat  ? 0x7f800000
                                           : 0x7ff0000000000000;
    bool nan = IsReal(dtype) && (bits & (infinity | (infinity - 1))) > infinity;
    said << (nan ? "nan" : std::to_string(bits)) << "\n";
  }

  template <typename T>
  T Get(weir_aoti_error (*getter)(weir_aoti_tensor, T *), weir_aoti_tensor tensor) {
    T value{};
    EXPECT_EQ(0, getter(tensor, &value));
    return value;
  }

  shim_library library;
  Random random;
  std::ostringstream said;

 private:
  std::vector<weir_aoti_tensor> made_;
};

void ExpectAgreement(uint64_t seeds, const std::function<void(Pass &)> &script) {
  static const shim_library weir = Open("WEIR_SHIMS");
  static const shim_library libtorch = Open("WEIR_LIBTORCH");
  ASSERT_NE(SHIM(weir, copy_), SHIM(libtorch, copy_));
  for (uint64_t seed = 0; seed < seeds; seed++) {
    Pass ours(weir, seed);
    Pass theirs(libtorch, seed);
    script(ours);
    script(theirs);
    ASSERT_FALSE(ours.said.str().empty());
    ASSERT_EQ(ours.said.str(), theirs.said.str()) << "seed " << seed;
  }
}

TEST(AgreesWithLibtorch, OnConstants) {
  ExpectAgreement(1, [](Pass &pass) {
    auto constant = [&](const std::string &name) {
      auto *symbol = shim_library_symbol(pass.library, ("aoti_torch_" + name).c_str());
      int32_t value = reinterpret_cast<int32_t (*)()>(symbol)();
      pass.said << name << " " << value << "\n";
      return value;
    };
    std::istringstream dtypes(
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
        "complex32 complex64 complex128 float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz "
        "float8_e8m0fnu float4_e2m1fn_x2");
    for (std::string name; dtypes >> name;) {
      pass.said << SHIM(pass.library, dtype_element_size)(constant("dtype_" + name)) << "\n";
    }
    for (const char *name : {"cpu", "cuda", "xpu", "mps", "meta", "mtia", "privateuse1"}) {
      constant(std::string("device_type_") + name);
    }
    for (const char *name :
         {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"}) {
      constant(std::string("memory_format_") + name);
    }
    constant("layout_strided");
  });
}

TEST(AgreesWithLibtorch, OnNewAndBorrowedTensors) {
  ExpectAgreement(5000, [](Pass &pass) {
    View view = pass.random.Any(pass.random.Sizes());
    int32_t dtype = pass.random.Dtype();
    pass.Describe("empty", pass.Empty(view, dtype));

    if (view.Extent() == 0) view.offset = 0;
    char *data = pass.Data(pass.Filled(view.Extent() + 1, dtype));
    weir_aoti_tensor blob = pass.Made(SHIM(pass.library, create_tensor_from_blob_v2)(
        data, view.rank(), view.sizes.data(), view.strides.data(), view.offset, dtype, WEIR_HOST,
        -1, pass.Next(), 0, nullptr, 0));
    pass.Describe("blob", blob);
    pass.Dump(blob);
  });
}

TEST(AgreesWithLibtorch, OnViewsOfViews) {
  ExpectAgreement(5000, [](Pass &pass) {
    View first = pass.random.Any(pass.random.Sizes());
    View second = pass.random.Any(pass.random.Sizes());
    View third = pass.random.Any(second.sizes);
    int64_t room = 32 + first.Extent() + second.Extent() + third.Extent();
    weir_aoti_tensor base = pass.Filled(room, pass.random.Dtype());
    weir_aoti_tensor view = pass.Reinterpret(base, first);
    second.offset -= pass.random.Below(first.offset + 1);
    weir_aoti_tensor nested = pass.Reinterpret(view, second);
    weir_aoti_tensor strided = pass.Made(SHIM(pass.library, as_strided)(
        nested, third.sizes.data(), third.strides.data(), pass.Next()));
    weir_aoti_tensor same = pass.Made(SHIM(pass.library, assign_tensors_out)(view, pass.Next()));
    weir_aoti_tensor assigned =
        pass.Made(SHIM(pass.library, new_uninitialized_tensor)(pass.Next()));
    pass.said << pass.Get(SHIM(pass.library, is_defined), assigned)
              << SHIM(pass.library, assign_tensors)(nested, assigned);
    for (weir_aoti_tensor each : {view, nested, strided, same, assigned}) {
      pass.Describe("view", each);
      pass.Dump(each);
    }
  });
}

TEST(AgreesWithLibtorch, OnViewsIntoAPool) {
  ExpectAgreement(2000, [](Pass &pass) {
    View view = pass.random.Any(pass.random.Sizes());
    int32_t dtype = pass.random.Dtype();
    auto item = static_cast<int64_t>(SHIM(pass.library, dtype_element_size)(dtype));
    weir_aoti_tensor pool = pass.Filled((view.Extent() + view.offset + 1) * item, kUint8);
    weir_aoti_tensor part = pass.Made(
        SHIM(pass.library, _alloc_from_pool)(pool, view.offset * item, dtype, view.rank(),
                                             view.sizes.data(), view.strides.data(), pass.Next()));
    pass.Describe("part", part);
    pass.Dump(part);
  });
}

TEST(AgreesWithLibtorch, OnClonesAndZeroing) {
  ExpectAgreement(10000, [](Pass &pass) {
    View view = pass.random.Any(pass.random.Sizes());
    weir_aoti_tensor base = pass.Filled(view.Extent() + view.offset, pass.random.Dtype());
    weir_aoti_tensor source = pass.Reinterpret(base, view);
    weir_aoti_tensor packed = pass.Made(SHIM(pass.library, clone)(source, pass.Next()));
    weir_aoti_tensor kept =
        pass.Made(SHIM(pass.library, clone_preserve_strides)(source, pass.Next()));
    pass.said << "zero_ " << SHIM(pass.library, zero_)(source) << "\n";
    for (weir_aoti_tensor each : {packed, kept, base}) {
      pass.Describe("clone", each);
      pass.Dump(each);
    }
  });
}

TEST(AgreesWithLibtorch, OnCopiesThatBroadcastAndConvert) {
  ExpectAgreement(20000, [](Pass &pass) {
    View to = pass.random.Distinct(pass.random.Sizes());
    View from = pass.random.Any(pass.random.Narrow(to.sizes));
    int32_t to_dtype = pass.random.Dtype();
    int32_t from_dtype = pass.random.OneIn(4) ? to_dtype : pass.random.Dtype();
    // C++ leaves a float that its integer cannot hold undefined.
    bool tame = IsReal(from_dtype) && !IsReal(to_dtype) && to_dtype != kBool;
    weir_aoti_tensor dst = pass.Filled(to.Extent() + to.offset, to_dtype);
    weir_aoti_tensor src = pass.Filled(from.Extent() + from.offset, from_dtype, tame);
    pass.said << to << " of " << to_dtype << " from " << from << " of " << from_dtype << "\n";
    pass.Copy(pass.Reinterpret(dst, to), pass.Reinterpret(src, from));
    pass.Dump(dst);
  });
}

TEST(AgreesWithLibtorch, OnEvery16BitFloatAndTheTiesBetweenThem) {
  for (int32_t dtype : {kHalf, kBfloat}) {
    ExpectAgreement(1, [dtype](Pass &pass) {
      constexpr int64_t kCount = 1 << 16;
      weir_aoti_tensor narrow = pass.Empty({{kCount}, {1}}, dtype);
      weir_aoti_tensor exact = pass.Empty({{kCount}, {1}}, kFloat);
      weir_aoti_tensor between = pass.Empty({{kCount}, {1}}, kFloat);
      auto *bits = reinterpret_cast<uint16_t *>(pass.Data(narrow));
      for (int64_t i = 0; i < kCount; i++) bits[i] = static_cast<uint16_t>(i);
      pass.Copy(exact, narrow);
      pass.Dump(exact);

      auto *values = reinterpret_cast<float *>(pass.Data(exact));
      auto *ties = reinterpret_cast<float *>(pass.Data(between));
      for (float toward : {-INFINITY, 0.0F, INFINITY}) {
        for (int64_t i = 0; i < kCount; i++) {
          float tie = values[i] / 2 + values[(i + 1) % kCount] / 2;
          ties[i] = toward == 0 ? tie : std::nextafter(tie, toward);
        }
        pass.Copy(narrow, between);
        pass.Dump(narrow);
      }
    });
  }
}

TEST(AgreesWithLibtorch, OnWhichItemsFit) {
  ExpectAgreement(4000, [](Pass &pass) {
    const std::vector<std::pair<const char *, int32_t>> items = {
        {"int8", kInt8},    {"int16", kInt16},     {"int32", kInt32},   {"int64", kInt64},
        {"float16", kHalf}, {"bfloat16", kBfloat}, {"float32", kFloat}, {"float64", kDouble},
        {"uint8", kUint8},  {"uint16", kUint16},   {"uint32", kUint32}, {"uint64", kUint64}};
    const auto &[name, wanted] = items[pass.random.Below(std::size(items))];
    // libtorch lets a negative integer wrap into an unsigned one, where weir refuses it.
    bool tame = name[0] == 'u' || pass.random.OneIn(4);
    int32_t dtype = pass.random.Dtype();
    weir_aoti_tensor tensor = pass.Filled(1, dtype, tame);
    auto *item = reinterpret_cast<weir_aoti_error (*)(weir_aoti_tensor, void *)>(
        shim_library_symbol(pass.library, (std::string("aoti_torch_item_") + name).c_str()));
    uint64_t bits = 0;
    pass.Dump(tensor);
    pass.said << "of " << dtype << " as " << name << " " << (item(tensor, &bits) != 0) << "\n";
    pass.Say(bits, wanted);
  });
}

}  // namespace
