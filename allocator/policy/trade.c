#include "allocator/policy/trade.h"

#include "allocator/backing/budget.h"
#include "allocator/backing/release.h"
#include "allocator/stream/events.h"

/* Trade may give guests a quarter of the large arena, so a program that fills the device with them
 * still finds most in medium chunks. It gives half where the only other way is to grow. */
enum { FOOTPRINT_PER_TRADED_BYTE = 4, FOOTPRINT_PER_BYTE_RATHER_THAN_GROW = 2 };

static size_t allowance_left(const arena_t *large, size_t footprint_per_byte) {
  return saturating_sub(large->footprint / footprint_per_byte, large->guest_allowance);
}

/* Work that is still running keeps its chunks mapped, but not from its own stream. */
static block_t *trade_for_medium(backing_t *backing, const request_t *request, arena_t *large) {
  if (release_longest(backing, large, LARGEST_MEDIUM_BLOCK)) return NULL;
  if (!allowance_left(large, FOOTPRINT_PER_BYTE_RATHER_THAN_GROW)) return NULL;
  if (!block_table_reserve(&large->heap->blocks, 2)) return NULL;
  block_t *guest = fit_claim_as_guest(request);
  if (guest) large->guest_allowance += request->size;
  return guest;
}

/* The medium blocks that had this memory become guests, so that it does not go back and forth. */
static void trade_for_large(backing_t *backing, arena_t *large, arena_t *medium, size_t bytes) {
  bytes = MIN(bytes, allowance_left(large, FOOTPRINT_PER_TRADED_BYTE));
  if (bytes) large->guest_allowance += release_longest(backing, medium, bytes);
}

block_t *trade(backing_t *backing, const request_t *request) {
  const free_list_t *sibling = request->list->sibling;
  if (!sibling || !sibling->arena->footprint || !arena_trades_chunks(sibling->arena)) return NULL;
  size_t growth = MAX(request->size, LARGEST_MEDIUM_BLOCK);
  size_t excess = budget_excess(backing, growth, growth, backing->settings.slack);
  if (!excess) return NULL;
  streams_next_round(&backing->cache->streams);
  if (request->arena->size_class == CLASS_MEDIUM) {
    return trade_for_medium(backing, request, sibling->arena);
  }
  trade_for_large(backing, request->arena, sibling->arena, MIN(excess, growth));
  return NULL;
}
