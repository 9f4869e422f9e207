#include "allocator/extend.h"

#include "allocator/driver.h"
#include "allocator/handoff.h"
#include "allocator/placement.h"
#include "allocator/stitch.h"
#include "allocator/view.h"

size_t room_in_pool(const weir_pool *pool) {
  return pool->options.limit ? difference(pool->options.limit, pool_footprint(pool)) : SIZE_MAX;
}

size_t room_on_device(const weir_device *device) {
  size_t ceiling = device->limit ? MIN(device->limit, device->full_at) : device->full_at;
  return difference(ceiling, ledger_reserved(&device->book));
}

static size_t room_for(const request *wanted) {
  return MIN(room_in_pool(wanted->pool), room_on_device(wanted->device));
}

static weir_status reserve_for(const request *wanted) {
  size_t least = round_up(wanted->span, wanted->device->traits.granularity);
  weir_status status = backing_reserve(wanted->zone, placement_region_size(wanted), least);
  if (status != WEIR_ERROR_OUT_OF_MEMORY) return status;
  return weir_fail(WEIR_ERROR_DRIVER, "%s is out of address space: %s", wanted->device->label,
                   weir_last_error());
}

/* Maps a view if the holes together are long enough. Sets `*missing` to what they lack. */
static weir_status stitch(attempt *try, size_t *missing) {
  const request *wanted = try->wanted;
  chunk_sequence chosen = {0};
  size_t found = 0;
  weir_status status = stitch_choose(wanted, &chosen, &found);
  *missing = difference(wanted->span, found);
  if (!status && !*missing) {
    try->views_left--;
    /* If this fails there are other ways, and a lost device is noticed on the next. */
    if (view_create(wanted->pool, chosen.items, chosen.count)) try->views_left = 0;
  }
  free(chosen.items);
  return status;
}

/* Host memory has no hard end that would prompt a release, so holes that are too short pile up.
 * Gives back what would be too much once `growth` is added, and says if any went. */
static bool release_surplus(const request *wanted, size_t growth) {
  const weir_device *device = wanted->device;
  if (!device->traits.host_memory) return false;
  size_t reserved = ledger_reserved(&device->book);
  size_t peak = MAX(device->peak_held, ledger_held(&device->book) + wanted->span);
  bool cheap_to_regain = device->traits.demand_paged;
  size_t surplus = difference(reserved + growth, peak + (cheap_to_regain ? peak / 8 : peak));
  if (surplus <= (cheap_to_regain ? 16 : 64) * MIB) return false;
  handoff_collect(wanted->pool);
  (void)backing_release(wanted->pool, surplus);
  return ledger_reserved(&device->book) < reserved;
}

static weir_status extend_virtual(attempt *try, unsigned chunk_flags) {
  const request *wanted = try->wanted;
  window where = placement_window(wanted);
  if (!where.first) return reserve_for(wanted);
  size_t room = room_for(wanted), missing = where.unmapped;
  if (try->views_left && stitch_is_allowed(wanted) &&
      !placement_prefers_growth(wanted, missing, room)) {
    TRY(stitch(try, &missing));
    if (!missing) return WEIR_OK;
  }
  if (wanted->device->traits.demand_paged && release_surplus(wanted, missing)) return WEIR_OK;
  plan work = {0};
  weir_status status = placement_plan(wanted, where, MIN(missing, where.unmapped), room, &work);
  try->shortfall = difference(work.bytes, room);
  if (!status && try->shortfall) status = WEIR_ERROR_OUT_OF_MEMORY;
  if (!status) status = backing_fill(wanted->zone, &work, chunk_flags);
  if (!status) wanted->device->virtual_works = true;
  free(work.pieces.items);
  return status;
}

static weir_status extend_plain(attempt *try) {
  const request *wanted = try->wanted;
  (void)release_surplus(wanted, wanted->span);
  size_t size = placement_segment_size(wanted, room_for(wanted));
  try->shortfall = difference(size, room_for(wanted));
  if (try->shortfall) return WEIR_ERROR_OUT_OF_MEMORY;
  return backing_add_segment(wanted, size);
}

static weir_backing backing_of(const zone *area) {
  const weir_pool *pool = area->pool;
  const weir_device *device = pool->device;
  if (pool->options.backing != WEIR_BACKING_AUTO) return pool->options.backing;
  if (device->traits.host_memory && !device->traits.granularity) return WEIR_BACKING_PLAIN;
  /* A chunk may be one huge page, all of which a single small block would make resident. */
  bool has_few_blocks = area->idle.kind == KIND_SMALL && area->footprint < 32 * MIB;
  if (device->traits.demand_paged && has_few_blocks) return WEIR_BACKING_PLAIN;
  return device->settings.backing;
}

weir_status extend(attempt *try) {
  weir_device *device = try->wanted->device;
  weir_backing backing = backing_of(try->wanted->zone);
  bool has_virtual = device->traits.granularity != 0;
  if (backing == WEIR_BACKING_VIRTUAL && !has_virtual) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s has no virtual memory management", device->label);
  }
  bool may_fall_back = backing == WEIR_BACKING_AUTO;
  if (backing == WEIR_BACKING_PLAIN ||
      (may_fall_back && (!has_virtual || device->virtual_broken))) {
    return extend_plain(try);
  }

  bool rdma = device->settings.rdma && !device->rdma_broken;
  weir_status status = extend_virtual(try, rdma ? WEIR_CHUNK_RDMA : 0);
  if (status && !try->shortfall) {
    saved_error error = error_save(status);
    (void)backing_sweep(device); /* what was rolled back */
    error_restore(&error);
  }
  if (status != WEIR_ERROR_DRIVER && status != WEIR_ERROR_UNSUPPORTED) return status;
  /* What has never worked is given up for good. What has may only have had a bad moment. */
  if (rdma && !device->virtual_works) {
    device->rdma_broken = true;
    return WEIR_OK;
  }
  if (!may_fall_back) return status;
  device->virtual_broken = !device->virtual_works;
  return extend_plain(try);
}
