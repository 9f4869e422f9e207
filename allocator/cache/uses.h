/* A block's tag and recorded streams. */
#ifndef ALLOCATOR_CACHE_USES_H
#define ALLOCATOR_CACHE_USES_H

#include "allocator/cache/cache.h"

/* Null if there is no host memory. */
block_extra_t *block_extra_create(tag_t *label);

/* Null is ignored. */
void block_extra_destroy(block_extra_t *extra);

static inline size_t block_use_count(const block_t *block) {
  return block_is_active(block) && block->extra ? block->extra->uses.count : 0;
}

/* Notes that a live block is used on a stream, or by the graph that the stream is capturing. If
 * that is unknown, every capture that may be open counts. */
weir_status block_add_use(block_t *block, const stream_ref_t *ref);

#endif
