/* Snapshots of the allocator's records. */
#ifndef ALLOCATOR_INSPECT_H
#define ALLOCATOR_INSPECT_H

#include "allocator/state.h"

/* Writes the snapshot that the options ask for, if any, and keeps the thread's error message. No
 * lock is held. */
void inspect_dump_at_oom(weir_allocator *allocator);

#endif
