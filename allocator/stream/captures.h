/* Captures, and the references that their graphs have to pools.
 *
 * A caller declares a capture with a route, or weir finds one on a stream that it is given. Either
 * way, weir asks the driver to say when the graph is gone, through a watcher. For an undeclared
 * capture the watcher is the reference. For a declared one it stands in for a wait for the device,
 * where there can be none. */
#ifndef ALLOCATOR_STREAM_CAPTURES_H
#define ALLOCATOR_STREAM_CAPTURES_H

#include "allocator/stream/stream.h"

/* The pool starts zeroed. */
void graphs_init(graph_refs_t *graphs, streams_t *streams, weir_pool *pool, uint64_t pool_id);

/* Stops watching the pool's graphs. */
void graphs_destroy(graph_refs_t *graphs);

/* Opens the capture whose route has just been added, with a reference. */
void graphs_declare(graph_refs_t *graphs);

/* Drops this many declared references. */
void graphs_release(graph_refs_t *graphs, size_t count);

/* Notes in the trace that the pool has its first reference, or has lost its last. */
void graphs_trace(const graph_refs_t *graphs, bool referenced);

/* The pool to which the stream's capture has a reference, among those that `graphs` allows: that
 * one or, if it is null, the capture's own. Null if there is none. */
weir_pool *capture_find_pool(streams_t *streams, const stream_ref_t *ref,
                             const graph_refs_t *graphs);

/* Gives the stream's capture a reference to a pool, which is the capture's own if `is_own`. */
weir_status capture_watch(const stream_ref_t *ref, graph_refs_t *graphs, bool is_own);

/* Notes whether an attached stream is in a capture. */
void capture_set_detected(stream_t *stream, bool capturing);

/* Learns from a look at one of the device's streams which captures are over. */
void captures_note(streams_t *streams, void *handle, const weir_stream_traits *traits);

/* Looks whether undeclared captures have ended, and drops the references of graphs that are gone.
 */
void captures_refresh(streams_t *streams);

/* A capture is about to begin on `home`, perhaps on a stream that another thread last passed. */
void captures_doubt_streams(streams_t *keeper, const streams_t *home);

#endif
