/* Learning that a stream's work is finished, and waiting for it. Nothing here fails outright: where
 * the driver will not help, the work counts as unfinished. */
#ifndef ALLOCATOR_STREAM_EVENTS_H
#define ALLOCATOR_STREAM_EVENTS_H

#include "allocator/stream/stream.h"

/* Whether its use of blocks that were freed up to `epoch` is over, from what is known already. */
static inline bool stream_has_finished(const stream_t *stream, uint64_t epoch) {
  if (stream->mode == STREAM_GRAPH) return !graphs_may_replay(stream->graphs);
  if (stream->mode == STREAM_IMPORTERS) return !stream->opens;
  return stream->finished_epoch >= MIN(epoch, stream->last_use_epoch);
}

/* Whether work that `taker` queues now runs after that use. Null is ordered after nothing. */
static inline bool stream_is_ordered_after(const stream_t *taker, const stream_t *stream,
                                           uint64_t epoch) {
  return taker &&
         (taker == stream || (stream->waiter == taker->serial &&
                              stream->awaited_epoch >= MIN(epoch, stream->last_use_epoch)));
}

/* Lets the driver be asked about each stream once more. */
static inline void streams_next_round(streams_t *streams) { streams->poll_round++; }

/* As stream_has_finished, but asks the driver, once a round. If the answer is no, it sees to it
 * that an event will tell when it becomes yes. */
bool stream_poll(stream_t *stream, uint64_t epoch);

/* Covers the work queued so far with an event, if the handle may be used. The caller is allocating
 * or freeing a block that the stream uses, which shows that a borrowed handle is alive. A detached
 * stream gets no event, so only a wait for its device covers that work. */
void stream_record_event(stream_t *stream);

/* Records its last event and retires it. The caller has passed its handle. */
void stream_retire(stream_t *stream);

/* Whether an event covers its use up to `epoch`. */
bool stream_has_event_for(const stream_t *stream, uint64_t epoch);

/* ---- Waiting ---- */

bool stream_can_wait_on_device(const stream_t *taker, const stream_t *stream, uint64_t epoch);

/* Orders `taker`, the caller's stream, after the other's use up to `epoch`. */
weir_status stream_wait_on_device(stream_t *taker, stream_t *stream, uint64_t epoch);

bool stream_can_wait_on_host(const stream_t *stream, uint64_t epoch);

/* Lets go of the lock while it waits. Another thread may get in the way, so poll afterwards. */
weir_status stream_wait_on_host(stream_t *stream, uint64_t epoch);

/* Lets go of the lock, and waits for all work on the device, that of streams weir has never seen
 * included. No capture may be open. */
weir_status streams_wait_for_device(streams_t *streams);

/* ---- Tearing down ---- */

/* Keeps a stream's events for other streams. */
void stream_drop_events(stream_t *stream);

void streams_destroy_spare_events(streams_t *streams);

#endif
