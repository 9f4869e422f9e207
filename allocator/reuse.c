#include "allocator/reuse.h"

#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/stitch.h"

enum {
  PEAK_PER_PENDING_BOUND = 16, /* the default bound, as a share of peak live bytes */
  SPLITS_BETWEEN_LOOKS = 16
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

block *reuse_cached(const request *wanted) {
  block *hole = find_in_bins(wanted, OWN_CLASS_LOOKS);
  if (!hole) hole = find_in_bins(wanted, SIZE_MAX);
  return carve(wanted, hole ? hole : find_in_parts(wanted));
}

/* ---- What other streams have ---- */

/* Only a block that fits, or that could be part of a stitched one, is worth waiting for. */
bool reuse_by_waiting(const request *wanted) {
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

void reuse_look_around(const request *wanted) {
  weir_device *device = wanted->device;
  fence_next_round(device);
  bool any_finished = handoff_reap(device);
  if (any_finished) handoff_collect_zone(wanted->zone, wanted->lane->owner);
  device->splits_until_look = any_finished ? 0 : SPLITS_BETWEEN_LOOKS;
}

block *reuse_from_others(const request *wanted) {
  weir_device *device = wanted->device;
  fence_next_round(device);
  block *taken = handoff_reap(device) ? reuse_cached(wanted) : NULL;
  while (!taken) {
    size_t unfinished = handoff_collect_zone(wanted->zone, wanted->lane->owner);
    if (!(taken = reuse_cached(wanted))) taken = stitch_take(wanted);
    if (taken || unfinished <= pending_bound(device) || !reuse_by_waiting(wanted)) break;
  }
  return taken;
}
