#include "allocator/backing/source.h"

#include <time.h>

enum { PATIENCE_MS = 10000 };

static _Thread_local unsigned hand_backs_on_thread;

/* ---- With the lock let go ---- */

/* Says whether it took the mutex. It is refused to a source that has led to another's call. */
static bool take_turn(backing_t *backing, bool concurrent) {
  return !concurrent && mutex_acquire(&backing->source_mutex);
}

static weir_status ask(backing_t *backing, const weir_pool_options *options, size_t size,
                       void *stream, void **out) {
  bool has_mutex = take_turn(backing, options->concurrent_source);
  (void)error_take_status();
  *out = options->segment_alloc(options->user, size, stream);
  if (has_mutex) mutex_release(&backing->source_mutex);
  if (*out) return WEIR_OK;
  weir_status status = error_take_status();
  return status ? status : FAIL(WEIR_ERROR_OUT_OF_MEMORY, "the pool's segment_alloc gave null");
}

static void hand_back(backing_t *backing, const source_segment_t *segment) {
  if (driver_ready(backing->driver)) return;
  bool has_mutex = take_turn(backing, segment->concurrent);
  segment->free(segment->user, as_pointer(segment->chunk.handle), segment->chunk.footprint);
  if (has_mutex) mutex_release(&backing->source_mutex);
}

/* ---- With the lock ---- */

weir_status source_take(backing_t *backing, const request_t *request, size_t size, void **out) {
  assert(backing_is_mine(backing));
  TRY(driver_ready(backing->driver));
  weir_pool *pool = request->arena->pool;
  void *stream = request->list->owner->handle;
  backing->incoming_segments++;
  backing->incoming_bytes += size;
  pool->incoming_bytes += size;
  /* Inside another callback, the mutex might not be had again. */
  bool lets_go = !backing->mapping_mutex.outer, owes_device_wait = backing->owes_device_wait;
  if (lets_go) backing_leave(backing);
  weir_status status = UNLOCKED(backing->driver, ask(backing, &pool->options, size, stream, out));
  if (lets_go) (void)backing_enter(backing);
  backing->owes_device_wait = owes_device_wait;
  backing->incoming_segments--;
  backing->incoming_bytes -= size;
  pool->incoming_bytes -= size;
  return status;
}

void source_queue(backing_t *backing, chunk_t *chunk) {
  source_segment_t *segment = (source_segment_t *)chunk;
  const weir_pool_options *options = &chunk->arena->pool->options;
  segment->free = options->segment_free;
  segment->user = options->user;
  segment->concurrent = options->concurrent_source;
  segment->next = backing->outgoing;
  backing->outgoing = segment;
}

void sources_hand_back(backing_t *backing) {
  assert(lock_is_mine(&backing->driver->lock) && !mutex_is_mine(&backing->mapping_mutex));
  source_segment_t *segments = backing->outgoing;
  backing->outgoing = NULL;
  in_flight_enter(&backing->handing_back);
  lock_release(&backing->driver->lock);
  saved_error_t error = error_save(WEIR_OK);
  hand_backs_on_thread++;
  for (source_segment_t *segment; (segment = segments); free(segment)) {
    segments = segment->next;
    hand_back(backing, segment);
  }
  hand_backs_on_thread--;
  error_restore(&error);
  lock_acquire(&backing->driver->lock);
  in_flight_leave(&backing->handing_back);
  backing->hand_backs++;
}

bool sources_await_others(backing_t *backing) {
  for (int waited_ms = 0; backing->handing_back.count; waited_ms++) {
    if (hand_backs_on_thread || waited_ms == PATIENCE_MS) return false;
    lock_release(&backing->driver->lock);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    lock_acquire(&backing->driver->lock);
  }
  return true;
}
