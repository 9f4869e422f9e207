#include "allocator/driver.h"

#include <stdio.h>

#include "allocator/process.h"

weir_status driver_ready(const weir_device *device) {
  unsigned detours = device_detours(device);
  if (detours & DETOUR_FORKED) return process_forked_error(device->label);
  if (detours & DETOUR_LOST) {
    return weir_fail(WEIR_ERROR_DEVICE_LOST, "%s is lost until the process restarts: %s",
                     device->label, device->lost_reason);
  }
  return process_check_running(device->family);
}

weir_status driver_result(weir_device *device, weir_status status) {
  if (status == WEIR_ERROR_DEVICE_LOST && !atomic_flag_test_and_set(&device->losing)) {
    snprintf(device->lost_reason, sizeof device->lost_reason, "%s", weir_last_error());
    device_set_detour(device, DETOUR_LOST, true);
  }
  return status;
}

saved_error error_save(weir_status status) {
  saved_error error = {.status = status};
  snprintf(error.message, sizeof error.message, "%s", weir_last_error());
  return error;
}

weir_status error_restore(const saved_error *error) {
  return weir_fail(error->status, "%s", error->message);
}

weir_status device_enter(weir_device *device) {
  if (device_detours(device) & DETOUR_FORKED) return process_forked_error(device->label);
  lock_acquire(&device->lock);
  return WEIR_OK;
}

weir_status device_enter_backing(weir_device *device) {
  if (device_detours(device) & DETOUR_FORKED) return process_forked_error(device->label);
  if (pthread_mutex_lock(&device->backing_mutex) != 0) {
    return weir_fail(WEIR_ERROR_BUSY, "a mapping callback may not change the memory of %s",
                     device->label);
  }
  lock_acquire(&device->lock);
  return WEIR_OK;
}

static void catch_up(weir_device *device) {
  tag_flush();
  recorder_flush_if_due(&device->info.allocator->trace);
}

void device_leave(weir_device *device) {
  lock_release(&device->lock);
  catch_up(device);
}

void device_leave_backing(weir_device *device) {
  lock_release(&device->lock);
  pthread_mutex_unlock(&device->backing_mutex);
  catch_up(device);
}
