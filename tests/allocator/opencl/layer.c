#include "tests/allocator/opencl/layer.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_layer.h>
#include <string.h>
#include <unistd.h>

layer_controls layer;

static cl_icd_dispatch below, own;

static void count(long *counter, long change) {
  __atomic_add_fetch(counter, change, __ATOMIC_RELAXED);
}

static bool fails(void) { return layer.fail_in > 0 && --layer.fail_in == 0; }

static cl_int made(cl_int result, const void *wanted) {
  if (!result && wanted) count(&layer.references, 1);
  return result;
}

/* For the functions that return a new object, and give their error through `result`. */
#define CREATES(call)                                \
  if (fails()) return *result = layer.failure, NULL; \
  void *object = below.call;                         \
  made(CL_SUCCESS, object);                          \
  return object

static cl_context create_context(const cl_context_properties *properties, cl_uint device_count,
                                 const cl_device_id *devices,
                                 void(CL_CALLBACK *notify)(const char *, const void *, size_t,
                                                           void *),
                                 void *user, cl_int *result) {
  layer.contexts_created++;
  CREATES(clCreateContext(properties, device_count, devices, notify, user, result));
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *result) {
  CREATES(clCreateCommandQueue(context, device, properties, result));
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *result) {
  if (layer.largest_allocation && size > layer.largest_allocation) size = 0; /* as invalid */
  CREATES(clCreateBuffer(context, flags, size, host, result));
}

static cl_mem create_sub_buffer(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type type,
                                const void *region, cl_int *result) {
  CREATES(clCreateSubBuffer(buffer, flags, type, region, result));
}

static cl_event create_user_event(cl_context context, cl_int *result) {
  CREATES(clCreateUserEvent(context, result));
}

static void *svm_alloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
  cl_int unreported, *result = &unreported;
  CREATES(clSVMAlloc(context, flags, size, alignment));
}

static void svm_free(cl_context context, void *memory) {
  count(&layer.references, -1);
  below.clSVMFree(context, memory);
}

#define COUNTED(name, type, change)      \
  static cl_int on_##name(type object) { \
    count(&layer.references, change);    \
    return below.name(object);           \
  }

COUNTED(clRetainContext, cl_context, 1)
COUNTED(clReleaseContext, cl_context, -1)
COUNTED(clRetainCommandQueue, cl_command_queue, 1)
COUNTED(clReleaseCommandQueue, cl_command_queue, -1)
COUNTED(clReleaseMemObject, cl_mem, -1)
COUNTED(clRetainEvent, cl_event, 1)
COUNTED(clReleaseEvent, cl_event, -1)

static cl_int get_device_info(cl_device_id device, cl_device_info key, size_t size, void *out,
                              size_t *size_out) {
  if (key == CL_DEVICE_SVM_CAPABILITIES && layer.hide_svm) return CL_INVALID_VALUE;
  if (key == CL_DEVICE_MAX_MEM_ALLOC_SIZE && layer.largest_allocation) {
    *(cl_ulong *)out = layer.largest_allocation;
    return CL_SUCCESS;
  }
  return below.clGetDeviceInfo(device, key, size, out, size_out);
}

static cl_int get_queue_info(cl_command_queue queue, cl_command_queue_info key, size_t size,
                             void *out, size_t *size_out) {
  return fails() ? layer.failure : below.clGetCommandQueueInfo(queue, key, size, out, size_out);
}

static cl_int get_event_info(cl_event event, cl_event_info key, size_t size, void *out,
                             size_t *size_out) {
  if (fails()) return layer.failure;
  if (key != CL_EVENT_COMMAND_EXECUTION_STATUS || !(layer.events_lie || layer.work_fails)) {
    return below.clGetEventInfo(event, key, size, out, size_out);
  }
  *(cl_int *)out = layer.work_fails ? CL_OUT_OF_RESOURCES : CL_COMPLETE;
  return CL_SUCCESS;
}

static cl_int enqueue_marker(cl_command_queue queue, cl_uint waits, const cl_event *events,
                             cl_event *out) {
  if (fails()) return layer.failure;
  return made(below.clEnqueueMarkerWithWaitList(queue, waits, events, out), out);
}

static cl_int enqueue_barrier(cl_command_queue queue, cl_uint waits, const cl_event *events,
                              cl_event *out) {
  if (fails()) return layer.failure;
  cl_command_type type = CL_COMMAND_USER;
  if (layer.barriers_ignored) {
    below.clGetEventInfo(*events, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL);
  }
  if (type != CL_COMMAND_USER) return CL_SUCCESS;
  return below.clEnqueueBarrierWithWaitList(queue, waits, events, out);
}

static cl_int flush(cl_command_queue queue) {
  return fails() ? layer.failure : below.clFlush(queue);
}

static cl_int finish(cl_command_queue queue) {
  if (gettid() == getpid()) layer.main_thread_waits++;
  return fails() ? layer.failure : below.clFinish(queue);
}

static cl_int wait_for_events(cl_uint waits, const cl_event *events) {
  if (gettid() == getpid()) layer.main_thread_waits++;
  if (fails()) return layer.failure;
  const cl_int result = below.clWaitForEvents(waits, events);
  return layer.work_fails ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : result;
}

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret) {
  const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (param_value_size >= sizeof version) memcpy(param_value, &version, sizeof version);
  if (param_value_size_ret) *param_value_size_ret = sizeof version;
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch *target_dispatch,
                   cl_uint *num_entries_ret, const cl_icd_dispatch **layer_dispatch_ret) {
  *num_entries_ret = sizeof own / sizeof(void *);
  if (num_entries < *num_entries_ret) return CL_INVALID_VALUE;
  own = below = *target_dispatch;
  own.clCreateContext = create_context;
  own.clCreateCommandQueue = create_queue;
  own.clCreateBuffer = create_buffer;
  own.clCreateSubBuffer = create_sub_buffer;
  own.clCreateUserEvent = create_user_event;
  own.clSVMAlloc = svm_alloc;
  own.clSVMFree = svm_free;
  own.clRetainContext = on_clRetainContext;
  own.clReleaseContext = on_clReleaseContext;
  own.clRetainCommandQueue = on_clRetainCommandQueue;
  own.clReleaseCommandQueue = on_clReleaseCommandQueue;
  own.clReleaseMemObject = on_clReleaseMemObject;
  own.clRetainEvent = on_clRetainEvent;
  own.clReleaseEvent = on_clReleaseEvent;
  own.clGetDeviceInfo = get_device_info;
  own.clGetCommandQueueInfo = get_queue_info;
  own.clGetEventInfo = get_event_info;
  own.clEnqueueMarkerWithWaitList = enqueue_marker;
  own.clEnqueueBarrierWithWaitList = enqueue_barrier;
  own.clFlush = flush;
  own.clFinish = finish;
  own.clWaitForEvents = wait_for_events;
  *layer_dispatch_ret = &own;
  return CL_SUCCESS;
}
