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
  bool exhaustive;    /* searches look at every free block, as they must on a full device */
  uintptr_t grown_at; /* in memory that was mapped for it, which no search may overlook */
} request_t;

/* Otherwise a search looks at this many in each list, so that it takes constant time. */
enum { SEARCH_LOOKS = 32 };

/* Whether the request's stream may take this block at once. */
static inline bool request_may_use(const request_t *request, const block_t *block) {
  return block->state == BLOCK_FREE &&
         (!block->list->owner || block->list->owner == request->list->owner);
}

/* These claim a block from the free ones that the request may use, and point it at the list that it
 * will return to. They give null if there is none, and may take two spare records. */

block_t *fit_claim(const request_t *request);

/* In the sibling arena: for a guest, only within the allowance. */
block_t *fit_claim_in_sibling(const request_t *request);

/* For a medium request in the large arena, whatever the allowance. */
block_t *fit_claim_as_guest(const request_t *request);

#endif
