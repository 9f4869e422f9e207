#include "allocator/stream/events.h"

/* A lagging stream ties up no more events than this. Dropping one only delays some memory. */
enum { MOST_EVENTS = 32 };

/* ---- Events ---- */

static void keep_spare(streams_t *streams, event_t *event) {
  event->next = streams->spare_events;
  streams->spare_events = event;
}

static event_t *take_spare(streams_t *streams, driver_t *driver) {
  for (event_t **link = &streams->spare_events; *link; link = &(*link)->next) {
    event_t *event = *link;
    if (event->driver != driver) continue;
    *link = event->next;
    return event;
  }
  event_t *event = calloc(1, sizeof *event);
  if (!event || DRIVER_CALL(driver, event_create, &event->handle)) {
    free(event);
    return NULL;
  }
  event->driver = driver;
  return event;
}

void streams_destroy_spare_events(streams_t *streams) {
  for (event_t *event; (event = streams->spare_events); free(event)) {
    streams->spare_events = event->next;
    INSIST(DRIVER_CALL(event->driver, event_destroy, event->handle));
  }
}

static void drop_events_up_to(stream_t *stream, uint64_t epoch) {
  while (stream->oldest && stream->oldest->epoch <= epoch) {
    event_t *event = stream->oldest;
    stream->oldest = event->next;
    stream->event_count--;
    keep_spare(stream->keeper, event);
  }
  if (!stream->oldest) stream->newest = NULL;
}

void stream_drop_events(stream_t *stream) { drop_events_up_to(stream, UINT64_MAX); }

static void mark_finished(stream_t *stream, uint64_t epoch) {
  assert(epoch < stream->keeper->epoch);
  stream->finished_epoch = MAX(stream->finished_epoch, epoch);
  drop_events_up_to(stream, epoch);
}

/* An error is never taken for completion. */
static bool has_completed(const stream_t *stream, const event_t *event) {
  stream->keeper->event_calls++;
  bool finished = false;
  return DRIVER_CALL(event->driver, event_query, event->handle, &finished) == WEIR_OK && finished;
}

static void query_events(stream_t *stream) {
  if (stream->newest && has_completed(stream, stream->newest))
    mark_finished(stream, stream->newest->epoch);
  while (stream->oldest != stream->newest && has_completed(stream, stream->oldest)) {
    mark_finished(stream, stream->oldest->epoch);
  }
}

/* The oldest event stays, so that some memory always comes back, and so do the newest. */
static void thin_events(stream_t *stream) {
  query_events(stream);
  if (stream->event_count < MOST_EVENTS) return;
  event_t *second = stream->oldest->next;
  stream->oldest->next = second->next;
  stream->event_count--;
  keep_spare(stream->keeper, second);
}

static void record(stream_t *stream, void *handle) {
  assert(lock_is_mine(&stream->keeper->driver->lock));
  assert(stream->mode == STREAM_ATTACHED || stream->mode == STREAM_BORROWED);
  if (stream->event_count == MOST_EVENTS) thin_events(stream);
  event_t *event = take_spare(stream->keeper, stream->home->driver);
  if (!event) return;
  stream->keeper->event_calls++;
  if (DRIVER_CALL(event->driver, event_record, event->handle, handle)) {
    keep_spare(stream->keeper, event);
    return;
  }
  event->epoch = stream->keeper->epoch++;
  event->next = NULL;
  *(stream->newest ? &stream->newest->next : &stream->oldest) = event;
  stream->newest = event;
  stream->event_count++;
  stream->bytes_without_event = 0;
}

static const event_t *event_for(const stream_t *stream, uint64_t epoch) {
  uint64_t needed = MIN(epoch, stream->last_use_epoch);
  if (!stream->newest || stream->newest->epoch < needed) return NULL;
  const event_t *event = stream->oldest;
  while (event->epoch < needed) event = event->next;
  return event;
}

bool stream_has_event_for(const stream_t *stream, uint64_t epoch) {
  return event_for(stream, epoch) != NULL;
}

/* ---- When a handle may be used ---- */

/* Where no capture is known to be open, this look is a courtesy to those that nobody declared. */
static bool is_outside_capture(streams_t *home, void *handle) {
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  return DRIVER_CALL(home->driver, stream_describe, handle, &traits) == WEIR_OK &&
         !traits.capturing && !traits.barred;
}

static bool may_touch_attached(stream_t *stream) {
  return stream->mode == STREAM_ATTACHED && !capture_is_open(stream->home) &&
         is_outside_capture(stream->home, stream->handle);
}

static bool handle_still_names(stream_t *stream) {
  uint64_t id = 0;
  if (stream->id_is_capture) return !stream->thread_bound;
  return DRIVER_CALL(stream->home->driver, stream_id, stream->handle, &id) == WEIR_OK &&
         id == stream->id;
}

static void record_on_borrowed(stream_t *stream) {
  streams_t *home = stream->home;
  bool callers_own = (stream->seen_since_capture || stream->thread_bound) &&
                     pthread_equal(stream->thread, pthread_self());
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  bool described = DRIVER_CALL(home->driver, stream_describe, stream->handle, &traits) == WEIR_OK;
  /* Captured work runs only in replays, and the graph's reference to the pool covers those. */
  if (described && traits.capturing && stream->id_is_capture && traits.capture == stream->id)
    return;

  stream->last_use_epoch = stream->keeper->epoch;
  if (!described || traits.capturing || (!callers_own && capture_is_open(home))) return;
  if (handle_still_names(stream)) {
    record(stream, stream->handle);
  } else if (stream->thread_bound && !capture_is_open(home) && is_outside_capture(home, NULL)) {
    record(stream, NULL); /* another thread's stream, which the null stream waits for */
  }
}

void stream_record_event(stream_t *stream) {
  if (stream->mode == STREAM_BORROWED) {
    record_on_borrowed(stream);
  } else if (stream->mode == STREAM_DETACHED) {
    stream->last_use_epoch = stream->keeper->epoch;
  } else if (stream->home && may_touch_attached(stream)) {
    record(stream, stream->handle);
  }
}

void stream_retire(stream_t *stream) {
  if (stream->mode == STREAM_ATTACHED && !stream->id_is_capture) {
    stream->last_use_epoch = stream->keeper->epoch;
    if (is_outside_capture(stream->home, stream->handle)) record(stream, stream->handle);
  } else {
    if (stream->mode == STREAM_ATTACHED) stream->last_use_epoch = 0; /* only captured work so far */
    stream->mode = STREAM_BORROWED;
    stream->thread = pthread_self();
    stream->seen_since_capture = true;
    record_on_borrowed(stream);
  }
  stream->mode = STREAM_RETIRED;
}

bool stream_poll(stream_t *stream, uint64_t epoch) {
  if (stream_has_finished(stream, epoch)) return true;
  if (stream_is_stand_in(stream)) return false;
  if (stream->poll_round != stream->keeper->poll_round) {
    stream->poll_round = stream->keeper->poll_round;
    query_events(stream);
    if (stream_has_finished(stream, epoch)) return true;
  }
  if (event_for(stream, epoch) || !may_touch_attached(stream)) return false;
  bool idle = false;
  stream->keeper->event_calls++;
  if (DRIVER_CALL(stream->home->driver, stream_query, stream->handle, &idle) == WEIR_OK && idle) {
    mark_finished(stream, stream->keeper->epoch++);
    return true;
  }
  /* An event on the null stream is a barrier between all blocking streams, which a program that
   * does not use it must be spared. */
  if (stream->handle || stream->lists || stream->refs) record(stream, stream->handle);
  return false;
}

/* ---- Waiting ---- */

bool stream_can_wait_on_device(const stream_t *taker, const stream_t *stream, uint64_t epoch) {
  /* Another thread may have retired the taker while its request had let go of the lock. */
  bool taker_is_alive = taker->mode == STREAM_ATTACHED || taker->mode == STREAM_BORROWED;
  return taker_is_alive && event_for(stream, epoch) && !driver_is_lost(stream->home->driver) &&
         stream->home->driver->backend == taker->home->driver->backend;
}

weir_status stream_wait_on_device(stream_t *taker, stream_t *stream, uint64_t epoch) {
  const event_t *event = event_for(stream, epoch);
  if (!event || !is_outside_capture(taker->home, taker->handle)) return WEIR_ERROR_BUSY;
  TRY(DRIVER_CALL(taker->home->driver, stream_wait, taker->handle, event->handle));
  stream->waiter = taker->serial;
  stream->awaited_epoch = event->epoch;
  return WEIR_OK;
}

bool stream_can_wait_on_host(const stream_t *stream, uint64_t epoch) {
  if (stream->mode == STREAM_IMPORTERS) return false;
  const graph_refs_t *graphs = stream->graphs;
  const streams_t *home = graphs ? stream->keeper : stream->home;
  if (driver_is_lost(home->driver) || (graphs && (graphs->declared || graphs->watched)))
    return false;
  return event_for(stream, epoch) || (!stream->foreign && !capture_may_be_open(home));
}

/* The last resort, for work that no event covers. */
static weir_status wait_for_device(streams_t *keeper, streams_t *home) {
  uint64_t epoch = keeper->epoch++;
  TRY(UNLOCKED(keeper->driver, DRIVER_CALL(home->driver, device_synchronize)));
  if (home == keeper) keeper->synchronized_epoch = MAX(keeper->synchronized_epoch, epoch);
  for (stream_t *stream = keeper->all; stream; stream = stream->next) {
    if (stream->home == home && !stream->foreign) mark_finished(stream, epoch);
  }
  return WEIR_OK;
}

weir_status streams_wait_for_device(streams_t *streams) {
  assert(!capture_may_be_open(streams));
  return wait_for_device(streams, streams);
}

weir_status stream_wait_on_host(stream_t *stream, uint64_t epoch) {
  streams_t *keeper = stream->keeper;
  const event_t *event = event_for(stream, epoch);
  if (!event) return wait_for_device(keeper, stream->graphs ? keeper : stream->home);

  const event_t awaited = *event;
  TRY(UNLOCKED(keeper->driver, DRIVER_CALL(awaited.driver, event_synchronize, awaited.handle)));
  /* The handle may have been recorded again meanwhile, and then the wait proves nothing. */
  event = event_for(stream, awaited.epoch);
  if (event && event->handle == awaited.handle && event->epoch == awaited.epoch) {
    mark_finished(stream, awaited.epoch);
  }
  return WEIR_OK;
}
