#include "allocator/heap/fit.h"

#include "allocator/heap/free_list.h"
#include "allocator/heap/segment.h"

/* Guests always have this share of the large arena, so at worst they pin about 3% of it. */
enum { FOOTPRINT_PER_GUEST_BYTE = 32 };

static size_t looks_for(const request_t *request) {
  return request->exhaustive ? SIZE_MAX : SEARCH_LOOKS;
}

static bool fits(const request_t *request, const block_t *first, const block_t *last) {
  return round_up(first->address, request->alignment) + request->size <= block_end(last);
}

static block_t *smaller(block_t *own, block_t *shared) {
  return !own || (shared && shared->units < own->units) ? shared : own;
}

WARM block_t *find_in_bins(const free_list_t *list, size_t size) {
  return smaller(bins_find(&list->bins, units_of(size)),
                 bins_find(&list->arena->shared.bins, units_of(size)));
}

/* Looks further than the bins do, and at short blocks that may start at the right place. */
static block_t *scan(const request_t *request, const free_list_t *list) {
  size_t looks = looks_for(request);
  for (block_t *block = free_list_first(list, request->size); block && looks--;
       block = free_list_next(block)) {
    if (fits(request, block, block)) return block;
  }
  return NULL;
}

typedef struct best_run {
  block_t *first;
  size_t size;
} best_run_t;

/* Lists do not merge with each other, so free memory may lie in a run of blocks. */
static void consider_run(const request_t *request, block_t *block, best_run_t *best) {
  block_t *first = block, *last = block;
  while (request_may_use(request, first->left) && block_end(last) - first->address < best->size) {
    first = first->left;
  }
  while (request_may_use(request, last->right) && block_end(last) - first->address < best->size) {
    last = last->right;
  }
  size_t size = block_end(last) - first->address;
  if (fits(request, first, last) && size < best->size) *best = (best_run_t){first, size};
}

static void find_run(const request_t *request, const free_list_t *list, best_run_t *best) {
  size_t looks = looks_for(request);
  for (block_t *block = bins_last(&list->bins); block && looks--;
       block = bins_previous(&list->bins, block)) {
    consider_run(request, block, best);
  }
}

static block_t *claim(free_list_t *list, block_t *near, uintptr_t start, uintptr_t end) {
  block_t *block = free_list_claim(near, start, end);
  block->list = list;
  return block;
}

static block_t *claim_in(const request_t *request, free_list_t *list) {
  const free_list_t *shared = &list->arena->shared;
  best_run_t best = {find_in_bins(list, request->padded_size), SIZE_MAX};
  if (!best.first) best.first = smaller(scan(request, list), scan(request, shared));
  if (!best.first && !bins_are_empty(&shared->bins) && !bins_are_empty(&list->bins)) {
    find_run(request, list, &best);
    find_run(request, shared, &best);
  }
  if (!best.first && request->grown_at && list == request->list) {
    block_t *grown = block_at(list->arena->heap, request->grown_at);
    if (grown && request_may_use(request, grown) && grown->list->arena == list->arena) {
      consider_run(request, grown, &best);
    }
  }
  if (!best.first) return NULL;
  uintptr_t start = round_up(best.first->address, request->alignment);
  uintptr_t end = list->arena->unsplit ? block_end(best.first) : start + request->size;
  return claim(list, best.first, start, end);
}

block_t *fit_claim(const request_t *request) { return claim_in(request, request->list); }

/* Large blocks are cut from the start of a free block and guests from its end, so that guests lie
 * together. They leave what is over from the latest growth, unless the device is full: it is in
 * the last chunk of a large block, all of which one guest would pin. */
block_t *fit_claim_as_guest(const request_t *request) {
  free_list_t *list = request->list->sibling;
  block_t *host = find_in_bins(list, request->padded_size);
  if (host && host->right->state == BLOCK_UNMAPPED && block_size(host) < LARGEST_MEDIUM_BLOCK &&
      !request->exhaustive) {
    host = find_in_bins(list, MAX(request->padded_size, LARGEST_MEDIUM_BLOCK));
  }
  if (!host) return NULL;
  uintptr_t start = round_down(block_end(host) - request->size, request->alignment);
  return claim(list, host, start, start + request->size);
}

block_t *fit_claim_in_sibling(const request_t *request) {
  free_list_t *list = request->list->sibling;
  if (!list || !list->arena->footprint || list->arena->unsplit) return NULL;
  const arena_t *arena = list->arena;
  if (arena->size_class == CLASS_MEDIUM) return claim_in(request, list);
  size_t allowance = arena->guest_allowance + arena->footprint / FOOTPRINT_PER_GUEST_BYTE;
  bool is_welcome = !arena_trades_chunks(arena) || arena->guest_bytes + request->size <= allowance;
  return is_welcome ? fit_claim_as_guest(request) : NULL;
}
