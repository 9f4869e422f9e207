/* The work that the recorded program would have queued, played on the simulator. A recording has
 * no kernels, so a block counts as in use on each of its streams right up to its free. */
#ifndef CLI_WORKLOAD_H
#define CLI_WORKLOAD_H

#include "cli/target.h"
#include "stats/array.h"

typedef struct workload {
  const target *on;
  /* Each slot has a list of other streams. A link is an index into `uses` plus one, or 0. */
  uint32_t *first_use;
  ARRAY_OF(struct stream_use) uses;
  uint32_t first_spare;
} workload;

/* Each gives false if host memory ran out. */
bool workload_init(workload *work, const target *on, size_t slot_count);
/* Call it after an alloc, and before a use or a free. */
bool workload_play(workload *work, const trace_event *event, const void *pointer);

void workload_destroy(workload *work);

#endif
