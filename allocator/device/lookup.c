#include "allocator/device/lookup.h"

#include "allocator/cache/stitch.h"

/* If the device has a live block at the address, returns it and leaves the device locked. Free
 * memory there settles nothing: an alias that is being dropped may have lost its addresses already.
 */
static block_t *probe(weir_device *device, uintptr_t address, const weir_device **has_it_free) {
  if (driver_is_forked(&device->driver)) return NULL;
  lock_acquire(&device->driver.lock);
  block_t *block = cache_block_at(&device->cache, address);
  if (block && block->state == BLOCK_LIVE && !(block->flags & BLOCK_CHECKING)) return block;
  if (block) *has_it_free = device;
  lock_release(&device->driver.lock);
  return NULL;
}

weir_status lookup_enter(weir_allocator *allocator, const void *pointer, bool anywhere,
                         weir_device **device, block_t **block) {
  weir_device *guess = atomic_load_explicit(lookup_hint(allocator, pointer), memory_order_acquire);
  weir_device *holder = guess;
  const weir_device *has_it_free = NULL;
  uintptr_t address = (uintptr_t)pointer;
  block_t *found = guess ? probe(guess, address, &has_it_free) : NULL;
  for (weir_device *other = allocator->devices; other && !found; other = other->next) {
    if (other != guess) found = probe(holder = other, address, &has_it_free);
  }
  if (!found && !has_it_free) {
    return FAIL(WEIR_ERROR_FOREIGN_POINTER, "%p is not in this allocator's memory", pointer);
  }
  if (!found) {
    weir_status status = anywhere ? WEIR_ERROR_FOREIGN_POINTER : WEIR_ERROR_DOUBLE_FREE;
    return FAIL(status, "%p is in memory of %s that is already free", pointer,
                has_it_free->info.label);
  }
  lookup_set_hint(holder, pointer);
  *device = holder;
  *block = found;
  uintptr_t start = found->address;
  if (anywhere || start == address) return WEIR_OK;
  lock_release(&holder->driver.lock);
  return FAIL(WEIR_ERROR_INTERIOR_POINTER, "%p is %zu bytes into the block at %p on %s", pointer,
              (size_t)(address - start), as_pointer(start), holder->info.label);
}

bool lookup_is_blind(const weir_allocator *allocator) {
  for (const weir_device *device = allocator->devices; device; device = device->next) {
    if (driver_is_forked(&device->driver)) return true;
  }
  return false;
}
