/* weir_check: counts everything again from the blocks up, and compares. */
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/lane.h"

#define EXPECT(condition, where)                                                       \
  do {                                                                                 \
    if (!(condition)) {                                                                \
      return weir_fail(WEIR_ERROR_CORRUPT, "%s at %p: this should hold: %s", __func__, \
                       as_pointer(where), #condition);                                 \
    }                                                                                  \
  } while (0)

typedef struct census {
  size_t blocks[BLOCK_EDGE + 1]; /* by state */
  size_t mapped_bytes, holders;
  tally live[2], active[2], split[2];
} census;

static bool is_listed(const block *range) { return *range->link == range; }

static weir_status check_free(const block *range) {
  const weir_device *device = range->lane->zone->pool->device;
  EXPECT(is_listed(range) && range->bin == bin_of(range->units), range->address);
  EXPECT(!block_is_free_in(range->right, range->lane), range->address);
  EXPECT(range->stamp <= (range->lane->owner ? device->epoch : 0), range->address);
  return WEIR_OK;
}

static weir_status check_active(const block *range) {
  const weir_device *device = range->lane->zone->pool->device;
  bool indexed = *store_find(&device->store, range->address) == range;
  EXPECT(indexed == (range->state == BLOCK_LIVE), range->address);
  EXPECT(range->lane->owner && range->requested && range->requested <= block_size(range),
         range->address);
  EXPECT(indexed ? !range->annex || range->flags & BLOCK_DETOUR : range->annex != NULL,
         range->address);
  return WEIR_OK;
}

/* Usable addresses must lie in chunks of their own region, and the others in none. */
static weir_status check_backing(const region *span, const block *range) {
  const weir_device *device = span->zone->pool->device;
  if (range->state == BLOCK_GAP || range->state == BLOCK_STALE) {
    size_t index = chunk_index(device, range->address);
    EXPECT(
        index == device->chunks.count || device->chunks.items[index]->address >= block_end(range),
        range->address);
    return WEIR_OK;
  }
  for (uintptr_t at = range->address; at < block_end(range);) {
    const chunk *memory = chunk_at(device, at);
    EXPECT(memory && memory->region == span && memory->zone == span->zone, at);
    at = memory->address + memory->size;
  }
  return WEIR_OK;
}

static void count_block(const block *range, size_kind kind, census *count) {
  int64_t size = (int64_t)block_size(range);
  count->blocks[range->state]++;
  if (range->state != BLOCK_GAP && range->state != BLOCK_STALE && range->state != BLOCK_PART) {
    count->mapped_bytes += (size_t)size;
  }
  if (range->state == BLOCK_LIVE) tally_add(&count->live[kind], 1, size, 0);
  if (range->state == BLOCK_LIVE || range->state == BLOCK_PENDING) {
    tally_add(&count->active[kind], 1, size, (int64_t)range->requested);
  }
  if (range->state == BLOCK_FREE && range->flags & BLOCK_PLAIN && !block_fills_region(range)) {
    tally_add(&count->split[kind], 1, size, 0);
  }
}

static weir_status check_region(const region *span, census *count) {
  for (const block *range = span->first.right; range != &span->last; range = range->right) {
    uintptr_t at = range->address;
    EXPECT(range->units && range->left->right == range && range->right->left == range, at);
    EXPECT(at == block_end(range->left) && block_end(range) == range->right->address, at);
    EXPECT(range->state != BLOCK_SPARE && range->state != BLOCK_SITE, at);
    EXPECT(!(range->flags & BLOCK_PLAIN) == !span->plain, at);
    if (range->state == BLOCK_GAP) {
      EXPECT(is_listed(range) && range->right->state != BLOCK_GAP, at);
    } else {
      EXPECT(range->lane && range->lane->zone == span->zone, at);
    }
    EXPECT(!span->zone->pool->options.unsplit || block_fills_region(range), at);
    if (range->state == BLOCK_FREE) TRY(check_free(range));
    if (range->state == BLOCK_LIVE || range->state == BLOCK_PENDING) TRY(check_active(range));
    TRY(check_backing(span, range));
    count_block(range, span->zone->idle.kind, count);
  }
  return WEIR_OK;
}

/* Each byte of a stitched block must be mapped to the matching byte of its parts. */
static weir_status check_stitched(const view *range, size_t *parts) {
  const block *whole = range->occupant;
  EXPECT(whole->flags & BLOCK_STITCHED && whole->view == range, whole->address);
  size_t offset = whole->address - range->address, slot = 0;
  for (const block *part = whole->parts; part; part = part->next, ++*parts) {
    EXPECT(part->state == BLOCK_PART, part->address);
    for (uintptr_t at = part->address; at < block_end(part);) {
      while (slot + 1 < range->count && range->slots[slot + 1].offset <= offset) slot++;
      const chunk *memory = range->slots[slot].memory;
      EXPECT(memory && memory->address + offset - range->slots[slot].offset == at, at);
      size_t length = MIN(block_end(part), memory->address + memory->size) - at;
      EXPECT(length > 0, at);
      at += length;
      offset += length;
    }
  }
  EXPECT(range->address + offset == block_end(whole), whole->address);
  return check_active(whole);
}

static weir_status check_lane(const lane *home, census *count, size_t *free_blocks) {
  const bins *set = &home->bins;
  for (unsigned row = 0; row < ROWS; row++) {
    EXPECT(!(set->rows >> row & 1) == !set->columns[row], 0);
    for (unsigned column = 0; column < COLUMNS; column++) {
      const block *hole = set->heads[row * COLUMNS + column];
      EXPECT(!(set->columns[row] >> column & 1) == !hole, 0);
      for (; hole; hole = hole->next, ++*free_blocks) {
        EXPECT(block_is_free_in(hole, home) && hole->bin == row * COLUMNS + column, hole->address);
      }
    }
  }
  count->holders += home->holders;
  return WEIR_OK;
}

static weir_status check_ledger(const ledger *book, const census *count,
                                const size_t footprint[2]) {
  weir_stats stats;
  ledger_read(book, &stats);
  for (int kind = KIND_SMALL; kind <= KIND_LARGE; kind++) {
#define CURRENT(family) \
  (kind == KIND_SMALL ? stats.family.small_pool : stats.family.large_pool).current
    EXPECT(CURRENT(allocation) == count->live[kind].count, 0);
    EXPECT(CURRENT(allocated_bytes) == count->live[kind].bytes, 0);
    EXPECT(CURRENT(active) == count->active[kind].count, 0);
    EXPECT(CURRENT(active_bytes) == count->active[kind].bytes, 0);
    EXPECT(CURRENT(requested_bytes) == count->active[kind].requested, 0);
    EXPECT(CURRENT(inactive_split) == count->split[kind].count, 0);
    EXPECT(CURRENT(inactive_split_bytes) == count->split[kind].bytes, 0);
    EXPECT(CURRENT(reserved_bytes) == (int64_t)footprint[kind], 0);
#undef CURRENT
  }
  EXPECT(stats.active_bytes.all.current == count->active[0].bytes + count->active[1].bytes, 0);
  EXPECT(stats.reserved_bytes.all.current == (int64_t)(footprint[0] + footprint[1]), 0);
  EXPECT(stats.allocated_bytes.all.peak >= stats.allocated_bytes.all.current, 0);
  return WEIR_OK;
}

static weir_status check_pool(const weir_pool *pool, census *count) {
  size_t free_blocks = 0, gaps = 0;
  for (const zone *area = pool->zones; area < pool->zones + 2; area++) {
    for (const region *span = area->regions; span; span = span->next)
      TRY(check_region(span, count));
    for (const lane *home = area->lanes; home; home = home->next_in_zone) {
      TRY(check_lane(home, count, &free_blocks));
    }
    TRY(check_lane(&area->idle, count, &free_blocks));
    for (const block *gap = area->gaps; gap; gap = gap->next) gaps++;
  }
  size_t parts = 0;
  for (const view *range = pool->views; range; range = range->next) {
    if (!range->occupant) continue;
    TRY(check_stitched(range, &parts));
    count_block(range->occupant, range->occupant->lane->kind, count);
  }
  const size_t *blocks = count->blocks;
  EXPECT(parts == blocks[BLOCK_PART], 0);
  EXPECT(free_blocks == blocks[BLOCK_FREE] && gaps == blocks[BLOCK_GAP], 0);
  EXPECT(count->holders == blocks[BLOCK_LIVE] + blocks[BLOCK_PENDING] + blocks[BLOCK_STALE], 0);
  size_t footprint[2] = {pool->zones[0].footprint, pool->zones[1].footprint};
  return pool_is_private(pool) ? check_ledger(&pool->book, count, footprint) : WEIR_OK;
}

static void add_census(census *sum, const census *part) {
  for (int state = 0; state <= BLOCK_EDGE; state++) sum->blocks[state] += part->blocks[state];
  sum->mapped_bytes += part->mapped_bytes;
  for (int kind = KIND_SMALL; kind <= KIND_LARGE; kind++) {
    sum->live[kind] = tally_sum(sum->live[kind], part->live[kind]);
    sum->active[kind] = tally_sum(sum->active[kind], part->active[kind]);
    sum->split[kind] = tally_sum(sum->split[kind], part->split[kind]);
  }
}

static size_t length_of(const block *list) {
  size_t length = 0;
  for (; list; list = list->next) length++;
  return length;
}

static weir_status check_chunks(const weir_device *device, const census *count,
                                const size_t footprint[2]) {
  size_t mapped = 0, reserved = 0;
  uintptr_t end = 0;
  for (size_t i = 0; i < device->chunks.count; i++) {
    const chunk *memory = device->chunks.items[i];
    EXPECT(memory->address >= end, memory->address);
    end = memory->address + memory->size;
    mapped += memory->size;
    reserved += memory->footprint;
  }
  for (const chunk *memory = device->leaving; memory; memory = memory->next_leaving) {
    reserved += memory->footprint;
  }
  EXPECT(mapped == count->mapped_bytes && reserved == footprint[0] + footprint[1], 0);
  EXPECT(count->blocks[BLOCK_STALE] == length_of(device->stale), 0);
  return WEIR_OK;
}

static weir_status check_streams(const weir_device *device) {
  for (const stream *user = device->streams; user; user = user->next) {
    size_t fences = 0;
    uint64_t epoch = user->finished;
    for (const fence *mark = user->oldest; mark; mark = mark->next, fences++) {
      EXPECT(mark->epoch > epoch && (mark->next || mark == user->newest), (uintptr_t)user->handle);
      epoch = mark->epoch;
    }
    EXPECT(fences == user->fence_count && epoch < device->epoch, (uintptr_t)user->handle);
  }
  return WEIR_OK;
}

static weir_status check_device(const weir_device *device) {
  census all = {0};
  size_t footprint[2] = {0}, indexed = 0;
  for (const weir_pool *pool = &device->pool; pool; pool = pool->next) {
    census own = {0};
    TRY(check_pool(pool, &own));
    add_census(&all, &own);
    for (int kind = KIND_SMALL; kind <= KIND_LARGE; kind++)
      footprint[kind] += pool->zones[kind].footprint;
  }
  for (size_t i = 0; i < store_bucket_count(&device->store); i++) {
    indexed += length_of(device->store.buckets[i]);
  }
  EXPECT(indexed == all.blocks[BLOCK_LIVE], 0);
  EXPECT(length_of(device->pending) == all.blocks[BLOCK_PENDING] && !*device->pending_end, 0);
  TRY(check_chunks(device, &all, footprint));
  TRY(check_streams(device));
  return check_ledger(&device->book, &all, footprint);
}

weir_status weir_check(weir_allocator *allocator) {
  REQUIRE(allocator);
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (device_detours(device) & DETOUR_FORKED) continue;
    TRY(device_enter_backing(device));
    weir_status status = check_device(device);
    device_leave_backing(device);
    if (status) return weir_fail(status, "%s: %s", device->label, weir_last_error());
  }
  return WEIR_OK;
}
