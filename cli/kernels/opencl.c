/* Kernels on OpenCL, from embedded source. */
#include "weir/opencl.h"

#include <pthread.h>
#include <stdlib.h>

#include "allocator/backend/opencl/loader.h"
#include "cli/embedded.h"
#include "cli/kernels/launcher.h"

/* Fixed, since some drivers compile a kernel again for each size of group. */
enum { GROUP_SIZE = 64, COUNTER_BYTES = KERNEL_COUNTERS * sizeof(cl_uint) };

/* The last is null in a loader older than 2.0, whose devices have no use for it. */
#define LAUNCH_FUNCTIONS(X)  \
  X(CreateProgramWithSource) \
  X(BuildProgram)            \
  X(ReleaseProgram)          \
  X(CreateKernel)            \
  X(ReleaseKernel)           \
  X(SetKernelArg)            \
  X(EnqueueNDRangeKernel)    \
  X(EnqueueReadBuffer)       \
  X(SetKernelArgSVMPointer)

#define FIELD(name) __typeof__(cl##name) *name;

/* OpenCL has no host functions. So the queue waits for a user event, which a thread sets. */
typedef struct host_call {
  struct host_call *earlier;
  pthread_t thread;
  cl_event reached, returned;
  void (*function)(void *);
  void *data;
} host_call;

typedef struct opencl_kernels {
  kernels common;
  LAUNCH_FUNCTIONS(FIELD)
  weir_opencl_info handles;
  cl_uint alignment_bits; /* of a sub-buffer's start */
  cl_program program;
  cl_kernel pattern;
  cl_mem counters;
  host_call *calls;
} opencl_kernels;

#define CALL(cl, name, ...) opencl_check("cl" #name, (cl)->name(__VA_ARGS__))

static cl_command_queue queue_of(const opencl_kernels *cl, void *stream) {
  return stream ? stream : cl->handles.queue;
}

static weir_status opencl_kernels_open(kernels *on) {
  opencl_kernels *cl = (opencl_kernels *)on;
  cl->handles = (weir_opencl_info)WEIR_OPENCL_INFO_INIT;
  const weir_status status = weir_opencl_describe(on->device, &cl->handles);
  if (status) return status;
#define RESOLVE(name) *(void **)&cl->name = opencl_symbol("cl" #name);
  LAUNCH_FUNCTIONS(RESOLVE)
  return OPENCL_CALL(GetDeviceInfo, cl->handles.device, CL_DEVICE_MEM_BASE_ADDR_ALIGN,
                     sizeof cl->alignment_bits, &cl->alignment_bits, NULL);
}

static void opencl_kernels_close(kernels *on) {
  opencl_kernels *cl = (opencl_kernels *)on;
  for (host_call *call; (call = cl->calls); free(call)) {
    pthread_join(call->thread, NULL);
    cl->calls = call->earlier;
  }
  if (cl->counters) opencl.ReleaseMemObject(cl->counters);
  if (cl->pattern) cl->ReleaseKernel(cl->pattern);
  if (cl->program) cl->ReleaseProgram(cl->program);
}

/* ---- Host functions ---- */

static void end_call(const host_call *call) {
  if (call->reached) opencl.ReleaseEvent(call->reached);
  if (!call->returned) return;
  opencl.SetUserEventStatus(call->returned, CL_COMPLETE);
  opencl.ReleaseEvent(call->returned);
}

static void *make_call(void *argument) {
  const host_call *call = argument;
  opencl.WaitForEvents(1, &call->reached);
  call->function(call->data);
  end_call(call);
  return NULL;
}

static weir_status opencl_call(kernels *on, void *stream, void (*function)(void *), void *data) {
  opencl_kernels *cl = (opencl_kernels *)on;
  cl_command_queue queue = queue_of(cl, stream);
  host_call *call = malloc(sizeof *call);
  if (!call) return weir_fail(WEIR_ERROR_HOST_MEMORY, "not enough host memory");
  *call = (host_call){.earlier = cl->calls, .function = function, .data = data};
  cl_int result = CL_SUCCESS;
  call->returned = opencl.CreateUserEvent(cl->handles.context, &result);
  weir_status status = opencl_check("clCreateUserEvent", result);
  if (!status) status = OPENCL_CALL(EnqueueMarkerWithWaitList, queue, 0, NULL, &call->reached);
  if (!status) status = OPENCL_CALL(EnqueueBarrierWithWaitList, queue, 1, &call->returned, NULL);
  if (!status) status = OPENCL_CALL(Flush, queue);
  if (!status && pthread_create(&call->thread, NULL, make_call, call) != 0) {
    status = weir_fail(WEIR_ERROR_HOST_MEMORY, "cannot start a thread");
  }
  if (status) {
    end_call(call);
    free(call);
  } else {
    cl->calls = call;
  }
  return status;
}

/* ---- Kernels ---- */

static weir_status opencl_kernels_load(kernels *on) {
  opencl_kernels *cl = (opencl_kernels *)on;
  const char *source = (const char *)embedded_pattern_cl.bytes;
  cl_int result = CL_SUCCESS;
  cl->program = cl->CreateProgramWithSource(cl->handles.context, 1, &source, NULL, &result);
  if (result) return opencl_check("clCreateProgramWithSource", result);
  const weir_status status =
      CALL(cl, BuildProgram, cl->program, 1, &cl->handles.device, "", NULL, NULL);
  if (status) return status;
  cl->pattern = cl->CreateKernel(cl->program, "pattern", &result);
  if (result) return opencl_check("clCreateKernel", result);
  cl->counters =
      opencl.CreateBuffer(cl->handles.context, CL_MEM_READ_WRITE, COUNTER_BYTES, NULL, &result);
  return opencl_check("clCreateBuffer", result);
}

/* Two queues may not use one buffer while either writes it, so each launch gets a sub-buffer. */
static weir_status narrow(opencl_kernels *cl, const pattern *words, cl_mem *part,
                          cl_ulong *word_offset) {
  weir_allocator *allocator = weir_device_describe(cl->common.device)->allocator;
  void *buffer = NULL;
  size_t offset = 0;
  const weir_status status = weir_block_buffer(allocator, words->memory, &buffer, &offset);
  if (status) return status;
  const size_t lead = offset % (cl->alignment_bits / 8);
  const cl_buffer_region region = {offset - lead, lead + words->size};
  cl_int result = CL_SUCCESS;
  *part = opencl.CreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &result);
  *word_offset = lead / sizeof(cl_uint);
  return opencl_check("clCreateSubBuffer", result);
}

/* With the first argument set. */
static weir_status enqueue(opencl_kernels *cl, void *stream, const pattern *words, cl_ulong offset,
                           int32_t counter) {
  weir_status status = WEIR_OK;
#define ARGUMENT(value) \
  { sizeof(value), &(value) }
  const struct {
    size_t size;
    const void *value;
  } rest[] = {ARGUMENT(offset),      ARGUMENT(words->count), ARGUMENT(words->edge),
              ARGUMENT(words->tail), ARGUMENT(words->first), ARGUMENT(words->stride),
              ARGUMENT(words->seed), ARGUMENT(cl->counters), ARGUMENT(counter)};
  for (cl_uint i = 0; !status && i < sizeof rest / sizeof *rest; i++) {
    status = CALL(cl, SetKernelArg, cl->pattern, i + 1, rest[i].size, rest[i].value);
  }
  if (status) return status;
  const size_t group = GROUP_SIZE, items = (words->count + group - 1) / group * group;
  cl_command_queue queue = queue_of(cl, stream);
  status =
      CALL(cl, EnqueueNDRangeKernel, queue, cl->pattern, 1, NULL, &items, &group, 0, NULL, NULL);
  return status ? status : OPENCL_CALL(Flush, queue);
}

static weir_status opencl_launch(kernels *on, void *stream, const pattern *words, int32_t counter) {
  opencl_kernels *cl = (opencl_kernels *)on;
  cl_mem part = NULL;
  cl_ulong offset = 0;
  weir_status status = cl->handles.svm
                           ? CALL(cl, SetKernelArgSVMPointer, cl->pattern, 0, words->memory)
                           : narrow(cl, words, &part, &offset);
  if (part) status = CALL(cl, SetKernelArg, cl->pattern, 0, sizeof part, &part);
  if (!status) status = enqueue(cl, stream, words, offset, counter);
  if (part) opencl.ReleaseMemObject(part);
  return status;
}

static weir_status opencl_take_counts(kernels *on, uint32_t *out) {
  opencl_kernels *cl = (opencl_kernels *)on;
  cl_command_queue queue = cl->handles.queue;
  const cl_uint zero = 0;
  weir_status status = CALL(cl, EnqueueReadBuffer, queue, cl->counters, CL_TRUE, 0, COUNTER_BYTES,
                            out, 0, NULL, NULL);
  if (!status) {
    status = OPENCL_CALL(EnqueueFillBuffer, queue, cl->counters, &zero, sizeof zero, 0,
                         COUNTER_BYTES, 0, NULL, NULL);
  }
  return status ? status : OPENCL_CALL(Finish, queue);
}

const launcher opencl_launcher = {
    sizeof(opencl_kernels), opencl_kernels_open, opencl_kernels_close, opencl_call,
    opencl_kernels_load,    opencl_launch,       opencl_take_counts,   NULL};
