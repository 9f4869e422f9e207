#include "allocator/lookup.h"

#include "allocator/annex.h"
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/observe.h"

/* If the device has a live block at the address, returns it and leaves the device locked. Free
 * memory there settles nothing: a view that is being dropped may have lost its addresses already.
 */
static block *probe(weir_device *device, uintptr_t address, const weir_device **has_it_free) {
  if (device_detours(device) & DETOUR_FORKED) return NULL;
  lock_acquire(&device->lock);
  block *range = *store_find(&device->store, address);
  if (!range) range = block_at(device, address);
  if (range && range->state == BLOCK_LIVE && !(range->flags & BLOCK_CHECKING)) return range;
  if (range) *has_it_free = device;
  lock_release(&device->lock);
  return NULL;
}

static weir_status explain_absence(const void *pointer, const weir_device *has_it_free,
                                   bool anywhere) {
  weir_status status =
      has_it_free && !anywhere ? WEIR_ERROR_DOUBLE_FREE : WEIR_ERROR_FOREIGN_POINTER;
  if (has_it_free) {
    weir_fail(status, "%p is in memory of %s that is already free", pointer, has_it_free->label);
  } else {
    weir_fail(status, "%p is not in this allocator's memory", pointer);
  }
  return status;
}

weir_status lookup_enter(weir_allocator *allocator, const void *pointer, bool anywhere,
                         weir_device **device, block **live) {
  weir_device *_Atomic *hint = lookup_hint(allocator, pointer);
  weir_device *guess = atomic_load_explicit(hint, memory_order_acquire), *holder = guess;
  const weir_device *has_it_free = NULL;
  uintptr_t address = (uintptr_t)pointer;
  block *range = guess ? probe(guess, address, &has_it_free) : NULL;
  for (weir_device *other = allocator->devices; other && !range; other = other->next) {
    if (other != guess) range = probe(holder = other, address, &has_it_free);
  }
  if (!range) return explain_absence(pointer, has_it_free, anywhere);
  if (holder != guess) atomic_store_explicit(hint, holder, memory_order_release);
  *device = holder;
  *live = range;
  if (anywhere || range->address == address) return WEIR_OK;
  weir_fail(WEIR_ERROR_INTERIOR_POINTER, "%p is %zu bytes into the block at %p on %s", pointer,
            (size_t)(address - range->address), as_pointer(range->address), holder->label);
  lock_release(&holder->lock);
  return WEIR_ERROR_INTERIOR_POINTER;
}

bool lookup_is_blind(weir_allocator *allocator) {
  for (const weir_device *device = allocator->devices; device; device = device->next) {
    if (device_detours(device) & DETOUR_FORKED) return true;
  }
  return false;
}

weir_status weir_block_find(weir_allocator *allocator, const void *pointer, weir_block_info *out) {
  REQUIRE(allocator && out && HAS_FIELDS(out, weir_block_info, stream));
  weir_device *device = NULL;
  block *live = NULL;
  TRY(lookup_enter(allocator, pointer, true, &device, &live));
  weir_block_info info = {.struct_size = sizeof info,
                          .device = device,
                          .base = as_pointer(live->address),
                          .size = block_size(live),
                          .requested = live->requested,
                          .stream = live->lane->owner->handle};
  lock_release(&device->lock);
  copy_sized(out, &info);
  return WEIR_OK;
}

static weir_status add_use(weir_device *device, block *live, weir_device *home, void *handle,
                           bool attached) {
  sighting seen = {0};
  TRY(stream_sight_user(device, home, handle, attached, &seen));
  weir_status status = annex_add_use(device, live, &seen);
  if (!status) observe_block(device, WEIR_EVENT_USE, live, seen.record);
  sighting_end(&seen);
  return status;
}

weir_status weir_record_stream(weir_device *stream_device, void *pointer, void *stream_handle) {
  REQUIRE(stream_device);
  if (!pointer) return WEIR_OK;
  weir_allocator *allocator = stream_device->info.allocator;
  weir_device *home = NULL, *device = NULL;
  block *live = NULL;
  TRY(stream_home(stream_device, stream_handle, &home));
  TRY(lookup_enter(allocator, pointer, false, &device, &live));
  bool attached = false;
  if (home && home != device) { /* no thread ever holds two devices' locks */
    lock_release(&device->lock);
    attached = stream_lend(home, stream_handle);
    TRY(lookup_enter(allocator, pointer, false, &device, &live));
  }
  weir_status status = home ? add_use(device, live, home, stream_handle, attached) : WEIR_OK;
  device_leave(device);
  if (attached && stream_handle) stream_confirm_loan(device, home, stream_handle);
  return status;
}
