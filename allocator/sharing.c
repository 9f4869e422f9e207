/* Opening memory to other devices and other processes. */
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/lookup.h"
#include "allocator/view.h"

/* With the backing mutex, which keeps the chunks as they are. */
static weir_status grant_all(weir_device *device, uint64_t peers) {
  chunk *const *all = device->chunks.items;
  for (size_t i = 0; i < device->chunks.count;) {
    const chunk *first = all[i++];
    uintptr_t end = first->address + first->size;
    while (i < device->chunks.count && all[i]->address == end && all[i]->region == first->region) {
      end += all[i++]->size;
    }
    if (first->plain) continue;
    TRY(DRIVER(device, grant, as_pointer(first->address), end - first->address, peers));
  }
  return WEIR_OK;
}

weir_status weir_enable_peer_access(weir_device *device, weir_device *peer) {
  REQUIRE(device && peer);
  if (device == peer) return WEIR_OK;
  if (device->family != peer->family || !BACKEND(device)->enable_peer) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s cannot be a peer of %s", peer->label,
                     device->label);
  }
  TRY(device_enter_backing(device));
  lock_release(&device->lock);
  uint64_t peers = device->peers | (uint64_t)1 << peer->info.index;
  weir_status status = WEIR_OK;
  if (peers != device->peers) {
    status = DRIVER(device, enable_peer, peer->info.index);
    if (!status) status = grant_all(device, peers);
  }
  lock_acquire(&device->lock);
  for (weir_pool *pool = &device->pool; pool && !status && peers != device->peers;
       pool = pool->next) {
    status = views_grant(pool, peers);
  }
  if (!status) device->peers = peers;
  device_leave_backing(device);
  return status;
}

static weir_status check_ipc(const weir_device *device) {
  if (BACKEND(device)->ipc_export) return WEIR_OK;
  return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s cannot share memory between processes",
                   device->label);
}

weir_status weir_export(weir_allocator *allocator, void *pointer, weir_ipc_handle *out) {
  REQUIRE(allocator && pointer && out);
  weir_device *device = NULL;
  block *live = NULL;
  TRY(lookup_enter(allocator, pointer, false, &device, &live));
  chunk memory = live->flags & BLOCK_PLAIN ? *chunk_at(device, live->address) : (chunk){0};
  weir_ipc_handle handle = {.offset = live->address - memory.handle, .size = live->requested};
  lock_release(&device->lock);
  TRY(check_ipc(device));
  if (!memory.plain) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED,
                     "the block at %p has virtual backing, which cannot be exported: allocate it "
                     "from a pool with plain backing, or set WEIR_CONF=backing:plain",
                     pointer);
  }
  TRY(DRIVER(device, ipc_export, as_pointer(memory.handle), handle.segment));
  *out = handle;
  return WEIR_OK;
}

weir_status weir_import(weir_device *device, const weir_ipc_handle *handle, void **out) {
  REQUIRE(device && handle && out && handle->offset < LONGEST_RANGE);
  TRY(check_ipc(device));
  TRY(device_enter_backing(device));
  lock_release(&device->lock);
  void *segment = NULL;
  weir_status status = ARRAY_RESERVE(device->imports, 1)
                           ? DRIVER(device, ipc_open, handle->segment, &segment)
                           : no_host_memory();
  *out = status ? NULL : as_pointer((uintptr_t)segment + handle->offset);
  if (!status) device->imports.items[device->imports.count++] = (import){*out, segment};
  lock_acquire(&device->lock);
  device_leave_backing(device);
  return status;
}

static weir_status close_import(weir_device *device, const void *pointer) {
  for (size_t i = 0; i < device->imports.count; i++) {
    import *opened = &device->imports.items[i];
    if (opened->pointer != pointer) continue;
    TRY(DRIVER(device, ipc_close, opened->segment));
    *opened = device->imports.items[--device->imports.count];
    return WEIR_OK;
  }
  return weir_fail(WEIR_ERROR_FOREIGN_POINTER, "%p is not imported on %s", pointer, device->label);
}

weir_status weir_import_close(weir_device *device, void *pointer) {
  REQUIRE(device);
  if (!pointer || device_detours(device) & DETOUR_FORKED) return WEIR_OK;
  TRY(device_enter_backing(device));
  lock_release(&device->lock);
  weir_status status = close_import(device, pointer);
  lock_acquire(&device->lock);
  device_leave_backing(device);
  return status;
}
