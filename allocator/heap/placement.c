#include "allocator/heap/placement.h"

/* ---- Sizes ----
 *
 * The driver's cost follows the number of chunks rather than their size, while waste follows their
 * size: free memory is of use to a longer block only where it meets a chunk's edge. So chunks are
 * large, but stay a small share of the footprint, of the ceiling, and of the room below it. */

/* The driver's own page, to which it rounds a plain allocation anyway. */
#define SEGMENT_UNIT (2 * MIB)
/* At 32 MiB a chunk costs no more driver time for each byte than PyTorch's 20 MiB ones do. */
#define USUAL_CHUNK (32 * MIB)
/* Beyond this, one small survivor pins too much. */
#define LARGEST_CHUNK (64 * MIB)

enum {
  FOOTPRINT_PER_STEP = 16,  /* growing ahead of a request overshoots the peak by at most 6% */
  FOOTPRINT_PER_CHUNK = 32, /* the largest chunks wait until one is 3% of the arena */
  CEILING_PER_CHUNK = 1200, /* and until the device is one of 80 GB: 1200 of them are 75 GiB */
  ROOM_PER_CHUNK = 200      /* a step leaves about this many chunks half used, which must fit */
};

static size_t largest_chunk(const arena_t *arena, budget_t budget) {
  size_t size = MAX(USUAL_CHUNK, MIN(arena->footprint / FOOTPRINT_PER_CHUNK, LARGEST_CHUNK));
  return MIN(size, MIN(budget.ceiling / CEILING_PER_CHUNK, budget.room / ROOM_PER_CHUNK));
}

/* By how much an arena may outgrow a request. */
static size_t growth_step(const arena_t *arena, budget_t budget, size_t least) {
  size_t share = MIN(arena->footprint / FOOTPRINT_PER_STEP, largest_chunk(arena, budget));
  return floor_power_of_two(MAX(share, least));
}

/* Addresses are nearly free, and with four times the capacity a long block finds a run of them
 * however the others lie. Private pools may be many, so theirs start small and grow as fast. */
size_t placement_reservation_size(const request_t *request) {
  const arena_t *arena = request->arena;
  const geometry_t *geometry = &arena->heap->geometry;
  size_t size = MIN(geometry->capacity, LONGEST_RANGE) * (arena_kind(arena) == KIND_LARGE ? 4 : 1);
  if (arena->pool_stats) size = MIN(size, MAX(GIB, 4 * arena->address_space));
  /* These addresses count against the process's own limit, which it may lower at any time. */
  if (geometry->demand_paged) size = MAX(GIB, arena->address_space);
  return round_up(MIN(MAX(size, 2 * request->padded_size), LONGEST_RANGE), geometry->granularity);
}

size_t placement_segment_size(const request_t *request, budget_t budget) {
  const arena_t *arena = request->arena;
  size_t needed = request->padded_size + (arena->heap->geometry.unaligned_segments ? UNIT : 0);
  size_t least = round_up(needed, SEGMENT_UNIT), step = growth_step(arena, budget, SEGMENT_UNIT);
  size_t size = step > least && step <= budget.room && !arena->unsplit ? step : least;
  return MAX(needed, MIN(size, arena->heap->geometry.largest_allocation));
}

/* ---- The window ---- */

/* The window that starts as far left as it can and has this as its first unmapped block. */
static window_t window_through(const request_t *request, block_t *unmapped) {
  size_t granularity = request->arena->heap->geometry.granularity;
  const block_t *first = unmapped;
  while (request_may_use(request, first->left)) first = first->left;
  uintptr_t start = round_up(first->address, request->alignment), end = start + request->size;
  window_t window = {.first = unmapped, .start = round_down(start, granularity)};
  for (const block_t *block = unmapped; block->address < end; block = block->right) {
    if (block->state == BLOCK_UNMAPPED) {
      window.unmapped += saturating_sub(MIN(block_end(block), round_up(end, granularity)),
                                        MAX(block->address, window.start));
    } else if (!request_may_use(request, block)) {
      return (window_t){0};
    }
  }
  return window;
}

window_t placement_window(const request_t *request) {
  window_t best = {0};
  for (block_t *unmapped = request->arena->unmapped; unmapped; unmapped = unmapped->next) {
    window_t window = window_through(request, unmapped);
    if (!window.unmapped) continue;
    if (!best.first || window.unmapped < best.unmapped ||
        (window.unmapped == best.unmapped && unmapped->address < best.first->address)) {
      best = window;
    }
  }
  return best;
}

/* ---- The plan ---- */

/* Powers of two, so that whatever addresses they leave when they go can be filled exactly. */
static size_t chunk_size(const arena_t *arena, budget_t budget, size_t needed, size_t addresses,
                         size_t planned) {
  size_t size = MAX(MIN(needed, largest_chunk(arena, budget)),
                    growth_step(arena, budget, arena->heap->geometry.granularity));
  size = floor_power_of_two(MIN(size, addresses));
  while (size > needed && size > saturating_sub(budget.room, planned)) size /= 2;
  return size;
}

bool placement_plan(const request_t *request, window_t window, size_t bytes, budget_t budget,
                    plan_t *plan) {
  const arena_t *arena = request->arena;
  bytes = round_up(bytes, arena->heap->geometry.granularity);
  assert(bytes <= window.unmapped);
  for (const block_t *block = window.first; plan->bytes < bytes; block = block->right) {
    if (block->state != BLOCK_UNMAPPED) continue;
    uintptr_t at = MAX(block->address, window.start);
    while (at < block_end(block) && plan->bytes < bytes) {
      size_t size =
          chunk_size(arena, budget, bytes - plan->bytes, block_end(block) - at, plan->bytes);
      if (!ARRAY_APPEND(plan->pieces, ((piece_t){.address = at, .size = size}))) return false;
      at += size;
      plan->bytes += size;
    }
  }
  return true;
}
