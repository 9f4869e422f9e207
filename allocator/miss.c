#include "allocator/miss.h"

#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/extend.h"
#include "allocator/handoff.h"
#include "allocator/oom.h"
#include "allocator/pool.h"
#include "allocator/reuse.h"
#include "allocator/stitch.h"

enum {
  SMALL_BYTES_PER_STREAM = 256 << 10,
  FRUITLESS_CALLBACK_ROUNDS = 3,
  VIEWS_PER_REQUEST = 3 /* other threads may take the holes while a view is being mapped */
};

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
  if (reuse_by_waiting(wanted)) {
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
    *out = reuse_cached(wanted);
    if (!*out) *out = measured ? reuse_from_others(wanted) : stitch_take(wanted);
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

static weir_status fail(const request *wanted) {
  measure(wanted->device);
  return oom_explain(wanted);
}

static weir_status serve_once(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  if (!store_reserve(&device->store, 2)) return no_host_memory();
  if (device->splits_until_look < 0) reuse_look_around(wanted);
  if ((*out = reuse_cached(wanted))) return WEIR_OK;
  device->peak_held = MAX(device->peak_held, ledger_held_peak(&device->book));
  if (!deserves_own_memory(wanted) && (*out = reuse_from_others(wanted))) return WEIR_OK;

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
  if (wanted->span > device->info.largest_block) return fail(wanted);
  size_t nearest = SIZE_MAX;
  for (int fruitless = 0;; fruitless++) {
    weir_status status = serve_once(wanted, out);
    if (status != WEIR_ERROR_OUT_OF_MEMORY) return status;
    size_t in_use =
        ledger_held(&device->book) + difference(device->traits.capacity, device->full_at);
    if (in_use < nearest) fruitless = 0;
    nearest = MIN(nearest, in_use);
    if (fruitless == FRUITLESS_CALLBACK_ROUNDS) break;
    if (!callbacks_relieve(device, wanted->requested)) break;
  }
  return fail(wanted);
}
