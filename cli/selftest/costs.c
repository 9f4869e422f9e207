/* What each driver call costs here, and a warm allocation beside them. */
#include <stdlib.h>

#include "cli/selftest/rig.h"

enum { ROUNDS = 15, BATCH = 200 };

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
} stopwatch;

static void note(stopwatch *watch, const char *name, size_t size, double seconds) {
  if (watch->next == COUNT(watch->costs)) return;
  cost *entry = &watch->costs[watch->next++];
  entry->name = name;
  entry->size = size;
  entry->seconds[watch->round] = seconds;
}

#define TIME(watch, name, size, repeats, statement)            \
  do {                                                         \
    double began_ = rig_now();                                 \
    for (int i_ = 0; i_ < (repeats); i_++) statement;          \
    note(watch, name, size, (rig_now() - began_) / (repeats)); \
  } while (0)

#define TIME_ONCE(r, watch, size, name, ...) \
  TIME(watch, "cu" #name, size, 1, DRIVER(r, name, __VA_ARGS__))

/* For calls so quick that reading the clock would show. */
#define TIME_BATCH(r, watch, name, ...) \
  TIME(watch, "cu" #name, 0, BATCH, DRIVER(r, name, __VA_ARGS__))

static void time_plain_memory(rig *r, stopwatch *watch, size_t size) {
  CUdeviceptr memory = 0;
  TIME_ONCE(r, watch, size, MemAlloc, &memory, size);
  TIME_ONCE(r, watch, size, MemFree, memory);
}

static void time_virtual_memory(rig *r, stopwatch *watch, size_t size) {
  CUmemAllocationProp properties = rig_chunk_properties(r);
  CUmemGenericAllocationHandle chunk = 0;
  CUdeviceptr address = 0;
  DRIVER(r, MemAddressReserve, &address, size, 0, 0, 0);
  TIME_ONCE(r, watch, size, MemCreate, &chunk, size, &properties, 0);
  TIME_ONCE(r, watch, size, MemMap, address, size, 0, chunk, 0);
  TIME(watch, "cuMemSetAccess", size, 1,
       WEIR(r, cuda_check(&r->driver, "cuMemSetAccess", rig_grant(r, address, size))));
  TIME_ONCE(r, watch, size, MemUnmap, address, size);
  TIME_ONCE(r, watch, size, MemRelease, chunk);
  DRIVER(r, MemAddressFree, address, size);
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
  DRIVER(r, CtxPushCurrent, r->context);
  DRIVER(r, CtxPopCurrent, &popped);
}

static void time_stream_calls(rig *r, stopwatch *watch) {
  _Static_assert(BATCH % 2 == 0, "exchanging the capture mode must come out even");
  CUstream stream = r->first.stream;
  CUevent event = NULL;
  CUcontext current = NULL;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  unsigned long long id = 0;
  TIME_ONCE(r, watch, 0, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  TIME_BATCH(r, watch, EventRecord, event, stream);
  TIME_BATCH(r, watch, StreamWaitEvent, r->second.stream, event, 0);
  rig_settle(r);
  TIME_BATCH(r, watch, EventQuery, event);
  TIME_BATCH(r, watch, StreamQuery, stream);
  TIME_BATCH(r, watch, StreamGetCaptureInfo, stream, &capture, NULL, NULL, NULL, NULL);
  TIME_BATCH(r, watch, StreamGetId, stream, &id);
  TIME_BATCH(r, watch, CtxGetCurrent, &current);
  TIME(watch, "cuCtxPushCurrent + cuCtxPopCurrent", 0, BATCH, push_and_pop(r));
  TIME_BATCH(r, watch, ThreadExchangeStreamCaptureMode, &mode);
  TIME_ONCE(r, watch, 0, EventDestroy, event);
}

static void allocate_and_free(rig *r, weir_device *device, CUstream stream) {
  void *block = NULL;
  WEIR(r, weir_alloc(device, 4096, stream, &block));
  WEIR(r, weir_free(weir_device_describe(device)->allocator, block));
}

static void time_weir(rig *r, stopwatch *watch, weir_device *device) {
  TIME(watch, "weir_alloc + weir_free, attached stream", 0, BATCH,
       allocate_and_free(r, device, r->first.stream));
  TIME(watch, "weir_alloc + weir_free, borrowed stream", 0, BATCH,
       allocate_and_free(r, device, r->second.stream));
}

static int compare_seconds(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a > b) - (a < b);
}

static void print_cost(FILE *out, cost *entry) {
  qsort(entry->seconds, ROUNDS, sizeof *entry->seconds, compare_seconds);
  fprintf(out, "  %10.3f %10.3f  %s", entry->seconds[ROUNDS / 2] * 1e6,
          entry->seconds[ROUNDS - 1] * 1e6, entry->name);
  if (entry->size) fprintf(out, ", %zu MiB", entry->size >> 20);
  fprintf(out, "\n");
}

void selftest_costs(rig *r, FILE *out, rig_tally *tally) {
  weir_allocator *allocator = NULL;
  weir_device *device = NULL;
  rig_create_allocator(r, "", &allocator, &device);
  WEIR(r, weir_stream_attach(device, r->first.stream));
  stopwatch watch = {0};
  for (; watch.round < ROUNDS && rig_ok(r); watch.round++) {
    watch.next = 0;
    time_plain_memory(r, &watch, MIB(2));
    time_plain_memory(r, &watch, MIB(64));
    if (r->granularity) time_virtual_memory(r, &watch, r->granularity);
    if (r->granularity) time_virtual_memory(r, &watch, 32 * r->granularity);
    time_host_calls(r, &watch);
    time_stream_calls(r, &watch);
    time_weir(r, &watch, device);
  }
  weir_destroy(allocator);

  fprintf(out, "\nCosts in microseconds, over %d rounds\n", ROUNDS);
  if (!rig_ok(r)) {
    rig_report(r, out, "timing the driver", tally);
    return;
  }
  fprintf(out, "  %10s %10s\n", "median", "worst");
  for (size_t i = 0; i < watch.next; i++) print_cost(out, &watch.costs[i]);
}
