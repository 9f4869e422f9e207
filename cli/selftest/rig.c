#include "cli/selftest/rig.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "weir/options.h"

#define STAGING_SIZE MIB(8)
#define GATE_NANOSECONDS 500000000L

#define RIG_SYMBOL(name, version, need) CUDA_SYMBOL(rig_functions, name, version, need)
static const cuda_symbol symbols[] = {RIG_FUNCTIONS(RIG_SYMBOL)};

void rig_fail(rig *r, const char *format, ...) {
  if (!rig_ok(r)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(r->failure, sizeof r->failure, format, arguments);
  va_end(arguments);
}

bool rig_check(rig *r, weir_status status) {
  if (status) rig_fail(r, "%s", weir_last_error());
  return !status;
}

bool rig_report(rig *r, FILE *out, const char *name, rig_tally *tally) {
  if (rig_ok(r)) {
    tally->passed++;
    return true;
  }
  fprintf(out, "  FAILED  %s: %s\n", name, r->failure);
  r->failure[0] = '\0';
  tally->failed++;
  return false;
}

double rig_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* ---- Life ---- */

static void open_lane(rig *r, rig_lane *lane) {
  void *staging = NULL;
  DRIVER_MORE(r, StreamCreate, &lane->stream, CU_STREAM_NON_BLOCKING);
  DRIVER(r, MemHostAlloc, &staging, STAGING_SIZE, 0);
  lane->staging = staging;
}

static void close_lane(rig *r, const rig_lane *lane) {
  if (lane->staging) r->driver.MemFreeHost(lane->staging);
  if (lane->stream) r->more.StreamDestroy(lane->stream);
}

void rig_open(rig *r, void (*entry)(void), int index) {
  *r = (rig){.entry = entry,
             .index = index,
             .gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false, false}};
  int count = 0;
  int virtual_memory = 0;
  WEIR(r, cuda_driver_load(&r->driver, entry));
  WEIR(r, cuda_driver_resolve(&r->driver, symbols, COUNT(symbols), &r->more));
  DRIVER(r, DeviceGetCount, &count);
  if (index >= count)
    rig_fail(r, "there is no cuda:%d: the driver sees %d device(s)", index, count);
  DRIVER_MORE(r, DriverGetVersion, &r->driver_version);
  DRIVER(r, DeviceGet, &r->handle, index);
  DRIVER(r, DeviceGetName, r->name, (int)sizeof r->name - 1, r->handle);
  DRIVER(r, DeviceGetAttribute, &virtual_memory,
         CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, r->handle);
  DRIVER(r, DevicePrimaryCtxRetain, &r->context, r->handle);
  DRIVER(r, CtxPushCurrent, r->context);
  CUmemAllocationProp properties = rig_chunk_properties(r);
  if (virtual_memory) {
    DRIVER(r, MemGetAllocationGranularity, &r->granularity, &properties,
           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  }
  open_lane(r, &r->first);
  open_lane(r, &r->second);
}

void rig_close(rig *r) {
  if (!r->context) return;
  close_lane(r, &r->first);
  close_lane(r, &r->second);
  CUcontext current = NULL;
  r->driver.CtxGetCurrent(&current);
  if (current == r->context) r->driver.CtxPopCurrent(&current);
  r->driver.DevicePrimaryCtxRelease(r->handle);
}

void rig_create_allocator(rig *r, const char *settings, weir_allocator **allocator,
                          weir_device **device) {
  weir_options options;
  WEIR(r, weir_options_init(&options));
  WEIR(r, weir_options_parse(&options, settings));
  options.cuda_entry = r->entry;
  WEIR(r, weir_create(&options, allocator));
  WEIR(r, weir_device_get(*allocator, WEIR_CUDA, r->index, device));
}

/* ---- Patterns ---- */

void rig_paint(rig *r, const rig_lane *lane, void *memory, size_t size, unsigned char value) {
  DRIVER(r, MemsetD8Async, (CUdeviceptr)memory, value, size, lane->stream);
}

static void CUDA_CB compare(void *data) {
  rig_expectation *expectation = data;
  const unsigned char *bytes = expectation->bytes;
  if (bytes[0] != expectation->wanted || memcmp(bytes, bytes + 1, expectation->size - 1) != 0) {
    while (*bytes == expectation->wanted) bytes++;
    expectation->found = *bytes;
    expectation->offset += (size_t)(bytes - expectation->bytes);
  }
  expectation->made = true;
}

void rig_expect(rig *r, const rig_lane *lane, const void *memory, size_t size, unsigned char value,
                const char *what) {
  for (size_t offset = 0; offset < size && rig_ok(r); offset += STAGING_SIZE) {
    if (r->expectation_count == COUNT(r->expectations)) {
      rig_fail(r, "too many comparisons are queued");
      return;
    }
    size_t piece = size - offset < STAGING_SIZE ? size - offset : STAGING_SIZE;
    rig_expectation *expectation = &r->expectations[r->expectation_count++];
    *expectation = (rig_expectation){lane->staging, piece, offset, value, value, what, false};
    DRIVER(r, MemcpyAsync, (CUdeviceptr)lane->staging, (CUdeviceptr)memory + offset, piece,
           lane->stream);
    DRIVER_MORE(r, LaunchHostFunc, lane->stream, compare, expectation);
  }
}

/* ---- The gate ---- */

/* cuda.h lets the driver run host functions one at a time, and lets many calls wait for a stream. A
 * gate that held for ever could deadlock on either. */
static void CUDA_CB wait_at_gate(void *data) {
  rig_gate *gate = data;
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += GATE_NANOSECONDS;
  deadline.tv_sec += deadline.tv_nsec / 1000000000;
  deadline.tv_nsec %= 1000000000;
  pthread_mutex_lock(&gate->lock);
  while (!gate->open && !gate->gave_way) {
    int result = pthread_cond_timedwait(&gate->changed, &gate->lock, &deadline);
    gate->gave_way = result == ETIMEDOUT && !gate->open;
  }
  pthread_mutex_unlock(&gate->lock);
}

/* Gives whether the gate had given way since it was last set. */
static bool set_gate(rig_gate *gate, bool open) {
  pthread_mutex_lock(&gate->lock);
  bool gave_way = gate->gave_way;
  gate->open = open;
  gate->gave_way = false;
  pthread_cond_broadcast(&gate->changed);
  pthread_mutex_unlock(&gate->lock);
  return gave_way;
}

void rig_hold(rig *r, const rig_lane *lane) {
  set_gate(&r->gate, false);
  DRIVER_MORE(r, LaunchHostFunc, lane->stream, wait_at_gate, &r->gate);
}

bool rig_settle(rig *r) {
  bool gave_way = set_gate(&r->gate, true);
  rig_check(r, CUDA_CALL(&r->driver, StreamSynchronize, r->first.stream));
  rig_check(r, CUDA_CALL(&r->driver, StreamSynchronize, r->second.stream));
  for (size_t i = 0; i < r->expectation_count; i++) {
    const rig_expectation *expectation = &r->expectations[i];
    if (!expectation->made) {
      rig_fail(r, "%s was never compared: the driver skipped a host function", expectation->what);
    } else if (expectation->found != expectation->wanted) {
      rig_fail(r, "%s holds 0x%02x at byte %zu, not 0x%02x", expectation->what, expectation->found,
               expectation->offset, expectation->wanted);
    }
  }
  r->expectation_count = 0;
  return gave_way;
}

/* ---- Virtual memory ---- */

CUmemAllocationProp rig_chunk_properties(const rig *r) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = r->handle}};
}

CUresult rig_grant(const rig *r, CUdeviceptr address, size_t size) {
  CUmemAccessDesc access = {rig_chunk_properties(r).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return r->driver.MemSetAccess(address, size, &access, 1);
}

rig_range rig_range_create(rig *r, size_t chunk_size) {
  rig_range range = {.chunk_size = chunk_size};
  CUmemAllocationProp properties = rig_chunk_properties(r);
  DRIVER(r, MemAddressReserve, &range.address, 2 * chunk_size, 0, 0, 0);
  DRIVER(r, MemCreate, &range.chunks[0], chunk_size, &properties, 0);
  DRIVER(r, MemCreate, &range.chunks[1], chunk_size, &properties, 0);
  return range;
}

void rig_range_map(rig *r, const rig_range *range, int place, int chunk) {
  CUdeviceptr address = range->address + (size_t)place * range->chunk_size;
  DRIVER(r, MemMap, address, range->chunk_size, 0, range->chunks[chunk], 0);
  WEIR(r, cuda_check(&r->driver, "cuMemSetAccess", rig_grant(r, address, range->chunk_size)));
}

void rig_range_destroy(rig *r, const rig_range *range) {
  DRIVER(r, MemRelease, range->chunks[0]);
  DRIVER(r, MemRelease, range->chunks[1]);
  DRIVER(r, MemAddressFree, range->address, 2 * range->chunk_size);
}
