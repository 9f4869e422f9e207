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

/* The same for virtual memory alone, for a program that opens plain memory itself when it needs to.
 * It takes no memory on `peer`, which need never be used. */
weir_status weir_grant_peer_access(weir_device *device, weir_device *peer);

/* ---- Other processes ----
 *
 * Both kinds of handle are plain bytes, to be sent by any means. An imported block is in no stats.
 */

typedef struct weir_share_handle {
  size_t struct_size;
  uint64_t size; /* of the block, as it was requested */
  unsigned char name[40];
} weir_share_handle;

#define WEIR_SHARE_HANDLE_INIT          \
  {                                     \
    sizeof(weir_share_handle), 0, { 0 } \
  }

/* Names a live block of any backing, the same each time. The handle goes stale when the block is
 * freed, but processes that have opened it keep the memory until they close it or die. The first
 * call starts a thread, which answers processes of the same user on the same machine. */
weir_status weir_share(weir_allocator *allocator, void *pointer, weir_share_handle *out);

/* Maps a shared block, and waits for its process to answer. A stale or forged handle gives
 * WEIR_ERROR_ARGUMENT. It orders no work: the two processes must see to that. */
weir_status weir_share_open(weir_device *device, const weir_share_handle *handle, void **out);

/* In the block's own process, while it is live: how many opens of it have not been closed, and how
 * many have ended because their process did. */
weir_status weir_share_count(weir_allocator *allocator, const weir_share_handle *handle,
                             size_t *open, size_t *abandoned);

/* The driver's own handle, which a program without weir can open too. */
typedef struct weir_ipc_handle {
  unsigned char segment[64]; /* for CUDA, a CUipcMemHandle */
  uint64_t offset, size;     /* of the block in the segment */
} weir_ipc_handle;

/* Names a live block with plain backing. Keep it live while another process has it imported. */
weir_status weir_export(weir_allocator *allocator, void *pointer, weir_ipc_handle *out);
weir_status weir_import(weir_device *device, const weir_ipc_handle *handle, void **out);

/* Ends what weir_share_open or weir_import gave. The caller's work on it must be finished. */
weir_status weir_import_close(weir_device *device, void *pointer);

#ifdef __cplusplus
}
#endif
#endif
