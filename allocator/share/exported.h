/* The blocks that a process has shared, as the driver and the cache know them. No lock is held for
 * these calls. */
#ifndef ALLOCATOR_SHARE_EXPORTED_H
#define ALLOCATOR_SHARE_EXPORTED_H

#include "allocator/device/device.h"
#include "allocator/share/protocol.h"

/* The driver's own handle for a live block with plain backing. */
weir_status exported_ipc_handle(weir_allocator *allocator, void *pointer, weir_ipc_handle *out);

/* Fills in the name's address and token, and gives the block's size. */
weir_status exported_name(weir_allocator *allocator, void *pointer, block_name_t *name,
                          uint64_t *size);

weir_status exported_count(weir_allocator *allocator, const block_name_t *name, size_t *open,
                           size_t *abandoned);

/* One open, which keeps the block's memory where it is. */
typedef struct loan {
  weir_device *device; /* null once it has ended */
  share_t *share;
} loan_t;

weir_status loan_begin(weir_allocator *allocator, const block_name_t *name, loan_t *loan,
                       reply_t *reply);

/* The chunk that holds a byte of the block. The caller closes `*file`. */
weir_status loan_export_chunk(loan_t loan, uint64_t offset, uint64_t *size, int *file);

void loan_end(loan_t *loan, bool abandoned);

#endif
