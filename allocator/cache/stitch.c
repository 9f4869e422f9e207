#include "allocator/cache/stitch.h"

#include "allocator/cache/observe.h"
#include "allocator/cache/pool.h"
#include "allocator/heap/free_list.h"
#include "allocator/heap/runs.h"
#include "allocator/heap/segment.h"

bool stitch_is_allowed(const request_t *request) {
  const arena_t *arena = request->arena;
  const weir_pool *pool = arena->pool;
  return arena_kind(arena) == KIND_LARGE && arena->address_space &&
         pool->cache->settings.moves != WEIR_MOVES_NEVER && !pool->options.fixed &&
         !arena->heap->geometry.demand_paged && !pool_is_frozen(pool);
}

/* ---- Finding an alias that is mapped already ---- */

static chunk_t *mark(const cache_t *cache, size_t index) {
  chunk_t *chunk = cache->heap.chunks.items[index];
  if (chunk->scan != cache->scans) chunk->free_head = chunk->free_tail = 0;
  chunk->scan = cache->scans;
  return chunk;
}

/* Notes on each chunk how much of it the request may use. Returns the sum. */
static size_t scan(const request_t *request) {
  cache_t *cache = arena_cache(request->arena);
  size_t total = 0;
  cache->scans++;
  for (run_t run = {0}; run_next(request, &run);) {
    total += run.head + run.whole + run.tail;
    if (run.head) {
      chunk_t *chunk = mark(cache, run.index - 1);
      chunk->free_tail = run.head;
      chunk->near_tail = run.first;
    }
    for (size_t i = 0; i < run.count + (run.tail != 0); i++) {
      chunk_t *chunk = mark(cache, run.index + i);
      chunk->free_head = i < run.count ? chunk->size : run.tail;
      chunk->near_head = run.first;
      if (i < run.count) chunk->free_tail = chunk->size, chunk->near_tail = run.first;
    }
  }
  return total;
}

/* The offset in the alias of `size` free bytes in a row, or SIZE_MAX. */
static size_t find_room(const cache_t *cache, alias_t *alias, size_t size) {
  size_t start = 0;
  for (const alias_slot_t *slot = alias->slots; slot < alias_slots_end(alias); slot++) {
    const chunk_t *chunk = slot->chunk;
    bool scanned = chunk->scan == cache->scans;
    size_t head = scanned ? chunk->free_head : 0, tail = scanned ? chunk->free_tail : 0;
    if (slot->offset + head >= start + size) {
      /* An alias may end with the chunk that it begins with, and no byte can serve twice. */
      bool twice = slot > alias->slots && chunk == alias->slots->chunk;
      return twice && size > slot->offset ? SIZE_MAX : start;
    }
    if (head < chunk->size) start = slot->offset + chunk->size - tail;
  }
  return SIZE_MAX;
}

static bool are_neighbours(const chunk_t *left, const chunk_t *right) {
  return left->segment == right->segment && chunk_end(left) == right->address;
}

/* Sets aside the bytes behind [start, end) of the alias, one part for each stretch. */
static block_t *claim_parts(cache_t *cache, alias_t *alias, size_t start, size_t end) {
  block_t *parts = NULL, **link = &parts;
  const alias_slot_t *slot = alias->slots;
  while (slot + 1 < alias_slots_end(alias) && slot[1].offset <= start) slot++;
  for (size_t at = start; at < end; slot++) {
    const chunk_t *chunk = slot->chunk;
    uintptr_t from = chunk->address + (at - slot->offset);
    block_t *near = at - slot->offset < chunk->free_head ? chunk->near_head : chunk->near_tail;
    if (chunk->scan != cache->scans) near = block_at(&cache->heap, from);
    while (slot->offset + slot->chunk->size < end && are_neighbours(slot->chunk, slot[1].chunk)) {
      slot++;
    }
    size_t length = MIN(end, slot->offset + slot->chunk->size) - at;
    block_t *part = *link = free_list_claim(near, from, from + length);
    part->state = BLOCK_PART;
    part->list = &chunk->arena->shared;
    part->next = NULL;
    link = &part->next;
    at += length;
  }
  return parts;
}

/* To the history, the memory moves. */
static void observe_move(const block_t *block, bool to_alias) {
  const weir_pool *pool = block_pool(block);
  if (!cache_is_observed(pool->cache)) return;
  if (!to_alias) observe_range(pool, WEIR_EVENT_SEGMENT_UNMAP, block->address, block_size(block));
  for (const block_t *part = block->parts; part; part = part->next) {
    observe_range(pool, to_alias ? WEIR_EVENT_SEGMENT_UNMAP : WEIR_EVENT_SEGMENT_MAP, part->address,
                  block_size(part));
  }
  if (to_alias) observe_range(pool, WEIR_EVENT_SEGMENT_MAP, block->address, block_size(block));
}

static block_t *occupy(free_list_t *list, alias_t *alias, uintptr_t address, size_t size) {
  assert(!alias->block && !alias->doomed);
  cache_t *cache = arena_cache(list->arena);
  if (!block_table_reserve(&cache->heap.blocks, 2 * alias->count + 1)) return NULL;
  size_t start = address - alias->address;
  block_t *block = alias->block = block_table_take(&cache->heap.blocks);
  *block = (block_t){.address = address,
                     .units = units_of(size),
                     .state = BLOCK_CLAIMED,
                     .flags = BLOCK_STITCHED | BLOCK_SLOW_FREE,
                     .parts = claim_parts(cache, alias, start, start + size),
                     .alias = alias,
                     .list = list};
  alias->last_used = cache->scans;
  observe_move(block, true);
  return block;
}

block_t *stitch_claim(const request_t *request) {
  if (!stitch_is_allowed(request)) return NULL;
  const weir_pool *pool = request->arena->pool;
  bool scanned = false;
  for (alias_t *alias = pool->aliases; alias; alias = alias->next) {
    if (!alias->usable || alias->block || alias->size < request->padded_size) continue;
    if (!scanned && scan(request) < request->padded_size) return NULL;
    scanned = true;
    size_t offset = find_room(pool->cache, alias, request->padded_size);
    if (offset == SIZE_MAX) continue;
    uintptr_t address = round_up(alias->address + offset, request->alignment);
    return occupy(request->list, alias, address, request->size);
  }
  return NULL;
}

block_t *stitch_claim_at(free_list_t *list, alias_t *alias, uintptr_t address, size_t size) {
  arena_cache(list->arena)->scans++; /* what the last one found is out of date */
  return occupy(list, alias, address, size);
}

void stitch_undo(free_list_t *list, block_t *block, uint64_t epoch) {
  cache_t *cache = arena_cache(list->arena);
  observe_move(block, false);
  for (block_t *part = block->parts, *next; part; part = next) {
    next = part->next;
    free_list_put(list, part, epoch);
  }
  block->alias->block = NULL;
  block->alias->free_epoch = cache->streams.epoch;
  block_table_give(&cache->heap.blocks, block);
}

/* ---- Looking up ---- */

block_t *stitch_block_of(const block_t *part) {
  for (const alias_t *alias = block_pool(part)->aliases;; alias = alias->next) {
    for (const block_t *own = alias->block ? alias->block->parts : NULL; own; own = own->next) {
      if (own == part) return alias->block;
    }
  }
}

alias_t *alias_at(const weir_pool *pool, uintptr_t address) {
  alias_t *alias = pool->aliases;
  while (alias && address - alias->address >= alias->size) alias = alias->next;
  return alias;
}

block_t *cache_block_at(const cache_t *cache, uintptr_t address) {
  static block_t vacancy = {.state = BLOCK_FREE};
  block_t *block = *block_table_find(&cache->heap.blocks, address);
  if (!block) block = block_at(&cache->heap, address);
  for (const weir_pool *pool = &cache->default_pool; pool && !block; pool = pool->next) {
    const alias_t *alias = alias_at(pool, address);
    if (!alias) continue;
    bool occupied = alias->block && address - alias->block->address < block_size(alias->block);
    block = occupied ? alias->block : &vacancy;
  }
  return block;
}
