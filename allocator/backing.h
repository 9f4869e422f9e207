/* Taking memory from the driver, moving it and giving it back.
 *
 * The device's backing mutex and lock are held on entry and on return. The lock is let go around
 * each driver call, at a point where the records are whole. */
#ifndef ALLOCATOR_BACKING_H
#define ALLOCATOR_BACKING_H

#include "allocator/request.h"

/* One chunk to be mapped. */
typedef struct piece {
  uintptr_t address;
  size_t size;
  chunk *memory; /* the chunk to move there, or null for a new one */
  block *source; /* for a move: a block near the chunk */
  block *site;
} piece;

/* How to make a window of addresses usable: what is in it is free already, or is a piece. */
typedef struct plan {
  block *first;
  uintptr_t end;
  ARRAY_OF(piece) pieces; /* by address */
  size_t fresh_bytes;
} plan;

/* Adds a gap of `size` bytes or, if address space is short, of at least `least`. */
weir_status backing_reserve(zone *area, size_t size, size_t least);

/* Carries out a plan, wholly or not at all. On success `*first` is the free block at the window's
 * start, and two records are spare. */
weir_status backing_fill(const request *wanted, plan *work, unsigned chunk_flags, block **first);

/* Adds a plain segment as the free block `*out`. */
weir_status backing_add_segment(const request *wanted, size_t size, block **out);

/* Drops the stale mappings whose work is finished, and gives back chunks that waited for that. */
weir_status backing_sweep(weir_device *device);

/* Gives back a pool's idle chunks until `bytes` have gone, or none is left. */
weir_status backing_release(weir_pool *pool, size_t bytes);

/* Gives back address space in which nothing is mapped. */
weir_status backing_drop_empty_regions(weir_pool *pool);

/* Gives back everything, in use or not. No lock is held, and no other thread is about. */
void backing_destroy(weir_device *device);

#endif
