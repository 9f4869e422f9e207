#include "cli/target.h"

#include <stdlib.h>
#include <string.h>

#include "cli/console.h"
#include "cli/gpu_streams.h"
#include "sim/sim.h"
#include "weir/device.h"
#include "weir/sharing.h"

/* ---- The allocator ---- */

static bool start_simulator(const target_settings *settings, const trace *recording) {
  int gpus = 0;
  for (size_t i = 0; i < recording->device_count; i++) {
    gpus += recording->devices[i].memory == TRACE_GPU;
  }
  if (gpus > SIM_MAX_DEVICES) {
    return console_fail("the recording has %d GPUs, and the simulator %d", gpus, SIM_MAX_DEVICES);
  }
  sim_config config = sim_defaults();
  config.devices = gpus ? gpus : 1;
  if (settings->capacity) config.capacity = settings->capacity;
  config.pace = settings->finish_at_steps ? SIM_WHEN_TOLD : SIM_WHEN_ASKED;
  config.unchecked = !settings->check && !settings->finish_at_steps;
  config.real_memory = settings->options.debug; /* which reads its guard bytes back */
  sim_reset(&config);
  sim_set_device(0);
  return true;
}

static bool create_allocator(target *on, const trace *recording) {
  weir_options options = on->settings->options;
  if (on->settings->kind == TARGET_SIM) {
    if (!start_simulator(on->settings, recording)) return false;
    options.cuda_entry = sim_entry();
  }
  return console_check_status(weir_create(&options, &on->allocator));
}

/* ---- Devices ---- */

/* Finds or adds the device that stands for `recorded`. `*next_gpu` is the first unused GPU. */
static bool place_device(target *on, const trace_device *recorded, int *next_gpu, size_t *place) {
  static const int types[] = {
      [TRACE_GPU] = WEIR_CUDA, [TRACE_HOST] = WEIR_HOST, [TRACE_PINNED] = WEIR_PINNED};
  const target_settings *settings = on->settings;
  target_device device = {.label = recorded->label,
                          .memory = settings->kind == TARGET_HOST ? TRACE_HOST : recorded->memory,
                          .gpu = settings->first_gpu,
                          .recorded_reserved = recorded->recorded_reserved};
  if (device.memory == TRACE_GPU) device.gpu = (*next_gpu)++;
  if (!console_check_status(weir_device_get(on->allocator, types[device.memory],
                                            device.memory == TRACE_GPU ? device.gpu : 0,
                                            &device.handle))) {
    return false;
  }
  for (*place = 0; *place < on->device_count; ++*place) {
    target_device *shared = &on->devices[*place];
    if (shared->handle != device.handle) continue;
    shared->label = weir_device_describe(device.handle)->label;
    shared->recorded_reserved = 0;
    return true;
  }
  on->devices[on->device_count++] = device;
  const bool limited = settings->kind == TARGET_HOST ||
                       (settings->kind == TARGET_CUDA && device.memory == TRACE_GPU);
  return !limited || !settings->capacity ||
         console_check_status(weir_set_memory_limit(device.handle, settings->capacity));
}

static int compare_labels(const void *left, const void *right, void *recording) {
  const trace_device *devices = ((const trace *)recording)->devices;
  return strverscmp(devices[*(const size_t *)left].label, devices[*(const size_t *)right].label);
}

static bool place_devices(target *on, const trace *recording, size_t *place_of) {
  size_t order[TRACE_MAX_DEVICES];
  for (size_t i = 0; i < recording->device_count; i++) order[i] = i;
  qsort_r(order, recording->device_count, sizeof *order, compare_labels, (void *)recording);
  int next_gpu = on->settings->first_gpu;
  for (size_t i = 0; i < recording->device_count; i++) {
    if (!place_device(on, &recording->devices[order[i]], &next_gpu, &place_of[order[i]])) {
      return false;
    }
  }
  return true;
}

/* Checked work on one GPU's stream may touch a block of another. */
static bool make_peers(target *on) {
  for (const target_device *a = on->devices; a < on->devices + on->device_count; a++) {
    for (const target_device *b = on->devices; b < on->devices + on->device_count; b++) {
      if (a == b || a->memory != TRACE_GPU || b->memory != TRACE_GPU) continue;
      if (!console_check_status(weir_enable_peer_access(a->handle, b->handle))) return false;
    }
  }
  return true;
}

/* ---- Streams ---- */

static bool open_stream(target *on, target_stream *stream) {
  const target_device *device = &on->devices[stream->device];
  weir_device *gpu;
  if (!console_check_status(weir_device_get(on->allocator, WEIR_CUDA, device->gpu, &gpu))) {
    return false;
  }
  if (on->settings->kind == TARGET_SIM) {
    stream->handle = sim_stream_create(device->gpu);
  } else if (!gpu_stream_create(gpu, &stream->handle)) {
    return false;
  }
  return console_check_status(weir_stream_attach(gpu, stream->handle));
}

bool target_open(target *on, const target_settings *settings, const trace *recording) {
  *on = (target){.settings = settings};
  size_t place_of[TRACE_MAX_DEVICES];
  if (!create_allocator(on, recording) || !place_devices(on, recording, place_of) ||
      (settings->check && !make_peers(on))) {
    return false;
  }
  on->streams = calloc(recording->stream_count, sizeof *on->streams);
  if (!console_check_memory(on->streams)) return false;
  on->stream_count = recording->stream_count;
  for (size_t i = 0; i < on->stream_count; i++) {
    target_stream *stream = &on->streams[i];
    stream->device = place_of[recording->streams[i].device];
    if (!recording->streams[i].number || on->devices[stream->device].memory == TRACE_HOST) continue;
    if (!open_stream(on, stream)) return false;
  }
  return true;
}

/* The streams need no more: they end with their context, or at the simulator's next reset. */
void target_close(target *on) {
  weir_destroy(on->allocator);
  free(on->streams);
}

weir_status target_synchronize(target *on) {
  if (on->settings->kind == TARGET_SIM) sim_synchronize(SIM_ALL_DEVICES);
  weir_status status = WEIR_OK;
  for (size_t i = 0; on->settings->kind == TARGET_CUDA && !status && i < on->stream_count; i++) {
    const target_device *device = &on->devices[on->streams[i].device];
    if (device->memory != TRACE_GPU) continue;
    status = weir_stream_synchronize(device->handle, on->streams[i].handle);
  }
  return status;
}
