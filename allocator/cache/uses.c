#include "allocator/cache/uses.h"

#include "allocator/cache/pool.h"
#include "allocator/stream/captures.h"
#include "allocator/stream/events.h"

block_extra_t *block_extra_create(cache_t *cache, tag_t *label) {
  block_extra_t *extra = cache->spare_extras;
  if (extra) {
    cache->spare_extras = extra->next_spare;
  } else if (!(extra = calloc(1, sizeof *extra))) {
    return NULL;
  }
  extra->capture = 0;
  extra->label = label ? tag_retain(label) : NULL;
  return extra;
}

static void recycle_if_unused(cache_t *cache, share_t *share) {
  if (share->importers.refs || share->importers.opens) return;
  share->next_spare = cache->spare_shares;
  cache->spare_shares = share;
}

void block_extra_destroy(cache_t *cache, block_extra_t *extra) {
  if (!extra) return;
  while (extra->uses.count) extra->uses.items[--extra->uses.count]->refs--;
  if (extra->label) tag_release(extra->label);
  if (extra->share) recycle_if_unused(cache, extra->share);
  extra->share = NULL;
  extra->next_spare = cache->spare_extras;
  cache->spare_extras = extra;
}

void block_extras_free(cache_t *cache) {
  for (block_extra_t *extra; (extra = cache->spare_extras); free(extra)) {
    cache->spare_extras = extra->next_spare;
    free(extra->uses.items);
  }
  for (share_t *share; (share = cache->spare_shares); free(share)) {
    cache->spare_shares = share->next_spare;
  }
}

/* A block that outlives many streams and graphs, as weights do, must not remember them all. */
static void drop_ended_uses(streams_t *streams, block_extra_t *extra) {
  streams_next_round(streams);
  size_t kept = 0;
  for (size_t i = 0; i < extra->uses.count; i++) {
    stream_t *stream = extra->uses.items[i];
    bool can_end = stream->mode == STREAM_RETIRED || stream->mode == STREAM_GRAPH;
    if (can_end && stream_poll(stream, UINT64_MAX)) {
      stream->refs--;
    } else {
      extra->uses.items[kept++] = stream;
    }
  }
  extra->uses.count = kept;
}

static weir_status add_use(block_t *block, stream_t *stream) {
  if (!block->extra) block->extra = block_extra_create(block_pool(block)->cache, NULL);
  if (!block->extra) return no_host_memory();
  block->flags |= BLOCK_SLOW_FREE;
  block_extra_t *extra = block->extra;
  for (size_t i = 0; i < extra->uses.count; i++) {
    if (extra->uses.items[i] == stream) return WEIR_OK;
  }
  if (extra->uses.count == extra->uses.capacity) drop_ended_uses(stream->keeper, extra);
  if (!ARRAY_APPEND(extra->uses, stream)) return no_host_memory();
  stream->refs++;
  return WEIR_OK;
}

weir_status block_add_use(block_t *block, const stream_ref_t *ref) {
  weir_pool *pool = block_pool(block);
  assert(block->state == BLOCK_LIVE && pool->cache);
  assert(ref->stream->keeper == &pool->cache->streams);
  if (ref->capturing && !capture_find_pool(&pool->cache->streams, ref, &pool->graphs)) {
    weir_pool *graph_pool = NULL;
    TRY(pool_for_capture(pool->cache, ref, &graph_pool));
    if (graph_pool) TRY(add_use(block, &graph_pool->graphs.replays));
  }
  for (weir_pool *other = ref->unknown ? &pool->cache->default_pool : NULL; other;
       other = other->next) {
    if (other->graphs.open_captures && other != pool) TRY(add_use(block, &other->graphs.replays));
  }
  return ref->stream == block->list->owner ? WEIR_OK : add_use(block, ref->stream);
}

weir_status block_add_share(block_t *block, const unsigned char token[SHARE_TOKEN_SIZE]) {
  assert(block->state == BLOCK_LIVE && !block_share(block));
  cache_t *cache = block_pool(block)->cache;
  share_t *share = cache->spare_shares;
  if (share) {
    cache->spare_shares = share->next_spare;
  } else if (!(share = malloc(sizeof *share))) {
    return no_host_memory();
  }
  *share =
      (share_t){.importers = {.mode = STREAM_IMPORTERS, .keeper = &cache->streams}, .block = block};
  memcpy(share->token, token, sizeof share->token);
  weir_status status = add_use(block, &share->importers);
  if (!status) block->extra->share = share;
  recycle_if_unused(cache, share);
  return status;
}

void share_close(cache_t *cache, share_t *share) {
  assert(share->importers.opens && lock_is_mine(&cache->driver->lock));
  share->importers.opens--;
  recycle_if_unused(cache, share);
}
