/* The half of backing.h that gives memory back. */
#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/lane.h"
#include "allocator/observe.h"
#include "allocator/view.h"

/* ---- Driver calls, with the lock let go ---- */

static weir_status unmap(weir_device *device, const chunk *memory, uintptr_t address) {
  return memory->plain ? WEIR_OK : DRIVER(device, unmap, as_pointer(address), memory->size);
}

static weir_status give_back(weir_device *device, const chunk *memory) {
  const weir_pool_options *options = &memory->zone->pool->options;
  if (!memory->plain) return DRIVER(device, chunk_release, memory->handle);
  void *base = as_pointer(memory->handle);
  if (!options->segment_free) return DRIVER(device, deallocate, base, memory->footprint);
  TRY(driver_ready(device));
  options->segment_free(options->user, base, memory->footprint);
  return WEIR_OK;
}

static weir_status unreserve(weir_device *device, const region *span) {
  return DRIVER(device, unreserve, as_pointer(region_start(span)), region_size(span));
}

/* ---- Sweeping. What the driver refuses stays queued for the next sweep. ---- */

static weir_status drop_mapping(weir_device *device) {
  block *stale = device->stale;
  zone *area = stale->lane->zone;
  chunk *memory = stale->chunk;
  bool announced = stale->flags & BLOCK_ANNOUNCED;
  stale->flags &= (uint8_t)~BLOCK_ANNOUNCED;
  lock_release(&device->lock);
  if (announced) callbacks_announce(area->pool, false, stale->address, memory->size);
  weir_status status = unmap(device, memory, stale->address);
  lock_acquire(&device->lock);
  if (status) return status;

  device->stale = stale->next;
  stale->lane->holders--;
  if (memory->plain) {
    region_destroy(memory->region);
  } else {
    gap_add(area, stale);
  }
  return WEIR_OK;
}

static weir_status drop_chunk(weir_device *device) {
  chunk *memory = device->leaving;
  TRY(views_forget(memory));
  lock_release(&device->lock);
  weir_status status = give_back(device, memory);
  lock_acquire(&device->lock);
  if (status) return status;

  device->leaving = memory->next_leaving;
  memory->zone->footprint -= memory->footprint;
  BOOK(memory->zone->pool, ledger_reserve, memory->zone->idle.kind, -(int64_t)memory->footprint);
  free(memory);
  return WEIR_OK;
}

weir_status backing_sweep(weir_device *device) {
  while (device->stale && gate_is_open(device)) TRY(drop_mapping(device));
  while (device->leaving && !device->stale && gate_is_open(device)) TRY(drop_chunk(device));
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) TRY(views_sweep(pool));
  return WEIR_OK;
}

/* ---- Releasing ---- */

/* The last chunk that lies wholly in a hole, if any. */
static chunk *last_inside(const weir_device *device, const block *hole) {
  chunk_range inside = chunks_inside(device, hole);
  return inside.begin == inside.end ? NULL : inside.end[-1];
}

static weir_status evict_from(zone *area, size_t bytes) {
  size_t evicted = 0;
  weir_device *device = area->pool->device;
  block *hole = lane_first(&area->idle, 0);
  while (hole && evicted < bytes) {
    block *next = lane_next(hole);
    uintptr_t start = hole->address;
    for (chunk *memory; evicted < bytes && (memory = last_inside(device, hole));) {
      if (!store_reserve(&device->store, 2)) return no_host_memory();
      block *claimed =
          lane_claim_range(&device->store, hole, memory->address, memory->address + memory->size);
      observe_range(area->pool, memory->plain ? WEIR_EVENT_SEGMENT_FREE : WEIR_EVENT_SEGMENT_UNMAP,
                    memory->address, memory->size);
      chunk_unlist(device, memory);
      stale_add(device, claimed, memory, true);
      chunk_dismiss(device, memory);
      evicted += memory->footprint;
      if (claimed->address == start) break;
    }
    hole = next;
  }
  return WEIR_OK;
}

weir_status backing_release_zone(zone *area, size_t bytes) {
  if (pool_is_held(area->pool) || !gate_is_open(area->pool->device)) return WEIR_OK;
  TRY(evict_from(area, bytes));
  return backing_sweep(area->pool->device);
}

weir_status backing_release(weir_pool *pool, size_t bytes) {
  size_t before = pool_footprint(pool);
  TRY(backing_release_zone(&pool->zones[KIND_LARGE], bytes));
  size_t gone = before - pool_footprint(pool);
  return backing_release_zone(&pool->zones[KIND_SMALL], bytes - MIN(bytes, gone));
}

weir_status backing_drop_empty_regions(weir_pool *pool) {
  weir_device *device = pool->device;
  for (zone *area = pool->zones; area < pool->zones + 2; area++) {
    for (region *span = area->regions, *next; span && gate_is_open(device); span = next) {
      next = span->next;
      block *only = span->first.right;
      if (only->state != BLOCK_GAP || !block_fills_region(only)) continue;
      lock_release(&device->lock);
      weir_status status = unreserve(device, span);
      lock_acquire(&device->lock);
      if (status) return status;
      list_remove(only);
      region_destroy(span);
    }
  }
  return WEIR_OK;
}

/* ---- Tearing down ---- */

void backing_destroy(weir_device *device) {
  views_destroy(&device->pool);
  for (weir_pool *pool = device->pool.next; pool; pool = pool->next) views_destroy(pool);
  for (const block *stale = device->stale; stale; stale = stale->next) {
    if (stale->flags & BLOCK_ANNOUNCED) {
      callbacks_announce(stale->lane->zone->pool, false, stale->address, block_size(stale));
    }
    INSIST(unmap(device, stale->chunk, stale->address));
  }
  for (size_t i = 0; i < device->chunks.count; i++) {
    chunk *memory = device->chunks.items[i];
    callbacks_announce(memory->zone->pool, false, memory->address, memory->size);
    INSIST(unmap(device, memory, memory->address));
    chunk_dismiss(device, memory);
  }
  free(device->chunks.items);
  for (chunk *next; device->leaving; device->leaving = next) {
    next = device->leaving->next_leaving;
    INSIST(give_back(device, device->leaving));
    free(device->leaving);
  }
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) {
    for (zone *area = pool->zones; area < pool->zones + 2; area++) {
      for (region *next; area->regions; area->regions = next) {
        next = area->regions->next;
        if (!area->regions->plain) INSIST(unreserve(device, area->regions));
        free(area->regions);
      }
    }
  }
}
