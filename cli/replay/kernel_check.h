/* The check of a replay on a real device. A kernel writes each block when it is allocated. At its
 * free, each stream that uses it checks it, often after a pause, so a block that was handed out too
 * soon has been overwritten by then. The host waits only at the end. */
#ifndef CLI_REPLAY_KERNEL_CHECK_H
#define CLI_REPLAY_KERNEL_CHECK_H

#include "cli/kernels/kernels.h"
#include "cli/replay/target.h"

/* Every `every`th of some blocks has its check paused. */
typedef struct pause_plan {
  size_t every, seen;
} pause_plan;

typedef struct kernel_check {
  target *on;
  kernels *kernels[TRACE_MAX_DEVICES]; /* null for host memory */
  void *relays[TRACE_MAX_DEVICES];     /* streams that check on behalf of other devices' */
  struct written_block *blocks;        /* by slot */
  size_t slot_count;
  uint32_t writes;
  pause_plan shared, unshared;
  unsigned pause_microseconds;
  uint64_t checked_words;
} kernel_check;

/* Call kernel_check_close whether or not it works. */
weir_status kernel_check_open(kernel_check *check, target *on, const trace *recording);
void kernel_check_close(kernel_check *check);

weir_status kernel_check_alloc(kernel_check *check, const trace_event *event, void *block);

/* For a stream's first use of a block. */
weir_status kernel_check_use(kernel_check *check, const trace_event *event);

/* Before a free: for each other stream that uses the block, and then for the free itself. */
weir_status kernel_check_last_use(kernel_check *check, uint32_t slot, uint16_t stream);
weir_status kernel_check_free(kernel_check *check, uint32_t slot);

/* Checks the blocks that are still live, and waits for all work. */
weir_status kernel_check_finish(kernel_check *check, uint64_t *bad_words);

#endif
