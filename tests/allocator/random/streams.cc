// The steps that make, attach, retire, destroy and advance streams.
#include "tests/allocator/random/program.h"

// The default stream may not be used while a blocking stream is being captured.
bool Program::IsBarred(const Stream &stream) const {
  return !stream.handle && !graphs_.empty() &&
         std::any_of(streams_.begin(), streams_.end(), [&](const Stream &other) {
           return other.capture && other.blocking && other.device == stream.device;
         });
}

Program::Stream *Program::AnyStream() {
  Stream &stream = Any(streams_);
  return IsBarred(stream) ? nullptr : &stream;
}

void *Program::HandleOf(const Stream &stream) {
  return !stream.handle && OneIn(8) ? kLegacy : stream.handle;
}

void Program::PayReaders(Stream &stream) {
  if (!stream.owes_readers) return;
  sim_stream_wait(stream.device->gpu, stream.handle, stream.device->readers);
  stream.owes_readers = false;
}

void Program::CreateStream() {
  if (streams_.size() >= 5 * gpus_.size() + 2) return;
  Device *device = Any(gpus_);
  const bool blocking = OneIn(4);
  void *handle = (blocking ? sim_stream_create_blocking : sim_stream_create)(device->gpu);
  streams_.push_back({device, handle, blocking});
}

void Program::Attach() {
  Stream &stream = Any(streams_);
  if (stream.capture || stream.attachments == 2) return;
  const bool attached = Succeeded(weir_stream_attach(stream.device->handle, HandleOf(stream)));
  stream.attachments += attached && stream.created();
}

void Program::Retire(Stream &stream) {
  REQUIRE(weir_stream_retire(stream.device->handle, HandleOf(stream)) == WEIR_OK);
  const bool was_attached = stream.attachments > 0;
  if (!stream.created() || (was_attached && --stream.attachments)) return;
  const auto ends = [&](Use use) { return use.stream == &stream && use.attached == was_attached; };
  for (Block &block : blocks_) {
    block.uses.erase(std::remove_if(block.uses.begin(), block.uses.end(), ends), block.uses.end());
  }
}

void Program::RetireAny() {
  Stream &stream = Any(streams_);
  if (!stream.capture && (stream.attachments || OneIn(4))) Retire(stream);
}

// The next stream to be made gets the same handle.
void Program::DestroyStream() {
  Stream &stream = Any(streams_);
  if (!stream.created() || stream.capture || stream.route) return;
  while (stream.attachments) Retire(stream);
  if (OneIn(2)) Retire(stream);
  for (size_t i = blocks_.size(); i--;) {
    Block &block = blocks_[i];
    if (block.owner == &stream) block.owner = nullptr;
    const auto is_it = [&](Use use) { return use.stream == &stream; };
    if (std::any_of(block.uses.begin(), block.uses.end(), is_it)) FreeAt(i);
  }
  sim_stream_destroy(stream.handle);
  streams_.remove_if([&](const Stream &other) { return &other == &stream; });
}

void Program::Progress() {
  const Stream &stream = Any(streams_);
  sim_finish_some(stream.device->gpu, stream.handle, OneIn(4) ? SIZE_MAX : 1 + Below(8));
}

void Program::Synchronize() {
  sim_set_device(OneIn(4) ? SIM_NO_DEVICE : Any(gpus_)->gpu);
  if (OneIn(2)) return sim_finish_all();
  const Stream *stream = AnyStream();
  if (stream && !stream->capture) sim_stream_synchronize(stream->device->gpu, stream->handle);
}
