/* Taking memory from the driver and giving it back.
 *
 * The device's backing mutex and lock are held on entry and on return. The lock is let go around
 * each driver call, at a point where the records are whole. */
#ifndef ALLOCATOR_BACKING_H
#define ALLOCATOR_BACKING_H

#include "allocator/request.h"

/* One new chunk, and where in a gap it goes. */
typedef struct piece {
  uintptr_t address;
  size_t size;
  chunk *memory;
  block *site;
} piece;

typedef struct plan {
  block *first;           /* a block at or before the first piece */
  ARRAY_OF(piece) pieces; /* by address, each at the start of what is left of its gap */
  size_t bytes;
} plan;

/* Adds a gap of `size` bytes or, if address space is short, of at least `least`. */
weir_status backing_reserve(zone *area, size_t size, size_t least);

/* Carries out a plan, wholly or not at all. The new memory is idle. */
weir_status backing_fill(zone *area, plan *work, unsigned chunk_flags);

/* Adds an idle plain segment. */
weir_status backing_add_segment(const request *wanted, size_t size);

/* Drops the mappings that are no longer wanted, and gives back chunks that waited for that. */
weir_status backing_sweep(weir_device *device);

/* Gives back idle chunks until `bytes` have gone, or none is left. */
weir_status backing_release_zone(zone *area, size_t bytes);
weir_status backing_release(weir_pool *pool, size_t bytes);

/* Gives back address space in which nothing is mapped. */
weir_status backing_drop_empty_regions(weir_pool *pool);

/* Gives back everything, in use or not. No lock is held, and no other thread is about. */
void backing_destroy(weir_device *device);

#endif
