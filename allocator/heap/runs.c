#include "allocator/heap/runs.h"

#include "allocator/heap/free_list.h"
#include "allocator/heap/segment.h"

/* Steps through the runs' first blocks, from null to null. A lone block that is shorter than any
 * large request is not worth a look. */
static block_t *next_start(const request_t *request, const block_t *previous) {
  const free_list_t *shared = &request->arena->shared;
  const free_list_t *list = previous ? previous->list : request->list;
  for (block_t *block = previous ? free_list_next(previous) : free_list_first(list, 0);;
       block = free_list_next(block)) {
    if (!block && list != shared) block = free_list_first(list = shared, 0);
    if (!block) return NULL;
    if (block->flags & BLOCK_PLAIN || request_may_use(request, block->left)) continue;
    if (block_size(block) >= LARGEST_SMALL_BLOCK || request_may_use(request, block->right)) {
      return block;
    }
  }
}

/* False if the run lies in the midst of one chunk. */
static bool measure(const request_t *request, run_t *run) {
  const block_t *last = run->first;
  while (request_may_use(request, last->right)) last = last->right;
  uintptr_t start = run->first->address, end = block_end(last);
  chunk_t *const *chunks = request->arena->heap->chunks.items;
  size_t index = chunk_index(request->arena->heap, start);
  uintptr_t edge = chunks[index]->address;
  if (edge < start) edge += chunks[index++]->size;
  if (edge > end) return false;
  *run = (run_t){.first = run->first, .index = index, .head = edge - start};
  for (; edge < end && edge + chunks[index]->size <= end; edge += chunks[index++]->size)
    run->count++;
  run->tail = end - edge;
  run->whole = end - start - run->head - run->tail;
  return true;
}

bool run_next(const request_t *request, run_t *run) {
  while ((run->first = next_start(request, run->first))) {
    if (measure(request, run)) return true;
  }
  return false;
}

/* ---- Choosing ---- */

typedef ARRAY_OF(run_t) runs_t;

static int by_falling_size(const void *left, const void *right) {
  const run_t *a = left, *b = right;
  if (a->whole != b->whole) return a->whole > b->whole ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

/* Appends as many of a run's chunks as are needed, and marks it as used. */
static bool use_run(const request_t *request, chunk_choice_t *choice, run_t *run, bool with_head,
                    bool with_tail) {
  chunk_t *const *chunks = request->arena->heap->chunks.items;
  run->first = NULL;
  if (with_head && run->head) {
    if (!ARRAY_APPEND(choice->chunks, chunks[run->index - 1])) return false;
    choice->free_bytes += run->head;
  }
  size_t count = run->count + (with_tail && run->tail);
  for (size_t i = 0; i < count && choice->free_bytes < request->padded_size; i++) {
    if (!ARRAY_APPEND(choice->chunks, chunks[run->index + i])) return false;
    choice->free_bytes += i < run->count ? chunks[run->index + i]->size : run->tail;
  }
  return true;
}

/* The smallest unused run that would complete the block. */
static run_t *find_ending(const runs_t *runs, size_t needed) {
  run_t *best = NULL;
  for (run_t *run = runs->items; run < runs->items + runs->count; run++) {
    if (!run->first || run->whole + run->tail < needed) continue;
    if (!best || run->whole + run->tail < best->whole + best->tail) best = run;
  }
  return best;
}

/* A block can use up only one head and one tail, which are otherwise waste, so it starts with the
 * longest head and keeps the longest tail for last. */
static bool choose(const request_t *request, chunk_choice_t *choice, const runs_t *runs) {
  run_t *begin = runs->items, *end = begin + runs->count, *opening = begin, *closing = NULL;
  for (run_t *run = begin; run < end; run++) {
    if (run->head > opening->head) opening = run;
  }
  if (!use_run(request, choice, opening, true, false)) return false;
  for (run_t *run = begin; run < end; run++) {
    if (run->first && (!closing || run->tail > closing->tail)) closing = run;
  }
  for (run_t *run = begin; choice->free_bytes < request->padded_size; run++) {
    run_t *ending = find_ending(runs, request->padded_size - choice->free_bytes);
    while (run < end && (!run->first || run == closing)) run++;
    if (ending) return use_run(request, choice, ending, false, true);
    if (run == end || !run->whole)
      return !closing || use_run(request, choice, closing, false, true);
    if (!use_run(request, choice, run, false, false)) return false;
  }
  return true;
}

bool runs_choose(const request_t *request, chunk_choice_t *choice) {
  runs_t runs = {0};
  bool has_memory = true;
  for (run_t run = {0}; has_memory && run_next(request, &run);)
    has_memory = ARRAY_APPEND(runs, run);
  if (has_memory && runs.count) {
    qsort(runs.items, runs.count, sizeof(run_t), by_falling_size);
    has_memory = choose(request, choice, &runs);
  }
  free(runs.items);
  return has_memory;
}
