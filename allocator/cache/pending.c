#include "allocator/cache/pending.h"

#include "allocator/cache/observe.h"
#include "allocator/cache/stitch.h"
#include "allocator/cache/uses.h"
#include "allocator/heap/free_list.h"
#include "allocator/stream/events.h"

static void enqueue(pending_queue_t *queue, block_t *block) {
  cache_t *cache = block_pool(block)->cache;
  if (!queue->first) {
    queue->end = &queue->first;
    LIST_PUSH(&cache->pending, queue, next, link);
  }
  block->next = NULL;
  *queue->end = block;
  queue->end = &block->next;
}

static block_t *dequeue(pending_queue_t *queue, block_t **link) {
  block_t *block = *link;
  assert(block->state == BLOCK_PENDING);
  if (!(*link = block->next)) queue->end = link;
  if (!queue->first) LIST_REMOVE(queue, next, link);
  return block;
}

static void complete(block_t *block, free_list_t *list, uint64_t epoch) {
  BOOK(list->arena, ledger_complete_free, list->kind, (int64_t)block_size(block),
       (int64_t)block->requested);
  observe_block(WEIR_EVENT_FREE_COMPLETED, block, block->list->owner);
  block_extra_destroy(arena_cache(list->arena), block->extra);
  block->list->blocks_out--;
  if (block->flags & BLOCK_STITCHED) {
    stitch_undo(list, block, epoch);
  } else {
    free_list_put(list, block, epoch);
  }
}

/* An event at the free brings a block back soonest, but costs more than all the rest of the free.
 * An attached stream can be given one later, so small blocks share one. Not so the null stream,
 * which may be that of the caller's own context. */
static void cover_with_event(stream_t *stream, size_t bytes) {
  const size_t bytes_per_event = 2 * MIB / 8; /* an eighth of a small chunk */
  stream->bytes_without_event += bytes;
  bool can_wait = stream->mode == STREAM_ATTACHED && stream->handle;
  if (!can_wait || stream->bytes_without_event >= bytes_per_event) stream_record_event(stream);
}

void pending_add(block_t *block) {
  block_extra_t *extra = block->extra;
  BOOK(block->list->arena, ledger_begin_free, block->list->kind, (int64_t)block_size(block));
  block->state = BLOCK_PENDING;
  extra->free_epoch = block_pool(block)->cache->streams.epoch;
  for (size_t i = 0; i < extra->uses.count; i++) {
    cover_with_event(extra->uses.items[i], block_size(block));
  }
  enqueue(&extra->uses.items[0]->pending, block);
}

/* The queue in which a block must wait now, if any. */
static pending_queue_t *queue_for(const block_t *block) {
  const block_extra_t *extra = block->extra;
  weir_pool *pool = block_pool(block);
  /* Inside a capture no event tells when another stream's captured work is over. */
  if (pool->graphs.open_captures) return &pool->pending_on_captures;
  for (size_t i = 0; i < extra->uses.count; i++) {
    if (!stream_poll(extra->uses.items[i], extra->free_epoch))
      return &extra->uses.items[i]->pending;
  }
  return NULL;
}

bool pending_poll(cache_t *cache) {
  bool any = false;
  for (pending_queue_t *queue = cache->pending, *next; queue; queue = next) {
    next = queue->next;
    for (pending_queue_t *due; queue->first && (due = queue_for(queue->first)) != queue;) {
      block_t *block = dequeue(queue, &queue->first);
      if (due) {
        enqueue(due, block);
      } else {
        complete(block, block->list, block->extra->free_epoch);
        any = true;
      }
    }
  }
  return any;
}

block_t *pending_next(const cache_t *cache, pending_cursor_t *cursor) {
  if (cursor->block) cursor->link = &cursor->block->next;
  if (!cursor->link || !*cursor->link) {
    cursor->queue = cursor->link ? cursor->next_queue : cache->pending;
    if (!cursor->queue) return NULL;
    cursor->next_queue = cursor->queue->next;
    cursor->link = &cursor->queue->first;
  }
  return cursor->block = *cursor->link;
}

void pending_complete(pending_cursor_t *cursor, free_list_t *list, uint64_t epoch) {
  cursor->block = NULL;
  complete(dequeue(cursor->queue, cursor->link), list, epoch);
}
