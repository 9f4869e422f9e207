#include "allocator/miss.h"

#include "allocator/callbacks.h"
#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/oom.h"
#include "allocator/placement.h"
#include "allocator/pool.h"
#include "allocator/stitch.h"
#include "allocator/view.h"

enum {
  PEAK_PER_PENDING_BOUND = 16, /* the default bound, as a share of peak live bytes */
  SPLITS_BETWEEN_LOOKS = 16,
  SMALL_BYTES_PER_STREAM = 256 << 10,
  FRUITLESS_CALLBACK_ROUNDS = 3,
  VIEWS_PER_REQUEST = 3 /* other threads may take the holes while a view is being mapped */
};

/* ---- What is cached ---- */

/* Cuts the request's block out of the free ones from `first` on, if that is not null. */
static block *carve(const request *wanted, block *first) {
  if (!first) return NULL;
  uintptr_t start = round_up(first->address, wanted->alignment);
  uintptr_t end = wanted->pool->options.unsplit ? block_end(first) : start + wanted->size;
  return lane_claim_range(&wanted->device->store, first, start, end);
}

static block *find_in_bins(const request *wanted, size_t looks) {
  block *hole = bins_find(&wanted->lane->bins, units_of(wanted->span), looks);
  block *idle = bins_find(&wanted->zone->idle.bins, units_of(wanted->span), looks);
  return !hole || (idle && idle->units < hole->units) ? idle : hole;
}

/* Lanes do not merge with each other, so a hole may be in several parts. Returns the first. */
static block *find_in_parts(const request *wanted) {
  block *best = NULL;
  size_t best_size = SIZE_MAX;
  for (block *idle = lane_first(&wanted->zone->idle, 0); idle; idle = lane_next(idle)) {
    block *first = request_may_use(wanted, idle->left) ? idle->left : idle, *last = idle;
    if (request_may_use(wanted, first->left)) continue;
    while (request_may_use(wanted, last->right)) last = last->right;
    size_t size = block_end(last) - first->address;
    if (size < wanted->span || size >= best_size) continue;
    best = first;
    best_size = size;
  }
  return best;
}

/* Each of the take functions gives a claimed block or null, and needs two spare records. */
static block *take_cached(const request *wanted) {
  block *hole = find_in_bins(wanted, OWN_CLASS_LOOKS);
  if (!hole) hole = find_in_bins(wanted, SIZE_MAX);
  return carve(wanted, hole ? hole : find_in_parts(wanted));
}

/* ---- What other streams have ---- */

/* Only a block that fits, or that could be part of a stitched one, is worth waiting for. */
static bool wait_on_stream(const request *wanted) {
  weir_device *device = wanted->device;
  if (device->settings.stream_wait == WEIR_STREAM_WAIT_NEVER) return false;
  size_t least =
      stitch_is_allowed(wanted) ? MIN(wanted->span, device->traits.granularity) : wanted->span;
  return handoff_wait_on_stream(wanted->zone, wanted->lane->owner, least);
}

static size_t pending_bound(const weir_device *device) {
  if (device->settings.stream_wait != WEIR_STREAM_WAIT_BOUNDED) return SIZE_MAX;
  size_t chosen = device->settings.pending_bound;
  return chosen ? chosen : device->peak_held / PEAK_PER_PENDING_BOUND;
}

static void look_around(const request *wanted) {
  weir_device *device = wanted->device;
  fence_next_round(device);
  bool any_finished = handoff_reap(device);
  if (any_finished) handoff_collect_zone(wanted->zone, wanted->lane->owner);
  device->splits_until_look = any_finished ? 0 : SPLITS_BETWEEN_LOOKS;
}

/* Many streams that all take each other's few small blocks would miss all the time, so each may
 * have a little of its own first. */
static bool deserves_own_memory(const request *wanted) {
  if (wanted->lane->kind != KIND_SMALL) return false;
  size_t allowance = 0;
  for (const lane *home = wanted->zone->lanes; home; home = home->next_in_zone) {
    if (home->owner->mode == STREAM_ATTACHED) allowance += SMALL_BYTES_PER_STREAM;
  }
  return wanted->zone->footprint < allowance;
}

static block *take_elsewhere(const request *wanted) {
  weir_device *device = wanted->device;
  fence_next_round(device);
  block *taken = handoff_reap(device) ? take_cached(wanted) : NULL;
  while (!taken) {
    size_t unfinished = handoff_collect_zone(wanted->zone, wanted->lane->owner);
    if (!(taken = take_cached(wanted))) taken = stitch_take(wanted);
    if (taken || unfinished <= pending_bound(device) || !wait_on_stream(wanted)) break;
  }
  return taken;
}

/* ---- New memory, and new views ---- */

typedef struct attempt {
  const request *wanted;
  size_t shortfall; /* of room, if that is why it failed; 0 if the driver refused */
  int views_left;
  uint64_t latest_stamp; /* that the host will wait for */
} attempt;

static size_t room_in_pool(const weir_pool *pool) {
  return pool->options.limit ? difference(pool->options.limit, pool_footprint(pool)) : SIZE_MAX;
}

static size_t room_on_device(const weir_device *device) {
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
  weir_device *device = wanted->device;
  /* Host memory has no hard end that would prompt this, and segments that are too short pile up. */
  size_t peak = MAX(device->peak_held, ledger_held(&device->book) + wanted->span);
  size_t excess = difference(ledger_reserved(&device->book) + wanted->span, 2 * peak);
  if (device->traits.host_memory && excess > 64 * MIB) {
    handoff_collect(wanted->pool);
    (void)backing_release(wanted->pool, excess);
  }
  size_t size = placement_segment_size(wanted, room_for(wanted));
  try->shortfall = difference(size, room_for(wanted));
  if (try->shortfall) return WEIR_ERROR_OUT_OF_MEMORY;
  return backing_add_segment(wanted, size);
}

static weir_backing backing_of(const weir_pool *pool) {
  const weir_device *device = pool->device;
  if (pool->options.backing != WEIR_BACKING_AUTO) return pool->options.backing;
  if (device->traits.host_memory && !device->traits.granularity) return WEIR_BACKING_PLAIN;
  return device->settings.backing;
}

/* Success means that something has changed, and it is worth looking again. */
static weir_status extend(attempt *try) {
  weir_device *device = try->wanted->device;
  weir_backing backing = backing_of(try->wanted->pool);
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

/* ---- A full device ---- */

/* Asks the driver how much more there is to have, since other users come and go. */
static void measure(weir_device *device) {
  size_t available = SIZE_MAX;
  if (BACKEND(device)->available && !device->traits.host_memory) {
    lock_release(&device->lock);
    if (DRIVER(device, available, &available)) available = SIZE_MAX;
    lock_acquire(&device->lock);
  }
  size_t reserved = ledger_reserved(&device->book);
  device->full_at = reserved + MIN(available, difference(device->traits.capacity, reserved));
}

static bool is_hopeless(const request *wanted) {
  const weir_device *device = wanted->device;
  const weir_pool *pool = wanted->pool;
  size_t unused = difference(ledger_reserved(&device->book), ledger_held(&device->book));
  return wanted->size > room_on_device(device) + unused ||
         (pool->options.limit && wanted->size + ledger_held(&pool->book) > pool->options.limit);
}

/* Gives back a zone's finished chunks until the shortfall is made up. Says if any went. */
static bool release(zone *area, size_t shortfall) {
  const ledger *book = &area->pool->device->book;
  size_t before = ledger_reserved(book);
  handoff_collect_zone(area, NULL);
  (void)backing_release_zone(area, shortfall); /* a refusal only means that less went */
  return ledger_reserved(book) < before;
}

static bool release_elsewhere(const attempt *try, bool own_pool_only) {
  const request *wanted = try->wanted;
  for (weir_pool *pool = &wanted->device->pool; pool; pool = pool->next) {
    if (own_pool_only && pool != wanted->pool) continue;
    for (int kind = KIND_LARGE; kind >= KIND_SMALL; kind--) {
      zone *area = &pool->zones[kind];
      if (area != wanted->zone && release(area, try->shortfall)) return true;
    }
  }
  return false;
}

/* Takes the cheapest step that might make room. WEIR_ERROR_BUSY if there is none left. */
static weir_status relieve(attempt *try) {
  const request *wanted = try->wanted;
  weir_device *device = wanted->device;
  if (is_hopeless(wanted)) return WEIR_ERROR_BUSY;
  capture_refresh(device); /* a wait may have seen a destroyed graph's last replay out */
  bool pool_is_full = room_in_pool(wanted->pool) <= room_on_device(device);
  bool would_stitch = try->views_left && stitch_is_allowed(wanted);
  if (release_elsewhere(try, pool_is_full)) return WEIR_OK;
  if (!would_stitch && release(wanted->zone, try->shortfall)) return WEIR_OK;
  if (wait_on_stream(wanted)) {
    try->latest_stamp = 0; /* what it adopts is stamped anew */
    return WEIR_OK;
  }
  if (!try->latest_stamp) try->latest_stamp = device->epoch;
  weir_status status =
      handoff_wait_on_host(device, pool_is_full ? wanted->pool : NULL, try->latest_stamp);
  if (status != WEIR_ERROR_BUSY) return status;
  return release(wanted->zone, try->shortfall) ? WEIR_OK : WEIR_ERROR_BUSY;
}

/* With the backing mutex. Leaves the message for a lack of memory to the caller. */
static weir_status grow(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  capture_refresh(device);
  pools_collect(device);
  (void)backing_sweep(device);
  attempt try = {.wanted = wanted, .views_left = VIEWS_PER_REQUEST};
  int refusals = 0;
  for (bool measured = false;;) {
    TRY(driver_ready(device));
    if (!store_reserve(&device->store, 2)) return no_host_memory();
    if (!(*out = take_cached(wanted)))
      *out = measured ? take_elsewhere(wanted) : stitch_take(wanted);
    if (*out) return WEIR_OK;

    try.shortfall = 0;
    weir_status status = extend(&try);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && !measured) {
      COUNT(wanted->pool, alloc_retries);
      measure(device);
      measured = true;
    } else if (status == WEIR_ERROR_OUT_OF_MEMORY) {
      /* The driver may refuse what it said was there. Its first refusal only corrects `full_at`. */
      if (!try.shortfall && refusals++ > 0) try.shortfall = wanted->span;
      status = try.shortfall ? relieve(&try) : WEIR_OK;
      if (status) return status == WEIR_ERROR_BUSY ? WEIR_ERROR_OUT_OF_MEMORY : status;
    } else if (status) {
      return status;
    }
  }
}

/* ---- The whole ---- */

static weir_status fail(const request *wanted) {
  measure(wanted->device);
  return oom_explain(wanted);
}

static weir_status serve_once(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  if (!store_reserve(&device->store, 2)) return no_host_memory();
  if (device->splits_until_look < 0) look_around(wanted);
  if ((*out = take_cached(wanted))) return WEIR_OK;
  device->peak_held = MAX(device->peak_held, ledger_held_peak(&device->book));
  if (!deserves_own_memory(wanted) && (*out = take_elsewhere(wanted))) return WEIR_OK;

  lock_release(&device->lock);
  capture_refresh_lenders(device);
  weir_status status = device_enter_backing(device);
  if (status) {
    lock_acquire(&device->lock);
    return status;
  }
  status = grow(wanted, out);
  pthread_mutex_unlock(&device->backing_mutex);
  return status;
}

weir_status miss_serve(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  if (wanted->span > LONGEST_RANGE) return fail(wanted);
  size_t nearest = SIZE_MAX;
  for (int fruitless = 0;; fruitless++) {
    weir_status status = serve_once(wanted, out);
    if (status != WEIR_ERROR_OUT_OF_MEMORY) return status;
    size_t in_use =
        ledger_held(&device->book) + difference(device->traits.capacity, device->full_at);
    if (in_use < nearest) fruitless = 0;
    nearest = MIN(nearest, in_use);
    if (fruitless == FRUITLESS_CALLBACK_ROUNDS || !callbacks_relieve(device, wanted->requested))
      break;
  }
  return fail(wanted);
}
