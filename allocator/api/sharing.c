/* The calls of weir/sharing.h. */
#include "allocator/backing/sharing.h"

#include "allocator/backing/callbacks.h"
#include "allocator/device/lookup.h"
#include "allocator/heap/segment.h"

weir_status weir_callbacks_add(weir_device *device, const weir_callbacks *functions) {
  REQUIRE(device && functions && HAS_FIELDS(functions, weir_callbacks, on_unmap));
  TRY(device_enter_mapping(device));
  return device_leave_mapping(device, callbacks_add(&device->backing, functions));
}

weir_status weir_callbacks_remove(weir_device *device, void *user) {
  REQUIRE(device);
  TRY(device_enter(device));
  return device_leave(device, callbacks_remove(&device->backing, user));
}

weir_status weir_enable_peer_access(weir_device *device, weir_device *peer) {
  REQUIRE(device && peer);
  if (device == peer) return WEIR_OK;
  if (device->driver.backend != peer->driver.backend || !DRIVER_HAS(&device->driver, enable_peer)) {
    return FAIL(WEIR_ERROR_UNSUPPORTED, "%s cannot be a peer of %s", peer->info.label,
                device->info.label);
  }
  TRY(device_enter_mapping(device));
  return device_leave_mapping(device, sharing_enable_peer(&device->backing, peer->info.index));
}

/* ---- Other processes ---- */

static weir_status check_ipc(const driver_t *driver) {
  if (DRIVER_HAS(driver, ipc_export)) return WEIR_OK;
  return FAIL(WEIR_ERROR_UNSUPPORTED, "%s cannot share memory between processes", driver->label);
}

weir_status weir_export(weir_allocator *allocator, void *pointer, weir_ipc_handle *out) {
  REQUIRE(allocator && pointer && out);
  weir_device *device = NULL;
  block_t *block = NULL;
  TRY(lookup_enter(allocator, pointer, false, &device, &block));
  bool plain = block->flags & BLOCK_PLAIN;
  uintptr_t base = plain ? chunk_at(&device->cache.heap, block->address)->handle : 0;
  weir_ipc_handle handle = {.offset = block->address - base, .size = block->requested};
  lock_release(&device->driver.lock);
  TRY(check_ipc(&device->driver));
  if (!plain) {
    return FAIL(WEIR_ERROR_UNSUPPORTED,
                "the block at %p has virtual backing, which cannot be exported: allocate it from a "
                "pool with plain backing, or set WEIR_CONF=backing:plain",
                pointer);
  }
  TRY(DRIVER_CALL(&device->driver, ipc_export, as_pointer(base), handle.segment));
  *out = handle;
  return WEIR_OK;
}

weir_status weir_import(weir_device *device, const weir_ipc_handle *handle, void **out) {
  REQUIRE(device && handle && out && handle->offset < LONGEST_RANGE);
  *out = NULL;
  TRY(check_ipc(&device->driver));
  TRY(device_enter_mapping(device));
  return device_leave_mapping(device, sharing_import(&device->backing, handle, out));
}

weir_status weir_import_close(weir_device *device, void *pointer) {
  REQUIRE(device);
  if (!pointer || driver_is_forked(&device->driver)) return WEIR_OK;
  TRY(device_enter_mapping(device));
  return device_leave_mapping(device, sharing_close_import(&device->backing, pointer));
}
