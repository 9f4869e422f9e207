/* Finding devices, and giving each a context: its own, or the program's. */
#include "allocator/backend/builtin.h"
#include "allocator/backend/opencl/state.h"

#define INITIALIZE_ENTRY(name) .name = opencl_##name,

const weir_backend opencl_backend = {
    .struct_size = sizeof(weir_backend), .name = "opencl", OPENCL_ENTRIES(INITIALIZE_ENTRY)};

#define DEVICE_INFO(id, key, out) OPENCL_CALL(GetDeviceInfo, id, key, sizeof(out), &(out), NULL)

/* ---- Life ---- */

weir_status opencl_context_create(void **out) {
  opencl_state_t *state = *out = calloc(1, sizeof *state);
  if (!state) return opencl_no_host_memory();
  pthread_mutex_init(&state->lock, NULL);
  return WEIR_OK;
}

void opencl_destroy(void *context) {
  opencl_state_t *state = context;
  for (int i = 0; i < state->device_count; i++) {
    opencl_device_t *device = &state->devices[i];
    if (!device->context) continue;
    opencl_release_queues(device);
    opencl.ReleaseContext(device->context);
  }
  free(state);
}

/* ---- The list ---- */

static weir_status add_device(opencl_state_t *state, cl_device_id id) {
  if (state->device_count == OPENCL_MAX_DEVICES) {
    return weir_fail(WEIR_ERROR_BAD_DEVICE,
                     "an allocator serves at most %d OpenCL devices, counting each context",
                     OPENCL_MAX_DEVICES);
  }
  cl_uint bits = 0;
  weir_status status = DEVICE_INFO(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN, bits);
  if (status) return status;
  state->devices[state->device_count] = (opencl_device_t){
      .id = id, .buffer_alignment = bits > 8 ? bits / 8 : 1, .lock = PTHREAD_MUTEX_INITIALIZER};
  state->device_count++;
  return WEIR_OK;
}

/* Machines often have a platform whose hardware is gone, which must not hide the others. */
static void list_devices(opencl_state_t *state) {
  if (state->listed) return;
  state->listed = true;
  cl_platform_id platforms[OPENCL_MAX_DEVICES] = {0};
  if (opencl.GetPlatformIDs(OPENCL_MAX_DEVICES, platforms, NULL) != CL_SUCCESS) return;
  for (int i = 0; i < OPENCL_MAX_DEVICES && platforms[i]; i++) {
    cl_device_id ids[OPENCL_MAX_DEVICES] = {0};
    if (opencl.GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, OPENCL_MAX_DEVICES, ids, NULL)) {
      continue;
    }
    for (int j = 0; j < OPENCL_MAX_DEVICES && ids[j]; j++) (void)add_device(state, ids[j]);
  }
}

weir_status opencl_count(void *context, int *out) {
  opencl_state_t *state = context;
  weir_status status = opencl_load();
  if (status) return status;
  pthread_mutex_lock(&state->lock);
  list_devices(state);
  pthread_mutex_unlock(&state->lock);
  if ((*out = state->device_count)) return WEIR_OK;
  return weir_fail(WEIR_ERROR_NO_DRIVER,
                   "OpenCL is not available: libOpenCL.so.1 finds no driver with a device");
}

weir_status opencl_describe(void *context, int device, weir_device_traits *out) {
  const opencl_device_t *described = opencl_device_at(context, device);
  char name[1024] = "";
  cl_ulong capacity = 0, largest = 0;
  weir_status status = DEVICE_INFO(described->id, CL_DEVICE_NAME, name);
  if (!status) status = DEVICE_INFO(described->id, CL_DEVICE_GLOBAL_MEM_SIZE, capacity);
  if (!status) status = DEVICE_INFO(described->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, largest);
  memcpy(out->name, name, sizeof out->name - 1);
  out->capacity = capacity;
  out->alignment = OPENCL_ALIGNMENT;
  out->largest_allocation = largest - OPENCL_ALIGNMENT; /* which a segment may be padded by */
  return status;
}

/* ---- Contexts. The state's lock is held. ---- */

/* A device older than 2.0 refuses the question. */
static bool has_svm(cl_device_id id) {
  cl_device_svm_capabilities offered = 0;
  return opencl.SVMAlloc && opencl.SVMFree &&
         !opencl.GetDeviceInfo(id, CL_DEVICE_SVM_CAPABILITIES, sizeof offered, &offered, NULL) &&
         offered & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
}

/* Takes a reference to the context. */
static weir_status use_context(opencl_device_t *device, cl_context context, bool svm) {
  cl_int result = CL_SUCCESS;
  device->default_queue = opencl.CreateCommandQueue(context, device->id, 0, &result);
  if (result) return opencl_check("clCreateCommandQueue", result);
  device->own_queue = opencl.CreateCommandQueue(context, device->id, 0, &result);
  if (result) {
    opencl.ReleaseCommandQueue(device->default_queue);
    return opencl_check("clCreateCommandQueue", result);
  }
  device->svm = svm;
  opencl.RetainContext(context);
  device->context = context;
  return WEIR_OK;
}

/* One context for a whole platform would take memory on devices that are never used. */
static weir_status create_context(opencl_device_t *device) {
  cl_platform_id platform = NULL;
  weir_status status = DEVICE_INFO(device->id, CL_DEVICE_PLATFORM, platform);
  if (status) return status;
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
  cl_int result = CL_SUCCESS;
  cl_context context = opencl.CreateContext(properties, 1, &device->id, NULL, NULL, &result);
  if (result) return opencl_check("clCreateContext", result);
  status = use_context(device, context, has_svm(device->id));
  opencl.ReleaseContext(context);
  return status;
}

weir_status opencl_open(opencl_state_t *state, int index) {
  opencl_device_t *device = &state->devices[index];
  if (device->context) return WEIR_OK;
  pthread_mutex_lock(&state->lock);
  weir_status status = device->context ? WEIR_OK : create_context(device);
  pthread_mutex_unlock(&state->lock);
  return status;
}

/* The first device that is `id` in this context, which may be null; else the count. */
static int find_device(const opencl_state_t *state, cl_device_id id, cl_context context) {
  int index = 0;
  while (index < state->device_count &&
         (state->devices[index].id != id || state->devices[index].context != context)) {
    index++;
  }
  return index;
}

static weir_status adopt(opencl_state_t *state, cl_context context, cl_device_id id, bool svm,
                         int *index) {
  list_devices(state);
  const int count = state->device_count;
  if ((*index = find_device(state, id, context)) < count) {
    if (state->devices[*index].svm == svm) return WEIR_OK;
    return weir_fail(WEIR_ERROR_BUSY, "opencl:%d already serves this context with %s", *index,
                     svm ? "buffers" : "shared virtual memory");
  }
  /* Only this call tells whether the device is in the context, and a mistake must add nothing. */
  cl_int result = CL_SUCCESS;
  cl_command_queue trial = opencl.CreateCommandQueue(context, id, 0, &result);
  if (result == CL_INVALID_DEVICE) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the OpenCL device is not in that context");
  }
  if (result) return opencl_check("clCreateCommandQueue", result);
  opencl.ReleaseCommandQueue(trial);

  weir_status status =
      (*index = find_device(state, id, NULL)) < count ? WEIR_OK : add_device(state, id);
  return status ? status : use_context(&state->devices[*index], context, svm);
}

weir_status opencl_adopt(opencl_state_t *state, cl_context context, cl_device_id id, bool buffers,
                         int *index) {
  pthread_mutex_lock(&state->lock);
  weir_status status = adopt(state, context, id, !buffers && has_svm(id), index);
  pthread_mutex_unlock(&state->lock);
  return status;
}
