/* The calls that read and reset a device's statistics. */
#include "allocator/cache/pool.h"
#include "allocator/device/device.h"
#include "allocator/heap/free_list.h"
#include "stats/prometheus.h"

/* A forked child may read these too: a torn ledger is only wrong numbers. */
static weir_status read_stats(driver_t *driver, const ledger_t *from, weir_stats *out) {
  weir_stats stats;
  lock_acquire(&driver->lock);
  ledger_read(from, &stats);
  lock_release(&driver->lock);
  copy_sized(out, &stats);
  return WEIR_OK;
}

weir_status weir_memory_stats(weir_device *device, weir_stats *out) {
  REQUIRE(device && out && HAS_FIELDS(out, weir_stats, num_host_waits));
  return read_stats(&device->driver, &device->cache.heap.stats, out);
}

weir_status weir_pool_stats(weir_pool *pool, weir_stats *out) {
  REQUIRE(pool && out && HAS_FIELDS(out, weir_stats, num_host_waits));
  return read_stats(pool->cache->driver, &pool->stats, out);
}

static size_t read_one(weir_device *device, size_t (*figure)(const ledger_t *)) {
  if (!device) return 0;
  lock_acquire(&device->driver.lock);
  size_t value = figure(&device->cache.heap.stats);
  lock_release(&device->driver.lock);
  return value;
}

size_t weir_memory_allocated(weir_device *device) { return read_one(device, ledger_held); }
size_t weir_memory_reserved(weir_device *device) { return read_one(device, ledger_reserved); }
size_t weir_max_memory_allocated(weir_device *device) { return read_one(device, ledger_held_peak); }
size_t weir_max_memory_reserved(weir_device *device) {
  return read_one(device, ledger_reserved_peak);
}

static weir_status reset(weir_device *device, void (*action)(ledger_t *)) {
  TRY(device_enter(device));
  action(&device->cache.heap.stats);
  for (weir_pool *pool = device->cache.default_pool.next; pool; pool = pool->next)
    action(&pool->stats);
  return device_leave(device, WEIR_OK);
}

weir_status weir_reset_peak_memory_stats(weir_device *device) {
  REQUIRE(device);
  return reset(device, ledger_reset_peaks);
}

weir_status weir_reset_accumulated_memory_stats(weir_device *device) {
  REQUIRE(device);
  return reset(device, ledger_reset_accumulated);
}

size_t weir_largest_free_block(weir_device *device) {
  if (!device || device_enter(device)) return 0;
  size_t small = arena_largest_free_block(&device->cache.default_pool.arenas[KIND_SMALL]);
  size_t large = arena_largest_free_block(&device->cache.default_pool.arenas[KIND_LARGE]);
  device_leave(device, WEIR_OK);
  return MAX(small, large);
}

/* ---- Prometheus ---- */

typedef struct reading {
  const char *device;
  uint64_t pool_id;
  char pool_name[POOL_NAME_SIZE];
  weir_stats stats;
} reading_t;

typedef ARRAY_OF(reading_t) readings_t;

static bool read_device(weir_device *device, readings_t *readings) {
  if (device_enter(device)) return true;
  const cache_t *cache = &device->cache;
  bool complete = true;
  for (const weir_pool *pool = &cache->default_pool; pool && complete; pool = pool->next) {
    reading_t reading = {.device = device->info.label, .pool_id = pool->id};
    memcpy(reading.pool_name, pool->name, sizeof reading.pool_name);
    ledger_read(pool_is_private(pool) ? &pool->stats : &cache->heap.stats, &reading.stats);
    complete = ARRAY_APPEND(*readings, reading);
  }
  device_leave(device, WEIR_OK);
  return complete;
}

weir_status weir_prometheus(weir_allocator *allocator, char **out) {
  REQUIRE(allocator && out);
  readings_t readings = {0};
  bool complete = true;
  for (weir_device *device = allocator->devices; device && complete; device = device->next) {
    complete = read_device(device, &readings);
  }
  prometheus_row_t *rows = complete ? calloc(readings.count + 1, sizeof *rows) : NULL;
  for (size_t i = 0; rows && i < readings.count; i++) {
    const reading_t *one = &readings.items[i];
    rows[i] = (prometheus_row_t){one->device, one->pool_name, one->pool_id, &one->stats};
  }
  weir_status status = rows ? prometheus_render(rows, readings.count, out) : no_host_memory();
  free(rows);
  free(readings.items);
  return status;
}
