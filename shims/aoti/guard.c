#include "shims/aoti/guard.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "shims/aoti/device.h"

static _Thread_local guard *innermost;
static _Atomic uintptr_t latest_serial;

const guard *guard_innermost(void) { return innermost; }

const guard *guard_for(const weir_device *device) {
  const guard *each = innermost;
  while (each && !(each->sets_stream && each->device == device)) each = each->outer;
  return each;
}

static weir_aoti_error enter(const guard *entered) {
  TRY(error_from(weir_device_push(entered->device)));
  if (!entered->sets_stream) return WEIR_AOTI_OK;
  weir_status status = weir_stream_attach(entered->device, entered->stream);
  if (status != WEIR_OK) weir_device_pop(entered->device);
  return error_from(status);
}

static weir_aoti_error open_guard(int32_t type, int32_t index, bool sets_stream, void *stream,
                                  weir_aoti_guard *out) {
  CHECK(out, "out is null");
  *out = NULL;
  weir_device *device = NULL;
  TRY(device_find(type, index, &device));
  guard *opened = malloc(sizeof *opened);
  if (!opened) return FAILURE(WEIR_ERROR_HOST_MEMORY, "no host memory for a guard");

  uintptr_t serial = ++latest_serial;
  *opened = (guard){.outer = innermost,
                    .device = device,
                    .stream = sets_stream ? stream : guard_stream(device),
                    .sets_stream = sets_stream,
                    .handle = serial,
                    .serial = serial};
  weir_aoti_error error = enter(opened);
  if (error) {
    free(opened);
    return error;
  }
  innermost = opened;
  *out = (weir_aoti_guard)serial;
  return WEIR_AOTI_OK;
}

static weir_aoti_error check_innermost(weir_aoti_guard handle, bool sets_stream) {
  CHECK(innermost && innermost->handle == (uintptr_t)handle,
        "%p is not this thread's innermost guard", (void *)handle);
  CHECK(innermost->sets_stream == sets_stream, "%p is a %s guard", (void *)handle,
        sets_stream ? "device" : "stream");
  return WEIR_AOTI_OK;
}

static weir_aoti_error close_guard(weir_aoti_guard handle, bool sets_stream) {
  if (!handle) return WEIR_AOTI_OK;
  TRY(check_innermost(handle, sets_stream));
  guard *closed = innermost;
  innermost = closed->outer;
  /* Models call this from destructors, where an error would end the process. weir lets go of the
   * stream whatever the driver says, and the next call reports a device that is lost. */
  if (sets_stream) weir_stream_retire(closed->device, closed->stream);
  weir_device_pop(closed->device);
  free(closed);
  return WEIR_AOTI_OK;
}

weir_aoti_error weir_aoti_create_stream_guard(void *stream, int32_t device_type,
                                              int32_t device_index, weir_aoti_guard *out) {
  TRY(open_guard(device_type, device_index, true, stream, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error weir_aoti_delete_stream_guard(weir_aoti_guard handle) {
  TRY(close_guard(handle, true));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_create_cuda_stream_guard(void *stream, int32_t device_index,
                                                    weir_aoti_guard *out) {
  TRY(open_guard(WEIR_CUDA, device_index, true, stream, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_delete_cuda_stream_guard(weir_aoti_guard handle) {
  TRY(close_guard(handle, true));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_create_cuda_guard(int32_t device_index, weir_aoti_guard *out) {
  TRY(open_guard(WEIR_CUDA, device_index, false, NULL, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_delete_cuda_guard(weir_aoti_guard handle) {
  TRY(close_guard(handle, false));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_cuda_guard_set_index(weir_aoti_guard handle, int32_t device_index) {
  TRY(check_innermost(handle, false));
  weir_device *device = NULL;
  TRY(device_find(WEIR_CUDA, device_index, &device));
  TRY(error_from(weir_device_pop(innermost->device)));
  weir_status status = weir_device_push(device);
  if (status != WEIR_OK) weir_device_push(innermost->device);
  TRY(error_from(status));
  innermost->device = device;
  innermost->stream = guard_stream(device);
  innermost->serial = ++latest_serial;
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_get_current_cuda_stream(int32_t device_index, void **out) {
  CHECK(out, "out is null");
  weir_device *device = NULL;
  TRY(device_find(WEIR_CUDA, device_index, &device));
  *out = guard_stream(device);
  return WEIR_AOTI_OK;
}
