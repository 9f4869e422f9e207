/* Freed blocks that wait for their recorded streams. */
#ifndef ALLOCATOR_CACHE_PENDING_H
#define ALLOCATOR_CACHE_PENDING_H

#include "allocator/cache/cache.h"

/* Queues a freed block that has uses and is in no list. */
void pending_add(block_t *block);

/* Ends the wait of the block at `*link`, whatever its uses, and frees it into `list`. */
void pending_complete(block_t **link, free_list_t *list, uint64_t epoch);

/* Returns to their own lists the blocks whose uses are over. Says if there were any. */
bool pending_poll(cache_t *cache);

#endif
