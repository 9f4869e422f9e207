/* Opening memory to other devices, and mapping that of other processes. */
#ifndef ALLOCATOR_BACKING_SHARING_H
#define ALLOCATOR_BACKING_SHARING_H

#include "allocator/backing/backing.h"
#include "weir/sharing.h"

/* For the memory that there is, and all that follows. */
weir_status sharing_add_peer(backing_t *backing, int peer, bool virtual_only);

typedef struct imported_chunk {
  uint64_t handle;
  size_t size;
} imported_chunk_t;

/* Another process's block: in a plain segment, or in chunks that lie side by side. It is made
 * zeroed, by malloc. */
typedef struct import {
  weir_ipc_handle place; /* its `segment` counts only if there are no chunks */
  ARRAY_OF(imported_chunk_t) chunks;
  struct link *link; /* these two are for allocator/share/ */
  uint64_t loan;

  uintptr_t base;          /* 0 unless it is open or reserved */
  size_t reserved, mapped; /* bytes */
} import_t;

static inline void *import_pointer(const import_t *import) {
  return as_pointer(import->base + import->place.offset);
}

/* Maps it and adds it to the device's imports. After a failure, import_destroy cleans up. */
weir_status import_open(backing_t *backing, import_t *import);

/* Unmaps the import that starts there, and gives it to the caller. */
weir_status import_close(backing_t *backing, const void *pointer, import_t **out);

/* For one that is not among the device's. The lock is not held. */
void import_destroy(driver_t *driver, import_t *import);

/* Ends every import. No lock is held, and no other thread is about. */
void sharing_destroy(backing_t *backing);

#endif
