/* The thread that answers other processes about shared blocks, and learns of their deaths. No lock
 * is held for these calls. */
#ifndef ALLOCATOR_SHARE_EXPORTER_H
#define ALLOCATOR_SHARE_EXPORTER_H

#include "allocator/device/device.h"

/* Starts it unless it is running, and gives the number by which others find it. */
weir_status exporter_start(weir_allocator *allocator, uint64_t *id);

/* Ends the thread, if there is one, and every loan. */
void exporter_destroy(weir_allocator *allocator);

#endif
