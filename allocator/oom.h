/* The account that a failed request gives. The device's lock is held. */
#ifndef ALLOCATOR_OOM_H
#define ALLOCATOR_OOM_H

#include "allocator/request.h"

/* Counts the failure, sets the thread's message and returns WEIR_ERROR_OUT_OF_MEMORY. */
weir_status oom_explain(const request *wanted);

#endif
