/* The work that the recorded program would have queued, played on the simulator or by kernels. A
 * recording has no kernels, so a block counts as in use on each of its streams right up to its
 * free. */
#ifndef CLI_REPLAY_WORKLOAD_H
#define CLI_REPLAY_WORKLOAD_H

#include "allocator/base/array.h"
#include "cli/replay/kernel_check.h"

typedef struct workload {
  const target *on;
  kernel_check kernels; /* if the target runs them */
  /* Each slot has a list of other streams. A link is an index into `uses` plus one, or 0. */
  uint32_t *first_use;
  ARRAY_OF(struct stream_use) uses;
  uint32_t first_spare;
} workload;

/* Call workload_destroy whether or not it works. */
weir_status workload_init(workload *work, target *on, const trace *recording);

/* Call it after an alloc, and before a use or a free. */
weir_status workload_play(workload *work, const trace_event *event, void *pointer);

void workload_destroy(workload *work);

#endif
