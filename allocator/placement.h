/* Policy: how much to take from the driver, in what chunks, and where to put it. No driver call.
 * The device's backing mutex and lock are held. */
#ifndef ALLOCATOR_PLACEMENT_H
#define ALLOCATOR_PLACEMENT_H

#include "allocator/backing.h"

/* Addresses for a request, all of them either free or gaps. */
typedef struct window {
  block *first;    /* its first gap; null if no run of addresses is long enough */
  size_t unmapped; /* in whole granules */
} window;

/* The window that needs the least new memory. */
window placement_window(const request *wanted);

/* Whether to take that much more memory without trying to stitch first. */
bool placement_prefers_growth(const request *wanted, size_t bytes, size_t room);

/* Plans at least `bytes` of new chunks from the window's start, within `room` if it can. `*work`
 * starts zeroed, and the caller frees its pieces. */
weir_status placement_plan(const request *wanted, window where, size_t bytes, size_t room,
                           plan *work);

/* How much address space to add for a request that has found none. */
size_t placement_region_size(const request *wanted);

/* How long a plain segment to take: within `room`, unless the request itself is larger. */
size_t placement_segment_size(const request *wanted, size_t room);

#endif
