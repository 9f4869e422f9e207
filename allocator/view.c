#include "allocator/view.h"

#include "allocator/callbacks.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"

/* Enough for every stitch of a training step. A view costs addresses and page tables, no memory. */
enum { MOST_VIEWS = 128, ADDRESSES_PER_CAPACITY = 4 };

typedef struct view_slot view_slot;

static uintptr_t slot_address(const view *range, const view_slot *slot) {
  return range->address + slot->offset;
}

/* ---- With the lock let go. Only the backing mutex guards slots. ---- */

static weir_status map_slots(weir_pool *pool, view *range, chunk *const *chunks) {
  weir_device *device = pool->device;
  for (view_slot *slot = range->slots; range->mapped < range->count; slot++, range->mapped++) {
    chunk *memory = chunks[range->mapped];
    TRY(DRIVER(device, map, as_pointer(slot_address(range, slot)), memory->size, memory->handle));
    slot->memory = memory;
    memory->view_mappings++;
  }
  TRY(DRIVER(device, grant, as_pointer(range->address), range->size, device->peers));
  for (view_slot *slot = range->slots; slot < range->slots + range->count; slot++) {
    slot->announced = true;
    callbacks_announce(pool, true, slot_address(range, slot), slot->memory->size);
  }
  return WEIR_OK;
}

static weir_status unmap_slot(weir_pool *pool, view *range, view_slot *slot) {
  chunk *memory = slot->memory;
  if (!memory) return WEIR_OK;
  if (slot->announced) callbacks_announce(pool, false, slot_address(range, slot), memory->size);
  slot->announced = false;
  TRY(DRIVER(pool->device, unmap, as_pointer(slot_address(range, slot)), memory->size));
  slot->memory = NULL;
  memory->view_mappings--;
  range->mapped--;
  return WEIR_OK;
}

static weir_status unmap_and_unreserve(weir_pool *pool, view *range) {
  for (size_t i = 0; i < range->count; i++) TRY(unmap_slot(pool, range, &range->slots[i]));
  return DRIVER(pool->device, unreserve, as_pointer(range->address), range->size);
}

/* ---- With the lock ---- */

weir_status view_create(weir_pool *pool, chunk *const *chunks, size_t count) {
  weir_device *device = pool->device;
  view *range = calloc(1, sizeof *range + count * sizeof(view_slot));
  if (!range) return no_host_memory();
  range->count = count;
  for (size_t i = 0; i < count; i++) {
    range->slots[i].offset = range->size;
    range->size += chunks[i]->size;
  }

  lock_release(&device->lock);
  void *address = NULL;
  weir_status status = DRIVER(device, reserve, range->size, &address);
  bool reserved = status == WEIR_OK;
  range->address = (uintptr_t)address;
  if (reserved) status = map_slots(pool, range, chunks);
  lock_acquire(&device->lock);

  if (!reserved) {
    free(range);
    return status;
  }
  range->usable = status == WEIR_OK;
  range->doomed = !range->usable; /* a sweep rolls it back */
  range->last_used = device->surveys;
  range->next = pool->views;
  pool->views = range;
  for (size_t i = 0; range->usable && i < count; i++) COUNT(pool, moves);
  return status;
}

/* Dooms the least recently used view, if there are too many or they take too many addresses. */
static void doom_surplus(const weir_pool *pool) {
  size_t count = 0, addresses = 0;
  view *oldest = NULL;
  for (view *range = pool->views; range; range = range->next) {
    if (range->doomed || range->occupant) continue;
    count++;
    addresses += range->size;
    if (!oldest || range->last_used <= oldest->last_used) oldest = range;
  }
  bool too_wide = addresses / ADDRESSES_PER_CAPACITY > MAX(pool->device->traits.capacity, 64 * GIB);
  if (!oldest || (count <= MOST_VIEWS && !too_wide)) return;
  oldest->usable = false;
  oldest->doomed = true;
}

weir_status views_sweep(weir_pool *pool) {
  weir_device *device = pool->device;
  if (!pool_is_held(pool)) doom_surplus(pool);
  for (view **link = &pool->views; *link && gate_is_open(device) && !pool_is_held(pool);) {
    view *range = *link;
    /* A view does not know which streams its blocks were on, so it waits for them all. */
    if (range->occupant ||
        (range->mapped && !(range->doomed && handoff_all_are_past(device, range->stamp)))) {
      link = &range->next;
      continue;
    }
    lock_release(&device->lock);
    weir_status status = unmap_and_unreserve(pool, range);
    lock_acquire(&device->lock);
    if (status) return status;
    *link = range->next;
    free(range);
  }
  return WEIR_OK;
}

weir_status views_forget(chunk *memory) {
  weir_pool *pool = memory->zone->pool;
  for (view *range = pool->views; range && memory->view_mappings; range = range->next) {
    for (view_slot *slot = range->slots; slot < range->slots + range->count; slot++) {
      if (slot->memory != memory) continue;
      range->usable = false;
      range->doomed |= !range->occupant; /* a saved layout may want an occupant back */
      lock_release(&pool->device->lock);
      weir_status status = unmap_slot(pool, range, slot);
      lock_acquire(&pool->device->lock);
      if (status) return status;
    }
  }
  return WEIR_OK;
}

weir_status views_grant(weir_pool *pool, uint64_t peers) {
  weir_device *device = pool->device;
  weir_status status = WEIR_OK;
  lock_release(&device->lock);
  for (const view *range = pool->views; range; range = range->next) {
    for (const view_slot *slot = range->slots; slot < range->slots + range->count; slot++) {
      if (status || !slot->announced) continue;
      status =
          DRIVER(device, grant, as_pointer(slot_address(range, slot)), slot->memory->size, peers);
    }
  }
  lock_acquire(&device->lock);
  return status;
}

void views_destroy(weir_pool *pool) {
  for (view *range; (range = pool->views); free(range)) {
    pool->views = range->next;
    INSIST(unmap_and_unreserve(pool, range));
  }
}
