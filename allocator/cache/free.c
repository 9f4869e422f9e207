#include "allocator/cache/free.h"

#include "allocator/cache/observe.h"
#include "allocator/cache/pending.h"
#include "allocator/cache/uses.h"
#include "allocator/stream/events.h"
#include "allocator/stream/registry.h"

NOINLINE void free_any_to_list(cache_t *cache, block_t *block) {
  const free_list_t *list = block->list;
  if (block->flags & BLOCK_BOOKED) block_take_back(block);
  if (list->arena->pool_stats) {
    ledger_free(list->arena->pool_stats, list->kind, (int64_t)block_size(block),
                (int64_t)block->requested);
  }
  free_to_list(cache, block, block->flags);
}

static void quarantine(cache_t *cache, block_t *block) {
  BOOK(block->list->arena, ledger_begin_free, block->list->kind, (int64_t)block_size(block));
  block_extra_destroy(cache, block->extra);
  block->extra = NULL;
  block->state = BLOCK_QUARANTINED;
}

bool free_block(block_t *block) {
  cache_t *cache = block_pool(block)->cache;
  assert(block->state == BLOCK_LIVE && lock_is_mine(&cache->driver->lock));
  stream_t *owner = block->list->owner;
  /* A block that is freed inside a capture may have been used in it, so the graph is one more user.
   * If it was allocated there too, the graph is its only one, and its stream needs no event. */
  stream_ref_t ref = stream_ref_at_free(owner);
  bool users_are_known = !ref.capturing && !ref.unknown;
  for (int tries = 2; tries-- && !users_are_known;) users_are_known = !block_add_use(block, &ref);
  bool only_captured = ref.capture && block->extra && block->extra->capture == ref.capture;
  stream_ref_drop(&ref);
  *block_table_find(&cache->heap.blocks, block->address) = block->next;
  block_take_back(block);
  observe_block(WEIR_EVENT_FREE_REQUESTED, block, owner);
  if (!users_are_known) {
    quarantine(cache, block);
  } else if (block_use_count(block)) {
    pending_add(block);
  } else {
    observe_block(WEIR_EVENT_FREE_COMPLETED, block, owner);
    block_extra_destroy(cache, block->extra);
    free_any_to_list(cache, block);
  }
  if (owner->mode != STREAM_ATTACHED && !only_captured) stream_record_event(owner);
  return users_are_known;
}
