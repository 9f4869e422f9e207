/* Streams, events and captures. */
#include <stdlib.h>

#include "allocator/backend/cuda/context.h"
#include "allocator/backend/cuda/entries.h"
#include "allocator/base/status.h"

static bool is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

static bool is_implicit(CUstream stream) {
  return is_legacy(stream) || stream == CU_STREAM_PER_THREAD;
}

/* The contexts in which a handle may name work. Each has its own default streams, so a caller that
 * has made another of the device's current, such as a green one, may mean that one's. */
typedef struct contexts {
  CUcontext primary, callers; /* the second is mostly null */
  bool primary_is_current;    /* if that was asked */
} contexts_t;

static weir_status contexts_for(cuda_state_t *cuda, int device, CUstream stream, contexts_t *out) {
  *out = (contexts_t){0};
  TRY(cuda_primary(cuda, device, &out->primary));
  CUcontext current = NULL;
  if (is_implicit(stream)) TRY(CUDA_CALL(&cuda->driver, CtxGetCurrent, &current));
  out->primary_is_current = current == out->primary;
  if (LIKELY(out->primary_is_current || !current)) return WEIR_OK;
  CUdevice owner = 0;
  CUresult result = cuda->driver.CtxGetDevice(&owner);
  if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) return WEIR_OK;
  TRY(cuda_check(&cuda->driver, "cuCtxGetDevice", result));
  if (owner == cuda->devices[device].handle) out->callers = current;
  return WEIR_OK;
}

/* As CUDA_RETURN_CALL, in each of those contexts. */
#define RETURN_CALL_IN_EACH(context, device, stream, mode, name, ...)                 \
  do {                                                                                \
    cuda_state_t *state = (context);                                                  \
    contexts_t contexts;                                                              \
    cuda_scope_t callers;                                                             \
    TRY(contexts_for(state, device, stream, &contexts));                              \
    if (contexts.callers) {                                                           \
      TRY(cuda_enter_context(state, contexts.callers, mode, &callers));               \
      TRY(cuda_leave(state, &callers, CUDA_CALL(&state->driver, name, __VA_ARGS__))); \
    }                                                                                 \
    CUDA_RETURN_CALL(state, device, mode, name, __VA_ARGS__);                         \
  } while (0)

/* Only success is completion. */
static weir_status query_status(const cuda_driver_t *driver, const char *call, CUresult result,
                                bool *finished) {
  *finished = result == CUDA_SUCCESS;
  return result == CUDA_ERROR_NOT_READY ? WEIR_OK : cuda_check(driver, call, result);
}

/* ---- Streams ---- */

weir_status cuda_stream_create(void *context, int device, void **out) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, StreamCreate, (CUstream *)out,
                   CU_STREAM_NON_BLOCKING);
}

weir_status cuda_stream_destroy(void *context, int device, void *stream) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, StreamDestroy, stream);
}

static weir_status describe(const cuda_driver_t *driver, CUstream stream, weir_stream_traits *out) {
  out->is_default = is_legacy(stream);
  out->thread_bound = stream == CU_STREAM_PER_THREAD;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture_id = 0;
  CUresult result = driver->StreamGetCaptureInfo(stream, &capture, &capture_id, NULL, NULL, NULL);
  out->barred = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  if (out->barred) return WEIR_OK;
  if (result != CUDA_SUCCESS) return cuda_driver_fail(driver, "cuStreamGetCaptureInfo", result);
  out->capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  /* An invalidated capture lasts until it is ended, but has no id. */
  if (capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) out->capture = capture_id;
  return WEIR_OK;
}

weir_status cuda_stream_describe(void *context, int device, void *stream, weir_stream_traits *out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  weir_status status = cuda_enter(cuda, device, CUDA_KEEP_MODE, &scope);
  return status ? status : cuda_leave(cuda, &scope, describe(&cuda->driver, stream, out));
}

weir_status cuda_stream_id(void *context, int device, void *stream, uint64_t *out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  unsigned long long id = 0;
  weir_status status = cuda_enter(cuda, device, CUDA_KEEP_MODE, &scope);
  if (status) return status;
  status = CUDA_CALL(&cuda->driver, StreamGetId, stream, &id);
  *out = id;
  return cuda_leave(cuda, &scope, status);
}

static weir_status query_in(cuda_state_t *cuda, CUcontext owner, CUstream stream, bool *finished) {
  cuda_scope_t scope;
  *finished = false;
  TRY(cuda_enter_context(cuda, owner, CUDA_RELAXED, &scope));
  CUresult result = cuda->driver.StreamQuery(stream);
  return cuda_leave(cuda, &scope, query_status(&cuda->driver, "cuStreamQuery", result, finished));
}

weir_status cuda_stream_query(void *context, int device, void *stream, bool *finished) {
  contexts_t contexts;
  *finished = false;
  TRY(contexts_for(context, device, stream, &contexts));
  TRY(query_in(context, contexts.primary, stream, finished));
  if (!*finished || !contexts.callers) return WEIR_OK;
  return query_in(context, contexts.callers, stream, finished);
}

weir_status cuda_stream_wait(void *context, int device, void *stream, void *event) {
  RETURN_CALL_IN_EACH(context, device, stream, CUDA_KEEP_MODE, StreamWaitEvent, stream, event, 0);
}

weir_status cuda_stream_synchronize(void *context, int device, void *stream) {
  RETURN_CALL_IN_EACH(context, device, stream, CUDA_RELAXED, StreamSynchronize, stream);
}

weir_status cuda_device_synchronize(void *context, int device) {
  RETURN_CALL_IN_EACH(context, device, NULL, CUDA_RELAXED, CtxSynchronize, );
}

weir_status cuda_stream_device(void *context, void *stream, int *device) {
  cuda_state_t *cuda = context;
  if (is_implicit(stream)) return cuda_active_device(cuda, device);
  *device = -1;
  CUcontext owner = NULL;
  weir_status status = CUDA_CALL(&cuda->driver, StreamGetCtx, stream, &owner);
  if (status) return status;
  for (int i = 0; i < cuda->device_count; i++) {
    if (atomic_load_explicit(&cuda->devices[i].primary, memory_order_relaxed) != owner) continue;
    *device = i;
    return WEIR_OK;
  }
  cuda_scope_t scope;
  status = cuda_enter_context(cuda, owner, CUDA_KEEP_MODE, &scope);
  return status ? status : cuda_leave(cuda, &scope, cuda_current(cuda, device));
}

weir_status cuda_stream_is_foreign(void *context, int device, void *stream, bool *out) {
  cuda_state_t *cuda = context;
  CUcontext primary = NULL, owner = NULL;
  TRY(cuda_primary(cuda, device, &primary));
  TRY(CUDA_CALL(&cuda->driver, StreamGetCtx, stream, &owner));
  if ((*out = owner != primary)) cuda->has_foreign_streams = true;
  return WEIR_OK;
}

/* ---- Events ---- */

weir_status cuda_event_create(void *context, int device, void **out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUevent event = NULL;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  status = CUDA_CALL(&cuda->driver, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  *out = event;
  return cuda_leave(cuda, &scope, status);
}

/* Makes `waiter` wait for a stream of `owner`, through an event of that context's. */
static weir_status follow(cuda_state_t *cuda, CUstream waiter, CUcontext owner, CUstream stream) {
  const cuda_driver_t *driver = &cuda->driver;
  CUevent event = NULL;
  cuda_scope_t scope;
  TRY(cuda_enter_context(cuda, owner, CUDA_RELAXED, &scope));
  weir_status status = CUDA_CALL(driver, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  if (!status) status = CUDA_CALL(driver, EventRecord, event, stream);
  if (!status) status = CUDA_CALL(driver, StreamWaitEvent, waiter, event, 0);
  if (event) INSIST(driver->EventDestroy(event));
  return cuda_leave(cuda, &scope, status);
}

/* An event can be recorded only in its own context, but waited for in any. So one of ours follows
 * another context's stream by way of a stream that waits for it. Nothing of that context is kept,
 * since its owner may destroy it. */
static weir_status relay(cuda_state_t *cuda, contexts_t contexts, CUevent event, CUstream stream) {
  const cuda_driver_t *driver = &cuda->driver;
  CUstream waiter = NULL;
  cuda_scope_t scope;
  TRY(cuda_enter_context(cuda, contexts.primary, CUDA_RELAXED, &scope));
  weir_status status = CUDA_CALL(driver, StreamCreate, &waiter, CU_STREAM_NON_BLOCKING);
  if (!status) status = follow(cuda, waiter, contexts.callers, stream);
  if (!status && is_implicit(stream)) status = follow(cuda, waiter, contexts.primary, stream);
  if (!status) status = CUDA_CALL(driver, EventRecord, event, waiter);
  if (waiter) INSIST(driver->StreamDestroy(waiter));
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_event_record(void *context, int device, void *event, void *stream) {
  cuda_state_t *cuda = context;
  contexts_t contexts;
  TRY(contexts_for(cuda, device, stream, &contexts));
  if (UNLIKELY(cuda->has_foreign_streams) && !is_implicit(stream)) {
    TRY(CUDA_CALL(&cuda->driver, StreamGetCtx, stream, &contexts.callers));
  }
  if (contexts.callers && contexts.callers != contexts.primary) {
    return relay(cuda, contexts, event, stream);
  }
  if (contexts.primary_is_current) return CUDA_CALL(&cuda->driver, EventRecord, event, stream);
  CUDA_RETURN_CALL(context, device, CUDA_KEEP_MODE, EventRecord, event, stream);
}

weir_status cuda_event_query(void *context, int device, void *event, bool *finished) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  *finished = false;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  status = query_status(&cuda->driver, "cuEventQuery", cuda->driver.EventQuery(event), finished);
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_event_synchronize(void *context, int device, void *event) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, EventSynchronize, event);
}

weir_status cuda_event_destroy(void *context, int device, void *event) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, EventDestroy, event);
}

/* ---- The life of a graph ---- */

/* A user object's destructor runs even if no graph took it, and then must tell nobody. */
typedef struct watcher {
  void (*done)(void *token); /* null if the watch failed */
  void *token;
} watcher_t;

static void CUDA_CB watcher_finish(void *data) {
  watcher_t finished = *(watcher_t *)data;
  free(data);
  if (finished.done) finished.done(finished.token);
}

static weir_status watch(const cuda_driver_t *driver, CUstream stream, watcher_t wanted) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = NULL;
  weir_status status =
      CUDA_CALL(driver, StreamGetCaptureInfo, stream, &capture, NULL, &graph, NULL, NULL);
  if (status) return status;
  if (capture != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    return weir_fail(WEIR_ERROR_DRIVER, "the stream's capture has ended or been invalidated");
  }
  watcher_t *held = malloc(sizeof *held);
  if (!held) return weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory to watch a capture");
  *held = wanted;
  CUuserObject object = NULL;
  status = CUDA_CALL(driver, UserObjectCreate, &object, held, watcher_finish, 1,
                     CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status) {
    free(held);
    return status;
  }
  status = CUDA_CALL(driver, GraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status) {
    held->done = NULL;
    driver->UserObjectRelease(object, 1);
  }
  return status;
}

weir_status cuda_capture_watch(void *context, int device, void *stream, void (*done)(void *token),
                               void *token) {
  cuda_state_t *cuda = context;
  const cuda_driver_t *driver = &cuda->driver;
  if (!driver->UserObjectCreate || !driver->UserObjectRelease || !driver->GraphRetainUserObject) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "the driver cannot say when a graph is destroyed");
  }
  cuda_scope_t scope;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  return status ? status
                : cuda_leave(cuda, &scope, watch(driver, stream, (watcher_t){done, token}));
}
