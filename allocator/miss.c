#include "allocator/miss.h"

#include <stdio.h>

#include "allocator/callbacks.h"
#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/observe.h"
#include "allocator/placement.h"
#include "allocator/pool.h"

enum {
  PEAK_PER_PENDING_BOUND = 16, /* the default bound, as a share of peak live bytes */
  FRUITLESS_CALLBACK_ROUNDS = 3
};

static size_t difference(size_t a, size_t b) { return a > b ? a - b : 0; }

/* ---- What is cached ---- */

/* Cuts the request's block out of the free ones from `first` on. Takes two spare records. */
static block *carve(const request *wanted, block *first) {
  uintptr_t start = round_up(first->address, wanted->alignment);
  uintptr_t end = wanted->pool->options.unsplit ? block_end(first) : start + wanted->size;
  return lane_claim_range(&wanted->device->store, first, start, end);
}

static block *find_in_bins(const request *wanted, size_t looks) {
  block *hole = bins_find(&wanted->lane->bins, units_of(wanted->span), looks);
  return hole ? hole : bins_find(&wanted->zone->idle.bins, units_of(wanted->span), looks);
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

static block *find_cached(const request *wanted) {
  block *hole = find_in_bins(wanted, SIZE_MAX);
  return hole ? hole : find_in_parts(wanted);
}

/* ---- What other streams have ---- */

/* Only a block that fits, or that holds a chunk which could move, is worth waiting for. */
static bool wait_on_stream(const request *wanted) {
  weir_device *device = wanted->device;
  if (device->settings.stream_wait == WEIR_STREAM_WAIT_NEVER) return false;
  bool would_move = wanted->zone->gaps && placement_may_move(wanted->pool) &&
                    device->settings.moves == WEIR_MOVES_ORDERED;
  size_t least = would_move ? MIN(wanted->span, device->traits.granularity) : wanted->span;
  return handoff_wait_on_stream(wanted->pool, wanted->lane->owner, least);
}

static size_t pending_bound(const weir_device *device) {
  if (device->settings.stream_wait != WEIR_STREAM_WAIT_BOUNDED) return SIZE_MAX;
  size_t chosen = device->settings.pending_bound;
  return chosen ? chosen : device->peak_held / PEAK_PER_PENDING_BOUND;
}

static block *find_elsewhere(const request *wanted) {
  weir_device *device = wanted->device;
  fence_next_round(device);
  block *hole = handoff_reap(device) ? find_cached(wanted) : NULL;
  while (!hole) {
    size_t unfinished = handoff_collect(wanted->pool, wanted->lane->owner);
    hole = find_cached(wanted);
    if (hole || unfinished <= pending_bound(device) || !wait_on_stream(wanted)) break;
  }
  return hole;
}

/* ---- New or moved memory ---- */

typedef struct attempt {
  const request *wanted;
  size_t shortfall; /* of room, if that is why it failed; 0 if the driver refused */
  block *hole;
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

static weir_status extend_virtual(attempt *try, unsigned chunk_flags) {
  const request *wanted = try->wanted;
  plan work = {0};
  weir_status status = placement_plan(wanted, room_for(wanted), &work);
  if (!status && !work.first) return reserve_for(wanted);
  try->shortfall = difference(work.fresh_bytes, room_for(wanted));
  if (!status && try->shortfall) status = WEIR_ERROR_OUT_OF_MEMORY;
  if (!status) status = backing_fill(wanted, &work, chunk_flags, &try->hole);
  if (try->hole) wanted->device->virtual_works = true;
  free(work.pieces.items);
  return status;
}

static weir_status extend_plain(attempt *try) {
  const request *wanted = try->wanted;
  weir_device *device = wanted->device;
  /* Host memory has no hard end that would prompt this, and segments that are too short pile up. */
  size_t excess = difference(ledger_reserved(&device->book) + wanted->span, 2 * device->peak_held);
  if (device->traits.host_memory && excess > 64 * MIB) {
    handoff_collect(wanted->pool, NULL);
    (void)backing_release(wanted->pool, excess);
  }
  size_t size = placement_segment_size(wanted, room_for(wanted));
  try->shortfall = difference(size, room_for(wanted));
  if (try->shortfall) return WEIR_ERROR_OUT_OF_MEMORY;
  block *segment = NULL;
  TRY(backing_add_segment(wanted, size, &segment));
  if (block_size(segment) >= wanted->span) try->hole = segment;
  return WEIR_OK;
}

static weir_backing backing_of(const weir_pool *pool) {
  const weir_device *device = pool->device;
  if (pool->options.backing != WEIR_BACKING_AUTO) return pool->options.backing;
  if (device->traits.host_memory && !device->traits.granularity) return WEIR_BACKING_PLAIN;
  return device->settings.backing;
}

/* Success without a hole means that something has changed, and it is worth trying again. */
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

/* Gives back finished chunks of the request's own pool, or of the others. Says if any went. */
static bool release(const attempt *try, bool own) {
  weir_device *device = try->wanted->device;
  size_t before = ledger_reserved(&device->book), goal = difference(before, try->shortfall);
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) {
    size_t excess = difference(ledger_reserved(&device->book), goal);
    if ((pool == try->wanted->pool) != own || !excess) continue;
    handoff_collect(pool, NULL);
    (void)backing_release(pool, excess); /* a refusal only means that less went */
  }
  return ledger_reserved(&device->book) < before;
}

/* Takes the cheapest step that might make room. WEIR_ERROR_BUSY if there is none left. */
static weir_status relieve(const attempt *try) {
  const request *wanted = try->wanted;
  weir_device *device = wanted->device;
  if (is_hopeless(wanted)) return WEIR_ERROR_BUSY;
  bool pool_is_full = room_in_pool(wanted->pool) <= room_on_device(device);
  bool chunks_move = wanted->zone->gaps && placement_may_move(wanted->pool);
  if (!pool_is_full && release(try, false)) return WEIR_OK;
  if (!chunks_move && release(try, true)) return WEIR_OK;
  if (wait_on_stream(wanted)) return WEIR_OK;
  weir_status status = handoff_wait_on_host(device, pool_is_full ? wanted->pool : NULL);
  if (status != WEIR_ERROR_BUSY) return status;
  /* Idle chunks of the wrong sizes cannot move, but can be traded for new ones. */
  return release(try, true) ? WEIR_OK : WEIR_ERROR_BUSY;
}

/* With the backing mutex. Leaves the message for a lack of memory to the caller. */
static weir_status grow(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  capture_refresh(device);
  pools_collect(device);
  int refusals = 0;
  for (bool measured = false;;) {
    TRY(driver_ready(device));
    (void)backing_sweep(device);
    if (!store_reserve(&device->store, 2)) return no_host_memory();
    attempt try = {.wanted = wanted, .hole = find_cached(wanted)};
    if (!try.hole && measured) try.hole = find_elsewhere(wanted);
    weir_status status = try.hole ? WEIR_OK : extend(&try);
    if (try.hole) {
      *out = carve(wanted, try.hole);
      (void)backing_sweep(device);
      return WEIR_OK;
    }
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

/* ---- Failing ---- */

size_t pool_largest_hole(const weir_pool *pool) {
  size_t largest = 0;
  const lane *idle = &pool->zones[KIND_SMALL].idle;
  for (const lane *home = NULL; (home = pool_next_lane(pool, home));) {
    largest = MAX(largest, bins_largest(&home->bins));
  }
  largest = MAX(largest, bins_largest(&idle->bins));
  return MAX(largest, bins_largest(&pool->zones[KIND_LARGE].idle.bins));
}

static double in_mib(size_t bytes) { return (double)bytes / (double)MIB; }

static weir_status explain(const request *wanted) {
  weir_device *device = wanted->device;
  measure(device);
  size_t reserved = ledger_reserved(&device->book), live = ledger_held(&device->book);
  size_t pending = ledger_pending(&device->book), unclaimed = difference(device->full_at, reserved);
  COUNT(wanted->pool, ooms);
  observe_oom(wanted->pool, wanted->lane->owner, wanted->requested, unclaimed);

  char limits[192] = "";
  int length = 0;
  if (device->limit) {
    length =
        snprintf(limits, sizeof limits, " The device's limit is %.2f MiB.", in_mib(device->limit));
  }
  if (wanted->pool->options.limit) {
    snprintf(limits + length, sizeof limits - (size_t)length,
             " The pool has reserved %.2f MiB of its limit of %.2f MiB.",
             in_mib(pool_footprint(wanted->pool)), in_mib(wanted->pool->options.limit));
  }
  return weir_fail(
      WEIR_ERROR_OUT_OF_MEMORY,
      "%s is out of memory: asked for %.2f MiB (%zu bytes). Of its %.2f MiB, weir has "
      "reserved %.2f MiB (%.2f live, %.2f cached, %.2f pending), %.2f MiB is held by "
      "others and %.2f MiB is free. The largest hole is %.2f MiB.%s%s",
      device->label, in_mib(wanted->requested), wanted->requested, in_mib(device->traits.capacity),
      in_mib(reserved), in_mib(live), in_mib(reserved - live - pending), in_mib(pending),
      in_mib(difference(device->traits.capacity, device->full_at)), in_mib(unclaimed),
      in_mib(pool_largest_hole(wanted->pool)), limits,
      gate_is_open(device) ? "" : " A capture is open, so nothing could be reclaimed.");
}

/* ---- The whole ---- */

static weir_status serve_once(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  if (!store_reserve(&device->store, 2)) return no_host_memory();
  block *hole = find_in_bins(wanted, OWN_CLASS_LOOKS);
  if (!hole) hole = find_cached(wanted);
  if (!hole) {
    size_t held = MAX(ledger_held_peak(&device->book), ledger_held(&device->book) + wanted->size);
    size_t peak_before = device->peak_held;
    device->peak_held = MAX(peak_before, held);
    hole = find_elsewhere(wanted);
    if (!hole) {
      lock_release(&device->lock);
      weir_status status = device_enter_backing(device);
      if (status) {
        lock_acquire(&device->lock);
      } else {
        status = grow(wanted, out);
        pthread_mutex_unlock(&device->backing_mutex);
      }
      if (status) device->peak_held = peak_before;
      return status;
    }
  }
  *out = carve(wanted, hole);
  return WEIR_OK;
}

weir_status miss_serve(const request *wanted, block **out) {
  weir_device *device = wanted->device;
  if (wanted->span > LONGEST_RANGE) return explain(wanted);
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
  return explain(wanted);
}
