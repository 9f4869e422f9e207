/* Streams are in-order command queues.
 *
 * A queue has no id, and drivers give a released queue's handle to the next one. So weir keeps a
 * reference to each queue that it sees, which keeps the handle taken, and numbers it. That list is
 * also what a wait for the whole device covers. */
#include "allocator/backend/opencl/state.h"

enum { FEWEST_QUEUES_TO_COLLECT = 16 };

#define QUEUE_INFO(queue, key, out) \
  OPENCL_CALL(GetCommandQueueInfo, queue, key, sizeof(out), &(out), NULL)

/* ---- The list. The device's lock is held. ---- */

/* Whether the program has released the queue, and its last work is finished. */
static bool is_over(opencl_queue_t *queue) {
  bool finished = false;
  if (queue->last_marker) return !opencl_marker_query(queue->last_marker, &finished) && finished;
  cl_uint references = 0;
  if (!QUEUE_INFO(queue->handle, CL_QUEUE_REFERENCE_COUNT, references) && references == 1) {
    (void)opencl_mark(queue->handle, &queue->last_marker);
  }
  return false;
}

static void release(const opencl_queue_t *queue) {
  if (queue->last_marker) opencl.ReleaseEvent(queue->last_marker);
  opencl.ReleaseCommandQueue(queue->handle);
}

static void collect(opencl_device_t *device) {
  for (size_t i = device->queues.count; i-- > 0;) {
    opencl_queue_t *queue = &device->queues.items[i];
    if (!is_over(queue)) continue;
    release(queue);
    *queue = device->queues.items[--device->queues.count];
  }
  device->collect_queues_at = FEWEST_QUEUES_TO_COLLECT + device->queues.count * 3 / 2;
}

static weir_status check_queue(opencl_state_t *state, int index, cl_command_queue handle) {
  int owner = -1;
  cl_command_queue_properties properties = 0;
  weir_status status = opencl_stream_device(state, handle, &owner);
  if (!status) status = QUEUE_INFO(handle, CL_QUEUE_PROPERTIES, properties);
  if (status) return status;
  if (owner < 0) {
    return weir_fail(WEIR_ERROR_ARGUMENT,
                     "queue %p is not in the context of opencl:%d: adopt its context and device",
                     (void *)handle, index);
  }
  if (owner != index) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "queue %p belongs to opencl:%d, not to opencl:%d",
                     (void *)handle, owner, index);
  }
  if (!(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)) return WEIR_OK;
  return weir_fail(WEIR_ERROR_UNSUPPORTED,
                   "queue %p runs out of order, and weir reuses memory in a queue's order",
                   (void *)handle);
}

static weir_status find_or_add(opencl_state_t *state, int index, cl_command_queue handle,
                               opencl_queue_t *out) {
  opencl_device_t *device = &state->devices[index];
  for (size_t i = 0; i < device->queues.count; i++) {
    if ((*out = device->queues.items[i]).handle == handle) return WEIR_OK;
  }
  weir_status status = check_queue(state, index, handle);
  if (status) return status;
  if (device->queues.count >= device->collect_queues_at) collect(device);
  if (!ARRAY_RESERVE(device->queues, 1)) return opencl_no_host_memory();
  if ((status = OPENCL_CALL(RetainCommandQueue, handle))) return status;
  *out = (opencl_queue_t){.handle = handle, .id = ++device->last_queue_id};
  device->queues.items[device->queues.count++] = *out;
  return WEIR_OK;
}

weir_status opencl_queue_of(opencl_state_t *state, int index, void *stream, opencl_queue_t *out) {
  opencl_device_t *device = &state->devices[index];
  weir_status status = stream ? WEIR_OK : opencl_open(state, index);
  if (status) return status;
  if (device->context && (!stream || stream == device->default_queue)) {
    *out = (opencl_queue_t){.handle = device->default_queue};
    return WEIR_OK;
  }
  pthread_mutex_lock(&device->lock);
  status = find_or_add(state, index, stream, out);
  pthread_mutex_unlock(&device->lock);
  return status;
}

void opencl_release_queues(opencl_device_t *device) {
  for (size_t i = 0; i < device->queues.count; i++) release(&device->queues.items[i]);
  free(device->queues.items);
  opencl.ReleaseCommandQueue(device->default_queue);
  opencl.ReleaseCommandQueue(device->own_queue);
}

/* ---- Entries ---- */

weir_status opencl_stream_create(void *context, int device, void **out) {
  const opencl_device_t *on = opencl_device_at(context, device);
  weir_status status = opencl_open(context, device);
  if (status) return status;
  cl_int result = CL_SUCCESS;
  *out = opencl.CreateCommandQueue(on->context, on->id, 0, &result);
  return opencl_check("clCreateCommandQueue", result);
}

weir_status opencl_stream_destroy(void *context, int device, void *stream) {
  (void)context, (void)device;
  return OPENCL_CALL(ReleaseCommandQueue, stream);
}

weir_status opencl_stream_device(void *context, void *stream, int *device) {
  const opencl_state_t *state = context;
  *device = -1;
  if (!stream) return WEIR_OK;
  cl_context queue_context = NULL;
  cl_device_id id = NULL;
  weir_status status = QUEUE_INFO(stream, CL_QUEUE_CONTEXT, queue_context);
  if (!status) status = QUEUE_INFO(stream, CL_QUEUE_DEVICE, id);
  for (int i = 0; !status && i < state->device_count; i++) {
    if (state->devices[i].id == id && state->devices[i].context == queue_context) *device = i;
  }
  return status;
}

weir_status opencl_stream_describe(void *context, int device, void *stream,
                                   weir_stream_traits *out) {
  opencl_queue_t queue = {0};
  weir_status status = stream ? opencl_queue_of(context, device, stream, &queue) : WEIR_OK;
  out->is_default = !status && !queue.id;
  return status;
}

weir_status opencl_stream_id(void *context, int device, void *stream, uint64_t *out) {
  opencl_queue_t queue = {0};
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  *out = queue.id;
  return status;
}

/* OpenCL cannot say that a queue is idle. The core then records an event, which can. */
weir_status opencl_stream_query(void *context, int device, void *stream, bool *finished) {
  (void)context, (void)device, (void)stream;
  *finished = false;
  return WEIR_OK;
}

/* Unlike clFinish, a marker tells if the work that it waits for fails. */
weir_status opencl_stream_synchronize(void *context, int device, void *stream) {
  opencl_queue_t queue;
  cl_event marker = NULL;
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  if (!status) status = opencl_mark(queue.handle, &marker);
  if (status) return status;
  status = OPENCL_CALL(WaitForEvents, 1, &marker);
  opencl.ReleaseEvent(marker);
  return status;
}

weir_status opencl_device_synchronize(void *context, int device) {
  opencl_device_t *on = opencl_device_at(context, device);
  if (!on->context) return WEIR_OK;
  pthread_mutex_lock(&on->lock);
  cl_event *markers = calloc(on->queues.count + 1, sizeof(cl_event));
  weir_status status = markers ? WEIR_OK : opencl_no_host_memory();
  cl_uint count = 0;
  for (size_t i = 0; !status && i <= on->queues.count; i++) {
    status = opencl_mark(i ? on->queues.items[i - 1].handle : on->default_queue, &markers[i]);
    count += !status;
  }
  pthread_mutex_unlock(&on->lock);
  if (!status) status = OPENCL_CALL(WaitForEvents, count, markers);
  while (count) opencl.ReleaseEvent(markers[--count]);
  free(markers);
  return status;
}
