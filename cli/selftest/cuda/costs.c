/* What each driver call costs here, idle and under a running kernel, and a warm allocation beside
 * them. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/console.h"
#include "cli/selftest/cuda/rig.h"

enum { ROUNDS = 15, BATCH = 200 };

/* A call that waits for the device shows as costing nearly the whole spin. */
enum { SPIN_MICROSECONDS = 10000, LAUNCH_MICROSECONDS = 500 };

typedef struct cost {
  const char *name;
  size_t size; /* 0 if the call has none */
  double seconds[ROUNDS];
} cost;

/* Every round makes the same calls in the same order, so `next` names each one. */
typedef struct stopwatch {
  cost costs[40];
  size_t next;
  int round;
  void *busy_stream; /* if set, a kernel spins there during each call */
} stopwatch;

static double start(rig *r, const stopwatch *watch) {
  if (watch->busy_stream) {
    WEIR(r, kernels_spin(r->kernels, watch->busy_stream, SPIN_MICROSECONDS * 1000));
    usleep(LAUNCH_MICROSECONDS);
  }
  return console_seconds();
}

static void note(rig *r, stopwatch *watch, const char *name, size_t size, double seconds) {
  if (watch->busy_stream) WEIR(r, weir_stream_synchronize(r->device, watch->busy_stream));
  if (watch->next == COUNT(watch->costs)) return;
  cost *entry = &watch->costs[watch->next++];
  entry->name = name;
  entry->size = size;
  entry->seconds[watch->round] = seconds;
}

#define TIME(r, watch, name, size, repeats, statement)                    \
  do {                                                                    \
    double began_ = start(r, watch);                                      \
    for (int i_ = 0; i_ < (repeats); i_++) statement;                     \
    note(r, watch, name, size, (console_seconds() - began_) / (repeats)); \
  } while (0)

#define TIME_ONCE(r, watch, size, name, ...) \
  TIME(r, watch, "cu" #name, size, 1, DRIVER(r, name, __VA_ARGS__))

/* For calls so quick that reading the clock would show. */
#define TIME_BATCH(r, watch, name, ...) \
  TIME(r, watch, "cu" #name, 0, BATCH, DRIVER(r, name, __VA_ARGS__))

static void time_plain_memory(rig *r, stopwatch *watch, size_t size) {
  CUdeviceptr memory = 0;
  TIME_ONCE(r, watch, size, MemAlloc, &memory, size);
  TIME_ONCE(r, watch, size, MemFree, memory);
}

static void time_virtual_memory(rig *r, stopwatch *watch, size_t size) {
  CUmemAllocationProp properties = rig_chunk_properties(r);
  CUmemGenericAllocationHandle chunk = 0;
  CUdeviceptr address = 0;
  TIME_ONCE(r, watch, size, MemAddressReserve, &address, size, 0, 0, 0);
  TIME_ONCE(r, watch, size, MemCreate, &chunk, size, &properties, 0);
  TIME_ONCE(r, watch, size, MemMap, address, size, 0, chunk, 0);
  TIME(r, watch, "cuMemSetAccess", size, 1,
       WEIR(r, cuda_check(&r->cuda->driver, "cuMemSetAccess", rig_grant(r, address, size))));
  TIME_ONCE(r, watch, size, MemUnmap, address, size);
  TIME_ONCE(r, watch, size, MemRelease, chunk);
  TIME_ONCE(r, watch, size, MemAddressFree, address, size);
}

static void time_host_calls(rig *r, stopwatch *watch) {
  void *pinned = NULL;
  size_t available = 0;
  size_t total = 0;
  TIME_ONCE(r, watch, MIB(2), MemHostAlloc, &pinned, MIB(2), CU_MEMHOSTALLOC_PORTABLE);
  TIME_ONCE(r, watch, MIB(2), MemFreeHost, pinned);
  TIME_ONCE(r, watch, 0, MemGetInfo, &available, &total);
}

static void push_and_pop(rig *r) {
  CUcontext popped = NULL;
  DRIVER(r, CtxPushCurrent, r->cuda->context);
  DRIVER(r, CtxPopCurrent, &popped);
}

static void time_stream_calls(rig *r, stopwatch *watch) {
  _Static_assert(BATCH % 2 == 0, "exchanging the capture mode must come out even");
  CUstream stream = r->first;
  CUevent event = NULL;
  CUcontext current = NULL;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  unsigned long long id = 0;
  TIME_ONCE(r, watch, 0, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  TIME_BATCH(r, watch, EventRecord, event, stream);
  TIME_BATCH(r, watch, StreamWaitEvent, r->second, event, 0);
  rig_settle(r);
  TIME_BATCH(r, watch, EventQuery, event);
  TIME_BATCH(r, watch, StreamQuery, stream);
  TIME_BATCH(r, watch, StreamGetCaptureInfo, stream, &capture, NULL, NULL, NULL, NULL);
  TIME_BATCH(r, watch, StreamGetId, stream, &id);
  TIME_BATCH(r, watch, CtxGetCurrent, &current);
  TIME(r, watch, "cuCtxPushCurrent + cuCtxPopCurrent", 0, BATCH, push_and_pop(r));
  TIME_BATCH(r, watch, ThreadExchangeStreamCaptureMode, &mode);
  TIME_ONCE(r, watch, 0, EventDestroy, event);
}

static void allocate_and_free(rig *r, void *stream) {
  void *block = NULL;
  WEIR(r, weir_alloc(r->device, 4096, stream, &block));
  WEIR(r, weir_free(r->allocator, block));
}

static void time_everything(rig *r, stopwatch *watch) {
  const size_t granularity = r->cuda->granularity;
  for (; watch->round < ROUNDS && rig_ok(r); watch->round++) {
    watch->next = 0;
    time_plain_memory(r, watch, MIB(2));
    time_plain_memory(r, watch, MIB(64));
    if (granularity) time_virtual_memory(r, watch, granularity);
    if (granularity) time_virtual_memory(r, watch, 32 * granularity);
    time_host_calls(r, watch);
    time_stream_calls(r, watch);
    TIME(r, watch, "weir_alloc + weir_free, attached stream", 0, BATCH,
         allocate_and_free(r, r->first));
    TIME(r, watch, "weir_alloc + weir_free, borrowed stream", 0, BATCH,
         allocate_and_free(r, r->second));
  }
}

static int compare_seconds(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a > b) - (a < b);
}

static timing summarize(cost *entry) {
  qsort(entry->seconds, ROUNDS, sizeof *entry->seconds, compare_seconds);
  return (timing){entry->seconds[ROUNDS / 2] * 1e6, entry->seconds[ROUNDS - 1] * 1e6};
}

void cuda_report_costs(rig *r, bool has_kernels) {
  report_section(
      r->log, "costs",
      "Costs in microseconds: the median and worst when idle, then under a running kernel");
  stopwatch idle = {0}, busy = {0};
  rig_open(r, "", has_kernels);
  WEIR(r, weir_stream_retire(r->device, r->second));
  time_everything(r, &idle);
  if (has_kernels) {
    WEIR(r, weir_stream_create(r->device, &busy.busy_stream));
    time_everything(r, &busy);
    WEIR(r, weir_stream_destroy(r->device, busy.busy_stream));
  }
  rig_close(r);
  if (!rig_ok(r)) {
    rig_report(r, "timing the driver");
    return;
  }
  for (size_t i = 0; i < idle.next; i++) {
    cost *entry = &idle.costs[i];
    char name[96];
    snprintf(name, sizeof name, entry->size ? "%s, %zu MiB" : "%s", entry->name, entry->size >> 20);
    const timing when_idle = summarize(entry), when_busy = summarize(&busy.costs[i]);
    report_cost(r->log, name, &when_idle, has_kernels ? &when_busy : NULL);
  }
  if (!has_kernels)
    report_result(r->log, SKIPPED, "costs under a running kernel", "no kernel runs here");
}
