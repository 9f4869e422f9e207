/* Serving a large request from several holes, where no single one is long enough.
 *
 * Chunks never leave their home addresses. A view maps some of them a second time, side by side,
 * and a stitched block lives there while its bytes at home are set aside as its parts. So the
 * layout at home heals when the block is freed, work queued on either address stays valid, and a
 * program that repeats itself finds the view still mapped. The device's lock is held throughout. */
#ifndef ALLOCATOR_STITCH_H
#define ALLOCATOR_STITCH_H

#include "allocator/request.h"

typedef ARRAY_OF(chunk *) chunk_sequence;

/* Whether the request is of a kind that may be stitched at all. */
bool stitch_is_allowed(const request *wanted);

/* A claimed block in a view that is mapped already, or null. No driver call. */
block *stitch_take(const request *wanted);

/* Picks chunks for a new view, and sets `*found` to the free bytes that would lie in a row in it.
 * Those may be too few. The caller frees the sequence, which starts zeroed. */
weir_status stitch_choose(const request *wanted, chunk_sequence *chosen, size_t *found);

/* A claimed block at a given place in a vacant view, whose bytes at home are free. Null if there is
 * no host memory. */
block *stitch_again(lane *home, view *range, uintptr_t address, size_t size);

/* The stitched block that a part is lent to. */
block *stitch_whole(const block *part);

/* Ends a stitched block that is in no list: its parts become free in `destination`. */
void stitch_undo(lane *destination, block *whole, uint64_t stamp);

#endif
