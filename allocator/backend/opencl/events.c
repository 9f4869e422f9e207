/* Events that can be recorded again, on top of OpenCL's markers, which cannot. */
#include "allocator/backend/opencl/state.h"

typedef struct event_slot {
  opencl_device_t *device; /* whose lock guards the marker */
  cl_event marker;         /* null until recorded, and once seen to be complete */
} event_slot_t;

/* ---- Markers ---- */

/* Until it is flushed, a queue need not start its work. */
weir_status opencl_mark(cl_command_queue queue, cl_event *out) {
  cl_event marker = NULL;
  weir_status status = OPENCL_CALL(EnqueueMarkerWithWaitList, queue, 0, NULL, &marker);
  if (status) return status;
  if ((status = OPENCL_CALL(Flush, queue))) {
    opencl.ReleaseEvent(marker);
    return status;
  }
  *out = marker;
  return WEIR_OK;
}

weir_status opencl_marker_query(cl_event marker, bool *finished) {
  cl_int progress = CL_QUEUED;
  weir_status status = OPENCL_CALL(GetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                   sizeof progress, &progress, NULL);
  *finished = !status && progress == CL_COMPLETE;
  if (status || progress >= 0) return status;
  return weir_fail(WEIR_ERROR_DEVICE_LOST, "work on an OpenCL queue ended with error %d", progress);
}

/* ---- Slots ---- */

/* With the lock. Some drivers count a marker as a reference to its queue, so none is kept idle. */
static void replace_marker(event_slot_t *slot, cl_event marker) {
  if (slot->marker) opencl.ReleaseEvent(slot->marker);
  slot->marker = marker;
}

/* A reference to the marker, if there is one: another thread may record the slot again. */
static weir_status retain_marker(event_slot_t *slot, cl_event *out) {
  pthread_mutex_lock(&slot->device->lock);
  weir_status status = (*out = slot->marker) ? OPENCL_CALL(RetainEvent, *out) : WEIR_OK;
  pthread_mutex_unlock(&slot->device->lock);
  return status;
}

weir_status opencl_event_create(void *context, int device, void **out) {
  event_slot_t *slot = *out = malloc(sizeof *slot);
  if (!slot) return opencl_no_host_memory();
  *slot = (event_slot_t){.device = opencl_device_at(context, device)};
  return WEIR_OK;
}

weir_status opencl_event_destroy(void *context, int device, void *event) {
  (void)context, (void)device;
  replace_marker(event, NULL);
  free(event);
  return WEIR_OK;
}

weir_status opencl_event_record(void *context, int device, void *event, void *stream) {
  event_slot_t *slot = event;
  opencl_queue_t queue;
  cl_event marker = NULL;
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  if (!status) status = opencl_mark(queue.handle, &marker);
  if (status) return status;
  pthread_mutex_lock(&slot->device->lock);
  replace_marker(slot, marker);
  pthread_mutex_unlock(&slot->device->lock);
  return WEIR_OK;
}

weir_status opencl_event_query(void *context, int device, void *event, bool *finished) {
  (void)context, (void)device;
  event_slot_t *slot = event;
  *finished = true;
  pthread_mutex_lock(&slot->device->lock);
  weir_status status = slot->marker ? opencl_marker_query(slot->marker, finished) : WEIR_OK;
  if (*finished) replace_marker(slot, NULL);
  pthread_mutex_unlock(&slot->device->lock);
  return status;
}

weir_status opencl_event_synchronize(void *context, int device, void *event) {
  (void)context, (void)device;
  cl_event marker = NULL;
  weir_status status = retain_marker(event, &marker);
  if (status || !marker) return status;
  status = OPENCL_CALL(WaitForEvents, 1, &marker);
  opencl.ReleaseEvent(marker);
  return status;
}

/* ---- Waits ---- */

static void CL_CALLBACK pass_on(cl_event marker, cl_int outcome, void *relay) {
  (void)marker;
  opencl.SetUserEventStatus(relay, outcome);
  opencl.ReleaseEvent(relay);
}

/* A queue cannot wait for another context's event, so a user event of its own follows that one. */
static weir_status wait_across_contexts(cl_context context, cl_command_queue queue,
                                        cl_event marker) {
  cl_int result = CL_SUCCESS;
  cl_event relay = opencl.CreateUserEvent(context, &result);
  if (result) return opencl_check("clCreateUserEvent", result);
  opencl.RetainEvent(relay); /* for the callback */
  weir_status status = OPENCL_CALL(SetEventCallback, marker, CL_COMPLETE, pass_on, relay);
  if (status) {
    pass_on(marker, CL_COMPLETE, relay);
  } else {
    status = OPENCL_CALL(EnqueueBarrierWithWaitList, queue, 1, &relay, NULL);
  }
  opencl.ReleaseEvent(relay);
  return status;
}

weir_status opencl_stream_wait(void *context, int device, void *stream, void *event) {
  event_slot_t *slot = event;
  opencl_queue_t queue;
  cl_event marker = NULL;
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  if (!status) status = retain_marker(slot, &marker);
  if (status || !marker) return status;
  cl_context own = opencl_device_at(context, device)->context;
  status = own == slot->device->context
               ? OPENCL_CALL(EnqueueBarrierWithWaitList, queue.handle, 1, &marker, NULL)
               : wait_across_contexts(own, queue.handle, marker);
  opencl.ReleaseEvent(marker);
  return status;
}
