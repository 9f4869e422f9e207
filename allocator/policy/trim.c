#include "allocator/policy/trim.h"

#include "allocator/backing/release.h"
#include "allocator/cache/cross_stream.h"
#include "allocator/cache/pool.h"
#include "allocator/device/remote.h"
#include "allocator/stream/captures.h"

static size_t excess_over(const cache_t *cache, const weir_pool *only, size_t keep) {
  return saturating_sub(only ? pool_footprint(only) : ledger_reserved(&cache->heap.stats), keep);
}

static weir_status release_excess(backing_t *backing, const weir_pool *only, size_t keep) {
  cache_t *cache = backing->cache;
  collect_all(cache);
  for (weir_pool *pool = &cache->default_pool; pool; pool = pool->next) {
    if (only ? pool != only : pool_keeps_memory(pool)) continue;
    TRY(release_sweep(backing, pool));
    TRY(release_from_pool(backing, pool, excess_over(cache, only, keep)));
    TRY(release_addresses(backing, pool));
    arena_t *large = &pool->arenas[CLASS_LARGE];
    large->guest_allowance = MIN(large->guest_allowance, large->guest_bytes);
  }
  return WEIR_OK;
}

static weir_status trim_locked(backing_t *backing, const weir_pool *only, size_t keep) {
  cache_t *cache = backing->cache;
  uint64_t began = cache->streams.epoch;
  release_owe_device_wait(backing);
  for (bool is_first_wait = true;; is_first_wait = false) {
    captures_refresh(&cache->streams); /* a wait may have seen a graph's last replay out */
    if (capture_is_open(&cache->streams)) return WEIR_OK;
    TRY(driver_ready(backing->driver));
    bool owed_wait = backing->owes_device_wait;
    TRY(release_excess(backing, only, keep));
    bool waited = owed_wait && !backing->owes_device_wait;
    if (!waited && excess_over(cache, only, keep)) {
      TRY(wait_for_oldest(cache, only, began, &waited));
    }
    if (!waited) break;
    if (is_first_wait && !only && !keep) cache->heap.stats.counters.sync_all_streams++;
  }
  release_ownerless_pools(backing);
  return driver_ready(backing->driver);
}

weir_status trim(weir_device *device, const weir_pool *only, size_t keep) {
  remote_refresh_captures(device);
  TRY(device_enter_mapping(device));
  return device_leave_mapping(device, trim_locked(&device->backing, only, keep));
}
