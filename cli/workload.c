#include "cli/workload.h"

#include <stdlib.h>

#include "sim/sim.h"

typedef struct stream_use {
  uint32_t next;
  uint16_t stream;
} stream_use;

bool workload_init(workload *work, const target *on, size_t slot_count) {
  *work = (workload){.on = on, .first_use = calloc(slot_count, sizeof(uint32_t))};
  return work->first_use;
}

void workload_destroy(workload *work) {
  free(work->first_use);
  free(work->uses.items);
}

static const target_device *device_of(const workload *work, uint16_t stream) {
  return &work->on->devices[work->on->streams[stream].device];
}

/* The simulator knows nothing of pageable memory. */
static bool is_checked(const workload *work, const trace_event *event) {
  return work->on->settings->check && device_of(work, event->stream)->memory != TRACE_HOST;
}

static void claim(const workload *work, const trace_event *event, const void *pointer) {
  const target_device *device = device_of(work, event->stream);
  void *writer = device->memory == TRACE_GPU ? work->on->streams[event->stream].handle : SIM_HOST;
  sim_claim(device->gpu, writer, pointer, event->bytes);
}

static bool note_use(workload *work, const trace_event *event) {
  uint32_t *first = &work->first_use[event->slot], link;
  for (link = *first; link; link = work->uses.items[link - 1].next) {
    if (work->uses.items[link - 1].stream == event->stream) return true;
  }
  if (work->first_spare) {
    link = work->first_spare;
    work->first_spare = work->uses.items[link - 1].next;
  } else {
    if (!ARRAY_RESERVE(work->uses, 1)) return false;
    link = (uint32_t)++work->uses.count;
  }
  work->uses.items[link - 1] = (stream_use){*first, event->stream};
  *first = link;
  return true;
}

static void queue_work(const workload *work, uint16_t stream, const trace_event *freed,
                       const void *pointer) {
  const target_device *device = device_of(work, stream);
  void *handle = work->on->streams[stream].handle;
  if (device->memory == TRACE_HOST || (device->memory == TRACE_PINNED && !handle)) return;
  if (is_checked(work, freed)) {
    sim_use(device->gpu, handle, pointer, freed->bytes);
  } else {
    sim_work(device->gpu, handle);
  }
}

static void queue_last_work(workload *work, const trace_event *event, const void *pointer) {
  queue_work(work, event->stream, event, pointer);
  for (uint32_t *first = &work->first_use[event->slot], link; (link = *first);) {
    stream_use *use = &work->uses.items[link - 1];
    queue_work(work, use->stream, event, pointer);
    *first = use->next;
    use->next = work->first_spare;
    work->first_spare = link;
  }
  if (is_checked(work, event)) sim_disclaim(pointer, event->bytes);
}

bool workload_play(workload *work, const trace_event *event, const void *pointer) {
  if (event->op == TRACE_ALLOC && is_checked(work, event)) claim(work, event, pointer);
  if (event->op == TRACE_FREE) queue_last_work(work, event, pointer);
  return event->op != TRACE_USE || note_use(work, event);
}
