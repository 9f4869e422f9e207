/* A device's memory as plain records. Nothing in this layer knows a driver or a lock, and streams
 * and pools are only pointers that it compares or keeps.
 *
 *   heap - arena - segment - block
 *            |        |        |
 *            |      chunk      |
 *            +--- free list ---+
 */
#ifndef ALLOCATOR_HEAP_HEAP_H
#define ALLOCATOR_HEAP_HEAP_H

#include "allocator/base/array.h"
#include "allocator/heap/bins.h"
#include "allocator/heap/block_table.h"
#include "stats/ledger.h"

/* PyTorch's bound, which the stats' small_pool and large_pool keys follow. */
#define LARGEST_SMALL_BLOCK MIB

typedef struct arena arena_t;

/* The free blocks of an arena that one stream may reuse at once. Those of the arena's shared list,
 * whose `owner` is null, are finished and open to every stream. */
typedef struct free_list {
  int64_t bytes_until_event; /* to be freed before the owner is considered for an event */
  size_t blocks_out;         /* that point here but are not free */
  arena_t *arena;
  struct stream *owner;
  size_kind_t kind;
  bins_t bins;
  struct free_list *next_in_arena, *next_in_stream;
} free_list_t;

/* Addresses that blocks tile: a reservation, or one plain allocation. */
typedef struct segment {
  block_t first, last; /* sentinels */
  block_t *last_found; /* where the last search ended; the record may have been reused */
  arena_t *arena;
  struct segment *next, **link;
  bool plain;
} segment_t;

/* Memory from the driver. Only whole chunks can be mapped or given back. */
typedef struct chunk {
  uintptr_t address; /* the primary one, in its segment */
  size_t size;
  size_t footprint; /* as the driver counts it: a plain segment may lose some to alignment */
  uint64_t handle;  /* for a plain segment, the driver's pointer */
  arena_t *arena;
  segment_t *segment;
  bool plain;
  size_t alias_mappings;
  struct chunk *next_releasing;

  /* How much at each end one stream could take, as of a scan (see cache/stitch.c). */
  uint64_t scan;
  size_t free_head, free_tail;
  block_t *near_head, *near_tail;
} chunk_t;

/* What placement must know of the device. */
typedef struct geometry {
  size_t capacity;
  size_t granularity;        /* of chunks; 0 without virtual memory */
  size_t largest_allocation; /* for a plain segment */
  bool demand_paged;
  bool unaligned_segments; /* one has come at an address that was no multiple of a unit */
} geometry_t;

typedef struct heap {
  block_table_t blocks;
  ledger_t stats;
  geometry_t geometry;
  ARRAY_OF(chunk_t *) chunks; /* the usable ones, by address */
  block_t *unmapping;
  chunk_t *releasing; /* to be given back once `unmapping` is empty */
} heap_t;

/* A pool's small or large blocks. */
struct arena {
  heap_t *heap;
  ledger_t *pool_stats; /* null in the default pool, which the heap's stats cover */
  struct weir_pool *pool;
  free_list_t *lists; /* those of streams */
  segment_t *segments;
  block_t *unmapped;
  size_t footprint, address_space;
  bool unsplit; /* each block is a whole segment */
  free_list_t shared;
};

static inline size_kind_t kind_of(size_t bytes) {
  return bytes > LARGEST_SMALL_BLOCK ? KIND_LARGE : KIND_SMALL;
}

static inline size_kind_t arena_kind(const arena_t *arena) { return arena->shared.kind; }

/* The arena starts zeroed. */
static inline void arena_init(arena_t *arena, heap_t *heap, size_kind_t kind) {
  arena->heap = heap;
  arena->shared.arena = arena;
  arena->shared.kind = kind;
}

/* Applies a ledger function to the heap's stats, and to the pool's if it has its own. */
#define BOOK(arena, function, ...)                                       \
  do {                                                                   \
    function(&(arena)->heap->stats, __VA_ARGS__);                        \
    if ((arena)->pool_stats) function((arena)->pool_stats, __VA_ARGS__); \
  } while (0)

#define COUNT(arena, counter, amount)                                           \
  do {                                                                          \
    (arena)->heap->stats.counters.counter += (amount);                          \
    if ((arena)->pool_stats) (arena)->pool_stats->counters.counter += (amount); \
  } while (0)

#endif
