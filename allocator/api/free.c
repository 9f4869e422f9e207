/* Freeing: the warm path, and the general one behind it. */
#include "allocator/cache/free.h"

#include "allocator/base/log.h"
#include "allocator/device/debug.h"
#include "allocator/device/lookup.h"

static NOINLINE weir_status free_general(weir_allocator *allocator, void *pointer) {
  if (!pointer) return WEIR_OK;
  weir_device *device = NULL;
  block_t *block = NULL;
  weir_status status = lookup_enter(allocator, pointer, false, &device, &block);
  /* In a forked child it may be the parent's GPU memory, which is not the child's to free. */
  if (status == WEIR_ERROR_FOREIGN_POINTER && lookup_is_blind(allocator)) return WEIR_OK;
  if (status) return status;

  if (block->flags & BLOCK_GUARDED) status = debug_check_and_poison(device, block);
  bool reusable = free_block(block);
  device_leave(device, status);
  if (!reusable) {
    log_message(WEIR_LOG_NOTE, "the block at %p was freed in a capture and will not be reused: %s",
                pointer, weir_last_error());
  }
  return status;
}

/* False if the free needs more than that. With `on_stream`, the block must be that stream's. */
WARM bool free_warm(weir_device *device, const void *pointer, bool on_stream, const void *handle) {
  cache_t *cache = &device->cache;
  unsigned harmless = SLOW_POOL_CHOICE | (on_stream ? 0 : SLOW_UNORDERED);
  if (UNLIKELY(driver_slow_reasons(&device->driver) & ~harmless)) return false;
  block_t **link = block_table_find(&cache->heap.blocks, (uintptr_t)pointer), *block = *link;
  if (UNLIKELY(!block || block->flags & BLOCK_SLOW_FREE)) return false;
  if (on_stream && block->list->owner != stream_attached(&cache->streams, handle)) return false;
  *link = block->next;
  if (LIKELY(!block->flags)) {
    free_to_list(cache, block, 0);
  } else {
    free_any_to_list(cache, block);
  }
  return true;
}

weir_status weir_free(weir_allocator *allocator, void *pointer) {
  REQUIRE(allocator || !pointer);
  if (UNLIKELY(!allocator)) return WEIR_OK;
  weir_device *device = atomic_load_explicit(lookup_hint(allocator, pointer), memory_order_acquire);
  if (LIKELY(device)) {
    lock_acquire(&device->driver.lock);
    bool freed = free_warm(device, pointer, false, NULL);
    lock_release(&device->driver.lock);
    if (LIKELY(freed)) return WEIR_OK;
  }
  return free_general(allocator, pointer);
}

weir_status weir_free_on_stream(weir_device *device, void *pointer, void *stream) {
  REQUIRE(device);
  lock_acquire(&device->driver.lock);
  bool freed = free_warm(device, pointer, true, stream);
  lock_release(&device->driver.lock);
  if (LIKELY(freed)) return WEIR_OK;
  if (!driver_is_forked(&device->driver)) TRY(weir_record_stream(device, pointer, stream));
  return free_general(device->info.allocator, pointer);
}
