/* A request for a block that has left the warm path. */
#ifndef ALLOCATOR_REQUEST_H
#define ALLOCATOR_REQUEST_H

#include "allocator/state.h"

typedef struct request {
  weir_device *device;
  weir_pool *pool;
  zone *zone;
  lane *lane; /* its stream's, in that zone */
  size_t requested;
  size_t size;      /* of the block, in whole units */
  size_t alignment; /* at least a unit */
  size_t span;      /* enough for the block wherever it starts */
} request;

/* Whether the request's stream may take this block at once. */
static inline bool request_may_use(const request *wanted, const block *range) {
  return range->state == BLOCK_FREE &&
         (range->lane == wanted->lane || range->lane == &wanted->zone->idle);
}

#endif
