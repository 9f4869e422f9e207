/* Putting a pool's blocks back where a snapshot has them. */
#include "allocator/capture.h"
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/free.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/observe.h"
#include "allocator/stitch.h"

typedef struct target {
  const weir_snapshot_block *saved;
  sighting seen;
  lane *lane;
  view *view; /* if it was stitched */
} target;

typedef ARRAY_OF(target) targets;

static uintptr_t end_of(const target *goal) { return goal->saved->address + goal->saved->size; }

static weir_status check_mapped(const zone *area, const weir_snapshot_block *saved) {
  const weir_device *device = area->pool->device;
  const chunk *first = chunk_at(device, saved->address);
  for (uintptr_t at = saved->address; at < saved->address + saved->size;) {
    const chunk *memory = chunk_at(device, at);
    /* A new segment may have the old one's address, and an unsplit pool cannot give part of it. */
    bool splits = memory && area->pool->options.unsplit && memory->size != saved->size;
    if (!memory || memory->region != first->region || memory->zone != area || splits) {
      weir_fail(WEIR_ERROR_ARGUMENT, "the saved block at %p is no longer in the pool's memory",
                as_pointer(saved->address));
      return WEIR_ERROR_ARGUMENT;
    }
    at = memory->address + memory->size;
  }
  return WEIR_OK;
}

/* The view that a saved block lies in, if the chunks behind the block are all still there. */
static view *view_holding(const weir_pool *pool, const weir_snapshot_block *saved) {
  view *range = pool->views;
  while (range && saved->address - range->address >= range->size) range = range->next;
  if (!range) return NULL;
  size_t start = saved->address - range->address, end = start + saved->size;
  if (end > range->size || range->doomed) return NULL;
  for (size_t i = 0; i < range->count; i++) {
    const struct view_slot *slot = &range->slots[i];
    if (slot->offset >= end || (i + 1 < range->count && slot[1].offset <= start)) continue;
    if (!slot->memory || chunk_at(pool->device, slot->memory->address) != slot->memory) return NULL;
  }
  return range;
}

/* Where the target's byte at `address` is at home, and how many follow it in the same chunk. */
static uintptr_t home_of(const target *goal, uintptr_t address, size_t *run) {
  *run = end_of(goal) - address;
  if (!goal->view) return address;
  size_t offset = address - goal->view->address;
  const struct view_slot *slot = goal->view->slots + goal->view->count - 1;
  while (slot->offset > offset) slot--;
  *run = MIN(*run, slot->offset + slot->memory->size - offset);
  return slot->memory->address + (offset - slot->offset);
}

/* Sets `*changed` if it has changed any block, or let go of the lock. */
typedef weir_status visitor(weir_device *device, const target *goal, block *range, bool *changed);

/* Visits each block that is in the target's way, until none has changed. */
static weir_status visit(weir_device *device, const target *goal, visitor *action) {
  for (bool changed = true; changed;) {
    changed = false;
    if (goal->view && goal->view->occupant)
      TRY(action(device, goal, goal->view->occupant, &changed));
    for (uintptr_t at = goal->saved->address; at < end_of(goal) && !changed;) {
      size_t run = 0;
      uintptr_t home = home_of(goal, at, &run);
      block *range = block_at(device, home);
      at += MIN(run, block_end(range) - home);
      TRY(action(device, goal, range->state == BLOCK_PART ? stitch_whole(range) : range, &changed));
    }
  }
  return WEIR_OK;
}

static weir_status check_no_graph(weir_device *device, const target *goal, block *range,
                                  bool *changed) {
  (void)device, (void)goal, (void)changed;
  bool has_uses = (range->state == BLOCK_LIVE || range->state == BLOCK_PENDING) && range->annex;
  for (size_t i = 0; has_uses && i < range->annex->uses.count; i++) {
    const stream *user = range->annex->uses.items[i];
    if (user->mode != STREAM_GRAPH || stream_is_past(user, 0)) continue;
    return weir_fail(WEIR_ERROR_BUSY, "another pool's graph uses the memory at %p",
                     as_pointer(range->address));
  }
  return WEIR_OK;
}

static weir_status list_targets(weir_pool *pool, const weir_snapshot *saved, targets *all) {
  const weir_snapshot_block *entry;
  const weir_snapshot_segment *segment = NULL;
  for (size_t i = 0, next = 0; (entry = weir_snapshot_block_at(saved, i)); i++) {
    if (!segment || i == segment->first_block + segment->block_count) {
      segment = weir_snapshot_segment_at(saved, next++);
    }
    if (entry->state != WEIR_BLOCK_LIVE) continue;
    zone *area = &pool->zones[segment->small ? KIND_SMALL : KIND_LARGE];
    view *range = view_holding(pool, entry);
    if (!range) TRY(check_mapped(area, entry));
    if (!ARRAY_APPEND(*all, ((target){.saved = entry, .view = range}))) return no_host_memory();
    target *goal = &all->items[all->count - 1];
    TRY(stream_sight_owner(pool->device, entry->stream, &goal->seen));
    if (!(goal->lane = lane_of(goal->seen.record, area))) return no_host_memory();
  }
  return WEIR_OK;
}

static bool is_in_place(const weir_device *device, const target *goal) {
  const block *live = *store_find(&device->store, goal->saved->address);
  return live && block_size(live) == goal->saved->size && live->lane == goal->lane &&
         live->requested == goal->saved->requested;
}

/* Frees the pool's live blocks, but for those that are already as they should be. */
static weir_status free_others(weir_pool *pool, const targets *all) {
  weir_device *device = pool->device;
  for (size_t i = 0; i < all->count; i++) {
    if (!is_in_place(device, &all->items[i])) continue;
    (*store_find(&device->store, all->items[i].saved->address))->flags |= BLOCK_KEPT;
  }
  weir_status status = WEIR_OK;
  for (size_t i = 0; i < store_bucket_count(&device->store); i++) {
    for (block *live = device->store.buckets[i], *next; live; live = next) {
      next = live->next;
      bool kept = live->flags & BLOCK_KEPT;
      live->flags &= (uint8_t)~BLOCK_KEPT;
      if (!status && !kept && live->lane->zone->pool == pool) status = free_locked(device, live);
    }
  }
  return status;
}

/* Takes one step towards the block being free, and open to the target's stream. */
static weir_status clear(weir_device *device, const target *goal, block *range, bool *changed) {
  if (range->state != BLOCK_FREE && range->state != BLOCK_PENDING) {
    return weir_fail(WEIR_ERROR_BUSY, "another thread is using the pool");
  }
  /* A pending block may reach beyond the target, and that part goes back to its owner. */
  stream *user =
      handoff_blocker(device, range, range->state == BLOCK_PENDING ? NULL : goal->seen.record);
  *changed = user || range->state == BLOCK_PENDING;
  if (user) return stream_finish(device, user, block_stamp(range));
  if (*changed) handoff_complete(device, range);
  return WEIR_OK;
}

static block *claim(weir_device *device, const target *goal) {
  uintptr_t start = goal->saved->address;
  if (goal->view) return stitch_again(goal->lane, goal->view, start, goal->saved->size);
  if (!store_reserve(&device->store, 2)) return NULL;
  return lane_claim_range(&device->store, block_at(device, start), start, end_of(goal));
}

static weir_status place(weir_pool *pool, const target *goal) {
  weir_device *device = pool->device;
  const weir_snapshot_block *saved = goal->saved;
  TRY(visit(device, goal, clear));
  block *live = claim(device, goal);
  if (!live) return no_host_memory();
  block_make_live(&device->store, goal->lane, live, saved->requested);
  live->flags |= BLOCK_DETOUR;
  BOOK(pool, ledger_alloc, goal->lane->kind, (int64_t)saved->size, (int64_t)saved->requested);
  observe_block(device, WEIR_EVENT_ALLOC, live, goal->seen.record);
  return WEIR_OK;
}

/* Waits come after the frees, so make sure first that none of them will be refused. */
static weir_status check_can_wait(const weir_device *device) {
  for (const stream *user = device->streams; user; user = user->next) {
    if (user->mode == STREAM_ATTACHED || stream_is_past(user, UINT64_MAX)) continue;
    if (stream_can_finish(user, UINT64_MAX)) continue;
    return weir_fail(WEIR_ERROR_BUSY,
                     "an undeclared capture may be open, so stream %p cannot be waited for",
                     user->handle);
  }
  return WEIR_OK;
}

static weir_status restore(weir_pool *pool, const weir_snapshot *saved, targets *all) {
  weir_device *device = pool->device;
  capture_refresh(device);
  if (!gate_is_open(device)) return weir_fail(WEIR_ERROR_BUSY, "a capture is open on the device");
  TRY(check_can_wait(device));
  TRY(list_targets(pool, saved, all));
  for (size_t i = 0; i < all->count; i++) {
    if (!is_in_place(device, &all->items[i])) TRY(visit(device, &all->items[i], check_no_graph));
  }
  if (!store_reserve(&device->store, 2 * all->count)) return no_host_memory();
  TRY(free_others(pool, all));
  for (size_t i = 0; i < all->count; i++) {
    if (!is_in_place(device, &all->items[i])) TRY(place(pool, &all->items[i]));
  }
  return WEIR_OK;
}

weir_status weir_pool_restore(weir_pool *pool, const weir_snapshot *saved) {
  REQUIRE(pool && saved);
  const weir_snapshot_pool *source = weir_snapshot_pool_at(saved, 0);
  if (!source || source->id != pool->id || weir_snapshot_pool_at(saved, 1)) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the snapshot is not one that this pool saved");
  }
  TRY(device_enter_backing(pool->device));
  targets all = {0};
  weir_status status = restore(pool, saved, &all);
  for (size_t i = 0; i < all.count; i++) sighting_end(&all.items[i].seen);
  free(all.items);
  device_leave_backing(pool->device);
  return status;
}
