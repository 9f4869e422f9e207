/* The callbacks of weir/sharing.h. */
#ifndef ALLOCATOR_BACKING_CALLBACKS_H
#define ALLOCATOR_BACKING_CALLBACKS_H

#include "allocator/backing/backing.h"
#include "weir/sharing.h"

weir_status callbacks_add(backing_t *backing, const weir_callbacks *callbacks);

/* With the lock alone, as it waits for pressure callbacks that may need the mutex. */
weir_status callbacks_remove(backing_t *backing, const void *user);

/* With the mutex alone: a chunk has become usable at `address`, or is about to stop being so. */
void callbacks_announce(const backing_t *backing, const chunk_t *chunk, uintptr_t address,
                        bool mapped);

/* With the lock alone: asks for memory until a callback says that it freed some. */
bool callbacks_ask_for_memory(backing_t *backing, size_t bytes);

/* For these two no other thread is about. */
void callbacks_after_fork(backing_t *backing);
void callbacks_destroy(backing_t *backing);

#endif
