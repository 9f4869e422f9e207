#include "allocator/backend/cuda/context.h"

#include <stdlib.h>

#include "allocator/backend/builtin.h"
#include "allocator/backend/cuda/entries.h"

/* ---- Life ---- */

weir_status cuda_context_create(void (*entry)(void), void **out) {
  cuda_state_t *cuda = *out = malloc(sizeof *cuda);
  if (!cuda) return weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory for the CUDA back end");
  *cuda =
      (cuda_state_t){.entry = entry, .load_lock = PTHREAD_MUTEX_INITIALIZER, .pinning_device = -1};
  return WEIR_OK;
}

static weir_status load_device(const cuda_driver_t *driver, int index, cuda_device_t *device) {
  int max_pitch = 0;
  weir_status status = CUDA_CALL(driver, DeviceGet, &device->handle, index);
  if (status) return status;
  status = CUDA_CALL(driver, DeviceGetAttribute, &max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                     device->handle);
  device->max_pitch = (size_t)max_pitch;
  return status;
}

static weir_status load(cuda_state_t *cuda) {
  int count = 0;
  weir_status status = cuda_driver_load(&cuda->driver, cuda->entry);
  if (!status) status = CUDA_CALL(&cuda->driver, DeviceGetCount, &count);
  if (status) return status;
  if (count <= 0) {
    return weir_fail(WEIR_ERROR_NO_DRIVER, "CUDA is not available: the driver sees no device");
  }
  if (count > CUDA_MAX_DEVICES) count = CUDA_MAX_DEVICES;
  for (int i = 0; i < count && !status; i++)
    status = load_device(&cuda->driver, i, &cuda->devices[i]);
  if (!status) cuda->device_count = count;
  return status;
}

weir_status cuda_count(void *context, int *out) {
  cuda_state_t *cuda = context;
  pthread_mutex_lock(&cuda->load_lock);
  weir_status status = cuda->device_count ? WEIR_OK : load(cuda);
  *out = cuda->device_count;
  pthread_mutex_unlock(&cuda->load_lock);
  return status;
}

/* ---- The thread's capture mode and context stack ----
 *
 * Undoing a change to either is tried twice, since the caller's own CUDA calls depend on it. */

static weir_status relax(const cuda_driver_t *driver, CUstreamCaptureMode *former) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  weir_status status = CUDA_CALL(driver, ThreadExchangeStreamCaptureMode, &mode);
  *former = status ? CU_STREAM_CAPTURE_MODE_RELAXED : mode;
  return status;
}

static void restore_mode(const cuda_driver_t *driver, CUstreamCaptureMode former) {
  if (former == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  CUstreamCaptureMode mode = former;
  if (driver->ThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS) return;
  driver->ThreadExchangeStreamCaptureMode(&former);
}

static void restore_context(const cuda_driver_t *driver, CUcontext pushed) {
  CUcontext top = NULL;
  if (!pushed || driver->CtxPopCurrent(&top) == CUDA_SUCCESS) return;
  if (driver->CtxGetCurrent(&top) == CUDA_SUCCESS && top == pushed) driver->CtxPopCurrent(&top);
}

weir_status cuda_scope_change(cuda_state_t *cuda, CUcontext to_push, cuda_mode_t mode,
                              cuda_scope_t *scope) {
  weir_status status = to_push ? CUDA_CALL(&cuda->driver, CtxPushCurrent, to_push) : WEIR_OK;
  if (status) return status;
  scope->pushed = to_push;
  if (mode == CUDA_RELAXED) status = relax(&cuda->driver, &scope->former_mode);
  if (status) cuda_scope_restore(cuda, scope);
  return status;
}

void cuda_scope_restore(cuda_state_t *cuda, const cuda_scope_t *scope) {
  restore_mode(&cuda->driver, scope->former_mode);
  restore_context(&cuda->driver, scope->pushed);
}

/* ---- Primary contexts ---- */

/* Takes no lock, so that a slow first use of one device holds up no other. */
weir_status cuda_retain(cuda_state_t *cuda, cuda_device_t *device, CUcontext *out) {
  const cuda_driver_t *driver = &cuda->driver;
  CUstreamCaptureMode former;
  CUcontext earlier = NULL;
  weir_status status = relax(driver, &former);
  if (!status) status = CUDA_CALL(driver, DevicePrimaryCtxRetain, out, device->handle);
  if (!status && !atomic_compare_exchange_strong(&device->primary, &earlier, *out)) {
    driver->DevicePrimaryCtxRelease(device->handle); /* another thread's reference serves */
  }
  restore_mode(driver, former);
  return status;
}

void cuda_destroy(void *context) {
  cuda_state_t *cuda = context;
  for (cuda_device_t *device = cuda->devices; device < cuda->devices + cuda->device_count;
       device++) {
    if (device->primary) cuda->driver.DevicePrimaryCtxRelease(device->handle);
  }
  pthread_mutex_destroy(&cuda->load_lock);
  free(cuda);
}

/* ---- The current device ---- */

weir_status cuda_current(void *context, int *device) {
  cuda_state_t *cuda = context;
  *device = -1;
  CUcontext current = NULL;
  CUdevice handle = 0;
  weir_status status = CUDA_CALL(&cuda->driver, CtxGetCurrent, &current);
  if (!status && current) status = CUDA_CALL(&cuda->driver, CtxGetDevice, &handle);
  for (int i = 0; !status && current && i < cuda->device_count; i++) {
    if (cuda->devices[i].handle == handle) *device = i;
  }
  return status;
}

weir_status cuda_active_device(cuda_state_t *cuda, int *out) {
  weir_status status = cuda_current(cuda, out);
  for (int i = 0; !status && *out < 0 && i < cuda->device_count; i++) {
    unsigned flags = 0;
    int active = 0;
    status = CUDA_CALL(&cuda->driver, DevicePrimaryCtxGetState, cuda->devices[i].handle, &flags,
                       &active);
    if (!status && active) *out = i;
  }
  return status;
}

weir_status cuda_push(void *context, int device) {
  cuda_state_t *cuda = context;
  CUcontext primary = NULL;
  weir_status status = cuda_primary(cuda, device, &primary);
  return status ? status : CUDA_CALL(&cuda->driver, CtxPushCurrent, primary);
}

weir_status cuda_pop(void *context, int device) {
  (void)device;
  cuda_state_t *cuda = context;
  CUcontext popped = NULL;
  return CUDA_CALL(&cuda->driver, CtxPopCurrent, &popped);
}
