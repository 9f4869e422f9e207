/* Snapshots of the allocator's records. */
#ifndef ALLOCATOR_API_SNAPSHOT_H
#define ALLOCATOR_API_SNAPSHOT_H

#include "weir/weir.h"

/* Writes the snapshot that the options ask for, if any, and keeps the thread's error message. No
 * lock is held. */
void snapshot_dump_at_oom(weir_allocator *allocator);

#endif
