/* What the null stream covers. weir queries it and records on it to learn that work is finished. */
#include <unistd.h>

#include "kit/probes/probe.h"

enum { HOLD_MS = 1000 };

/* Whether the event, recorded now, completes while the held kernel is still running. */
static bool overtakes(const signals *running, CUevent event, CUstream stream) {
  MUST(cuEventRecord, event, stream);
  for (const double start = now_us(); now_us() - start < 1e5; usleep(100)) {
    const CUresult code = TRY(cuEventQuery, event);
    if (code == CUDA_ERROR_NOT_READY) continue;
    must(code, "cuEventQuery");
    return !running->finished;
  }
  return false;
}

void probe_null_stream(int variant) {
  (void)variant;
  CUstream busy = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_DEFAULT);
  CUevent on_null = new_event(), on_other = new_event();
  CUfunction write = kernel("write_plain");
  const job nothing = {0};
  launch(write, other, nothing);
  MUST(cuCtxSynchronize);

  signals *running = hold(busy, HOLD_MS, 0);
  launch(write, other, nothing);
  const bool independent = overtakes(running, on_other, other);
  begin(NEEDS_KERNELS, "cuStreamQuery(NULL) while a blocking stream is busy");
  const CUresult answer = TRY(cuStreamQuery, NULL);
  report(running->finished ? SKIPPED : MEASURED, "it gave %s%s", code_name(answer),
         running->finished ? ", but the kernel had ended" : "");

  begin(NEEDS_KERNELS, "a record on NULL between two blocking streams");
  MUST(cuEventRecord, on_null, NULL);
  launch(write, other, nothing);
  const bool still_independent = overtakes(running, on_other, other);
  if (independent) {
    report(MEASURED, "it %s them", still_independent ? "does not serialize" : "serializes");
  } else {
    report(SKIPPED, "the streams did not overlap even without it");
  }
  running->released = 1;
  MUST(cuCtxSynchronize);
}

static CUcontext new_green_context(void) {
  CUdevResource all = {0}, part = {0};
  CUdevResourceDesc description = NULL;
  CUgreenCtx green = NULL;
  CUcontext context = NULL;
  unsigned groups = 1;
  CUresult code = TRY(cuDeviceGetDevResource, gpu.device, &all, CU_DEV_RESOURCE_TYPE_SM);
  if (!code) {
    code = TRY(cuDevSmResourceSplitByCount, &part, &groups, &all, NULL, 0, all.sm.smCount / 2);
  }
  if (!code) code = TRY(cuDevResourceGenerateDesc, &description, &part, 1);
  if (!code) {
    code = TRY(cuGreenCtxCreate, &green, description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM);
  }
  if (code) stop(SKIPPED, "no green context can be made here: %s", code_name(code));
  MUST(cuCtxFromGreenCtx, &context, green);
  return context;
}

/* Leaves the primary context current, as it is whenever weir calls the driver. */
static signals *hold_null_stream_of(CUcontext context, unsigned milliseconds) {
  MUST(cuCtxSetCurrent, context);
  signals *running = hold(NULL, milliseconds, 0);
  MUST(cuCtxSetCurrent, gpu.context);
  return running;
}

void probe_green_context(int variant) {
  (void)variant;
  CUevent event = new_event();
  CUcontext green = new_green_context();

  begin(NEEDS_KERNELS, "the primary's null stream");
  signals *running = hold_null_stream_of(gpu.context, HOLD_MS);
  if (overtakes(running, event, NULL) && !gpu.simulated) {
    stop(FAILED, "the control failed: an event overtook a kernel on its own stream");
  }
  running->released = 1;
  MUST(cuCtxSynchronize);
  running = hold_null_stream_of(green, HOLD_MS);
  const CUresult answer = TRY(cuStreamQuery, NULL);
  report(MEASURED, "while the green null stream is busy, a query gives %s and an event %s",
         code_name(answer), overtakes(running, event, NULL) ? "does not wait" : "waits");

  begin(NEEDS_KERNELS, "cuCtxSynchronize in the primary context");
  running->released = 1;
  running = hold_null_stream_of(green, 200);
  MUST(cuCtxSynchronize);
  report(MEASURED, "it %s for the green context", running->finished ? "waits" : "does not wait");

  begin(NEEDS_NOTHING, "a primary event on a green stream");
  MUST(cuCtxSetCurrent, green);
  MUST(cuCtxSynchronize);
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  MUST(cuCtxSetCurrent, gpu.context);
  report(MEASURED, "cuEventRecord gave %s", code_name(TRY(cuEventRecord, event, stream)));
}
