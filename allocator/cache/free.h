/* Freeing a live block. */
#ifndef ALLOCATOR_CACHE_FREE_H
#define ALLOCATOR_CACHE_FREE_H

#include "allocator/cache/stitch.h"
#include "allocator/heap/free_list.h"

/* Returns a block that has left the table to its list, and books it for the device. `flags` repeats
 * the block's, so that the warm path knows them when compiled. */
WARM void free_to_list(cache_t *cache, block_t *block, unsigned flags) {
  free_list_t *list = block->list;
  int64_t size = (int64_t)block_size(block);
  ledger_free(&cache->heap.stats, list->kind, size, (int64_t)block->requested);
  list->blocks_out--;
  if (flags & BLOCK_STITCHED) {
    stitch_undo(list, block, cache->streams.epoch);
  } else {
    free_list_put_newest(&cache->heap.blocks, list, block, cache->streams.epoch,
                         flags & BLOCK_PLAIN);
  }
}

/* The same for any block, and for its pool too. */
void free_any_to_list(cache_t *cache, block_t *block);

/* Frees any live block. False, with the reason as the thread's error, if it had to be quarantined.
 */
bool free_block(block_t *block);

#endif
