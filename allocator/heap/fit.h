/* A request that has left the warm path, and the search for free blocks that fit it. */
#ifndef ALLOCATOR_HEAP_FIT_H
#define ALLOCATOR_HEAP_FIT_H

#include "allocator/heap/heap.h"

typedef struct request {
  arena_t *arena;
  free_list_t *list; /* its stream's, in that arena */
  size_t requested;
  size_t size;        /* of the block, in whole units */
  size_t alignment;   /* at least a unit */
  size_t padded_size; /* enough for the block wherever it starts */
} request_t;

/* Whether the request's stream may take this block at once. */
static inline bool request_may_use(const request_t *request, const block_t *block) {
  return block->state == BLOCK_FREE &&
         (block->list == request->list || block->list == &request->arena->shared);
}

/* Claims a block from the free ones that the request may use, or gives null. May take two spare
 * records. */
block_t *fit_claim(const request_t *request);

#endif
