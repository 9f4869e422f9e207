/* Opening other processes' blocks. No lock is held for these calls. */
#ifndef ALLOCATOR_SHARE_IMPORTER_H
#define ALLOCATOR_SHARE_IMPORTER_H

#include "allocator/device/device.h"
#include "allocator/share/protocol.h"

/* A block that its process has named, and that must be of this size. */
weir_status importer_open_named(weir_device *device, const block_name_t *name, uint64_t size,
                                void **out);

/* One that the driver has. */
weir_status importer_open_plain(weir_device *device, const weir_ipc_handle *handle, void **out);

weir_status importer_close(weir_device *device, const void *pointer);

/* Tells each exporter that its blocks are closed, once the devices have gone. */
void importer_destroy(weir_allocator *allocator);

#endif
