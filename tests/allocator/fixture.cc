#include "tests/allocator/fixture.h"

namespace {

void Must(weir_status status) {
  if (status) throw std::runtime_error(weir_last_error());
}

}  // namespace

Log::Log() {
  weir_set_log_callback(
      [](void *user, weir_log_level level, const char *message) {
        auto *log = static_cast<Log *>(user);
        log->text +=
            (level == WEIR_LOG_NOTE ? "note: " : "warning: ") + std::string(message) + "\n";
        log->lines++;
      },
      this);
}

void ExpectStatus(weir_status status, weir_status wanted, const char *words, const char *file,
                  int line) {
  if (status == wanted && Holds(weir_last_error(), words)) return;
  ADD_FAILURE_AT(file, line) << "wanted " << weir_status_name(wanted) << " \"" << words
                             << "\", got " << weir_status_name(status) << " \"" << weir_last_error()
                             << '"';
}

void Weir::Start(const std::string &driver, const std::string &settings) {
  Stop();
  const std::string usual = "devices:2,capacity:1G,pace:told";
  const weir_options options = Simulate(driver.empty() ? usual : usual + "," + driver, settings);
  Must(weir_create(&options, &allocator));
  gpu = Device(WEIR_CUDA);
}

void Weir::Stop() {
  if (!allocator) return;
  StopLost();
  EXPECT_EQ(DriverLeaks(), "");
}

void Weir::StopLost() {
  if (!allocator) return;
  OK(weir_check(allocator));
  for (const auto &[start, size] : claims_) sim_disclaim(start, size);
  claims_.clear();
  weir_destroy(allocator);
  allocator = nullptr;
  EXPECT_STREQ(sim_first_violation(), "");
}

weir_device *Weir::Device(int type, int index) {
  weir_device *device = nullptr;
  Must(weir_device_get(allocator, type, index, &device));
  return device;
}

weir_pool *Weir::Pool(weir_pool_options options) {
  weir_pool *pool = nullptr;
  Must(weir_pool_create(gpu, &options, &pool));
  return pool;
}

void *Weir::Attached(int device) {
  void *stream = sim_stream_create(device);
  Must(weir_stream_attach(Device(WEIR_CUDA, device), stream));
  return stream;
}

void *Weir::Foreign(bool attached) {
  void *context = nullptr, *stream = nullptr;
  CallDriver("cuCtxCreate", &context, 0U, 0);
  CallDriver("cuStreamCreate", &stream, 1U);
  CallDriver("cuCtxPopCurrent", &context);
  if (attached) Must(weir_stream_attach(gpu, stream));
  return stream;
}

Block Weir::Alloc(size_t size, void *stream, weir_device *device) {
  void *pointer = nullptr;
  Must(weir_alloc(device ? device : gpu, size, stream, &pointer));
  return Claim(pointer, stream);
}

Block Weir::Alloc(weir_pool *pool, size_t size, void *stream) {
  void *pointer = nullptr;
  Must(weir_pool_alloc(pool, size, 0, stream, &pointer));
  return Claim(pointer, stream);
}

Block Weir::Claim(void *pointer, void *stream) {
  weir_block_info found = WEIR_BLOCK_INFO_INIT;
  Must(weir_block_find(allocator, pointer, &found));
  const weir_device_info *device = weir_device_describe(found.device);
  const Block block = {static_cast<char *>(pointer), found.requested};
  if (device->type != WEIR_CUDA && device->type != WEIR_PINNED) return block;
  sim_claim(device->index, device->host_memory ? SIM_HOST : stream, pointer, block.size);
  const std::lock_guard<std::mutex> lock(claims_mutex_);
  claims_[block.start] = block.size;
  return block;
}

void Weir::Disclaim(Block block) {
  const std::lock_guard<std::mutex> lock(claims_mutex_);
  if (const auto claim = claims_.extract(block.start)) sim_disclaim(block, claim.mapped());
}

void Weir::Free(Block block) {
  Disclaim(block);
  Must(weir_free(allocator, block));
}

weir_status Weir::Ask(size_t size, void *stream, weir_device *device) {
  void *pointer = this;
  const weir_status status = weir_alloc(device ? device : gpu, size, stream, &pointer);
  EXPECT_EQ(pointer == nullptr, status != WEIR_OK);
  return status;
}

Block Weir::Busy(Block block, void *stream, int device) {
  sim_busy(device, stream);
  sim_use(device, stream, block, block.size);
  return block;
}

Block Weir::Share(Block block, void *stream, int device) {
  Must(weir_record_stream(Device(WEIR_CUDA, device), block, stream));
  return Busy(block, stream, device);
}

Block Weir::Churn(size_t size, void *stream) {
  const Block block = Busy(Alloc(size, stream), stream);
  Free(block);
  return block;
}
