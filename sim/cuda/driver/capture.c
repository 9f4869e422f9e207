#include "sim/cuda/driver/capture.h"

#include <stdlib.h>

static struct capture *captures;

void drv_captures_reset(void) {
  while (captures) {
    struct capture *capture = captures;
    captures = capture->next;
    free(capture);
  }
}

struct capture *drv_capture_find(uint64_t id) {
  struct capture *capture = captures;
  while (capture && capture->id != id) capture = capture->next;
  return capture;
}

CUresult drv_capture_break(struct capture *capture, CUresult code, const char *reason) {
  capture->invalidated = true;
  drv_violation(SIM_CAPTURE_BROKEN, "a capture is invalidated: %s", reason);
  return code;
}

/* What is barred. */

static bool has_stream_in(const struct capture *capture, CUcontext context, bool blocking) {
  for (CUstream stream = capture->streams; stream; stream = stream->next) {
    if (stream->context == context && (stream->line->blocking || !blocking)) return true;
  }
  return false;
}

CUresult drv_capture_check_unsafe(void) {
  const struct thread *self = drv_self();
  CUresult result = CUDA_SUCCESS;
  if (self->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
  for (struct capture *capture = captures; capture; capture = capture->next) {
    const bool barred = capture->thread == self->id
                            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                  self->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!barred) continue;
    result = drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "the call is potentially unsafe");
  }
  return result;
}

static CUresult break_all(CUcontext context, bool blocking, CUresult code, const char *reason) {
  CUresult result = CUDA_SUCCESS;
  for (struct capture *capture = captures; capture; capture = capture->next) {
    if (has_stream_in(capture, context, blocking))
      result = drv_capture_break(capture, code, reason);
  }
  return result;
}

CUresult drv_capture_check_legacy(CUcontext context) {
  return break_all(context, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                   "the legacy stream is used while a blocking stream captures");
}

CUresult drv_capture_check_context(CUcontext context) {
  return break_all(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "its context is synchronized");
}

/* The life of a capture. */

static void enrol(struct capture *capture, CUstream stream, size_t lane) {
  stream->capture = capture;
  stream->lane = lane;
  stream->next = capture->streams;
  capture->streams = stream;
}

CUresult drv_capture_begin(CUstream stream, CUstreamCaptureMode mode) {
  if (drv.config.unchecked) return CUDA_ERROR_NOT_SUPPORTED;
  if ((unsigned)mode > CU_STREAM_CAPTURE_MODE_RELAXED) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "no such mode");
  }
  if (stream->kind == STREAM_LEGACY) {
    return drv_refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
  }
  if (stream->capture) return drv_refuse(CUDA_ERROR_ILLEGAL_STATE, "it is already capturing");
  struct capture *capture = drv_new(sizeof *capture);
  *capture = (struct capture){.next = captures, .id = ++drv.last_id, .mode = mode};
  capture->thread = drv_self()->id;
  capture->graph = drv_graph_create();
  capture->graph->state = GRAPH_CAPTURING;
  captures = capture;
  enrol(capture, stream, 0);
  return CUDA_SUCCESS;
}

size_t drv_capture_add(CUstream stream, struct node node) {
  node.lane = stream->lane;
  return drv_graph_add(stream->capture->graph, node);
}

CUresult drv_capture_join(struct capture *capture, CUstream stream, size_t signal) {
  if (stream->kind == STREAM_LEGACY) {
    return drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                             "the legacy stream waits for it");
  }
  if (stream->capture && stream->capture != capture) {
    stream->capture->invalidated = true;
    return drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "another waits for it");
  }
  if (!stream->capture) enrol(capture, stream, capture->graph->lanes++);
  drv_capture_add(stream, (struct node){.kind = NODE_WAIT, .signal = signal});
  return CUDA_SUCCESS;
}

/* Returns its graph, or NULL if it was invalidated. */
static CUgraph close_capture(struct capture *capture) {
  for (CUstream stream = capture->streams; stream; stream = stream->next) stream->capture = NULL;
  struct capture **link = &captures;
  while (*link != capture) link = &(*link)->next;
  *link = capture->next;

  CUgraph graph = capture->invalidated ? NULL : drv_pointer(capture->graph->handle.start);
  capture->graph->state = GRAPH_COMPLETE;
  if (!graph) drv_graph_destroy(capture->graph);
  free(capture);
  return graph;
}

void drv_capture_leave(CUstream stream) {
  struct capture *capture = stream->capture;
  if (stream->lane == 0) {
    capture->invalidated = true;
    close_capture(capture);
    return;
  }
  CUstream *link = &capture->streams;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
}

CUresult drv_capture_end(CUstream stream, CUgraph *out) {
  struct capture *capture = stream->capture;
  *out = NULL;
  if (!capture) return drv_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  if (stream->lane != 0) {
    return drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                             "it is ended on a forked stream");
  }
  CUresult result = CUDA_SUCCESS;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != drv_self()->id) {
    result = drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                               "it is ended on another thread");
  } else if (capture->invalidated) {
    result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  } else if (!drv_graph_is_joined(capture->graph)) {
    result = drv_capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                               "a forked stream has not rejoined it");
  }
  *out = close_capture(capture);
  return result;
}

/* Entry points. */

CUresult on_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  struct thread *self = drv_self();
  const CUstreamCaptureMode previous = self->capture_mode;
  if ((unsigned)*mode > CU_STREAM_CAPTURE_MODE_RELAXED) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "no such mode");
  }
  self->capture_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  TRY(drv_stream_find(stream, &stream));
  return drv_capture_begin(stream, mode);
}

CUresult on_cuStreamEndCapture(CUstream stream, CUgraph *out) {
  TRY(drv_stream_find(stream, &stream));
  return drv_capture_end(stream, out);
}

CUresult on_cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status,
                                      cuuint64_t *id, CUgraph *graph, const CUgraphNode **nodes,
                                      const CUgraphEdgeData **edges, size_t *count) {
  TRY(drv_stream_find(stream, &stream));
  if (stream->kind == STREAM_LEGACY) {
    for (const struct capture *other = captures; other; other = other->next) {
      if (has_stream_in(other, stream->context, true)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
  }
  const struct capture *capture = stream->capture;
  if (!capture || capture->invalidated) {
    *status = capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  }
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id) *id = capture->id;
  if (graph) *graph = drv_pointer(capture->graph->handle.start);
  if (nodes) *nodes = NULL;
  if (edges) *edges = NULL;
  if (count) *count = 0;
  return CUDA_SUCCESS;
}

CUresult on_cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status,
                                      cuuint64_t *id, CUgraph *graph, const CUgraphNode **nodes,
                                      size_t *count) {
  return on_cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, NULL, count);
}

CUresult on_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
  return on_cuStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}

CUresult on_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return on_cuStreamGetCaptureInfo(stream, status, NULL);
}
