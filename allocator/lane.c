#include "allocator/lane.h"

enum { DWARFING_RATIO = 64 };

void lane_put(block_store *store, lane *home, block *range, uint64_t stamp) {
  if (block_is_free_in(range->left, home)) stamp = MAX(stamp, range->left->stamp);
  if (block_is_free_in(range->right, home)) stamp = MAX(stamp, range->right->stamp);
  lane_put_newest(store, home, range, stamp, range->flags & BLOCK_PLAIN);
}

static void count_split(split_change *change, const block *hole, int64_t sign) {
  if (!(hole->flags & BLOCK_PLAIN) || block_fills_region(hole)) return;
  change->count += sign;
  change->bytes += sign * (int64_t)block_size(hole);
}

static void insert(split_change *change, block *hole) {
  bins_insert(&hole->lane->bins, hole);
  count_split(change, hole, 1);
}

static void withdraw(split_change *change, block *hole) {
  bins_remove(&hole->lane->bins, hole);
  count_split(change, hole, -1);
}

/* Holes that stay in parts make for poor fits. But what a stream absorbs is no longer finished for
 * the others, so it leaves small blocks and neighbours that dwarf its own. A plain segment must be
 * able to become whole again. */
static bool should_absorb(const lane *home, const block *range, const block *neighbour) {
  if (block_is_free_in(neighbour, home)) return true;
  if (!block_is_free_in(neighbour, &home->zone->idle)) return false;
  return range->flags & BLOCK_PLAIN ||
         (home->kind == KIND_LARGE && neighbour->units / DWARFING_RATIO <= range->units);
}

static void move(block_store *store, block *hole, lane *home, uint64_t stamp, split_change change) {
  withdraw(&change, hole);
  while (should_absorb(home, hole, hole->right)) {
    stamp = MAX(stamp, hole->right->stamp);
    withdraw(&change, hole->right);
    block_join(store, hole);
  }
  while (should_absorb(home, hole, hole->left)) {
    hole = hole->left;
    stamp = MAX(stamp, hole->stamp);
    withdraw(&change, hole);
    block_join(store, hole);
  }
  hole->lane = home;
  hole->stamp = stamp;
  insert(&change, hole);
  book_split(home, change);
}

void lane_move(block_store *store, block *hole, lane *home, uint64_t stamp) {
  move(store, hole, home, stamp, (split_change){0});
}

void lane_absorb(block_store *store, block *hole, split_change so_far) {
  lane *home = hole->lane;
  if (should_absorb(home, hole, hole->left) || should_absorb(home, hole, hole->right)) {
    move(store, hole, home, hole->stamp, so_far);
  } else {
    book_split(home, so_far);
  }
}

block *lane_claim_range(block_store *store, block *near, uintptr_t start, uintptr_t end) {
  split_change change = {0};
  block *range = block_seek(near, start);
  withdraw(&change, range);
  if (range->address < start) {
    range = block_split(store, range, start);
    insert(&change, range->left);
  }
  while (block_end(range) < end) {
    range->lane = range->right->lane; /* for what is cut off below */
    range->stamp = range->right->stamp;
    withdraw(&change, range->right);
    block_join(store, range);
  }
  if (block_end(range) > end) insert(&change, block_split(store, range, end));
  range->state = BLOCK_CLAIMED;
  book_split(range->lane, change);
  return range;
}

lane *lane_of(stream *owner, zone *area) {
  for (lane *known = owner->all_lanes; known; known = known->next_in_stream) {
    if (known->zone == area) return known;
  }
  lane *fresh = calloc(1, sizeof *fresh);
  if (!fresh) return NULL;
  fresh->until_fence = INT64_MAX;
  fresh->zone = area;
  fresh->owner = owner;
  fresh->kind = area->idle.kind;
  fresh->next_in_zone = area->lanes;
  fresh->next_in_stream = owner->all_lanes;
  area->lanes = owner->all_lanes = fresh;
  if (!pool_is_private(area->pool)) owner->lanes[fresh->kind] = fresh;
  return fresh;
}

void lane_destroy(lane *empty) {
  UNLINK(&empty->zone->lanes, empty, next_in_zone);
  UNLINK(&empty->owner->all_lanes, empty, next_in_stream);
  if (empty->owner->lanes[empty->kind] == empty) empty->owner->lanes[empty->kind] = NULL;
  free(empty);
}

lane *pool_next_lane(const weir_pool *pool, const lane *previous) {
  lane *next = previous ? previous->next_in_zone : pool->zones[KIND_SMALL].lanes;
  bool small_so_far = !previous || previous->kind == KIND_SMALL;
  return !next && small_so_far ? pool->zones[KIND_LARGE].lanes : next;
}

size_t zone_largest_hole(const zone *area) {
  size_t largest = bins_largest(&area->idle.bins);
  for (const lane *home = area->lanes; home; home = home->next_in_zone) {
    size_t own = bins_largest(&home->bins);
    largest = MAX(largest, own);
  }
  return largest;
}
