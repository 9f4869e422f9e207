/* A block's tag and recorded streams. The device's lock is held throughout. */
#ifndef ALLOCATOR_ANNEX_H
#define ALLOCATOR_ANNEX_H

#include "allocator/stream.h"

/* Null if there is no host memory. */
annex *annex_create(tag *label);

/* Null is ignored. */
void annex_destroy(annex *extra);

/* Notes that a live block is used on a stream, or by the graph that the stream is capturing. */
weir_status annex_add_use(weir_device *device, block *live, const sighting *user);

#endif
