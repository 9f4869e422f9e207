/* Freed blocks that wait for their recorded streams. Each is queued behind one stream that it still
 * waits for, in the order of arrival, so a poll looks at no more blocks than it can move. */
#ifndef ALLOCATOR_CACHE_PENDING_H
#define ALLOCATOR_CACHE_PENDING_H

#include "allocator/cache/cache.h"

/* Queues a freed block that has uses and is in no list. */
void pending_add(block_t *block);

/* Returns to their own lists the blocks whose uses are over. Says if there were any. */
bool pending_poll(cache_t *cache);

/* A place among all the pending blocks. It starts zeroed. */
typedef struct pending_cursor {
  pending_queue_t *queue, *next_queue;
  block_t **link, *block;
} pending_cursor_t;

/* Steps to the next block, and gives null after the last. */
block_t *pending_next(const cache_t *cache, pending_cursor_t *cursor);

/* Ends the wait of the cursor's block, whatever its uses, and frees it into `list`. */
void pending_complete(pending_cursor_t *cursor, free_list_t *list, uint64_t epoch);

#endif
