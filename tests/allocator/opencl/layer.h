/* An OpenCL layer that makes the driver below it misbehave on request, and counts what it sees. */
#ifndef WEIR_TESTS_ALLOCATOR_OPENCL_LAYER_H
#define WEIR_TESTS_ALLOCATOR_OPENCL_LAYER_H

#include <stdbool.h>
#include <stddef.h>

/* Exported as `layer`. Set it only while no other thread is in OpenCL. */
typedef struct layer_controls {
  size_t largest_allocation; /* in place of the driver's, unless 0 */
  bool hide_svm;
  bool events_lie;       /* every event says that it is complete */
  bool barriers_ignored; /* except those that wait for a user event */
  bool work_fails;       /* every event says that it ended in an error */
  int fail_in, failure;  /* the call that counts this down to 0 gives that code */
  long references;       /* to contexts, queues, memory and events, less those given up */
  long contexts_created, main_thread_waits;
} layer_controls;

#endif
