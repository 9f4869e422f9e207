/* Taking blocks from lanes and putting them back. The device's lock is held throughout. */
#ifndef ALLOCATOR_LANE_H
#define ALLOCATOR_LANE_H

#include "allocator/state.h"

WARM bool block_fills_region(const block *range) {
  return range->left->state == BLOCK_EDGE && range->right->state == BLOCK_EDGE;
}

WARM bool block_is_free_in(const block *range, const lane *home) {
  return (range->state == BLOCK_FREE) & (range->lane == home);
}

WARM void count_split(lane *home, const block *hole, int64_t sign) {
  if (LIKELY(!(hole->flags & BLOCK_PLAIN)) || block_fills_region(hole)) return;
  home->zone->split_count += sign;
  home->zone->split_bytes += sign * (int64_t)block_size(hole);
}

/* Books the net effect of an operation on inactive_split, as PyTorch does. */
WARM void publish_split(lane *home, const block *touched) {
  if (LIKELY(!(touched->flags & BLOCK_PLAIN))) return;
  zone *area = home->zone;
  BOOK(area->pool, ledger_split, home->kind, area->split_count, area->split_bytes);
  area->split_count = area->split_bytes = 0;
}

WARM void lane_insert(lane *home, block *hole) {
  hole->state = BLOCK_FREE;
  hole->lane = home;
  bins_insert(&home->bins, hole);
  count_split(home, hole, 1);
}

WARM void lane_remove(lane *home, block *hole) {
  bins_remove(&home->bins, hole);
  count_split(home, hole, -1);
}

/* Cuts `units` off the start of a free block. May take one spare record. */
WARM block *lane_take(block_store *store, lane *home, block *hole, uint32_t units) {
  lane_remove(home, hole);
  if (hole->units > units) {
    lane_insert(home, block_split(store, hole, hole->address + units * UNIT));
  }
  publish_split(home, hole);
  return hole;
}

/* Lengthens a block that is in no list by the idle blocks beside it, where that is worthwhile. */
block *lane_absorb(block_store *store, lane *home, block *range);

/* Frees a block that is in no list, merging it with its neighbours in the lane. `stamp` must be no
 * older than theirs. Returns the merged block. */
WARM block *lane_put_newest(block_store *store, lane *home, block *range, uint64_t stamp) {
  if (block_is_free_in(range->right, home)) {
    lane_remove(home, range->right);
    block_join(store, range);
  }
  if (block_is_free_in(range->left, home)) {
    range = range->left;
    lane_remove(home, range);
    block_join(store, range);
  }
  range->stamp = stamp;
  if (UNLIKELY((range->left->state == BLOCK_FREE) | (range->right->state == BLOCK_FREE))) {
    range = lane_absorb(store, home, range);
  }
  lane_insert(home, range);
  publish_split(home, range);
  return range;
}

/* The same for any stamp. */
block *lane_put(block_store *store, lane *home, block *range, uint64_t stamp);

/* Claims [start, end), which adjacent free blocks cover, as one block with the lane and stamp of
 * the last of them. `near` is any block of the region. May take two spare records. */
block *lane_claim_range(block_store *store, block *near, uintptr_t start, uintptr_t end);

/* The stream's lane in a zone, made if need be. Null if there is no host memory. */
lane *lane_of(stream *owner, zone *area);

void lane_destroy(lane *empty);

static inline block *lane_first(const lane *home, size_t least_bytes) {
  return bins_from(&home->bins, bin_of(units_of(least_bytes)));
}

static inline block *lane_next(const block *hole) { return bins_next(&hole->lane->bins, hole); }

/* Steps through the lanes of a pool's streams, from null to null. */
lane *pool_next_lane(const weir_pool *pool, const lane *previous);

/* The size of the largest free block in any of the zone's lanes. */
size_t zone_largest_hole(const zone *area);

/* Makes a block that is in no list live. The caller books it. */
WARM void block_make_live(block_store *store, lane *home, block *taken, size_t requested) {
  taken->state = BLOCK_LIVE;
  taken->lane = home;
  taken->requested = requested;
  taken->annex = NULL;
  home->holders++;
  store_index(store, taken);
}

#endif
