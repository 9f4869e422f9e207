/* Learning that a stream's work is finished, and the gate that every such call goes through.
 *
 * A freed block is stamped with its device's epoch. Recording a fence or finding a stream idle ends
 * the epoch, so one comparison later tells whether the stream is past the block. Nothing here fails
 * outright: where the driver will not help, the work counts as unfinished. The device's lock is
 * held throughout. */
#ifndef ALLOCATOR_FENCE_H
#define ALLOCATOR_FENCE_H

#include "allocator/state.h"

/* While the gate is shut a capture is open: weir records only on the caller's own stream, waits for
 * nothing and unmaps nothing. */
static inline bool gate_is_open(const weir_device *device) {
  return !atomic_load(&device->declared_captures) && !atomic_load(&device->detected_captures);
}

/* From what is known already. */
static inline bool stream_is_past(const stream *user, uint64_t stamp) {
  if (user->mode == STREAM_GRAPH) return !pool_is_held(user->graph_pool);
  return user->finished >= MIN(stamp, user->horizon);
}

/* Whether work that `taker` queues now runs after `user`'s use of blocks with this stamp. */
static inline bool stream_is_behind(const stream *taker, const stream *user, uint64_t stamp) {
  return taker && (taker == user || (user->waiter == taker->serial &&
                                     user->waiter_is_past >= MIN(stamp, user->horizon)));
}

/* Lets the driver be asked about each stream once more. */
static inline void fence_next_round(weir_device *device) { device->poll_round++; }

/* Asks the driver, once a round. If the stream is not past `stamp` yet, sees to it that a fence
 * will tell when it is. */
bool stream_settle(weir_device *device, stream *user, uint64_t stamp);

/* Fences the work queued so far, if the handle may be used. The caller is freeing a block that the
 * stream uses, which vouches for a borrowed handle. */
void stream_fence(weir_device *device, stream *user);

/* Fences the stream for the last time. The caller has passed its handle. */
void stream_fence_last(weir_device *device, stream *user);

/* Whether stream_order could make `taker` wait for this stamp. */
bool stream_can_order(const stream *taker, const stream *user, uint64_t stamp);

/* Makes `taker`, the caller's stream, wait for `user` to be past `stamp`. */
weir_status stream_order(stream *taker, stream *user, uint64_t stamp);

/* Whether stream_finish could wait for this stamp. */
bool stream_can_finish(const stream *user, uint64_t stamp);

/* Waits on the host, with the lock let go, until the stream is past `stamp`. */
weir_status stream_finish(weir_device *device, stream *user, uint64_t stamp);

/* Keeps a stream's events for other streams. */
void stream_drop_fences(weir_device *device, stream *user);

void fence_destroy_spares(weir_device *device);

#endif
