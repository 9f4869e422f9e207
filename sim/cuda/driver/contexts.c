#include "sim/cuda/driver/contexts.h"

#include "sim/cuda/driver/capture.h"
#include "sim/cuda/driver/events.h"
#include "sim/cuda/driver/memory.h"

/* The primary contexts come first. */
static struct CUctx_st contexts[MAX_CONTEXTS];

void drv_contexts_reset(void) {
  for (int i = 0; i < MAX_CONTEXTS; i++) contexts[i] = (struct CUctx_st){.device = i, .index = i};
}

static CUresult check_handle(CUcontext context) {
  const uintptr_t offset = (uintptr_t)context - (uintptr_t)contexts;
  if (offset < sizeof contexts && offset % sizeof *contexts == 0) return CUDA_SUCCESS;
  return drv_refuse(CUDA_ERROR_INVALID_CONTEXT, context ? "not a context" : "there is no context");
}

CUresult drv_context_check(CUcontext context) {
  TRY(check_handle(context));
  if (!context->active) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return (CUresult)drv.devices[context->device].sticky_error;
}

/* Life and death. */

static void activate(CUcontext context) {
  if (context->active) return;
  context->peers = 0;
  context->legacy = drv_stream_create(context, STREAM_LEGACY, CU_STREAM_DEFAULT);
  context->active = true;
  drv.devices[context->device].counters.context_activations++;
}

static void deactivate(CUcontext context) {
  if (!context->active) return;
  context->active = false;
  context->kept = false;
  drv_finish_device(context->device, context, true);
  drv.devices[context->device].counters.abandoned += drv_streams_end_context(context) +
                                                     drv_events_end_context(context) +
                                                     drv_memory_end_context(context);
}

CUcontext drv_context_keep(int device) {
  if (device < 0 || device >= drv.config.devices) drv_abort("there is no device %d", device);
  activate(&contexts[device]);
  contexts[device].kept = true;
  return &contexts[device];
}

CUresult on_cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
  TRY(drv_device_check(device));
  activate(&contexts[device]);
  drv.devices[device].counters.context_references++;
  *out = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult on_cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  TRY(drv_device_check(device));
  uint64_t *references = &drv.devices[device].counters.context_references;
  if (*references == 0) return drv_refuse(CUDA_ERROR_INVALID_CONTEXT, "it was not retained");
  if (--*references == 0 && !contexts[device].kept) deactivate(&contexts[device]);
  return CUDA_SUCCESS;
}

CUresult on_cuDevicePrimaryCtxReset_v2(CUdevice device) {
  TRY(drv_device_check(device));
  deactivate(&contexts[device]);
  return CUDA_SUCCESS;
}

CUresult on_cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  TRY(drv_device_check(device));
  *flags = 0;
  *active = contexts[device].active;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
  TRY(drv_device_check(device));
  if (flags & ~(unsigned)CU_CTX_FLAGS_MASK) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "flags");
  for (CUcontext context = contexts + SIM_MAX_DEVICES; context < contexts + MAX_CONTEXTS;
       context++) {
    if (context->active) continue;
    context->device = device;
    context->green = false;
    activate(context);
    *out = context;
    return on_cuCtxPushCurrent_v2(context);
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult on_cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *affinity, int count, unsigned flags,
                           CUdevice device) {
  return affinity && count ? CUDA_ERROR_NOT_SUPPORTED : on_cuCtxCreate_v2(out, flags, device);
}

CUresult on_cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *parameters, unsigned flags,
                           CUdevice device) {
  if (!parameters) return on_cuCtxCreate_v2(out, flags, device);
  return on_cuCtxCreate_v3(out, parameters->execAffinityParams, parameters->numExecAffinityParams,
                           flags, device);
}

CUresult on_cuCtxDestroy_v2(CUcontext context) {
  TRY(check_handle(context));
  if (drv_context_is_primary(context) || !context->active) {
    return drv_refuse(CUDA_ERROR_INVALID_CONTEXT, "it is primary, or already destroyed");
  }
  deactivate(context);
  if (drv_context_top() == context) drv_self()->depth--;
  return CUDA_SUCCESS;
}

/* Each thread's stack. */

CUcontext drv_context_top(void) {
  const struct thread *self = drv_self();
  return self->depth ? self->contexts[self->depth - 1] : NULL;
}

CUresult on_cuCtxPushCurrent_v2(CUcontext context) {
  struct thread *self = drv_self();
  TRY(check_handle(context));
  if (self->depth == MAX_CONTEXT_DEPTH) drv_abort("contexts are pushed and never popped");
  self->contexts[self->depth++] = context;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxPopCurrent_v2(CUcontext *out) {
  CUcontext top = drv_context_top();
  TRY(check_handle(top));
  drv_self()->depth--;
  if (out) *out = top;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxSetCurrent(CUcontext context) {
  struct thread *self = drv_self();
  if (context) TRY(check_handle(context));
  if (self->depth) self->depth--;
  if (context) self->contexts[self->depth++] = context;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxGetCurrent(CUcontext *out) {
  *out = drv_context_top();
  return CUDA_SUCCESS;
}

CUresult on_cuCtxGetDevice_v2(CUdevice *out, CUcontext context) {
  if (!context) context = drv_context_top();
  if (!context) return CUDA_ERROR_INVALID_CONTEXT; /* a fair way to ask, so no misuse */
  TRY(check_handle(context));
  if (!context->active) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  *out = context->device;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxGetDevice(CUdevice *out) { return on_cuCtxGetDevice_v2(out, NULL); }

/* Work in a context. */

CUresult on_cuCtxSynchronize_v2(CUcontext context) {
  if (!context) context = drv_context_top();
  TRY(drv_context_check(context));
  TRY(drv_capture_check_context(context));
  drv.devices[context->device].host_waits++;
  drv_finish_device(context->device, context, true);
  return CUDA_SUCCESS;
}

CUresult on_cuCtxSynchronize(void) { return on_cuCtxSynchronize_v2(NULL); }

CUresult on_cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  CUcontext context = drv_context_top();
  TRY(drv_context_check(peer));
  if (flags) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  if (peer->device == context->device || !drv.config.peers) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  }
  if (context->peers >> peer->device & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  context->peers |= (uint64_t)1 << peer->device;
  return CUDA_SUCCESS;
}

CUresult on_cuCtxDisablePeerAccess(CUcontext peer) {
  CUcontext context = drv_context_top();
  TRY(drv_context_check(peer));
  if (!(context->peers >> peer->device & 1)) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  context->peers &= ~((uint64_t)1 << peer->device);
  return CUDA_SUCCESS;
}
