#include "tests/shims/aoti/fixture.h"

#include <cstring>
#include <numeric>

#include "weir/options.h"

testing::AssertionResult FailedWith(weir_aoti_error error, weir_aoti_error code,
                                    const char *words) {
  if (error == code && strstr(weir_last_error(), words)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "gave " << error << ": " << weir_last_error();
}

Tensor &Tensor::operator=(Tensor &&other) noexcept {
  *Out() = other.Release();
  return *this;
}

weir_aoti_tensor *Tensor::Out() {
  Delete();
  return &handle_;
}

void Tensor::Delete() { EXPECT_OK(aoti_torch_delete_tensor_object(Release())); }

View Tensor::GetView() const {
  int64_t rank = Get(aoti_torch_get_dim);
  int64_t *sizes = Get(aoti_torch_get_sizes);
  int64_t *strides = Get(aoti_torch_get_strides);
  return {{sizes, sizes + rank}, {strides, strides + rank}, Get(aoti_torch_get_storage_offset)};
}

std::vector<double> Tensor::Read() const {
  std::vector<double> values(Get(aoti_torch_get_numel));
  EXPECT_OK(aoti_torch_copy_(Blob(values.data(), kCpu, GetView().sizes, kDouble), handle_, 0));
  return values;
}

void Tensor::Write(std::vector<double> values) const {
  ASSERT_EQ(static_cast<int64_t>(values.size()), Get(aoti_torch_get_numel));
  EXPECT_OK(aoti_torch_copy_(handle_, Blob(values.data(), kCpu, GetView().sizes, kDouble), 0));
}

Tensor Empty(Place place, const Dims &sizes, int32_t dtype, const Dims &strides) {
  bool pinned = place.type == WEIR_PINNED;
  auto *make = pinned ? aoti_torch_empty_strided_pinned : aoti_torch_empty_strided;
  Tensor made;
  EXPECT_OK(make(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(), dtype,
                 pinned ? WEIR_HOST : place.type, place.index, made.Out()));
  return made;
}

Tensor Blob(void *data, Place place, const Dims &sizes, int32_t dtype) {
  Tensor made;
  EXPECT_OK(aoti_torch_create_tensor_from_blob_v2(data, static_cast<int64_t>(sizes.size()),
                                                  sizes.data(), nullptr, 0, dtype, place.type,
                                                  place.index, made.Out(), 0, nullptr, 0));
  return made;
}

Tensor Reinterpret(const Tensor &base, const View &view) {
  Tensor made;
  EXPECT_OK(aoti_torch__reinterpret_tensor(base, view.rank(), view.sizes.data(),
                                           view.strides.data(), view.offset, made.Out()));
  return made;
}

Tensor Counting(Place place, const Dims &sizes, int32_t dtype) {
  Tensor made = Empty(place, sizes, dtype);
  std::vector<double> values(made.Get(aoti_torch_get_numel));
  std::iota(values.begin(), values.end(), 0);
  made.Write(values);
  return made;
}

StreamGuard::StreamGuard(int device, void *stream) {
  EXPECT_OK(aoti_torch_create_cuda_stream_guard(stream, device, &handle_));
}

StreamGuard::~StreamGuard() { EXPECT_OK(aoti_torch_delete_cuda_stream_guard(handle_)); }

OnNewStream::OnNewStream(int device) : stream(sim_stream_create(device)) {
  EXPECT_OK(aoti_torch_create_cuda_stream_guard(stream, device, &handle_));
}

OnNewStream::~OnNewStream() {
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(handle_));
  sim_stream_destroy(stream);
}

weir_allocator *Allocator() {
  static weir_allocator *const allocator = [] {
    sim_config config = sim_defaults();
    config.devices = 2;
    config.capacity = size_t{1} << 30;
    config.real_memory = true;
    config.pace = SIM_WHEN_TOLD;
    sim_reset(&config);

    weir_options options;
    weir_allocator *created = nullptr;
    EXPECT_OK(weir_options_init(&options));
    options.cuda_entry = sim_entry();
    EXPECT_OK(weir_default_create(&options));
    EXPECT_OK(weir_default(&created));
    return created;
  }();
  return allocator;
}

weir_device *DeviceAt(Place place) {
  weir_device *device = nullptr;
  EXPECT_OK(weir_device_get(Allocator(), place.type, std::max(place.index, 0), &device));
  return device;
}

weir_stats StatsOf(Place place) {
  weir_stats stats = WEIR_STATS_INIT;
  EXPECT_OK(weir_memory_stats(DeviceAt(place), &stats));
  return stats;
}

int64_t LiveBlocks(Place place) { return StatsOf(place).allocation.all.current; }

std::string ListHandles() {
  std::string text(weir_aoti_list_handles(nullptr, 0), '?');
  weir_aoti_list_handles(text.data(), text.size() + 1);
  return text;
}

uint64_t DriverCopies() {
  uint64_t copies = 0;
  for (const char *entry : {"cuMemcpyAsync", "cuMemcpy2DAsync", "cuMemcpy3DAsync",
                            "cuMemcpyPeerAsync", "cuMemcpy3DPeerAsync"}) {
    copies += sim_calls(entry);
  }
  return copies;
}

uint64_t HostWaits() {
  return sim_calls("cuStreamSynchronize") + sim_calls("cuEventSynchronize") +
         sim_calls("cuCtxSynchronize");
}

void ExpectNothingLeft() {
  EXPECT_EQ(ListHandles(), "");
  EXPECT_EQ(sim_context_depth(), 0);
  sim_synchronize(SIM_ALL_DEVICES);
  for (weir_device *device = nullptr; (device = weir_device_next(Allocator(), device));) {
    EXPECT_OK(weir_empty_cache(device));
    EXPECT_EQ(weir_memory_reserved(device), 0U) << weir_device_describe(device)->label;
  }
  EXPECT_OK(weir_check(Allocator()));
  EXPECT_EQ(sim_violations(), 0U) << sim_first_violation();
  sim_clear_violations();
}
