#include "allocator/driver/driver.h"

#include <stdio.h>

void driver_set_slow(driver_t *driver, slow_reason_t reason, bool on) {
  if (on) {
    atomic_fetch_or(&driver->slow_reasons, reason);
  } else {
    atomic_fetch_and(&driver->slow_reasons, ~(unsigned)reason);
  }
}

weir_status driver_ready(const driver_t *driver) {
  if (LIKELY(!driver_is_lost(driver))) return backend_ready(driver->backend);
  if (driver_is_forked(driver)) return backend_forked_error(driver->label);
  return FAIL(WEIR_ERROR_DEVICE_LOST, "%s is lost until the process restarts: %s", driver->label,
              driver->lost_reason);
}

weir_status driver_result(driver_t *driver, weir_status status) {
  if (status == WEIR_ERROR_DEVICE_LOST && !atomic_flag_test_and_set(&driver->losing)) {
    snprintf(driver->lost_reason, sizeof driver->lost_reason, "%s", weir_last_error());
    driver_set_slow(driver, SLOW_LOST, true);
  }
  return status;
}

weir_status driver_start(driver_t *driver) {
  assert(!lock_rank_is_mine(RANK_DEVICE));
  if (LIKELY(atomic_load(&driver->started))) return WEIR_OK;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  if (DRIVER_HAS(driver, stream_describe)) TRY(DRIVER_CALL(driver, stream_describe, NULL, &traits));
  atomic_store(&driver->started, true);
  return WEIR_OK;
}
