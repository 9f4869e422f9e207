/* Giving memory back on request, and limiting how much is taken. */
#include "allocator/backing.h"
#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/pool.h"

static size_t excess_over(const weir_device *device, const weir_pool *only, size_t keep) {
  size_t reserved = only ? pool_footprint(only) : ledger_reserved(&device->book);
  return reserved > keep ? reserved - keep : 0;
}

static weir_status release_finished(weir_device *device, const weir_pool *only, size_t keep) {
  handoff_collect_all(device);
  TRY(backing_sweep(device));
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) {
    if (only && pool != only) continue;
    TRY(backing_release(pool, excess_over(device, only, keep)));
    TRY(backing_drop_empty_regions(pool));
  }
  return WEIR_OK;
}

static weir_status trim_locked(weir_device *device, const weir_pool *only, size_t keep) {
  uint64_t began = device->epoch;
  for (bool waited = false;; waited = true) {
    capture_refresh(device); /* a wait may have seen a graph's last replay out */
    if (!gate_is_open(device)) return WEIR_OK;
    TRY(driver_ready(device));
    TRY(release_finished(device, only, keep));
    weir_status status = WEIR_ERROR_BUSY;
    if (excess_over(device, only, keep)) status = handoff_wait_on_host(device, only, began);
    if (status == WEIR_ERROR_BUSY) break;
    if (status) return status;
    if (!waited && !only && !keep) device->book.counters.sync_all_streams++;
  }
  pools_collect(device);
  return driver_ready(device);
}

static weir_status trim(weir_device *device, const weir_pool *only, size_t keep) {
  capture_refresh_lenders(device);
  TRY(device_enter_backing(device));
  weir_status status = trim_locked(device, only, keep);
  device_leave_backing(device);
  return status;
}

weir_status weir_trim(weir_device *device, size_t keep_bytes) {
  REQUIRE(device);
  return trim(device, NULL, keep_bytes);
}

weir_status weir_empty_cache(weir_device *device) {
  REQUIRE(device);
  return trim(device, NULL, 0);
}

weir_status weir_pool_trim(weir_pool *pool, size_t keep_bytes) {
  REQUIRE(pool);
  return trim(pool->device, pool, keep_bytes);
}

weir_status weir_set_memory_limit(weir_device *device, size_t bytes) {
  REQUIRE(device);
  TRY(device_enter(device));
  device->limit = bytes;
  device_leave(device);
  return WEIR_OK;
}

size_t weir_memory_limit(weir_device *device) {
  if (!device || device_enter(device)) return 0;
  size_t limit = device->limit;
  device_leave(device);
  return limit;
}
