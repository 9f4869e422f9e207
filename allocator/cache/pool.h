/* The lives of pools, and of the free lists that streams have in them. */
#ifndef ALLOCATOR_CACHE_POOL_H
#define ALLOCATOR_CACHE_POOL_H

#include "allocator/cache/cache.h"

static inline bool pool_is_private(const weir_pool *pool) { return pool->id != 0; }

static inline size_t pool_footprint(const weir_pool *pool) {
  return pool->arenas[KIND_SMALL].footprint + pool->arenas[KIND_LARGE].footprint;
}

/* While a graph may replay on its addresses, its memory stays mapped and with its streams. */
static inline bool pool_is_frozen(const weir_pool *pool) {
  return graphs_may_replay(&pool->graphs);
}

/* The pool starts zeroed. */
void pool_init(weir_pool *pool, cache_t *cache, uint64_t id);

/* Null if there is no host memory. */
weir_pool *pool_create(cache_t *cache, const weir_pool_options *options);

/* Its memory has gone back. */
void pool_destroy(weir_pool *pool);

/* Sees that the stream's capture has a reference to `*pool`. If that is null it becomes the
 * capture's own pool, or stays null for a capture that has been invalidated. */
weir_status pool_for_capture(cache_t *cache, const stream_ref_t *ref, weir_pool **pool);

/* The stream's list in an arena, made if need be. Null if there is no host memory. */
free_list_t *free_list_of(stream_t *owner, arena_t *arena);

void free_list_destroy(free_list_t *list);

#endif
