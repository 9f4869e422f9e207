/* The account that a failed request gives. */
#ifndef ALLOCATOR_POLICY_OOM_H
#define ALLOCATOR_POLICY_OOM_H

#include "allocator/backing/backing.h"
#include "allocator/heap/fit.h"

/* Counts the failure, sets the thread's message and returns WEIR_ERROR_OUT_OF_MEMORY. The device's
 * lock is held, and let go to ask the driver. */
weir_status oom_fail(backing_t *backing, const request_t *request);

#endif
