#include "allocator/fence.h"

#include "allocator/driver.h"

/* A lagging stream ties up no more events than this. */
enum { MOST_FENCES = 32 };

/* ---- Events ---- */

static void keep_spare(weir_device *device, fence *spare) {
  spare->next = device->spare_fences;
  device->spare_fences = spare;
}

static fence *take_spare(weir_device *device, weir_device *home) {
  for (fence **link = &device->spare_fences; *link; link = &(*link)->next) {
    fence *spare = *link;
    if (spare->home != home) continue;
    *link = spare->next;
    return spare;
  }
  fence *fresh = calloc(1, sizeof *fresh);
  if (!fresh || DRIVER(home, event_create, &fresh->event)) {
    free(fresh);
    return NULL;
  }
  fresh->home = home;
  return fresh;
}

void fence_destroy_spares(weir_device *device) {
  while (device->spare_fences) {
    fence *spare = device->spare_fences;
    device->spare_fences = spare->next;
    INSIST(DRIVER(spare->home, event_destroy, spare->event));
    free(spare);
  }
}

static void drop_fences_up_to(weir_device *device, stream *user, uint64_t epoch) {
  while (user->oldest && user->oldest->epoch <= epoch) {
    fence *passed = user->oldest;
    user->oldest = passed->next;
    user->fence_count--;
    keep_spare(device, passed);
  }
  if (!user->oldest) user->newest = NULL;
}

void stream_drop_fences(weir_device *device, stream *user) {
  drop_fences_up_to(device, user, UINT64_MAX);
}

static void mark_finished(weir_device *device, stream *user, uint64_t epoch) {
  user->finished = MAX(user->finished, epoch);
  drop_fences_up_to(device, user, epoch);
}

/* An error is never taken for completion. */
static bool has_completed(const fence *mark) {
  bool finished = false;
  return DRIVER(mark->home, event_query, mark->event, &finished) == WEIR_OK && finished;
}

static void poll_fences(weir_device *device, stream *user) {
  if (user->newest && has_completed(user->newest)) mark_finished(device, user, user->newest->epoch);
  while (user->oldest != user->newest && has_completed(user->oldest)) {
    mark_finished(device, user, user->oldest->epoch);
  }
}

/* The oldest fence stays, so that some memory always comes back, and so do the newest. */
static void thin_fences(weir_device *device, stream *user) {
  poll_fences(device, user);
  if (user->fence_count < MOST_FENCES) return;
  fence *second = user->oldest->next;
  user->oldest->next = second->next;
  user->fence_count--;
  keep_spare(device, second);
}

static void record(weir_device *device, stream *user, void *handle) {
  if (user->fence_count == MOST_FENCES) thin_fences(device, user);
  fence *mark = take_spare(device, user->home);
  if (!mark) return;
  if (DRIVER(user->home, event_record, mark->event, handle)) {
    keep_spare(device, mark);
    return;
  }
  mark->epoch = device->epoch++;
  mark->next = NULL;
  *(user->newest ? &user->newest->next : &user->oldest) = mark;
  user->newest = mark;
  user->fence_count++;
}

static const fence *fence_covering(const stream *user, uint64_t stamp) {
  uint64_t needed = MIN(stamp, user->horizon);
  if (!user->newest || user->newest->epoch < needed) return NULL;
  const fence *mark = user->oldest;
  while (mark->epoch < needed) mark = mark->next;
  return mark;
}

/* ---- The gate ---- */

/* Behind an open gate this look is a courtesy to captures that nobody declared. */
static bool is_outside_capture(weir_device *home, void *handle) {
  weir_stream_traits traits = {0};
  return DRIVER(home, stream_describe, handle, &traits) == WEIR_OK && !traits.capturing &&
         !traits.barred;
}

static bool may_touch_attached(stream *user) {
  return user->mode == STREAM_ATTACHED && gate_is_open(user->home) &&
         is_outside_capture(user->home, user->handle);
}

static bool handle_still_names(stream *user) {
  uint64_t id = 0;
  if (user->nameless) return !user->thread_bound;
  return DRIVER(user->home, stream_id, user->handle, &id) == WEIR_OK && id == user->id;
}

static void fence_borrowed(weir_device *device, stream *user) {
  weir_device *home = user->home;
  bool callers_own =
      (user->vouched || user->thread_bound) && pthread_equal(user->thread, pthread_self());
  weir_stream_traits traits = {0};
  bool described = DRIVER(home, stream_describe, user->handle, &traits) == WEIR_OK;
  /* Captured work runs only in replays, and a hold on the pool covers those. */
  if (described && traits.capturing && user->nameless && traits.capture == user->id) return;

  user->horizon = device->epoch;
  if (!described || traits.capturing || !(callers_own || gate_is_open(home))) return;
  if (handle_still_names(user)) {
    record(device, user, user->handle);
  } else if (user->thread_bound && gate_is_open(home) && is_outside_capture(home, NULL)) {
    record(device, user, NULL); /* another thread's stream, which the null stream waits for */
  }
}

void stream_fence(weir_device *device, stream *user) {
  if (user->mode == STREAM_BORROWED) {
    fence_borrowed(device, user);
  } else if (user->home && may_touch_attached(user)) {
    record(device, user, user->handle);
  }
}

void stream_fence_last(weir_device *device, stream *user) {
  if (user->mode == STREAM_ATTACHED && !user->nameless) {
    user->horizon = device->epoch;
    if (is_outside_capture(user->home, user->handle)) record(device, user, user->handle);
  } else {
    if (user->mode == STREAM_ATTACHED) user->horizon = 0; /* as yet, only captured work */
    user->thread = pthread_self();
    user->vouched = true;
    fence_borrowed(device, user);
  }
  user->mode = STREAM_RETIRED;
}

bool stream_settle(weir_device *device, stream *user, uint64_t stamp) {
  if (stream_is_past(user, stamp)) return true;
  if (user->mode == STREAM_GRAPH) return false;
  if (user->polled != device->poll_round) {
    user->polled = device->poll_round;
    poll_fences(device, user);
    if (stream_is_past(user, stamp)) return true;
  }
  if (fence_covering(user, stamp) || !may_touch_attached(user)) return false;
  bool idle = false;
  if (DRIVER(user->home, stream_query, user->handle, &idle) == WEIR_OK && idle) {
    mark_finished(device, user, device->epoch++);
    return true;
  }
  record(device, user, user->handle);
  return false;
}

/* ---- Waiting ---- */

bool stream_can_order(const stream *taker, const stream *user, uint64_t stamp) {
  return fence_covering(user, stamp) && user->home->family == taker->home->family &&
         !device_is_lost(user->home);
}

weir_status stream_order(stream *taker, stream *user, uint64_t stamp) {
  const fence *mark = fence_covering(user, stamp);
  if (!mark || !is_outside_capture(taker->home, taker->handle)) return WEIR_ERROR_BUSY;
  TRY(DRIVER(taker->home, stream_wait, taker->handle, mark->event));
  user->waiter = taker->serial;
  user->waiter_is_past = mark->epoch;
  return WEIR_OK;
}

/* Waiting for a whole device would invalidate any capture on it. */
static bool may_synchronize(const weir_device *home) {
  return gate_is_open(home) && !atomic_load(&home->open_watches);
}

bool stream_can_finish(const stream *user, uint64_t stamp) {
  const weir_pool *held = user->graph_pool;
  if (held) return !held->declared_holds && !held->watched_holds && may_synchronize(held->device);
  if (device_is_lost(user->home)) return false;
  return fence_covering(user, stamp) || may_synchronize(user->home);
}

/* The last resort, for work that no fence covers. */
static weir_status synchronize(weir_device *device, weir_device *home) {
  uint64_t epoch = device->epoch++;
  lock_release(&device->lock);
  weir_status status = DRIVER(home, device_synchronize);
  lock_acquire(&device->lock);
  if (status) return status;
  if (home == device) device->synchronized = MAX(device->synchronized, epoch);
  for (stream *user = device->streams; user; user = user->next) {
    if (user->home == home) mark_finished(device, user, epoch);
  }
  return WEIR_OK;
}

weir_status stream_finish(weir_device *device, stream *user, uint64_t stamp) {
  if (stream_settle(device, user, stamp)) return WEIR_OK;
  if (!stream_can_finish(user, stamp)) {
    return weir_fail(WEIR_ERROR_BUSY, "a graph or a capture on %s is in the way", device->label);
  }
  device->book.counters.host_waits++;
  const fence *mark = fence_covering(user, stamp);
  if (!mark) return synchronize(device, user->graph_pool ? device : user->home);

  void *event = mark->event;
  uint64_t needed = mark->epoch;
  weir_device *home = user->home;
  user->pins++;
  lock_release(&device->lock);
  weir_status status = DRIVER(home, event_synchronize, event);
  lock_acquire(&device->lock);
  user->pins--;
  if (status) return status;
  /* The event may have gone to another fence meanwhile, so it proves something only if it is still
   * this one's. Otherwise wait again. */
  mark = fence_covering(user, needed);
  if (mark && mark->event == event && mark->epoch == needed) mark_finished(device, user, needed);
  return stream_finish(device, user, stamp);
}
