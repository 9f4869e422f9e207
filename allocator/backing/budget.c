#include "allocator/backing/budget.h"

#include "allocator/cache/pool.h"

static size_t reserved_on(const backing_t *backing) {
  return ledger_reserved(&backing->cache->heap.stats);
}

static size_t device_ceiling(const backing_t *backing) {
  return backing->limit ? MIN(backing->limit, backing->usable_capacity) : backing->usable_capacity;
}

size_t budget_room_in_pool(const weir_pool *pool) {
  return pool->options.limit ? saturating_sub(pool->options.limit, pool_footprint(pool)) : SIZE_MAX;
}

size_t budget_room_on_device(const backing_t *backing) {
  return saturating_sub(device_ceiling(backing), reserved_on(backing));
}

budget_t budget_of(const backing_t *backing, const weir_pool *pool) {
  return (budget_t){
      .ceiling = MIN(device_ceiling(backing), pool->options.limit ? pool->options.limit : SIZE_MAX),
      .room = MIN(budget_room_in_pool(pool), budget_room_on_device(backing))};
}

/* The host makes room by dropping its own caches, so what it calls free is no bound. */
void budget_measure(backing_t *backing) {
  driver_t *driver = backing->driver;
  size_t available = SIZE_MAX;
  if (DRIVER_HAS(driver, available) && !driver->traits.host_memory &&
      DRIVER_CALL_UNLOCKED(driver, available, &available)) {
    available = SIZE_MAX;
  }
  size_t reserved = reserved_on(backing);
  backing->usable_capacity =
      reserved + MIN(available, saturating_sub(driver->traits.capacity, reserved));
}

weir_status budget_note(backing_t *backing, weir_status status) {
  if (status == WEIR_ERROR_OUT_OF_MEMORY) backing->usable_capacity = reserved_on(backing);
  return status;
}
