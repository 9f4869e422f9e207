/* A block's tag, its recorded streams, and the other processes that have it open. */
#ifndef ALLOCATOR_CACHE_USES_H
#define ALLOCATOR_CACHE_USES_H

#include "allocator/cache/cache.h"

/* Null if there is no host memory. */
block_extra_t *block_extra_create(cache_t *cache, tag_t *label);

/* Null is ignored. The record is kept for another block, until block_extras_free. */
void block_extra_destroy(cache_t *cache, block_extra_t *extra);
void block_extras_free(cache_t *cache);

static inline size_t block_use_count(const block_t *block) {
  return block_is_active(block) && block->extra ? block->extra->uses.count : 0;
}

/* Notes that a live block is used on a stream, or by the graph that the stream is capturing. If
 * that is unknown, every capture that may be open counts. */
weir_status block_add_use(block_t *block, const stream_ref_t *ref);

/* Null unless the live block has been shared. */
static inline share_t *block_share(const block_t *block) {
  return block->extra ? block->extra->share : NULL;
}

weir_status block_add_share(block_t *block, const unsigned char token[SHARE_TOKEN_SIZE]);

/* Ends one of its importers' opens. */
void share_close(cache_t *cache, share_t *share);

#endif
