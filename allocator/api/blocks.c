/* The calls about a block that is live. */
#include "allocator/cache/observe.h"
#include "allocator/cache/uses.h"
#include "allocator/device/lookup.h"
#include "allocator/device/remote.h"
#include "allocator/stream/registry.h"

weir_status weir_block_find(weir_allocator *allocator, const void *pointer, weir_block_info *out) {
  REQUIRE(allocator && out && HAS_FIELDS(out, weir_block_info, stream));
  weir_device *device = NULL;
  block_t *block = NULL;
  TRY(lookup_enter(allocator, pointer, true, &device, &block));
  weir_block_info info = {.struct_size = sizeof info,
                          .device = device,
                          .base = as_pointer(block->address),
                          .size = block_size(block),
                          .requested = block->requested,
                          .stream = block->list->owner->handle};
  lock_release(&device->driver.lock);
  copy_sized(out, &info);
  return WEIR_OK;
}

weir_status weir_block_buffer(weir_allocator *allocator, const void *pointer, void **handle,
                              size_t *offset) {
  REQUIRE(handle && offset);
  weir_block_info block = WEIR_BLOCK_INFO_INIT;
  TRY(weir_block_find(allocator, pointer, &block));
  driver_t *driver = &block.device->driver;
  if (!DRIVER_HAS(driver, buffer)) {
    return FAIL(WEIR_ERROR_UNSUPPORTED, "the memory of %s has addresses, but no handles",
                driver->label);
  }
  TRY(DRIVER_CALL(driver, buffer, block.base, block.size, handle, offset));
  *offset += (uintptr_t)pointer - (uintptr_t)block.base;
  return WEIR_OK;
}

static weir_status add_use(cache_t *cache, block_t *block, streams_t *home, void *handle,
                           uint64_t generation) {
  cache_collect_streams(cache);
  stream_ref_t ref = {0};
  TRY(stream_ref_user(&cache->streams, home, handle, generation, &ref));
  weir_status status = block_add_use(block, &ref);
  if (!status) observe_block(WEIR_EVENT_USE, block, ref.stream);
  stream_ref_drop(&ref);
  return status;
}

weir_status weir_record_stream(weir_device *device, void *pointer, void *stream) {
  REQUIRE(device);
  if (!pointer) return WEIR_OK;
  weir_allocator *allocator = device->info.allocator;
  weir_device *home = NULL, *keeper = NULL;
  block_t *block = NULL;
  TRY(remote_stream_home(device, stream, &home));
  if (home) TRY(driver_start(&home->driver));
  TRY(lookup_enter(allocator, pointer, false, &keeper, &block));
  if (!home) return device_leave(keeper, WEIR_OK);
  uint64_t generation = 0;
  if (home != keeper) {
    lock_release(&keeper->driver.lock);
    generation = remote_announce(home, stream);
    TRY(lookup_enter(allocator, pointer, false, &keeper, &block));
  }
  weir_status status = add_use(&keeper->cache, block, &home->cache.streams, stream, generation);
  device_leave(keeper, status);
  remote_confirm(keeper, home, stream, generation);
  return status;
}
