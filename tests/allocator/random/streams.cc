// The steps that make, attach, retire, destroy and advance streams.
#include "tests/allocator/random/program.h"

Program::Stream &Program::AddStream(Device &device, void *handle, bool blocking) {
  return streams_.emplace_back(Stream{{}, &device, handle, blocking});
}

// The default stream may not be used while a blocking stream is being captured.
bool Program::IsBarred(const Stream &stream) const {
  return !stream.handle && !graphs_.empty() &&
         std::any_of(streams_.begin(), streams_.end(), [&](const Stream &other) {
           return other.capture && other.blocking && other.device == stream.device;
         });
}

// Shared for the rest of the step, or null.
Program::Stream *Program::AnyStream() {
  std::vector<Stream *> visible;
  for (Stream &stream : streams_) {
    if (!stream.thread || stream.thread == self_) visible.push_back(&stream);
  }
  // Threads race only if they meet, so a brief program keeps coming back to its newest stream.
  const auto newest = std::find_if(visible.rbegin(), visible.rend(), std::mem_fn(&Stream::created));
  Stream *stream = style_.brief && newest != visible.rend() && OneIn(2) ? *newest : Any(visible);
  return !IsBarred(*stream) && Share(*stream) ? stream : nullptr;
}

void *Program::HandleOf(Stream &stream) {
  stream.passes++;
  return !stream.handle && OneIn(8) ? kLegacy : stream.handle;
}

// These two go before and after a call that gives a block to a stream. If it raced with a first
// attach or a last retire, the program cannot tell which promise the block is under.
Program::Use Program::BeginUse(Stream &stream) {
  return {&stream, stream.era, stream.attached(), false, stream.attached() || !stream.changing};
}

Program::Use Program::EndUse(Use use) {
  if (use.era != use.stream->era) use.attached = use.covered = false;
  return use;
}

void Program::PayReaders(Stream &stream) {
  if (!stream.owes_readers) return;
  sim_stream_wait(stream.device->gpu, stream.handle, stream.device->readers);
  stream.owes_readers = false;
}

void Program::CreateStream() {
  const auto created = [](const Stream &stream) { return stream.created(); };
  const size_t count = std::count_if(streams_.begin(), streams_.end(), created);
  if (count >= (style_.brief ? 1 : 3) * gpus_.size() + 2) return;
  Device &device = *Any(gpus_);
  const bool blocking = OneIn(4), from_weir = !blocking && OneIn(4);
  void *handle = nullptr;
  if (!from_weir) {
    handle = (blocking ? sim_stream_create_blocking : sim_stream_create)(device.gpu);
  } else if (!Succeeded(weir_stream_create(device.handle, &handle))) {
    return;
  }
  TRACE("made stream %p on cuda:%d, blocking %d, by weir %d", handle, device.gpu, blocking,
        from_weir);
  Stream &stream = AddStream(device, handle, blocking);
  stream.attachments = stream.from_weir = from_weir;
}

bool Program::Attach(Stream &stream) {
  TRACE("attach %p", stream.handle);
  stream.era += stream.created() && !stream.attachments;
  stream.changing += stream.created();
  const bool attached = Succeeded(weir_stream_attach(stream.device->handle, HandleOf(stream)));
  stream.changing -= stream.created();
  stream.attachments += attached && stream.created();
  return attached;
}

void Program::AttachAny() {
  Stream *stream = AnyStream();
  if (stream && !stream->capture && stream->attachments < 2) Attach(*stream);
}

void Program::Retire(Stream &stream) {
  TRACE("retire %p", stream.handle);
  const bool was_attached = stream.attachments > 0;
  const bool is_last = stream.created() && !(was_attached && --stream.attachments);
  if (is_last) {
    stream.era++;
    const auto ends = [&](Use use) {
      return use.stream == &stream && use.attached == was_attached;
    };
    for (Block &block : blocks_) {
      block.uses.erase(std::remove_if(block.uses.begin(), block.uses.end(), ends),
                       block.uses.end());
    }
  }
  void *handle = HandleOf(stream);
  Held probe = stream;
  const uint64_t let_go = is_last && was_attached && Take(probe) ? stream.passes : 0;
  stream.changing += stream.created();
  REQUIRE(weir_stream_retire(stream.device->handle, handle) == WEIR_OK);
  stream.changing -= stream.created();
  stream.let_go = let_go;
}

// With no attach of its own to undo, a retire might undo one that another thread is making.
void Program::RetireAny() {
  Stream *stream = AnyStream();
  if (!stream || stream->capture) return;
  if (stream->attachments || (OneIn(4) && Take(*stream))) Retire(*stream);
}

void Program::Disown(const Stream &stream) {
  const auto is_it = [&](Use use) { return use.stream == &stream; };
  for (Block &block : blocks_) {
    if (block.owner == &stream) block.owner = nullptr;
    block.uses.erase(std::remove_if(block.uses.begin(), block.uses.end(), is_it), block.uses.end());
  }
}

// The next stream to be made gets the same handle.
void Program::DestroyStream() {
  Stream *stream = AnyStream();
  if (!stream || !stream->created() || stream->capture || stream->route || !Take(*stream)) return;
  if (stream->from_weir && !faulty_) {
    TRACE("weir_stream_destroy %p", stream->handle);
    Disown(*stream);
    REQUIRE(weir_stream_destroy(stream->device->handle, stream->handle) == WEIR_OK);
  } else {
    while (stream->attachments) Retire(*stream);
    if (OneIn(2)) Retire(*stream);
    const auto needs_it = [&](const Block &block) {
      return std::any_of(block.uses.begin(), block.uses.end(),
                         [&](Use use) { return use.stream == stream; });
    };
    while (stream->let_go != stream->passes) {
      const auto block = std::find_if(blocks_.begin(), blocks_.end(), needs_it);
      if (block == blocks_.end()) break;
      if (!Take(*block)) return;
      Release(*block);
    }
    TRACE("destroy %p", stream->handle);
    Disown(*stream);
    sim_stream_destroy(stream->handle);
  }
  streams_.remove_if([&](const Stream &other) { return &other == stream; });
}

void Program::Progress() {
  const Stream *stream = AnyStream();
  if (!stream) return;
  sim_finish_some(stream->device->gpu, stream->handle, OneIn(4) ? SIZE_MAX : 1 + Below(8));
}

void Program::Synchronize() {
  sim_set_device(OneIn(4) ? SIM_NO_DEVICE : Any(gpus_)->gpu);
  if (OneIn(2)) return sim_finish_all();
  const Stream *stream = AnyStream();
  if (stream && !stream->capture) sim_stream_synchronize(stream->device->gpu, stream->handle);
}
