#include "sim/cuda/driver/events.h"

#include "sim/cuda/driver/capture.h"

enum { MAX_EVENTS = 1 << 20 };

/* A handle points into this table, so any value can be checked without a lock. */
static struct CUevent_st events[MAX_EVENTS];
static size_t events_used;
static CUevent free_events;

static void destroy(CUevent event) {
  drv.devices[event->context->device].counters.events--;
  drv_marks_drop(event->point.before);
  *event = (struct CUevent_st){.next_free = free_events};
  free_events = event;
}

size_t drv_events_end_context(CUcontext context) {
  size_t count = 0;
  for (CUevent event = events; event < events + events_used; event++) {
    if (event->context != context) continue;
    destroy(event);
    count++;
  }
  return count;
}

void drv_events_reset(void) {
  for (CUevent event = events; event < events + events_used; event++) {
    if (event->context) destroy(event);
  }
  events_used = 0;
  free_events = NULL;
}

static CUresult check_handle(CUevent event) {
  const uintptr_t offset = (uintptr_t)event - (uintptr_t)events;
  if (offset < sizeof events && offset % sizeof *events == 0 && event->context) return CUDA_SUCCESS;
  return drv_refuse(CUDA_ERROR_INVALID_HANDLE, "%p is not a live event", (void *)event);
}

static CUresult check(CUevent event) {
  TRY(check_handle(event));
  return drv_context_check(event->context);
}

static CUresult check_not_captured(CUevent event) {
  if (!event->capture) return CUDA_SUCCESS;
  static const char reason[] = "the event was recorded in a capture";
  struct capture *capture = drv_capture_find(event->capture);
  return capture ? drv_capture_break(capture, CUDA_ERROR_CAPTURED_EVENT, reason)
                 : drv_refuse(CUDA_ERROR_CAPTURED_EVENT, reason);
}

void drv_event_set(CUevent event, struct timeline *line) {
  drv_marks_drop(event->point.before);
  event->point = drv_now(line);
  event->capture = 0;
  event->recorded = true;
}

CUresult drv_event_record(CUevent event, CUstream stream, bool external) {
  TRY(drv_stream_enter(stream));
  if (!stream->capture) {
    drv_event_set(event, stream->line);
    /* Another process cannot ask this one to make progress. */
    if (event->flags & CU_EVENT_INTERPROCESS) drv_finish(event->point.mark);
  } else if (external) {
    drv_capture_add(stream, (struct node){.kind = NODE_RECORD_EVENT, .event = event});
  } else {
    event->capture = stream->capture->id;
    event->node = drv_capture_add(stream, (struct node){.kind = NODE_SIGNAL});
  }
  return CUDA_SUCCESS;
}

CUresult drv_event_wait(CUevent event, CUstream stream, bool external) {
  TRY(drv_stream_enter(stream));
  struct capture *capture = drv_capture_find(event->capture);
  if (capture) return drv_capture_join(capture, stream, event->node);
  TRY(check_not_captured(event));
  if (!stream->capture) {
    drv_wait(stream->line, event->point);
  } else if (external) {
    drv_capture_add(stream, (struct node){.kind = NODE_WAIT_EVENT, .event = event});
  } else if (event->recorded) {
    return drv_capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                             "a capturing stream waits for an event from outside");
  }
  return CUDA_SUCCESS;
}

/* Entry points. */

CUresult on_cuEventCreate(CUevent *out, unsigned flags) {
  if (flags > (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS) ||
      (flags & CU_EVENT_INTERPROCESS && !(flags & CU_EVENT_DISABLE_TIMING))) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "bad flags");
  }
  if (!free_events && events_used == MAX_EVENTS) return CUDA_ERROR_OUT_OF_MEMORY;
  CUevent event = free_events ? free_events : &events[events_used++];
  if (free_events) free_events = event->next_free;
  *event = (struct CUevent_st){.context = drv_context_top(), .flags = flags};
  drv.devices[event->context->device].counters.events++;
  *out = event;
  return CUDA_SUCCESS;
}

CUresult on_cuEventDestroy_v2(CUevent event) {
  TRY(check_handle(event));
  destroy(event);
  return CUDA_SUCCESS;
}

CUresult on_cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  TRY(drv_stream_find(stream, &stream));
  TRY(check_handle(event));
  if (event->context != stream->context) {
    return drv_refuse(CUDA_ERROR_INVALID_HANDLE, "the event is from another context");
  }
  if (drv.config.unchecked) return CUDA_SUCCESS;
  return drv_event_record(event, stream, flags & CU_EVENT_RECORD_EXTERNAL);
}

CUresult on_cuEventRecord(CUevent event, CUstream stream) {
  return on_cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult on_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  TRY(drv_stream_find(stream, &stream));
  TRY(check_handle(event));
  drv.devices[stream->context->device].stream_waits++;
  if (drv.config.unchecked) return CUDA_SUCCESS;
  return drv_event_wait(event, stream, flags & CU_EVENT_WAIT_EXTERNAL);
}

CUresult on_cuEventQuery(CUevent event) {
  TRY(check(event));
  TRY(check_not_captured(event));
  return drv.config.unchecked || drv_query(event->point) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult on_cuEventSynchronize(CUevent event) {
  TRY(check(event));
  TRY(check_not_captured(event));
  drv.devices[event->context->device].host_waits++;
  if (!drv.config.unchecked) drv_synchronize(event->point);
  return CUDA_SUCCESS;
}

/* Work takes no time here. */
CUresult on_cuEventElapsedTime_v2(float *out, CUevent start, CUevent end) {
  TRY(on_cuEventQuery(start));
  TRY(on_cuEventQuery(end));
  const bool recorded = drv.config.unchecked || (start->recorded && end->recorded);
  if (!recorded || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING) {
    return drv_refuse(CUDA_ERROR_INVALID_HANDLE, "an event has no time");
  }
  *out = 0;
  return CUDA_SUCCESS;
}

CUresult on_cuEventElapsedTime(float *out, CUevent start, CUevent end) {
  return on_cuEventElapsedTime_v2(out, start, end);
}

/* Recording a shared event finishes its work, so an opened event is always complete. */

CUresult on_cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) {
  TRY(check(event));
  if (!(event->flags & CU_EVENT_INTERPROCESS)) {
    return drv_refuse(CUDA_ERROR_INVALID_HANDLE, "the event is not INTERPROCESS");
  }
  *out = (CUipcEventHandle){"event"};
  return CUDA_SUCCESS;
}

CUresult on_cuIpcOpenEventHandle(CUevent *out, CUipcEventHandle handle) {
  if (handle.reserved[0] != 'e') return CUDA_ERROR_INVALID_HANDLE;
  return on_cuEventCreate(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}
