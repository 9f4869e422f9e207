/* What fork and exit do to every allocator in the process. */
#ifndef ALLOCATOR_PROCESS_H
#define ALLOCATOR_PROCESS_H

#include "allocator/state.h"

void process_add(weir_allocator *allocator);
void process_remove(weir_allocator *allocator);

/* A driver has just been loaded, and has registered its own exit handlers. */
void process_watch_exit(void);

/* Fails once exit has begun, for any back end but the host's. */
weir_status process_check_running(const family *kind);

weir_status process_forked_error(const char *label);

/* Also for a child, in which the thread that held it may be gone. */
void backing_mutex_init(weir_device *device);

#endif
