#include "cli/replay/workload.h"

#include <stdlib.h>

#include "sim/sim.h"
#include "weir/backend.h"

typedef struct stream_use {
  uint32_t next;
  uint16_t stream;
} stream_use;

static weir_status no_host_memory(void) {
  return weir_fail(WEIR_ERROR_HOST_MEMORY, "not enough host memory");
}

weir_status workload_init(workload *work, target *on, const trace *recording) {
  *work = (workload){.on = on, .first_use = calloc(recording->slot_count, sizeof(uint32_t))};
  if (!work->first_use) return no_host_memory();
  return target_runs_kernels(on->settings) ? kernel_check_open(&work->kernels, on, recording)
                                           : WEIR_OK;
}

void workload_destroy(workload *work) {
  kernel_check_close(&work->kernels);
  free(work->first_use);
  free(work->uses.items);
}

/* ---- On the simulator ---- */

static const target_device *device_of(const workload *work, uint16_t stream) {
  return &work->on->devices[work->on->streams[stream].device];
}

static int index_of_gpu(const target_device *device) {
  return weir_device_describe(device->gpu)->index;
}

/* The simulator knows nothing of pageable memory. */
static bool is_checked(const workload *work, const trace_event *event) {
  return work->on->settings->check && device_of(work, event->stream)->memory != TRACE_HOST;
}

static void claim(const workload *work, const trace_event *event, const void *pointer) {
  const target_device *device = device_of(work, event->stream);
  void *writer = device->memory == TRACE_GPU ? work->on->streams[event->stream].handle : SIM_HOST;
  sim_claim(index_of_gpu(device), writer, pointer, event->bytes);
}

static void queue_work(const workload *work, uint16_t stream, const trace_event *freed,
                       const void *pointer) {
  const target_device *device = device_of(work, stream);
  void *handle = work->on->streams[stream].handle;
  if (device->memory == TRACE_HOST || (device->memory == TRACE_PINNED && !handle)) return;
  if (is_checked(work, freed)) {
    sim_use(index_of_gpu(device), handle, pointer, freed->bytes);
  } else {
    sim_work(index_of_gpu(device), handle);
  }
}

/* ---- The streams that use a block ---- */

static weir_status note_use(workload *work, const trace_event *event) {
  uint32_t *first = &work->first_use[event->slot], link;
  for (link = *first; link; link = work->uses.items[link - 1].next) {
    if (work->uses.items[link - 1].stream == event->stream) return WEIR_OK;
  }
  if (work->first_spare) {
    link = work->first_spare;
    work->first_spare = work->uses.items[link - 1].next;
  } else {
    if (!ARRAY_RESERVE(work->uses, 1)) return no_host_memory();
    link = (uint32_t)++work->uses.count;
  }
  work->uses.items[link - 1] = (stream_use){*first, event->stream};
  *first = link;
  return target_runs_kernels(work->on->settings) ? kernel_check_use(&work->kernels, event)
                                                 : WEIR_OK;
}

static weir_status queue_last_work(workload *work, const trace_event *event, const void *pointer) {
  const bool simulated = target_is_simulated(work->on->settings);
  weir_status status = WEIR_OK;
  if (simulated) queue_work(work, event->stream, event, pointer);
  for (uint32_t *first = &work->first_use[event->slot], link; !status && (link = *first);) {
    stream_use *use = &work->uses.items[link - 1];
    if (simulated) {
      queue_work(work, use->stream, event, pointer);
    } else {
      status = kernel_check_last_use(&work->kernels, event->slot, use->stream);
    }
    *first = use->next;
    use->next = work->first_spare;
    work->first_spare = link;
  }
  if (!simulated) return status ? status : kernel_check_free(&work->kernels, event->slot);
  if (is_checked(work, event)) sim_disclaim(pointer, event->bytes);
  return WEIR_OK;
}

weir_status workload_play(workload *work, const trace_event *event, void *pointer) {
  if (event->op == TRACE_USE) return note_use(work, event);
  if (event->op == TRACE_FREE) return queue_last_work(work, event, pointer);
  if (target_runs_kernels(work->on->settings))
    return kernel_check_alloc(&work->kernels, event, pointer);
  if (is_checked(work, event)) claim(work, event, pointer);
  return WEIR_OK;
}
