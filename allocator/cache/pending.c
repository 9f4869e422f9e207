#include "allocator/cache/pending.h"

#include "allocator/cache/observe.h"
#include "allocator/cache/stitch.h"
#include "allocator/cache/users.h"
#include "allocator/cache/uses.h"
#include "allocator/heap/free_list.h"
#include "allocator/stream/events.h"

void pending_add(block_t *block) {
  cache_t *cache = block_pool(block)->cache;
  BOOK(block->list->arena, ledger_begin_free, block->list->kind, (int64_t)block_size(block));
  block->state = BLOCK_PENDING;
  block->extra->free_epoch = cache->streams.epoch;
  block->next = NULL;
  *cache->pending_end = block;
  cache->pending_end = &block->next;
  for (size_t i = 0; i < block_use_count(block); i++) {
    stream_record_event(block->extra->uses.items[i]);
  }
}

void pending_complete(block_t **link, free_list_t *list, uint64_t epoch) {
  block_t *block = *link;
  assert(block->state == BLOCK_PENDING);
  if (!(*link = block->next)) block_pool(block)->cache->pending_end = link;
  BOOK(list->arena, ledger_complete_free, list->kind, (int64_t)block_size(block),
       (int64_t)block->requested);
  observe_block(WEIR_EVENT_FREE_COMPLETED, block, block->list->owner);
  block_extra_destroy(block->extra);
  block->list->blocks_out--;
  if (block->flags & BLOCK_STITCHED) {
    stitch_undo(list, block, epoch);
  } else {
    free_list_put(list, block, epoch);
  }
}

bool pending_poll(cache_t *cache) {
  bool any = false;
  for (block_t **link = &cache->pending; *link;) {
    block_t *block = *link;
    /* Inside a capture no event tells when another stream's captured work is over. */
    if (!block_pool(block)->graphs.open_captures &&
        users_poll(users_recorded(block), NULL) == USERS_FINISHED) {
      pending_complete(link, block->list, block->extra->free_epoch);
      any = true;
    } else {
      link = &block->next;
    }
  }
  return any;
}
