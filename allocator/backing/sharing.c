#include "allocator/backing/sharing.h"

#include "allocator/heap/segment.h"

/* ---- Peers. These two run with the lock let go. ---- */

static weir_status grant_chunks(driver_t *driver, const heap_t *heap, uint64_t peers) {
  chunk_t *const *chunks = heap->chunks.items;
  for (size_t i = 0; i < heap->chunks.count;) {
    const chunk_t *first = chunks[i++];
    uintptr_t end = chunk_end(first);
    while (i < heap->chunks.count && chunks[i]->address == end &&
           chunks[i]->segment == first->segment) {
      end = chunk_end(chunks[i++]);
    }
    if (first->plain) continue;
    TRY(DRIVER_CALL(driver, grant, as_pointer(first->address), end - first->address, peers));
  }
  return WEIR_OK;
}

static weir_status grant_aliases(driver_t *driver, const weir_pool *pool, uint64_t peers) {
  for (alias_t *alias = pool->aliases; alias; alias = alias->next) {
    for (const alias_slot_t *slot = alias->slots; slot < alias_slots_end(alias); slot++) {
      if (!slot->announced) continue;
      void *address = as_pointer(alias->address + slot->offset);
      TRY(DRIVER_CALL(driver, grant, address, slot->chunk->size, peers));
    }
  }
  return WEIR_OK;
}

weir_status sharing_enable_peer(backing_t *backing, int peer) {
  assert(backing_is_mine(backing));
  driver_t *driver = backing->driver;
  uint64_t peers = backing->peers | (uint64_t)1 << peer;
  if (peers == backing->peers) return WEIR_OK;
  TRY(DRIVER_CALL_UNLOCKED(driver, enable_peer, peer));
  TRY(UNLOCKED(driver, grant_chunks(driver, &backing->cache->heap, peers)));
  for (const weir_pool *pool = &backing->cache->default_pool; pool; pool = pool->next) {
    TRY(UNLOCKED(driver, grant_aliases(driver, pool, peers)));
  }
  backing->peers = peers;
  return WEIR_OK;
}

/* ---- Imports ---- */

weir_status sharing_import(backing_t *backing, const weir_ipc_handle *handle, void **out) {
  assert(backing_is_mine(backing));
  if (!ARRAY_RESERVE(backing->imports, 1)) return no_host_memory();
  void *segment = NULL;
  TRY(DRIVER_CALL_UNLOCKED(backing->driver, ipc_open, handle->segment, &segment));
  *out = as_pointer((uintptr_t)segment + handle->offset);
  backing->imports.items[backing->imports.count++] = (import_t){*out, segment};
  return WEIR_OK;
}

weir_status sharing_close_import(backing_t *backing, const void *pointer) {
  assert(backing_is_mine(backing));
  for (size_t i = 0; i < backing->imports.count; i++) {
    import_t *import = &backing->imports.items[i];
    if (import->pointer != pointer) continue;
    TRY(DRIVER_CALL_UNLOCKED(backing->driver, ipc_close, import->segment));
    *import = backing->imports.items[--backing->imports.count];
    return WEIR_OK;
  }
  return FAIL(WEIR_ERROR_FOREIGN_POINTER, "%p is not imported on %s", pointer,
              backing->driver->label);
}

void sharing_destroy(backing_t *backing) {
  for (size_t i = 0; i < backing->imports.count; i++) {
    (void)DRIVER_CALL(backing->driver, ipc_close, backing->imports.items[i].segment);
  }
  free(backing->imports.items);
}
