/* Which of weir's calls are allowed while a global capture is open. */
#include <pthread.h>

#include "kit/probes/probe.h"

typedef struct attempt {
  CUresult (*call)(const struct attempt *);
  CUstreamCaptureMode mode;
  CUstream capturing;
  CUevent earlier; /* recorded on that stream, and finished, before the capture began */
  CUmemGenericAllocationHandle chunk;
  CUdeviceptr unmapped, ungranted;
  CUresult code;
} attempt;

static CUresult reserve_addresses(const attempt *with) {
  (void)with;
  CUdeviceptr address = 0;
  return TRY(cuMemAddressReserve, &address, granularity(), 0, 0, 0);
}

static CUresult map_chunk(const attempt *with) {
  return TRY(cuMemMap, with->unmapped, granularity(), 0, with->chunk, 0);
}

static CUresult grant_access(const attempt *with) { return grant(with->ungranted, granularity()); }
static CUresult query_event(const attempt *with) { return TRY(cuEventQuery, with->earlier); }

static CUresult wait_for_stream(const attempt *with) {
  return TRY(cuStreamSynchronize, with->capturing);
}

static void *make_call(void *argument) {
  attempt *with = argument;
  MUST(cuCtxSetCurrent, gpu.context);
  MUST(cuThreadExchangeStreamCaptureMode, &with->mode);
  with->code = with->call(with);
  MUST(cuThreadExchangeStreamCaptureMode, &with->mode);
  return NULL;
}

/* Gives the call's error, or else the capture's. */
static CUresult try_in_capture(attempt with, bool from_another_thread) {
  with.capturing = new_stream(CU_STREAM_NON_BLOCKING);
  with.earlier = new_event();
  with.unmapped = reserve(granularity());
  with.ungranted = reserve(granularity());
  MUST(cuMemMap, with.ungranted, granularity(), 0, with.chunk, 0);
  MUST(cuEventRecord, with.earlier, with.capturing);
  MUST(cuStreamSynchronize, with.capturing);

  MUST(cuStreamBeginCapture, with.capturing, CU_STREAM_CAPTURE_MODE_GLOBAL);
  pthread_t thread;
  if (!from_another_thread) {
    make_call(&with);
  } else if (pthread_create(&thread, NULL, make_call, &with) || pthread_join(thread, NULL)) {
    stop(FAILED, "cannot start a thread");
  }
  CUgraph graph = NULL;
  const CUresult ended = TRY(cuStreamEndCapture, with.capturing, &graph);
  return with.code ? with.code : ended;
}

void probe_capture(int variant) {
  (void)variant;
  static const struct {
    const char *name;
    CUresult (*call)(const attempt *);
  } calls[] = {{"cuMemAddressReserve", reserve_addresses},
               {"cuMemMap", map_chunk},
               {"cuMemSetAccess", grant_access},
               {"cuEventQuery of an earlier event on the stream", query_event}};
  attempt with = {.call = wait_for_stream, .chunk = new_chunk(granularity())};
  if (!try_in_capture(with, false)) stop(FAILED, "the control failed: a barred call was allowed");

  for (size_t i = 0; i < COUNT(calls); i++) {
    begin(NEEDS_NOTHING, "%s", calls[i].name);
    with.call = calls[i].call;
    with.mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const CUresult own = try_in_capture(with, false), other = try_in_capture(with, true);
    with.mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    const CUresult own_global = try_in_capture(with, false);
    const CUresult other_global = try_in_capture(with, true);
    report(own || other ? FAILED : PASSED,
           "from the capturing thread and from another, the codes are %d and %d in relaxed mode, "
           "which weir uses, and %d and %d in global mode",
           own, other, own_global, other_global);
  }
}
