#include "sim/cuda/driver/streams.h"

#include <string.h>

#include "sim/cuda/driver/capture.h"

enum { MAX_STREAMS = 1 << 15, GREATEST_PRIORITY = -5 };

/* A handle points into this table, so any value can be checked without a lock. */
static struct CUstream_st streams[MAX_STREAMS];
static size_t streams_used;
static CUstream free_streams;

void drv_streams_reset(void) {
  memset(streams, 0, streams_used * sizeof *streams);
  streams_used = 0;
  free_streams = NULL;
}

CUstream drv_stream_create(CUcontext context, enum stream_kind kind, unsigned flags) {
  CUstream stream = free_streams;
  if (stream) {
    free_streams = stream->next;
  } else if (streams_used < MAX_STREAMS) {
    stream = &streams[streams_used++];
  } else {
    drv_abort("more than %d streams", MAX_STREAMS);
  }
  *stream = (struct CUstream_st){.kind = kind,
                                 .flags = flags,
                                 .id = ++drv.last_id,
                                 .context = context,
                                 .line = drv_timeline_open(context, context->device)};
  stream->line->blocking = kind != STREAM_LEGACY && !(flags & CU_STREAM_NON_BLOCKING);
  drv.devices[context->device].counters.streams += kind == STREAM_CREATED;
  return stream;
}

void drv_stream_destroy(CUstream stream) {
  if (stream->capture) drv_capture_leave(stream);
  if (stream->owner) *stream->owner = NULL;
  drv.devices[stream->context->device].counters.streams -= stream->kind == STREAM_CREATED;
  stream->line->retired = true;
  *stream = (struct CUstream_st){.next = free_streams};
  free_streams = stream;
}

void drv_streams_end_thread(struct thread *thread) {
  for (int context = 0; context < MAX_CONTEXTS; context++) {
    if (thread->streams[context]) drv_stream_destroy(thread->streams[context]);
  }
}

size_t drv_streams_end_context(CUcontext context) {
  size_t count = 0;
  for (CUstream stream = streams; stream < streams + streams_used; stream++) {
    if (stream->context != context) continue;
    count += stream->kind == STREAM_CREATED;
    drv_stream_destroy(stream);
  }
  return count;
}

/* Handles. */

static CUstream per_thread_stream(CUcontext context) {
  struct thread *self = drv_self();
  CUstream *own = &self->streams[context->index];
  if (!*own) {
    if (!self->locked) drv_lock(); /* the gate releases it */
    *own = drv_stream_create(context, STREAM_PER_THREAD, CU_STREAM_DEFAULT);
    (*own)->owner = own;
  }
  return *own;
}

CUstream drv_stream_in(CUcontext context, CUstream handle) {
  if (drv_stream_is_special(handle)) {
    const bool per_thread =
        handle ? handle == CU_STREAM_PER_THREAD : drv_self()->null_is_per_thread;
    return per_thread ? per_thread_stream(context) : context->legacy;
  }
  const uintptr_t offset = (uintptr_t)handle - (uintptr_t)streams;
  if (offset >= sizeof streams || offset % sizeof *streams ||
      (handle->kind != STREAM_CREATED && handle->kind != STREAM_OF_TEST)) {
    drv_abort("%p is not a live stream", (void *)handle);
  }
  return handle;
}

CUresult drv_stream_find(CUstream handle, CUstream *out) {
  CUcontext context =
      drv_stream_is_special(handle) ? drv_context_top() : drv_stream_in(NULL, handle)->context;
  TRY(drv_context_check(context));
  *out = drv_stream_in(context, handle);
  return CUDA_SUCCESS;
}

/* The legacy stream and the blocking streams wait for each other. */

static void follow(struct timeline *line, struct timeline *other) {
  drv_wait(line, (struct point){{other, other->queued}, other->before});
}

static CUresult enter_legacy(CUcontext context) {
  TRY(drv_capture_check_legacy(context));
  if (!context->unjoined) return CUDA_SUCCESS;
  for (struct timeline *line = drv_timelines(context->device); line; line = line->next) {
    if (line->blocking && line->context == context) follow(context->legacy->line, line);
  }
  context->unjoined = false;
  return CUDA_SUCCESS;
}

CUresult drv_stream_enter(CUstream stream) {
  if (stream->capture) {
    return stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  }
  if (stream->kind == STREAM_LEGACY) return enter_legacy(stream->context);
  if (stream->line->blocking) {
    follow(stream->line, stream->context->legacy->line);
    stream->context->unjoined = true;
  }
  return CUDA_SUCCESS;
}

static CUresult check_not_capturing(CUstream stream) {
  if (!stream->capture) return CUDA_SUCCESS;
  return drv_capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "the stream is capturing");
}

CUresult drv_stream_end(CUstream stream, struct point *out) {
  TRY(check_not_capturing(stream));
  if (stream->kind == STREAM_LEGACY) TRY(enter_legacy(stream->context));
  *out = drv_now(stream->line);
  return CUDA_SUCCESS;
}

/* Entry points. */

CUresult on_cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
  if (flags > CU_STREAM_NON_BLOCKING) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags");
  *out = drv_stream_create(drv_context_top(), STREAM_CREATED, flags);
  if (priority < 0) (*out)->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamCreate(CUstream *out, unsigned flags) {
  return on_cuStreamCreateWithPriority(out, flags, 0);
}

CUresult on_cuStreamDestroy_v2(CUstream handle) {
  if (drv_stream_is_special(handle)) {
    return drv_refuse(CUDA_ERROR_INVALID_HANDLE, "it is a default stream");
  }
  drv_stream_destroy(drv_stream_in(NULL, handle));
  return CUDA_SUCCESS;
}

CUresult on_cuStreamQuery(CUstream stream) {
  struct point end;
  TRY(drv_stream_find(stream, &stream));
  if (drv.config.unchecked) return CUDA_SUCCESS;
  TRY(drv_stream_end(stream, &end));
  const bool finished = drv_query(end);
  drv_marks_drop(end.before);
  return finished ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult on_cuStreamSynchronize(CUstream stream) {
  struct point end;
  TRY(drv_stream_find(stream, &stream));
  drv.devices[stream->context->device].host_waits++;
  if (drv.config.unchecked) return CUDA_SUCCESS;
  TRY(drv_stream_end(stream, &end));
  drv_synchronize(end);
  drv_marks_drop(end.before);
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetId(CUstream stream, unsigned long long *out) {
  TRY(drv_stream_find(stream, &stream));
  TRY(check_not_capturing(stream));
  *out = stream->id;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetDevice(CUstream stream, CUdevice *out) {
  TRY(drv_stream_find(stream, &stream));
  TRY(check_not_capturing(stream));
  *out = stream->context->device;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetCtx_v2(CUstream stream, CUcontext *out, CUgreenCtx *green) {
  /* A fair way to ask for the current context, so no misuse. */
  if (drv_stream_is_special(stream) && !drv_context_top()) return CUDA_ERROR_INVALID_CONTEXT;
  TRY(drv_stream_find(stream, &stream));
  *out = stream->context;
  if (green) *green = NULL;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetCtx(CUstream stream, CUcontext *out) {
  return on_cuStreamGetCtx_v2(stream, out, NULL);
}

CUresult on_cuStreamGetFlags(CUstream stream, unsigned *out) {
  TRY(drv_stream_find(stream, &stream));
  *out = stream->flags;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetPriority(CUstream stream, int *out) {
  TRY(drv_stream_find(stream, &stream));
  *out = stream->priority;
  return CUDA_SUCCESS;
}
