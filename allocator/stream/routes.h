/* The rules that send requests to private pools, and the captures that callers declare with them.
 */
#ifndef ALLOCATOR_STREAM_ROUTES_H
#define ALLOCATOR_STREAM_ROUTES_H

#include "allocator/stream/stream.h"
#include "allocator/sync/in_flight.h"

typedef struct route {
  struct route *next;   /* older */
  graph_refs_t *graphs; /* of its pool */
  weir_route rule;
  bool is_capture, ended;
  uint64_t capture;         /* the driver's id, once known */
  uint64_t watched_capture; /* the last that got a watcher (see captures.h) */
  bool has_stream_id;
  uint64_t stream_id; /* asked before the capture began, since it cannot be afterwards */
  bool thread_bound;
  pthread_t thread;
  in_flight_t matching;
} route_t;

weir_status route_add(graph_refs_t *graphs, const weir_route *rule, bool is_capture);

/* Ends the pool's newest route that has `token` or, if that is null, that is of this kind. Lets go
 * of the lock while threads are inside its predicate. */
weir_status route_end(graph_refs_t *graphs, bool is_capture, const void *token);

/* The pool that the newest matching route names, or null. Lets go of the lock around predicates. */
weir_pool *routes_find_pool(streams_t *streams, void *handle, const stream_ref_t *ref);

/* The route that declared the stream's capture for this pool or, if `graphs` is null, for any. */
route_t *routes_find_capture(streams_t *streams, const stream_ref_t *ref,
                             const graph_refs_t *graphs);

/* The id of a stream whose capture was declared, by which graphs share what it has freed. */
bool routes_stream_id(const streams_t *streams, const void *handle, uint64_t *out);

/* How many of the pool's routes are captures or, unless `captures_only`, are of any kind. */
size_t routes_count(const graph_refs_t *graphs, bool captures_only);

void routes_after_fork(streams_t *streams);
void routes_destroy(streams_t *streams);

#endif
