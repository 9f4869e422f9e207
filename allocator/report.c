/* The calls that read and reset a device's statistics. */
#include "allocator/driver.h"
#include "allocator/lane.h"
#include "stats/prometheus.h"

/* A forked child may read these too: a torn ledger is only wrong numbers. */
static weir_stats read_ledger(weir_device *device, const ledger *book) {
  weir_stats stats;
  lock_acquire(&device->lock);
  ledger_read(book, &stats);
  lock_release(&device->lock);
  return stats;
}

weir_status weir_memory_stats(weir_device *device, weir_stats *out) {
  REQUIRE(device && out && HAS_FIELDS(out, weir_stats, num_host_waits));
  weir_stats stats = read_ledger(device, &device->book);
  copy_sized(out, &stats);
  return WEIR_OK;
}

weir_status weir_pool_stats(weir_pool *pool, weir_stats *out) {
  REQUIRE(pool && out && HAS_FIELDS(out, weir_stats, num_host_waits));
  weir_stats stats = read_ledger(pool->device, &pool->book);
  copy_sized(out, &stats);
  return WEIR_OK;
}

static size_t read_one(weir_device *device, size_t (*figure)(const ledger *)) {
  if (!device) return 0;
  lock_acquire(&device->lock);
  size_t value = figure(&device->book);
  lock_release(&device->lock);
  return value;
}

size_t weir_memory_allocated(weir_device *device) { return read_one(device, ledger_held); }
size_t weir_memory_reserved(weir_device *device) { return read_one(device, ledger_reserved); }
size_t weir_max_memory_allocated(weir_device *device) { return read_one(device, ledger_held_peak); }
size_t weir_max_memory_reserved(weir_device *device) {
  return read_one(device, ledger_reserved_peak);
}

static weir_status reset(weir_device *device, void (*action)(ledger *)) {
  TRY(device_enter(device));
  action(&device->book);
  for (weir_pool *pool = device->pool.next; pool; pool = pool->next) action(&pool->book);
  device_leave(device);
  return WEIR_OK;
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
  size_t small = zone_largest_hole(&device->pool.zones[KIND_SMALL]);
  size_t large = zone_largest_hole(&device->pool.zones[KIND_LARGE]);
  device_leave(device);
  return MAX(small, large);
}

/* ---- Prometheus ---- */

typedef struct reading {
  const weir_device *device;
  uint64_t pool_id;
  char pool_name[POOL_NAME_SIZE];
  weir_stats stats;
} reading;

typedef ARRAY_OF(reading) readings;

static bool read_device(weir_device *device, readings *all) {
  if (device_enter(device)) return true;
  bool complete = true;
  for (const weir_pool *pool = &device->pool; pool && complete; pool = pool->next) {
    reading one = {.device = device, .pool_id = pool->id};
    memcpy(one.pool_name, pool->name, sizeof one.pool_name);
    ledger_read(pool_is_private(pool) ? &pool->book : &device->book, &one.stats);
    complete = ARRAY_APPEND(*all, one);
  }
  device_leave(device);
  return complete;
}

weir_status weir_prometheus(weir_allocator *allocator, char **out) {
  REQUIRE(allocator && out);
  readings all = {0};
  bool complete = true;
  for (weir_device *device = allocator->devices; device && complete; device = device->next) {
    complete = read_device(device, &all);
  }
  prometheus_row *rows = complete ? calloc(all.count + 1, sizeof *rows) : NULL;
  for (size_t i = 0; rows && i < all.count; i++) {
    const reading *one = &all.items[i];
    rows[i] = (prometheus_row){one->device->label, one->pool_name, one->pool_id, &one->stats};
  }
  weir_status status = rows ? prometheus_render(rows, all.count, out) : no_host_memory();
  free(rows);
  free(all.items);
  return status;
}
