#include "allocator/capture.h"

#include "allocator/debug.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/observe.h"
#include "allocator/pool.h"

typedef struct route {
  struct route *next; /* older */
  weir_pool *pool;
  weir_route rule;
  bool is_capture, ended;
  uint64_t capture; /* the driver's id, once known */
  bool has_stream_id;
  uint64_t stream_id; /* asked before the capture began, since it cannot be afterwards */
  bool thread_bound;
  pthread_t thread;
  size_t running; /* threads inside `matches` */
} route;

/* A hold that lasts as long as a graph, for a capture that weir found by itself. */
typedef struct watch {
  struct watch *next;
  atomic_int owners; /* the device, and the graph until it is gone */
  weir_pool *pool;
  const weir_device *home;
  void *handle;
  uint64_t capture;
  bool open, made_pool, endless;
} watch;

/* ---- Routes ---- */

static bool names_stream(const route *way, const void *handle) {
  return !way->rule.matches && way->rule.stream == handle &&
         (!way->thread_bound || pthread_equal(way->thread, pthread_self()));
}

/* Also true for a stream that has forked from the declared one. */
static bool declares(weir_device *device, route *way, const sighting *seen) {
  if (!way->is_capture || way->ended || seen->record->home != device) return false;
  if (names_stream(way, seen->record->handle)) return true;
  if (names_stream(way, way->rule.stream)) {
    weir_stream_traits traits = {0};
    if (!DRIVER(device, stream_describe, way->rule.stream, &traits)) way->capture = traits.capture;
  }
  return seen->capture && way->capture == seen->capture;
}

static bool accepts(weir_device *device, route *way, void *handle, const sighting *seen) {
  if (!way->rule.matches) return names_stream(way, device->ordered ? seen->record->handle : handle);
  way->running++;
  lock_release(&device->lock);
  bool accepted = way->rule.matches(way->rule.user, handle);
  lock_acquire(&device->lock);
  way->running--;
  return accepted && !way->ended;
}

weir_pool *route_find(weir_device *device, void *handle, const sighting *seen) {
  for (route *way = device->routes; way; way = way->next) {
    if (way->ended) continue;
    bool accepted = accepts(device, way, handle, seen);
    if (!accepted && !(seen->capturing && declares(device, way, seen))) continue;
    if (seen->capturing) way->capture = seen->capture;
    return way->pool;
  }
  return NULL;
}

bool capture_stream_id(const weir_device *device, const void *handle, uint64_t *out) {
  for (const route *way = device->routes; way; way = way->next) {
    if (!way->has_stream_id || !names_stream(way, handle)) continue;
    *out = way->stream_id;
    return true;
  }
  return false;
}

bool pool_has_route(const weir_pool *pool) {
  for (const route *way = pool->device->routes; way; way = way->next) {
    if (way->pool == pool) return true;
  }
  return false;
}

static weir_status add_route(weir_pool *pool, const weir_route *rule, bool is_capture) {
  weir_device *device = pool->device;
  weir_stream_traits traits = {0};
  bool by_stream = !rule->matches && device->ordered;
  if (by_stream && rule->stream) TRY(DRIVER(device, stream_describe, rule->stream, &traits));
  if (by_stream && is_capture && (!rule->stream || traits.is_default)) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the default stream cannot be captured");
  }
  uint64_t stream_id = 0;
  bool has_stream_id = by_stream && is_capture && !traits.capturing;
  if (has_stream_id) TRY(DRIVER(device, stream_id, rule->stream, &stream_id));
  route *way = calloc(1, sizeof *way);
  if (!way) return no_host_memory();
  *way = (route){.next = device->routes,
                 .pool = pool,
                 .rule = WEIR_ROUTE_INIT,
                 .is_capture = is_capture,
                 .has_stream_id = has_stream_id,
                 .stream_id = stream_id,
                 .thread_bound = traits.thread_bound,
                 .thread = pthread_self()};
  copy_sized(&way->rule, rule);
  if (traits.is_default) way->rule.stream = NULL;
  device->routes = way;
  device_set_detour(device, DETOUR_ROUTES, true);
  return WEIR_OK;
}

static weir_status remove_route(weir_pool *pool, bool is_capture, const void *token) {
  weir_device *device = pool->device;
  route *way = device->routes;
  while (way && (way->pool != pool || way->ended ||
                 (token ? way->rule.token != token : way->is_capture != is_capture)))
    way = way->next;
  if (!way) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the pool has no open %s",
                     token        ? "route with that token"
                     : is_capture ? "capture"
                                  : "route");
  }
  way->ended = true;
  while (way->running) lock_pause(&device->lock);
  UNLINK(&device->routes, way, next);
  device_set_detour(device, DETOUR_ROUTES, device->routes != NULL);
  if (way->is_capture) {
    pool->open_captures--;
    atomic_fetch_sub(&device->declared_captures, 1);
    capture_refresh(device);
  }
  free(way);
  return WEIR_OK;
}

weir_status weir_route_end_by_token(weir_pool *pool, const void *token) {
  REQUIRE(pool && token);
  TRY(device_enter(pool->device));
  weir_status status = remove_route(pool, false, token);
  device_leave(pool->device);
  return status;
}

weir_status weir_route_begin(weir_pool *pool, const weir_route *rule) {
  REQUIRE(pool && rule && HAS_FIELDS(rule, weir_route, user));
  TRY(device_enter(pool->device));
  weir_status status = add_route(pool, rule, false);
  device_leave(pool->device);
  return status;
}

weir_status weir_route_end(weir_pool *pool) {
  REQUIRE(pool);
  TRY(device_enter(pool->device));
  weir_status status = remove_route(pool, false, NULL);
  device_leave(pool->device);
  return status;
}

/* ---- Captures that weir finds by itself ---- */

void capture_set_detected(weir_device *device, stream *record, bool capturing) {
  if (record->capturing == capturing) return;
  record->capturing = capturing;
  if (capturing) {
    atomic_fetch_add(&device->detected_captures, 1);
  } else {
    atomic_fetch_sub(&device->detected_captures, 1);
  }
  device_set_detour(device, DETOUR_CAPTURE, atomic_load(&device->detected_captures) != 0);
}

static void let_go(void *token) {
  watch *hold = token;
  if (atomic_fetch_sub(&hold->owners, 1) == 1) free(hold);
}

static void close_watch(weir_device *device, watch *hold) {
  if (!hold->open) return;
  hold->open = false;
  hold->pool->open_captures--;
  if (hold->home == device) atomic_fetch_sub(&device->open_watches, 1);
}

static weir_status add_watch(weir_device *device, const sighting *seen, weir_pool **pool) {
  weir_device *home = seen->record->home;
  watch *hold = calloc(1, sizeof *hold);
  if (!hold) return no_host_memory();
  *hold = (watch){.owners = 2,
                  .home = home,
                  .handle = seen->record->handle,
                  .capture = seen->capture,
                  .open = true,
                  .made_pool = !*pool};
  if (!(hold->pool = *pool ? *pool : pool_create_for_graph(device))) {
    free(hold);
    return no_host_memory();
  }
  /* Where the driver cannot tell when the graph goes, the hold is for good. */
  weir_status status = BACKEND(home)->capture_watch
                           ? DRIVER(home, capture_watch, hold->handle, let_go, hold)
                           : WEIR_ERROR_UNSUPPORTED;
  if (status && status != WEIR_ERROR_UNSUPPORTED) {
    free(hold);
    return status;
  }
  hold->endless = status != WEIR_OK;
  hold->next = device->watches;
  device->watches = hold;
  if (!hold->pool->watched_holds++ && !hold->pool->declared_holds) observe_hold(hold->pool, true);
  hold->pool->open_captures++;
  if (home == device) atomic_fetch_add(&device->open_watches, 1);
  *pool = hold->pool;
  return WEIR_OK;
}

/* The pool of one of the capture's holds: `wanted` or, if that is null, the capture's own. */
static weir_pool *held_pool(weir_device *device, const sighting *seen, const weir_pool *wanted) {
  for (route *way = device->routes; way; way = way->next) {
    if ((!wanted || way->pool == wanted) && declares(device, way, seen)) return way->pool;
  }
  for (const watch *hold = device->watches; hold; hold = hold->next) {
    if (hold->capture != seen->capture || hold->home != seen->record->home) continue;
    if (wanted ? hold->pool == wanted : hold->made_pool) return hold->pool;
  }
  return NULL;
}

bool capture_holds(weir_device *device, const sighting *seen, const weir_pool *pool) {
  return held_pool(device, seen, pool) != NULL;
}

weir_status capture_hold_pool(weir_device *device, const sighting *seen, weir_pool **pool) {
  weir_pool *held = held_pool(device, seen, *pool);
  if (held) *pool = held;
  return held || !seen->capture ? WEIR_OK : add_watch(device, seen, pool);
}

void capture_observe(weir_device *device, void *handle, const weir_stream_traits *traits) {
  if (!traits->capturing && atomic_load(&device->detected_captures)) {
    stream *record = stream_attached(device, handle);
    if (record) capture_set_detected(device, record, false);
  }
  if (!atomic_load(&device->open_watches) || traits->thread_bound) return;
  for (watch *hold = device->watches; hold; hold = hold->next) {
    bool goes_on = traits->capturing && (!traits->capture || traits->capture == hold->capture);
    if (hold->home == device && hold->handle == handle && !goes_on) close_watch(device, hold);
  }
}

static void look_at(weir_device *device, void *handle) {
  weir_stream_traits traits = {0};
  if (!DRIVER(device, stream_describe, handle, &traits)) capture_observe(device, handle, &traits);
}

void capture_refresh(weir_device *device) {
  for (stream *record = device->streams; record && atomic_load(&device->detected_captures);
       record = record->next) {
    if (record->capturing) look_at(device, record->handle);
  }
  for (watch **link = &device->watches; *link;) {
    watch *hold = *link;
    if (atomic_load(&hold->owners) == 1) {
      close_watch(device, hold);
      if (!--hold->pool->watched_holds && !hold->pool->declared_holds)
        observe_hold(hold->pool, false);
      *link = hold->next;
      let_go(hold);
      continue;
    }
    bool can_ask = hold->home == device && device->ordered && stream_attached(device, hold->handle);
    if (hold->open && can_ask) look_at(device, hold->handle);
    link = &hold->next;
  }
}

void capture_refresh_lenders(const weir_device *device) {
  for (weir_device *other = device->info.allocator->devices; other; other = other->next) {
    if (other == device || !atomic_load(&other->lends_streams)) continue;
    bool in_doubt = atomic_load(&other->open_watches) || atomic_load(&other->detected_captures);
    if (!in_doubt || device_enter(other)) continue;
    capture_refresh(other);
    device_leave(other);
  }
}

void captures_destroy(weir_device *device) {
  for (route *next; device->routes; device->routes = next) {
    next = device->routes->next;
    free(device->routes);
  }
  for (watch *next; device->watches; device->watches = next) {
    next = device->watches->next;
    if (device->watches->endless) atomic_fetch_sub(&device->watches->owners, 1);
    let_go(device->watches);
  }
}

/* ---- Declared captures ---- */

/* Whoever last used a borrowed stream may not be the thread that is about to capture it. */
static void doubt_streams(weir_device *device, const weir_device *home) {
  for (stream *record = device->streams; record; record = record->next) {
    if (record->home == home) record->vouched = false;
  }
}

/* Other devices check this one's gate under their own locks, so pass through those once. */
static void wait_for_borrowers(weir_device *home) {
  if (!atomic_load(&home->lends_streams)) return;
  for (weir_device *other = home->info.allocator->devices; other; other = other->next) {
    if (other == home || device_enter_backing(other)) continue;
    doubt_streams(other, home);
    debug_wait(other);
    device_leave_backing(other);
  }
}

weir_status weir_capture_begin(weir_pool *pool, const weir_route *rule) {
  REQUIRE(pool && rule && HAS_FIELDS(rule, weir_route, user));
  weir_device *device = pool->device;
  if (!device->ordered) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s has no streams to capture", device->label);
  }
  TRY(device_enter_backing(device));
  weir_status status = add_route(pool, rule, true);
  if (!status) {
    /* Fence what is cached while that is still allowed. */
    capture_refresh(device);
    handoff_collect_all(device);
    if (!pool->declared_holds++ && !pool->watched_holds) observe_hold(pool, true);
    pool->open_captures++;
    atomic_fetch_add(&device->declared_captures, 1);
    doubt_streams(device, device);
    debug_wait(device);
  }
  device_leave_backing(device);
  if (!status) wait_for_borrowers(device);
  return status;
}

weir_status weir_capture_end(weir_pool *pool) {
  REQUIRE(pool);
  weir_device *device = pool->device;
  TRY(device_enter(device));
  weir_status status = remove_route(pool, true, NULL);
  device_leave(device);
  return status;
}

weir_status weir_capture_release(weir_pool *pool) {
  REQUIRE(pool);
  weir_device *device = pool->device;
  TRY(device_enter(device));
  size_t open = 0;
  for (const route *way = device->routes; way; way = way->next) {
    open += way->pool == pool && way->is_capture;
  }
  weir_status status = WEIR_OK;
  if (pool->declared_holds > open) {
    if (!--pool->declared_holds && !pool->watched_holds) observe_hold(pool, false);
    pool->replays_until = device->epoch;
  } else {
    status = open ? weir_fail(WEIR_ERROR_BUSY, "the pool's capture is still open")
                  : weir_fail(WEIR_ERROR_ARGUMENT, "no graph has a hold on the pool");
  }
  device_leave(device);
  return status;
}
