#include "allocator/heap/fit.h"

#include "allocator/heap/free_list.h"

static bool fits(const request_t *request, const block_t *first, const block_t *last) {
  return round_up(first->address, request->alignment) + request->size <= block_end(last);
}

static block_t *smaller(block_t *own, block_t *shared) {
  return !own || (shared && shared->units < own->units) ? shared : own;
}

static block_t *find_in_bins(const request_t *request) {
  uint32_t units = units_of(request->padded_size);
  return smaller(bins_find(&request->list->bins, units),
                 bins_find(&request->arena->shared.bins, units));
}

/* Looks at every block that may be long enough, since a short one can start at the right place. */
static block_t *scan(const request_t *request, const free_list_t *list) {
  block_t *block = free_list_first(list, request->size);
  while (block && !fits(request, block, block)) block = free_list_next(block);
  return block;
}

/* Lists do not merge with each other, so free memory may lie in a run of blocks. Gives the first
 * block of the shortest run that fits. */
static block_t *find_run(const request_t *request) {
  block_t *best = NULL;
  size_t best_size = SIZE_MAX;
  for (block_t *shared = free_list_first(&request->arena->shared, 0); shared;
       shared = free_list_next(shared)) {
    block_t *first = request_may_use(request, shared->left) ? shared->left : shared, *last = shared;
    if (request_may_use(request, first->left)) continue;
    while (request_may_use(request, last->right)) last = last->right;
    size_t size = block_end(last) - first->address;
    if (!fits(request, first, last) || size >= best_size) continue;
    best = first;
    best_size = size;
  }
  return best;
}

block_t *fit_claim(const request_t *request) {
  block_t *first = find_in_bins(request);
  if (!first) first = smaller(scan(request, request->list), scan(request, &request->arena->shared));
  if (!first) first = find_run(request);
  if (!first) return NULL;
  uintptr_t start = round_up(first->address, request->alignment);
  uintptr_t end = request->arena->unsplit ? block_end(first) : start + request->size;
  return free_list_claim(first, start, end);
}
