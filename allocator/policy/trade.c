#include "allocator/policy/trade.h"

#include "allocator/backing/budget.h"
#include "allocator/backing/release.h"
#include "allocator/stream/events.h"

/* Guests may come to have this share of the large arena by trade. A program that fills the device
 * with them still finds most in medium chunks. */
enum { FOOTPRINT_PER_TRADED_GUEST_BYTE = 4 };

/* Work that is still running keeps its chunks mapped, but not from its own stream. */
static block_t *trade_for_medium(backing_t *backing, const request_t *request, arena_t *large) {
  if (release_longest(backing, large, LARGEST_MEDIUM_BLOCK)) return NULL;
  if (!block_table_reserve(&large->heap->blocks, 2)) return NULL;
  block_t *guest = fit_claim_as_guest(request);
  if (guest) large->guest_allowance += request->size;
  return guest;
}

/* The medium blocks that had this memory become guests, so that it does not go back and forth. */
static void trade_for_large(backing_t *backing, arena_t *large, arena_t *medium, size_t bytes) {
  size_t most = large->footprint / FOOTPRINT_PER_TRADED_GUEST_BYTE;
  bytes = MIN(bytes, saturating_sub(most, large->guest_allowance));
  if (bytes) large->guest_allowance += release_longest(backing, medium, bytes);
}

block_t *trade(backing_t *backing, const request_t *request) {
  const free_list_t *sibling = request->list->sibling;
  if (!sibling || !sibling->arena->footprint || sibling->arena->unsplit) return NULL;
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
