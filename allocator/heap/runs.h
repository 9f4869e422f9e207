/* Runs of free memory, measured against the chunks behind them, and the choice of runs that
 * together make one long block. */
#ifndef ALLOCATOR_HEAP_RUNS_H
#define ALLOCATOR_HEAP_RUNS_H

#include "allocator/heap/fit.h"

/* Adjacent blocks that a request may use. Only where it meets a chunk's edge can a run be joined to
 * another: its head can start a stitched block, and its tail can end one. */
typedef struct run {
  block_t *first;
  size_t index, count;      /* of the chunks that lie wholly inside */
  size_t head, whole, tail; /* bytes before, in and after those */
} run_t;

/* Steps a run that starts zeroed through those that meet an edge. False after the last. */
bool run_next(const request_t *request, run_t *run);

typedef struct chunk_choice {
  ARRAY_OF(chunk_t *) chunks;
  size_t free_bytes; /* that would lie in a row if they were mapped side by side */
} chunk_choice_t;

/* Picks chunks for the request; their free bytes may be too few. The choice starts zeroed, and the
 * caller frees its chunks' array. False if there is no host memory. */
bool runs_choose(const request_t *request, chunk_choice_t *choice);

#endif
