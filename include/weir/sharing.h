/* Sharing memory with other libraries, devices and processes. */
#ifndef WEIR_SHARING_H
#define WEIR_SHARING_H

#include "weir/weir.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Callbacks ---- */

/* A request for `bytes` is about to fail. Return true after freeing something, and weir tries
 * again. It runs on the allocating thread with no lock held, and may call weir, except to remove
 * callbacks; requests that it makes itself get no pressure callbacks. */
typedef bool (*weir_pressure_fn)(void *user, weir_device *device, size_t bytes);

/* A range has become usable, or is about to stop being so. Calls balance, range for range, in each
 * pool. Other threads' cache misses on the device wait meanwhile. It may read stats and free
 * blocks; calls that need the device's memory to change fail with WEIR_ERROR_BUSY. It must not
 * fork, exit, or create or destroy an allocator. */
typedef void (*weir_mapping_fn)(void *user, weir_device *device, uint64_t pool_id, void *address,
                                size_t size);

/* Any may be null. */
typedef struct weir_callbacks {
  size_t struct_size;
  void *user;
  weir_pressure_fn on_pressure;
  weir_mapping_fn on_map, on_unmap;
  /* If set, these hear of whole plain segments, and the two above of chunks alone. */
  weir_mapping_fn on_segment_alloc, on_segment_free;
} weir_callbacks;

#define WEIR_CALLBACKS_INIT \
  { sizeof(weir_callbacks), NULL, NULL, NULL, NULL, NULL, NULL }

/* Copies `functions`, and tells `on_map` of the ranges that are mapped already. */
weir_status weir_callbacks_add(weir_device *device, const weir_callbacks *functions);

/* Removes those added with this `user`, after telling `on_unmap` of the ranges still mapped.
 * Returns once no thread is inside them. */
weir_status weir_callbacks_remove(weir_device *device, void *user);

/* ---- Other devices ---- */

/* Lets work on `peer` read and write all of `device`'s memory, now and later. Can be slow. */
weir_status weir_enable_peer_access(weir_device *device, weir_device *peer);

/* ---- Other processes ---- */

/* Plain bytes, to be sent by any means. */
typedef struct weir_ipc_handle {
  unsigned char segment[64]; /* for CUDA, a CUipcMemHandle */
  uint64_t offset, size;     /* of the block in the segment */
} weir_ipc_handle;

/* Names a live block with plain backing. Keep it live while another process has it imported. */
weir_status weir_export(weir_allocator *allocator, void *pointer, weir_ipc_handle *out);

/* Maps another process's block. It is in no stats, and is ended by weir_import_close alone. */
weir_status weir_import(weir_device *device, const weir_ipc_handle *handle, void **out);

/* The caller's work on the block must be finished. */
weir_status weir_import_close(weir_device *device, void *pointer);

#ifdef __cplusplus
}
#endif
#endif
