/* The calls of weir/opencl.h. */
#include "weir/opencl.h"
#include "allocator/backend/opencl/state.h"
#include "allocator/device/backends.h"

static weir_status find_state(weir_allocator *allocator, opencl_state_t **out) {
  const backend_t *backend = backend_find(allocator, WEIR_OPENCL);
  *out = backend->context;
  if (backend->traits.builtin) return opencl_load();
  return weir_fail(WEIR_ERROR_BAD_DEVICE, "another back end has taken OpenCL's device type");
}

weir_status weir_opencl_adopt(weir_allocator *allocator, cl_context context, cl_device_id device,
                              unsigned flags, weir_device **out) {
  if (out) *out = NULL;
  if (!allocator || !context || !device || !out || flags & ~(unsigned)WEIR_OPENCL_BUFFERS) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "weir_opencl_adopt: a null argument, or an unknown flag");
  }
  opencl_state_t *state = NULL;
  int index = 0;
  weir_status status = find_state(allocator, &state);
  if (!status) status = opencl_adopt(state, context, device, flags & WEIR_OPENCL_BUFFERS, &index);
  return status ? status : weir_device_get(allocator, WEIR_OPENCL, index, out);
}

weir_status weir_opencl_describe(weir_device *device, weir_opencl_info *out) {
  if (!device || !out || out->struct_size < sizeof *out) {
    return weir_fail(WEIR_ERROR_ARGUMENT,
                     "weir_opencl_describe: a null argument, or no WEIR_OPENCL_INFO_INIT");
  }
  const weir_device_info *info = weir_device_describe(device);
  if (info->type != WEIR_OPENCL) {
    return weir_fail(WEIR_ERROR_BAD_DEVICE, "%s is not an OpenCL device", info->label);
  }
  opencl_state_t *state = NULL;
  weir_status status = find_state(info->allocator, &state);
  if (!status) status = opencl_open(state, info->index);
  if (status) return status;
  const opencl_device_t *opened = &state->devices[info->index];
  *out = (weir_opencl_info){out->struct_size, opened->context, opened->id, opened->default_queue,
                            opened->svm};
  return WEIR_OK;
}
