/* Opening memory to other devices, and mapping that of other processes. */
#ifndef ALLOCATOR_BACKING_SHARING_H
#define ALLOCATOR_BACKING_SHARING_H

#include "allocator/backing/backing.h"
#include "weir/sharing.h"

weir_status sharing_enable_peer(backing_t *backing, int peer);

weir_status sharing_import(backing_t *backing, const weir_ipc_handle *handle, void **out);
weir_status sharing_close_import(backing_t *backing, const void *pointer);

/* Closes every import. No lock is held, and no other thread is about. */
void sharing_destroy(backing_t *backing);

#endif
