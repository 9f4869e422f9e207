/* Serving a large request from several runs of free memory, where no single one is long enough.
 *
 * Chunks never leave their primary addresses. An alias maps some of them a second time, side by
 * side, and a stitched block lives there while its bytes at the primary addresses are set aside as
 * its parts. So the layout heals when the block is freed, work queued on either address stays
 * valid, and a program that repeats itself finds the alias still mapped. */
#ifndef ALLOCATOR_CACHE_STITCH_H
#define ALLOCATOR_CACHE_STITCH_H

#include "allocator/cache/cache.h"
#include "allocator/heap/fit.h"

/* Whether the request is of a kind that may be stitched at all. */
bool stitch_is_allowed(const request_t *request);

/* A claimed block in an alias that is mapped already, or null. No driver call. */
block_t *stitch_claim(const request_t *request);

/* A claimed block at a given place in a vacant alias, whose parts are free. Null if there is no
 * host memory. */
block_t *stitch_claim_at(free_list_t *list, alias_t *alias, uintptr_t address, size_t size);

/* Ends a stitched block that is in no list: its parts become free in `list`. */
void stitch_undo(free_list_t *list, block_t *block, uint64_t epoch);

/* The stitched block that a part is set aside for. */
block_t *stitch_block_of(const block_t *part);

/* The pool's alias that holds `address`, if any. */
alias_t *alias_at(const weir_pool *pool, uintptr_t address);

/* The block that holds `address`, in a segment or an alias; null if there is none. The vacant
 * addresses of aliases all give one dummy, of which only the state may be read. */
block_t *cache_block_at(const cache_t *cache, uintptr_t address);

#endif
