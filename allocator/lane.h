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

/* What an operation does to inactive_split, the free parts of plain segments that are not wholly
 * free. Like PyTorch, weir books only the net effect. */
typedef struct split_change {
  int64_t count, bytes;
} split_change;

WARM void book_split(const lane *home, split_change change) {
  if (!change.count && !change.bytes) return;
  BOOK(home->zone->pool, ledger_split, home->kind, change.count, change.bytes);
}

/* Cuts `units` off the start of a free block, and returns them as a block in no list. May take one
 * spare record. */
WARM block *lane_take(block_store *store, block *hole, uint32_t units, bool plain) {
  lane *home = hole->lane;
  uint32_t rest = hole->units - units;
  if (plain) {
    bool was_whole = block_fills_region(hole);
    int64_t change = was_whole ? (int64_t)rest : -(int64_t)units;
    book_split(home, (split_change){(rest != 0) - !was_whole, change * (int64_t)UNIT});
  }
  if (!rest) {
    bins_remove(&home->bins, hole);
    return hole;
  }
  /* The hole keeps its record, and with it most often its place in the bins. */
  block *taken = store_take(store);
  taken->address = hole->address;
  taken->units = units;
  taken->flags = plain ? BLOCK_PLAIN : 0;
  taken->left = hole->left;
  taken->right = hole;
  hole->left = hole->left->right = taken;
  hole->address += units * UNIT;
  bins_resize(&home->bins, hole, rest);
  return taken;
}

/* Lengthens a free block by the idle blocks beside it, where that is worthwhile. Books `so_far`
 * too. */
void lane_absorb(block_store *store, block *hole, split_change so_far);

/* Frees a block that is in no list, merging it with its neighbours in the lane. `stamp` must be no
 * older than theirs. */
WARM void lane_put_newest(block_store *store, lane *home, block *range, uint64_t stamp,
                          bool plain) {
  block *left = range->left, *right = range->right, *hole = range;
  bool joins_left = block_is_free_in(left, home), joins_right = block_is_free_in(right, home);
  uint32_t freed = range->units;
  if (joins_left) {
    uint32_t units = left->units + freed;
    if (joins_right) {
      units += right->units;
      bins_remove(&home->bins, right);
      block *beyond = right->right;
      store_give(store, right);
      right = beyond;
    }
    hole = left;
    left = hole->left;
    hole->right = right;
    right->left = hole;
    store_give(store, range);
    bins_resize(&home->bins, hole, units);
  } else if (joins_right) {
    hole = right;
    right = hole->right;
    hole->address = range->address;
    hole->left = left;
    left->right = hole;
    store_give(store, range);
    bins_resize(&home->bins, hole, hole->units + freed);
  } else {
    hole->state = BLOCK_FREE;
    hole->lane = home;
    bins_insert(&home->bins, hole);
  }
  hole->stamp = stamp;
  split_change change = {0};
  if (plain) {
    bool is_whole = block_fills_region(hole);
    change.count = !is_whole - joins_left - joins_right;
    change.bytes = (is_whole ? (int64_t)freed - hole->units : (int64_t)freed) * (int64_t)UNIT;
  }
  bool touches_other_lane = (left->state == BLOCK_FREE) | (right->state == BLOCK_FREE);
  if (UNLIKELY(touches_other_lane & (plain | (home->kind == KIND_LARGE)))) {
    lane_absorb(store, hole, change);
  } else {
    book_split(home, change);
  }
}

/* The same for any stamp. */
void lane_put(block_store *store, lane *home, block *range, uint64_t stamp);

/* Moves a free block to another lane of its zone. */
void lane_move(block_store *store, block *hole, lane *home, uint64_t stamp);

/* Claims [start, end), which adjacent free blocks cover, as one block.
 * `near` is any block of the region. May take two spare records. */
block *lane_claim_range(block_store *store, block *near, uintptr_t start, uintptr_t end);

/* The stream's lane in a zone, made if need be. Null if there is no host memory. */
lane *lane_of(stream *owner, zone *area);

void lane_destroy(lane *empty);

static inline block *lane_first(const lane *home, size_t least_bytes) {
  return bins_from(&home->bins, least_bytes ? bin_of(units_of(least_bytes)) : 0);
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
