/* Segments that come from a pool's own segment_alloc.
 *
 * That and segment_free run without the mapping mutex. They may wait for a lock of their own, such
 * as Python's, whose holder is waiting for the mutex. */
#ifndef ALLOCATOR_BACKING_SOURCE_H
#define ALLOCATOR_BACKING_SOURCE_H

#include "allocator/backing/backing.h"
#include "allocator/heap/fit.h"

/* The record of such a segment, which may outlive its pool. */
typedef struct source_segment {
  chunk_t chunk;
  void (*free)(void *user, void *pointer, size_t size);
  void *user;
  bool concurrent;
  struct source_segment *next;
} source_segment_t;

static inline bool arena_has_source(const arena_t *arena) {
  return arena->pool->options.segment_alloc != NULL;
}

/* Lets go of both the mutex and the lock meanwhile. */
weir_status source_take(backing_t *backing, const request_t *request, size_t size, void **out);

/* Takes over a chunk that is in no books any more, and is the start of a source_segment_t. */
void source_queue(backing_t *backing, chunk_t *chunk);

/* Not during a capture, which a free could invalidate. */
static inline bool sources_are_owed(const backing_t *backing) {
  return backing->outgoing && !capture_is_open(&backing->cache->streams);
}

/* Frees what is owed. Only the lock is held, and it is let go meanwhile. */
void sources_hand_back(backing_t *backing);

/* Likewise waits while other threads are doing that. False if it has lost patience, as it must if
 * their segment_free is waiting for this thread. */
bool sources_await_others(backing_t *backing);

#endif
