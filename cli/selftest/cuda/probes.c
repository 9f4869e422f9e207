/* Questions that cuda.h leaves open, put to the driver itself. Some break its rules on purpose, but
 * only where the worst outcome is an error code or a spoilt capture. */
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/selftest/cuda/rig.h"

typedef enum answer { NO, YES, UNKNOWN } answer;

static answer yes_if(bool condition) { return condition ? YES : NO; }

/* ---- Symbols and processes ---- */

static answer version_selects_function(rig *r) {
  if (r->cuda->driver_version < 13000) return UNKNOWN;
  void *newer = NULL;
  cuda_symbol_t symbol = {"cuCtxSynchronize", 13000, CUDA_SYMBOL_OPTIONAL, 0};
  WEIR(r, cuda_driver_resolve(&r->cuda->driver, &symbol, 1, &newer));
  return yes_if(newer != (void *)r->cuda->driver.CtxSynchronize);
}

static answer bare_name_is_obsolete(rig *r) {
  void *library = r->cuda_entry ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return UNKNOWN;
  void *bare = dlsym(library, "cuMemAlloc");
  void *current = dlsym(library, "cuMemAlloc_v2");
  dlclose(library);
  return yes_if(bare != current);
}

static answer child_cannot_start_driver(rig *r) {
  pid_t child = fork();
  if (child == 0) {
    alarm(5);
    _exit(r->cuda->driver.Init(0) == CUDA_ERROR_NOT_INITIALIZED ? YES : NO);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) return UNKNOWN;
  return WEXITSTATUS(status) <= YES ? (answer)WEXITSTATUS(status) : UNKNOWN;
}

/* ---- Which calls wait. The held stream never touches the memory in question. ---- */

static answer free_waits(rig *r) {
  CUdeviceptr memory = 0;
  DRIVER(r, MemAlloc, &memory, MIB(2));
  rig_hold(r, r->first);
  DRIVER(r, MemFree, memory);
  return yes_if(rig_settle(r));
}

static answer pinned_free_waits(rig *r) {
  void *memory = NULL;
  DRIVER(r, MemHostAlloc, &memory, MIB(2), 0);
  rig_hold(r, r->first);
  DRIVER(r, MemFreeHost, memory);
  return yes_if(rig_settle(r));
}

static answer mapping_call_waits(rig *r, bool unmap) {
  rig_range range = rig_range_create(r, r->cuda->granularity);
  if (!unmap) rig_hold(r, r->first);
  rig_range_map(r, &range, 0, 0);
  bool map_waited = rig_settle(r);
  if (unmap) rig_hold(r, r->first);
  DRIVER(r, MemUnmap, range.address, range.chunk_size);
  bool unmap_waited = rig_settle(r);
  rig_range_destroy(r, &range);
  return yes_if(map_waited || unmap_waited);
}

static answer map_waits(rig *r) { return mapping_call_waits(r, false); }
static answer unmap_waits(rig *r) { return mapping_call_waits(r, true); }

/* ---- Virtual memory ---- */

static answer granularity_is_2_mib(rig *r) { return yes_if(r->cuda->granularity == MIB(2)); }

/* Creates a chunk and releases it. */
static bool can_create(rig *r) {
  CUmemAllocationProp properties = rig_chunk_properties(r);
  CUmemGenericAllocationHandle chunk = 0;
  return r->cuda->driver.MemCreate(&chunk, r->cuda->granularity, &properties, 0) == CUDA_SUCCESS &&
         r->cuda->driver.MemRelease(chunk) == CUDA_SUCCESS;
}

static answer chunks_need_no_context(rig *r) {
  CUcontext popped = NULL;
  DRIVER(r, CtxPopCurrent, &popped);
  bool works = can_create(r);
  DRIVER(r, CtxPushCurrent, popped);
  return yes_if(works);
}

static answer address_space_is_ample(rig *r) {
  size_t size = (size_t)1 << 40;
  CUdeviceptr address = 0;
  if (r->cuda->driver.MemAddressReserve(&address, size, 0, 0, 0) != CUDA_SUCCESS) return NO;
  DRIVER(r, MemAddressFree, address, size);
  return YES;
}

static answer prefix_can_be_mapped(rig *r) {
  rig_range range = rig_range_create(r, 2 * r->cuda->granularity);
  bool works = rig_ok(r) && r->cuda->driver.MemMap(range.address, r->cuda->granularity, 0,
                                                   range.chunks[0], 0) == CUDA_SUCCESS;
  if (works) DRIVER(r, MemUnmap, range.address, r->cuda->granularity);
  rig_range_destroy(r, &range);
  return yes_if(works);
}

/* Puts a question to two adjacent mappings, and then unmaps them with one call. */
static answer ask_two_mappings(rig *r, answer (*ask)(rig *r, const rig_range *range)) {
  rig_range range = rig_range_create(r, r->cuda->granularity);
  rig_range_map(r, &range, 0, 0);
  rig_range_map(r, &range, 1, 1);
  answer given = rig_ok(r) ? ask(r, &range) : UNKNOWN;
  DRIVER(r, MemUnmap, range.address, 2 * range.chunk_size);
  rig_range_destroy(r, &range);
  return given;
}

static answer grants_both(rig *r, const rig_range *range) {
  return yes_if(rig_grant(r, range->address, 2 * range->chunk_size) == CUDA_SUCCESS);
}

static answer describes_one(rig *r, const rig_range *range) {
  CUdeviceptr base = 0;
  size_t size = 0;
  if (!r->cuda->more.MemGetAddressRange ||
      r->cuda->more.MemGetAddressRange(&base, &size, range->address)) {
    return UNKNOWN;
  }
  return yes_if(size == range->chunk_size);
}

static answer exports(rig *r, const rig_range *range) {
  CUipcMemHandle handle;
  if (!r->cuda->driver.IpcGetMemHandle) return UNKNOWN;
  return yes_if(r->cuda->driver.IpcGetMemHandle(&handle, range->address) == CUDA_SUCCESS);
}

static answer calls_span_mappings(rig *r) { return ask_two_mappings(r, grants_both); }
static answer range_is_one_mapping(rig *r) { return ask_two_mappings(r, describes_one); }
static answer legacy_ipc_takes_chunks(rig *r) { return ask_two_mappings(r, exports); }

static answer rdma_flag_works(rig *r) {
  int advertised = 0;
  DRIVER(r, DeviceGetAttribute, &advertised,
         CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, r->cuda->handle);
  if (!advertised) return UNKNOWN;
  CUmemAllocationProp properties = rig_chunk_properties(r);
  properties.allocFlags.gpuDirectRDMACapable = 1;
  CUmemGenericAllocationHandle chunk = 0;
  if (r->cuda->driver.MemCreate(&chunk, r->cuda->granularity, &properties, 0) != CUDA_SUCCESS)
    return NO;
  CUdeviceptr address = 0;
  DRIVER(r, MemAddressReserve, &address, r->cuda->granularity, 0, 0, 0);
  DRIVER(r, MemMap, address, r->cuda->granularity, 0, chunk, 0);
  bool works = rig_ok(r) && rig_grant(r, address, r->cuda->granularity) == CUDA_SUCCESS;
  DRIVER(r, MemUnmap, address, r->cuda->granularity);
  DRIVER(r, MemAddressFree, address, r->cuda->granularity);
  DRIVER(r, MemRelease, chunk);
  return yes_if(works);
}

/* ---- Streams ---- */

static answer event_outlives_stream(rig *r) {
  CUstream stream = NULL;
  CUevent event = NULL;
  DRIVER(r, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  DRIVER(r, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  DRIVER(r, EventRecord, event, stream);
  DRIVER(r, StreamDestroy, stream);
  bool works = rig_ok(r) && r->cuda->driver.EventSynchronize(event) == CUDA_SUCCESS &&
               r->cuda->driver.EventQuery(event) == CUDA_SUCCESS;
  DRIVER(r, EventDestroy, event);
  return yes_if(works);
}

static answer handles_are_recycled(rig *r) {
  CUstream previous = NULL;
  for (int attempt = 0; attempt < 16 && rig_ok(r); attempt++) {
    CUstream stream = NULL;
    DRIVER(r, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    DRIVER(r, StreamDestroy, stream);
    if (stream == previous) return YES;
    previous = stream;
  }
  return NO;
}

/* ---- Capture ---- */

/* What a call under capture may use. What it takes or frees is put right afterwards. */
typedef struct props {
  CUstream capturing;
  CUevent finished;
  CUdeviceptr memory;
  void *pinned;
} props;

/* Whether `call` succeeds, and the capture survives it, with the thread in `mode`. */
static answer allowed_in_capture(rig *r, CUstreamCaptureMode mode, bool (*call)(rig *, props *)) {
  props at = {0};
  DRIVER(r, StreamCreate, &at.capturing, CU_STREAM_NON_BLOCKING);
  DRIVER(r, EventCreate, &at.finished, CU_EVENT_DISABLE_TIMING);
  DRIVER(r, EventRecord, at.finished, r->first);
  DRIVER(r, EventSynchronize, at.finished);
  DRIVER(r, MemAlloc, &at.memory, MIB(2));
  DRIVER_MORE(r, StreamBeginCapture, at.capturing, CU_STREAM_CAPTURE_MODE_GLOBAL);
  if (!rig_ok(r)) return UNKNOWN;

  DRIVER(r, ThreadExchangeStreamCaptureMode, &mode);
  bool succeeded = call(r, &at);
  DRIVER(r, ThreadExchangeStreamCaptureMode, &mode);

  CUgraph graph = NULL;
  bool survived = r->cuda->more.StreamEndCapture(at.capturing, &graph) == CUDA_SUCCESS && graph;
  if (graph) DRIVER_MORE(r, GraphDestroy, graph);
  if (at.memory) DRIVER(r, MemFree, at.memory);
  if (at.pinned) DRIVER(r, MemFreeHost, at.pinned);
  DRIVER(r, EventDestroy, at.finished);
  DRIVER(r, StreamDestroy, at.capturing);
  return yes_if(succeeded && survived);
}

static bool ask_id(rig *r, props *at) {
  unsigned long long id = 0;
  return r->cuda->driver.StreamGetId(at->capturing, &id) == CUDA_SUCCESS;
}

static bool ask_context(rig *r, props *at) {
  CUcontext context = NULL;
  return r->cuda->driver.StreamGetCtx(at->capturing, &context) == CUDA_SUCCESS;
}

static bool query_event(rig *r, props *at) {
  return r->cuda->driver.EventQuery(at->finished) == CUDA_SUCCESS;
}

static bool free_memory(rig *r, props *at) {
  if (r->cuda->driver.MemFree(at->memory) == CUDA_SUCCESS) at->memory = 0;
  return !at->memory;
}

static bool pin_memory(rig *r, props *at) {
  return r->cuda->driver.MemHostAlloc(&at->pinned, MIB(2), 0) == CUDA_SUCCESS;
}

static bool create_chunk(rig *r, props *at) {
  (void)at;
  return can_create(r);
}

static bool do_as_weir_does(rig *r, props *at) {
  return query_event(r, at) && pin_memory(r, at) && (!r->cuda->granularity || can_create(r));
}

static answer relaxed_mode_suffices(rig *r) {
  return allowed_in_capture(r, CU_STREAM_CAPTURE_MODE_RELAXED, do_as_weir_does);
}

/* ---- Asking them ---- */

enum { NEEDS_VIRTUAL_MEMORY = 1, RELIED_ON = 2 };

/* Has `ask`, or a call to try in a capture. */
typedef struct probe {
  const char *claim;
  unsigned flags;
  answer (*ask)(rig *r);
  bool (*call_in_capture)(rig *r, props *at);
} probe;

static const probe probes[] = {
    {"one call grants or unmaps adjacent mappings", NEEDS_VIRTUAL_MEMORY | RELIED_ON,
     calls_span_mappings, NULL},
    {"an event outlives its stream", RELIED_ON, event_outlives_stream, NULL},
    {"a relaxed thread may allocate and query events in a capture", RELIED_ON,
     relaxed_mode_suffices, NULL},
    {"cuStreamGetCtx is allowed on a capturing stream", RELIED_ON, NULL, ask_context},
    {"cuStreamGetId is allowed on a capturing stream", 0, NULL, ask_id},
    {"cuEventQuery is allowed in a global capture", 0, NULL, query_event},
    {"cuMemFree is allowed in a global capture", 0, NULL, free_memory},
    {"cuMemHostAlloc is allowed in a global capture", 0, NULL, pin_memory},
    {"cuMemCreate is allowed in a global capture", NEEDS_VIRTUAL_MEMORY, NULL, create_chunk},
    {"cuMemFree waits for queued work", 0, free_waits, NULL},
    {"cuMemFreeHost waits for queued work", 0, pinned_free_waits, NULL},
    {"cuMemMap or cuMemSetAccess waits for queued work", NEEDS_VIRTUAL_MEMORY, map_waits, NULL},
    {"cuMemUnmap waits for queued work", NEEDS_VIRTUAL_MEMORY, unmap_waits, NULL},
    {"the granularity is 2 MiB", NEEDS_VIRTUAL_MEMORY, granularity_is_2_mib, NULL},
    {"1 TiB of addresses can be reserved", NEEDS_VIRTUAL_MEMORY, address_space_is_ample, NULL},
    {"cuMemCreate works with no context", NEEDS_VIRTUAL_MEMORY, chunks_need_no_context, NULL},
    {"part of a chunk can be mapped", NEEDS_VIRTUAL_MEMORY, prefix_can_be_mapped, NULL},
    {"cuMemGetAddressRange gives one mapping", NEEDS_VIRTUAL_MEMORY, range_is_one_mapping, NULL},
    {"cuIpcGetMemHandle takes mapped chunks", NEEDS_VIRTUAL_MEMORY, legacy_ipc_takes_chunks, NULL},
    {"the RDMA flag works as advertised", NEEDS_VIRTUAL_MEMORY, rdma_flag_works, NULL},
    {"a new stream can get a destroyed one's handle", 0, handles_are_recycled, NULL},
    {"a symbol's version selects the function", 0, version_selects_function, NULL},
    {"dlsym of a bare name misses the current function", 0, bare_name_is_obsolete, NULL},
    {"cuInit fails in a forked child", 0, child_cannot_start_driver, NULL},
};

static answer put(rig *r, const probe *which) {
  if ((which->flags & NEEDS_VIRTUAL_MEMORY) && !r->cuda->granularity) return UNKNOWN;
  if (which->ask) return which->ask(r);
  return allowed_in_capture(r, CU_STREAM_CAPTURE_MODE_GLOBAL, which->call_in_capture);
}

void cuda_report_rules(rig *r) {
  static const char *const words[] = {[NO] = "no", [YES] = "yes", [UNKNOWN] = "n/a"};
  report_section(r->log, "rules",
                 "Driver rules (* weir relies on it; it is safe with either answer to the rest)");
  for (const probe *which = probes; which < probes + COUNT(probes); which++) {
    const bool relied_on = which->flags & RELIED_ON;
    char claim[128];
    snprintf(claim, sizeof claim, "%s%s", which->claim, relied_on ? " *" : "");
    rig_open(r, "", false);
    const answer given = rig_ok(r) ? put(r, which) : UNKNOWN;
    rig_close(r);
    if (relied_on && given == NO) rig_fail(r, "this driver says no");
    if (rig_ok(r)) {
      report_result(r->log, relied_on && given == YES ? PASSED : MEASURED, claim, words[given]);
    } else {
      rig_report(r, claim);
    }
  }
}
