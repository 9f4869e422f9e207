#include "allocator/cache/pool.h"

#include <stdio.h>

#include "allocator/base/list.h"
#include "allocator/stream/captures.h"

void pool_init(weir_pool *pool, cache_t *cache, uint64_t id) {
  pool->cache = cache;
  pool->id = id;
  graphs_init(&pool->graphs, &cache->streams, pool, id);
  for (int kind = KIND_SMALL; kind <= KIND_LARGE; kind++) {
    arena_t *arena = &pool->arenas[kind];
    arena_init(arena, &cache->heap, (size_kind_t)kind);
    arena->pool = pool;
    arena->pool_stats = pool_is_private(pool) ? &pool->stats : NULL;
    arena->unsplit = pool->options.unsplit;
  }
}

weir_pool *pool_create(cache_t *cache, const weir_pool_options *options) {
  weir_pool *pool = calloc(1, sizeof *pool);
  if (!pool) return NULL;
  pool->options = *options;
  if (options->unsplit || options->segment_alloc) pool->options.backing = WEIR_BACKING_PLAIN;
  snprintf(pool->name, sizeof pool->name, "%s", options->name ? options->name : "");
  pool->options.name = pool->name;
  pool_init(pool, cache, atomic_fetch_add(cache->last_pool_id, 1) + 1);
  weir_pool **end = &cache->default_pool.next;
  while (*end) end = &(*end)->next;
  return *end = pool;
}

void pool_destroy(weir_pool *pool) {
  for (arena_t *arena = pool->arenas; arena < pool->arenas + 2; arena++) {
    assert(!arena->segments);
    while (arena->lists) free_list_destroy(arena->lists);
  }
  graphs_destroy(&pool->graphs);
  if (!pool_is_private(pool)) return;
  UNLINK(&pool->cache->default_pool.next, pool, next);
  free(pool);
}

weir_status pool_for_capture(cache_t *cache, const stream_ref_t *ref, weir_pool **pool) {
  assert(ref->capturing);
  weir_pool *found = capture_find_pool(&cache->streams, ref, *pool ? &(*pool)->graphs : NULL);
  if (found) *pool = found;
  if (found || !ref->capture) return WEIR_OK;
  if (*pool) return capture_watch(ref, &(*pool)->graphs, false);

  weir_pool *own = pool_create(cache, &(weir_pool_options){.name = "graph"});
  if (!own) return no_host_memory();
  own->ownerless = true;
  TRY(capture_watch(ref, &own->graphs, true));
  *pool = own;
  return WEIR_OK;
}

/* ---- Free lists ---- */

free_list_t *free_list_of(stream_t *owner, arena_t *arena) {
  for (free_list_t *list = owner->lists; list; list = list->next_in_stream) {
    if (list->arena == arena) return list;
  }
  free_list_t *list = calloc(1, sizeof *list);
  if (!list) return NULL;
  list->bytes_until_event = INT64_MAX;
  list->arena = arena;
  list->owner = owner;
  list->kind = arena_kind(arena);
  list->next_in_arena = arena->lists;
  list->next_in_stream = owner->lists;
  arena->lists = owner->lists = list;
  if (!pool_is_private(arena->pool)) owner->default_lists[list->kind] = list;
  return list;
}

void free_list_destroy(free_list_t *list) {
  UNLINK(&list->arena->lists, list, next_in_arena);
  UNLINK(&list->owner->lists, list, next_in_stream);
  if (!pool_is_private(list->arena->pool)) list->owner->default_lists[list->kind] = NULL;
  free(list);
}
