/* Moving freed memory away from the streams that used it, once that is safe. */
#ifndef ALLOCATOR_CACHE_CROSS_STREAM_H
#define ALLOCATOR_CACHE_CROSS_STREAM_H

#include "allocator/cache/cache.h"

/* Moves an arena's finished blocks to its shared list, and to `taker` those that it is ordered
 * after. `taker`, which may be null, is the caller's stream, and keeps its own blocks. Returns the
 * bytes that are still out of its reach. */
size_t collect_arena(arena_t *arena, stream_t *taker);

/* Both of a pool's arenas, for no taker. */
void collect_pool(weir_pool *pool);

/* The pending blocks and every pool, in a new round. */
void collect_all(cache_t *cache);

/* A list has freed enough since its owner's last event to be considered for another. */
void consider_unasked_event(free_list_t *list);

/* Makes `taker` wait for the arena's oldest unfinished block of at least `least_bytes`. False if
 * there is none that it can wait for. */
bool wait_on_device(arena_t *arena, stream_t *taker, size_t least_bytes);

/* These two wait on the host, with the lock let go. */

/* For the oldest unfinished block of `only` or, if that is null, of any pool, and sets `*waited`
 * if there was one. Blocks freed after `latest` do not count, or a busy thread could keep it
 * waiting for ever. */
weir_status wait_for_oldest(cache_t *cache, const weir_pool *only, uint64_t latest, bool *waited);

/* For a stream's use of blocks that were freed up to `epoch`. */
weir_status wait_for_stream(cache_t *cache, stream_t *stream, uint64_t epoch);

#endif
