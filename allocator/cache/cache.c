#include "allocator/cache/cache.h"

#include "allocator/cache/cross_stream.h"
#include "allocator/cache/pending.h"
#include "allocator/cache/pool.h"
#include "allocator/cache/uses.h"
#include "allocator/stream/events.h"
#include "allocator/stream/registry.h"

/* A collection looks at every cached block, so a program with a few fixed streams never has one. */
enum { FEWEST_STREAMS_TO_COLLECT = 64 };

bool cache_init(cache_t *cache, driver_t *driver, bool ordered,
                atomic_uint_least64_t *last_pool_id) {
  const weir_device_traits *traits = &driver->traits;
  cache->driver = driver;
  cache->collect_streams_at = FEWEST_STREAMS_TO_COLLECT;
  cache->last_pool_id = last_pool_id;
  bool has_medium = traits->granularity && !traits->host_memory;
  cache->heap.geometry =
      (geometry_t){.largest_medium = has_medium ? LARGEST_MEDIUM_BLOCK : LARGEST_SMALL_BLOCK,
                   .capacity = traits->capacity,
                   .granularity = traits->granularity,
                   .largest_allocation = traits->largest_allocation,
                   .demand_paged = traits->demand_paged};
  if (!streams_init(&cache->streams, driver, ordered)) return false;
  pool_init(&cache->default_pool, cache, 0);
  if (block_table_init(&cache->heap.blocks)) return true;
  streams_destroy(&cache->streams);
  return false;
}

void cache_destroy(cache_t *cache) {
  block_table_t *blocks = &cache->heap.blocks;
  for (block_t *block = NULL; (block = block_table_next(blocks, block));) {
    block_extra_destroy(cache, block->extra);
  }
  pending_cursor_t cursor = {0};
  for (block_t *block; (block = pending_next(cache, &cursor));)
    block_extra_destroy(cache, block->extra);
  block_extras_free(cache);
  while (cache->default_pool.next) pool_destroy(cache->default_pool.next);
  pool_destroy(&cache->default_pool);
  streams_destroy(&cache->streams);
  block_table_destroy(blocks);
  free(cache->heap.chunks.items);
}

static bool is_needed(stream_t *stream) {
  if (stream->mode == STREAM_ATTACHED || stream->refs) return true;
  for (const stream_lists_t *lists = stream->lists; lists; lists = lists->next_in_stream) {
    for (const free_list_t *list = lists->of; list < lists->of + CLASS_COUNT; list++) {
      if (list->blocks_out || !bins_are_empty(&list->bins)) return true;
    }
  }
  /* Its work may be on an alias, or under handoff:all on other streams' blocks. */
  return !stream_poll(stream, UINT64_MAX);
}

void cache_collect_streams(cache_t *cache) {
  if (LIKELY(cache->streams.count < cache->collect_streams_at)) return;
  collect_all(cache);
  for (stream_t **link = &cache->streams.all; *link;) {
    if (is_needed(*link)) {
      link = &(*link)->next;
      continue;
    }
    while ((*link)->lists) stream_lists_destroy((*link)->lists);
    stream_destroy(link);
  }
  cache->collect_streams_at = MAX(FEWEST_STREAMS_TO_COLLECT, 2 * cache->streams.count);
}
