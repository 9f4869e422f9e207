/* Freeing: the warm path, and the general one behind it. */
#include "allocator/free.h"

#include "allocator/annex.h"
#include "allocator/debug.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/lookup.h"
#include "allocator/observe.h"
#include "allocator/stitch.h"

/* `shape` is the block's flags, which the warm path knows at compile time. */
WARM void return_to_lane(weir_device *device, block *freed, unsigned shape) {
  lane *home = freed->lane;
  int64_t size = (int64_t)block_size(freed);
  ledger_free(&device->book, home->kind, size, (int64_t)freed->requested);
  home->holders--;
  home->until_fence -= size;
  if (shape & BLOCK_STITCHED) {
    stitch_undo(home, freed, device->epoch);
  } else {
    lane_put_newest(&device->store, home, freed, device->epoch, shape & BLOCK_PLAIN);
  }
  if (UNLIKELY(home->until_fence < 0)) handoff_fence_lane(device, home);
}

static __attribute__((noinline)) void return_any(weir_device *device, block *freed) {
  return_to_lane(device, freed, freed->flags);
}

/* A block that is freed inside a capture may have been used in it, so the graph is one more user.
 */
static weir_status note_capture(weir_device *device, block *live) {
  sighting owner = stream_sight_at_free(device, live->lane->owner);
  weir_status status = owner.capturing ? annex_add_use(device, live, &owner) : WEIR_OK;
  sighting_end(&owner);
  return status;
}

weir_status free_locked(weir_device *device, block *live) {
  TRY(note_capture(device, live));
  stream *owner = live->lane->owner;
  annex *extra = live->annex;
  *store_find(&device->store, live->address) = live->next;
  live->flags &= BLOCK_PLAIN | BLOCK_STITCHED;
  observe_block(device, WEIR_EVENT_FREE_REQUESTED, live, owner);

  if (extra && extra->uses.count) {
    extra->stamp = device->epoch;
    handoff_add_pending(device, live);
    for (size_t i = 0; i < extra->uses.count; i++) stream_fence(device, extra->uses.items[i]);
  } else {
    weir_pool *pool = live->lane->zone->pool;
    observe_block(device, WEIR_EVENT_FREE_COMPLETED, live, owner);
    annex_destroy(extra);
    if (pool_is_private(pool)) {
      ledger_free(&pool->book, live->lane->kind, (int64_t)block_size(live),
                  (int64_t)live->requested);
    }
    return_any(device, live);
  }
  if (owner->mode == STREAM_BORROWED) stream_fence(device, owner);
  return WEIR_OK;
}

void free_unseen(weir_device *device, void *pointer) {
  lock_acquire(&device->lock);
  (void)free_locked(device, *store_find(&device->store, (uintptr_t)pointer));
  device_leave(device);
}

static __attribute__((noinline)) weir_status free_general(weir_allocator *allocator,
                                                          void *pointer) {
  if (!pointer) return WEIR_OK;
  weir_device *device = NULL;
  block *live = NULL;
  weir_status status = lookup_enter(allocator, pointer, false, &device, &live);
  /* In a forked child it may be the parent's GPU memory, which is not the child's to free. */
  if (status == WEIR_ERROR_FOREIGN_POINTER && lookup_is_blind(allocator)) return WEIR_OK;
  if (status) return status;

  weir_status overrun = WEIR_OK;
  if (live->flags & BLOCK_GUARDED) {
    live->flags |= BLOCK_CHECKING;
    overrun = debug_check_and_poison(device, live);
    live->flags &= (uint8_t)~BLOCK_CHECKING;
  }
  status = free_locked(device, live);
  device_leave(device);
  return status ? status : overrun;
}

WARM bool free_warm(weir_device *device, uintptr_t address) {
  if (UNLIKELY(device_detours(device))) return false;
  block **link = store_find(&device->store, address), *live = *link;
  if (UNLIKELY(!live || live->flags & BLOCK_DETOUR)) return false;
  *link = live->next;
  if (LIKELY(!live->flags)) {
    return_to_lane(device, live, 0);
  } else {
    return_any(device, live);
  }
  return true;
}

weir_status weir_free(weir_allocator *allocator, void *pointer) {
  REQUIRE(allocator || !pointer);
  if (UNLIKELY(!allocator)) return WEIR_OK;
  weir_device *device = atomic_load_explicit(lookup_hint(allocator, pointer), memory_order_acquire);
  if (LIKELY(device)) {
    lock_acquire(&device->lock);
    bool freed = free_warm(device, (uintptr_t)pointer);
    lock_release(&device->lock);
    if (LIKELY(freed)) return WEIR_OK;
  }
  return free_general(allocator, pointer);
}

weir_status weir_free_on_stream(weir_device *device, void *pointer, void *stream_handle) {
  TRY(weir_record_stream(device, pointer, stream_handle));
  return weir_free(device->info.allocator, pointer);
}
