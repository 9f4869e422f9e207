#include "allocator/callbacks.h"

#include "allocator/driver.h"

static _Thread_local bool relieving;

static void tell(const callbacks *listener, const weir_pool *pool, bool mapped, uintptr_t address,
                 size_t size) {
  weir_mapping_fn function = mapped ? listener->user.on_map : listener->user.on_unmap;
  if (function) function(listener->user.user, pool->device, pool->id, as_pointer(address), size);
}

void callbacks_announce(const weir_pool *pool, bool mapped, uintptr_t address, size_t size) {
  for (const callbacks *listener = pool->device->callbacks; listener; listener = listener->next) {
    tell(listener, pool, mapped, address, size);
  }
}

/* Pools are added under the lock alone. */
static const weir_pool *next_pool(const weir_pool *pool) {
  lock_acquire(&pool->device->lock);
  const weir_pool *next = pool->next;
  lock_release(&pool->device->lock);
  return next;
}

/* Tells one listener of every mapping there is, with the lock let go. */
static void tell_all(weir_device *device, const callbacks *listener, bool mapped) {
  lock_release(&device->lock);
  for (size_t i = 0; i < device->chunks.count; i++) {
    const chunk *memory = device->chunks.items[i];
    tell(listener, memory->zone->pool, mapped, memory->address, memory->size);
  }
  for (const block *stale = device->stale; stale; stale = stale->next) {
    if (!(stale->flags & BLOCK_ANNOUNCED)) continue;
    tell(listener, stale->lane->zone->pool, mapped, stale->address, block_size(stale));
  }
  for (const weir_pool *pool = &device->pool; pool; pool = next_pool(pool)) {
    for (const view *range = pool->views; range; range = range->next) {
      for (const struct view_slot *slot = range->slots; slot < range->slots + range->count;
           slot++) {
        if (slot->announced)
          tell(listener, pool, mapped, range->address + slot->offset, slot->memory->size);
      }
    }
  }
  lock_acquire(&device->lock);
}

bool callbacks_relieve(weir_device *device, size_t bytes) {
  if (relieving) return false;
  relieving = true;
  bool freed = false;
  for (callbacks *listener = device->callbacks; listener && !freed; listener = listener->next) {
    if (listener->removed || !listener->user.on_pressure) continue;
    listener->running++;
    lock_release(&device->lock);
    freed = listener->user.on_pressure(listener->user.user, device, bytes);
    lock_acquire(&device->lock);
    listener->running--;
  }
  relieving = false;
  return freed;
}

void callbacks_destroy(weir_device *device) {
  for (callbacks *next; device->callbacks; device->callbacks = next) {
    next = device->callbacks->next;
    free(device->callbacks);
  }
}

weir_status weir_callbacks_add(weir_device *device, const weir_callbacks *functions) {
  REQUIRE(device && functions && HAS_FIELDS(functions, weir_callbacks, on_unmap));
  TRY(device_enter_backing(device));
  callbacks *listener = calloc(1, sizeof *listener);
  if (listener) {
    listener->user.struct_size = sizeof listener->user;
    copy_sized(&listener->user, functions);
    tell_all(device, listener, true);
    callbacks **end = &device->callbacks;
    while (*end) end = &(*end)->next;
    *end = listener;
  }
  device_leave_backing(device);
  return listener ? WEIR_OK : no_host_memory();
}

/* Stops the pressure calls of one listener with this `user`, and waits for those under way, which
 * may need the backing mutex. */
static callbacks *silence(weir_device *device, const void *user) {
  callbacks *listener = device->callbacks;
  while (listener && (listener->removed || listener->user.user != user)) listener = listener->next;
  if (!listener) return NULL;
  listener->removed = true;
  lock_release(&device->lock);
  pthread_mutex_unlock(&device->backing_mutex);
  lock_acquire(&device->lock);
  while (listener->running) lock_pause(&device->lock);
  lock_release(&device->lock);
  pthread_mutex_lock(&device->backing_mutex);
  lock_acquire(&device->lock);
  return listener;
}

weir_status weir_callbacks_remove(weir_device *device, void *user) {
  REQUIRE(device);
  if (relieving) return weir_fail(WEIR_ERROR_BUSY, "a pressure callback may not remove callbacks");
  TRY(device_enter_backing(device));
  size_t removed = 0;
  for (callbacks *listener; (listener = silence(device, user)); removed++) {
    UNLINK(&device->callbacks, listener, next);
    tell_all(device, listener, false);
    free(listener);
  }
  device_leave_backing(device);
  return removed ? WEIR_OK : weir_fail(WEIR_ERROR_ARGUMENT, "no callbacks have the user %p", user);
}
