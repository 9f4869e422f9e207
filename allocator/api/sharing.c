/* The calls of weir/sharing.h. */
#include "allocator/backing/sharing.h"

#include "allocator/backing/callbacks.h"
#include "allocator/share/exported.h"
#include "allocator/share/exporter.h"
#include "allocator/share/importer.h"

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

/* ---- Other devices ---- */

static weir_status add_peer(weir_device *device, weir_device *peer, bool virtual_only) {
  driver_t *driver = &device->driver;
  if (device == peer) return WEIR_OK;
  if (driver->backend != peer->driver.backend || !DRIVER_HAS(driver, enable_peer)) {
    return FAIL(WEIR_ERROR_UNSUPPORTED, "%s cannot be a peer of %s", peer->info.label,
                device->info.label);
  }
  TRY(device_enter_mapping(device));
  weir_status status = sharing_add_peer(&device->backing, peer->info.index, virtual_only);
  return device_leave_mapping(device, status);
}

weir_status weir_enable_peer_access(weir_device *device, weir_device *peer) {
  REQUIRE(device && peer);
  return add_peer(device, peer, false);
}

weir_status weir_grant_peer_access(weir_device *device, weir_device *peer) {
  REQUIRE(device && peer);
  return add_peer(device, peer, true);
}

/* ---- Other processes ---- */

weir_status weir_share(weir_allocator *allocator, void *pointer, weir_share_handle *out) {
  REQUIRE(allocator && pointer && out && HAS_FIELDS(out, weir_share_handle, name));
  weir_share_handle handle = WEIR_SHARE_HANDLE_INIT;
  block_name_t name = {.protocol = PROTOCOL};
  TRY(exported_name(allocator, pointer, &name, &handle.size));
  TRY(exporter_start(allocator, &name.exporter));
  memcpy(handle.name, &name, sizeof name);
  copy_sized(out, &handle);
  return WEIR_OK;
}

static weir_status read_name(const weir_share_handle *handle, block_name_t *out) {
  memcpy(out, handle->name, sizeof *out);
  if (out->protocol == PROTOCOL) return WEIR_OK;
  return FAIL(WEIR_ERROR_ARGUMENT, "the handle is forged, or from a later release than weir %s",
              WEIR_VERSION);
}

weir_status weir_share_open(weir_device *device, const weir_share_handle *handle, void **out) {
  if (out) *out = NULL;
  REQUIRE(device && handle && out && HAS_FIELDS(handle, weir_share_handle, name));
  block_name_t name;
  TRY(read_name(handle, &name));
  return importer_open_named(device, &name, handle->size, out);
}

weir_status weir_share_count(weir_allocator *allocator, const weir_share_handle *handle,
                             size_t *open, size_t *abandoned) {
  REQUIRE(allocator && handle && open && abandoned && HAS_FIELDS(handle, weir_share_handle, name));
  block_name_t name;
  TRY(read_name(handle, &name));
  return exported_count(allocator, &name, open, abandoned);
}

weir_status weir_export(weir_allocator *allocator, void *pointer, weir_ipc_handle *out) {
  REQUIRE(allocator && pointer && out);
  return exported_ipc_handle(allocator, pointer, out);
}

weir_status weir_import(weir_device *device, const weir_ipc_handle *handle, void **out) {
  REQUIRE(device && handle && out && handle->offset < LONGEST_RANGE);
  *out = NULL;
  return importer_open_plain(device, handle, out);
}

weir_status weir_import_close(weir_device *device, void *pointer) {
  REQUIRE(device);
  if (!pointer || driver_is_forked(&device->driver)) return WEIR_OK;
  return importer_close(device, pointer);
}
