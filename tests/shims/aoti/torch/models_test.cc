// Runs the models of export_models.py, found in $WEIR_MODELS, on the shared libraries.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <memory>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tests/shims/aoti/views.h"
#include "weir/stats.h"

namespace {

struct Record {
  int32_t dtype = 0;
  View view;
  std::vector<char> bytes;
};

struct Step {
  std::vector<Record> inputs, outputs;
};

std::string PathOf(const std::string &file) {
  const char *folder = getenv("WEIR_MODELS");
  if (!folder) throw std::runtime_error("WEIR_MODELS is not set; .ci/suites/aoti runs this test");
  return std::string(folder) + "/" + file;
}

int64_t ReadInteger(std::istream &file) {
  int64_t value = 0;
  file.read(reinterpret_cast<char *>(&value), sizeof value);
  return value;
}

Record ReadRecord(std::istream &file) {
  Record record;
  record.dtype = static_cast<int32_t>(ReadInteger(file));
  record.view.sizes.resize(ReadInteger(file));
  record.view.strides = record.view.sizes;
  record.view.offset = ReadInteger(file);
  for (int64_t &size : record.view.sizes) size = ReadInteger(file);
  for (int64_t &stride : record.view.strides) stride = ReadInteger(file);
  record.bytes.resize(ReadInteger(file));
  file.read(record.bytes.data(), static_cast<std::streamsize>(record.bytes.size()));
  return record;
}

std::vector<Step> ReadSteps(const std::string &name) {
  std::ifstream file;
  file.exceptions(std::ios::failbit);
  file.open(PathOf(name + ".case"), std::ios::binary);
  std::vector<Step> steps(ReadInteger(file));
  for (Step &step : steps) {
    step.inputs.resize(ReadInteger(file));
    step.outputs.resize(ReadInteger(file));
    for (Record &input : step.inputs) input = ReadRecord(file);
    for (Record &output : step.outputs) output = ReadRecord(file);
  }
  return steps;
}

weir_aoti_tensor Borrow(Record &record) {
  const View &view = record.view;
  weir_aoti_tensor tensor = nullptr;
  EXPECT_EQ(0, aoti_torch_create_tensor_from_blob_v2(
                   record.bytes.data(), view.rank(), view.sizes.data(), view.strides.data(),
                   view.offset, record.dtype, WEIR_HOST, -1, &tensor, 0, nullptr, 0));
  return tensor;
}

// The same view of a copy of the bytes that weir owns.
weir_aoti_tensor Own(Record &record) {
  const View &view = record.view;
  auto count =
      static_cast<int64_t>(record.bytes.size() / aoti_torch_dtype_element_size(record.dtype));
  weir_aoti_tensor whole = nullptr;
  weir_aoti_tensor tensor = nullptr;
  void *data = nullptr;
  EXPECT_EQ(0, aoti_torch_empty_strided(1, &count, nullptr, record.dtype, WEIR_HOST, -1, &whole));
  EXPECT_EQ(0, aoti_torch_get_data_ptr(whole, &data));
  memcpy(data, record.bytes.data(), record.bytes.size());
  EXPECT_EQ(0, aoti_torch__reinterpret_tensor(whole, view.rank(), view.sizes.data(),
                                              view.strides.data(), view.offset, &tensor));
  EXPECT_EQ(0, aoti_torch_delete_tensor_object(whole));
  return tensor;
}

void ExpectMatch(weir_aoti_tensor tensor, const Record &eager) {
  int32_t dtype = -1;
  int64_t rank = 0;
  int64_t *sizes = nullptr;
  int64_t *strides = nullptr;
  void *data = nullptr;
  ASSERT_EQ(0, aoti_torch_get_dtype(tensor, &dtype) | aoti_torch_get_dim(tensor, &rank) |
                   aoti_torch_get_sizes(tensor, &sizes) | aoti_torch_get_strides(tensor, &strides) |
                   aoti_torch_get_data_ptr(tensor, &data));
  View view{{sizes, sizes + rank}, {strides, strides + rank}};
  ASSERT_EQ(dtype, eager.dtype);
  ASSERT_EQ(view.sizes, eager.view.sizes);

  size_t item = aoti_torch_dtype_element_size(dtype);
  Dims got = view.Elements();
  Dims wanted = eager.view.Elements();
  for (size_t i = 0; i < got.size(); i++) {
    const void *ours = static_cast<char *>(data) + got[i] * item;
    const void *theirs = eager.bytes.data() + wanted[i] * item;
    if (dtype == aoti_torch_dtype_float32()) {
      float expected = *static_cast<const float *>(theirs);
      ASSERT_NEAR(*static_cast<const float *>(ours), expected, 1e-4 * (1 + std::fabs(expected)));
    } else {
      ASSERT_EQ(0, memcmp(ours, theirs, item));
    }
  }
}

class Model {
 public:
  explicit Model(const std::string &name)
      : steps(ReadSteps(name)), library_(dlopen(PathOf(name + ".so").c_str(), RTLD_NOW)) {
    if (!library_) throw std::runtime_error(dlerror());
    EXPECT_EQ(0, Call("CreateWithDevice", &container_, size_t{1}, "cpu", nullptr));
  }
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model() {
    EXPECT_EQ(0, Call("Delete", container_));
    dlclose(library_);
  }

  // False if the run fails. Otherwise its outputs are checked.
  bool Run(Step &step, weir_aoti_tensor (*wrap)(Record &) = Borrow) {
    std::vector<weir_aoti_tensor> inputs;
    std::vector<weir_aoti_tensor> outputs(step.outputs.size());
    inputs.reserve(step.inputs.size());
    for (Record &input : step.inputs) inputs.push_back(wrap(input));
    if (Call("Run", container_, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
             nullptr, nullptr)) {
      return false;
    }
    for (size_t i = 0; i < outputs.size(); i++) ExpectMatch(outputs[i], step.outputs[i]);
    // A tensor that is returned twice may be one handle.
    for (weir_aoti_tensor output : std::set(outputs.begin(), outputs.end())) {
      EXPECT_EQ(0, aoti_torch_delete_tensor_object(output));
    }
    return true;
  }

  void RunAll(weir_aoti_tensor (*wrap)(Record &) = Borrow) {
    ASSERT_FALSE(steps.empty());
    for (Step &step : steps) ASSERT_TRUE(Run(step, wrap)) << weir_last_error();
  }

  std::vector<Step> steps;

 private:
  template <typename... Arguments>
  int32_t Call(const std::string &name, Arguments... arguments) {
    void *function = dlsym(library_, ("AOTInductorModelContainer" + name).c_str());
    return function ? reinterpret_cast<int32_t (*)(Arguments...)>(function)(arguments...) : -1;
  }

  void *library_;
  void *container_ = nullptr;
};

weir_stats HostStats() {
  weir_allocator *allocator = nullptr;
  weir_device *host = nullptr;
  weir_stats stats = WEIR_STATS_INIT;
  EXPECT_EQ(WEIR_OK, weir_default(&allocator));
  EXPECT_EQ(WEIR_OK, weir_device_get(allocator, WEIR_HOST, 0, &host));
  EXPECT_EQ(WEIR_OK, weir_memory_stats(host, &stats));
  return stats;
}

class Models : public testing::Test {
  void TearDown() override {
    EXPECT_EQ(weir_aoti_count_handles(), 0U);
    EXPECT_EQ(HostStats().allocated_bytes.all.current, 0);
  }
};

class EachModel : public Models, public testing::WithParamInterface<const char *> {};

INSTANTIATE_TEST_SUITE_P(Compiled, EachModel,
                         testing::Values("mlp", "block", "cond", "while", "kvcache", "strided",
                                         "subview", "item", "aliases", "kvcache_planned"),
                         [](const auto &each) { return std::string(each.param); });

TEST_P(EachModel, MatchesEagerOnBorrowedInputs) {
  int64_t before = HostStats().allocation.all.allocated;
  Model(GetParam()).RunAll();
  EXPECT_GT(HostStats().allocation.all.allocated, before) << "its memory should be weir's";
}

TEST_P(EachModel, MatchesEagerOnOwnedInputs) { Model(GetParam()).RunAll(Own); }

TEST_F(Models, AThousandRunsLeaveHandlesAndReservedBytesFlat) {
  for (const char *name : {"block", "mlp", "while", "aliases"}) {
    Model model(name);
    model.RunAll(Own);
    size_t handles = weir_aoti_count_handles();
    weir_stats warm = HostStats();
    for (size_t run = 0; run < 1000; run++) {
      ASSERT_TRUE(model.Run(model.steps[run % model.steps.size()], Own));
    }
    weir_stats after = HostStats();
    EXPECT_EQ(weir_aoti_count_handles(), handles) << name;
    EXPECT_EQ(after.allocated_bytes.all.current, warm.allocated_bytes.all.current) << name;
    EXPECT_EQ(after.reserved_bytes.all.current, warm.reserved_bytes.all.current) << name;
    EXPECT_EQ(after.num_device_alloc, warm.num_device_alloc) << name;
  }
}

TEST_F(Models, OneRunsOnAfterAnotherIsUnloaded) {
  auto first = std::make_unique<Model>("mlp");
  Model second("block");
  first->RunAll();
  second.RunAll();
  first.reset();
  second.RunAll();
}

TEST_F(Models, SeveralRunAtOnce) {
  std::vector<std::thread> threads;
  for (const char *name : {"mlp", "block", "while", "item"}) {
    threads.emplace_back([name] {
      Model model(name);
      for (int pass = 0; pass < 50; pass++) model.RunAll(Own);
    });
  }
  for (std::thread &thread : threads) thread.join();
}

TEST_F(Models, ABadIndexFailsTheRunWhenTheCheckHandlerThrows) {
  weir_aoti_set_check_handler([](const char *, const char *, uint32_t, const char *message) {
    throw std::runtime_error(message);
  });
  Model model("kvcache");
  Step beyond = model.steps[0];
  const int64_t position = 1000;
  memcpy(beyond.inputs[0].bytes.data(), &position, sizeof position);
  EXPECT_FALSE(model.Run(beyond, Own));
  model.RunAll();
  weir_aoti_set_check_handler(nullptr);
}

}  // namespace
