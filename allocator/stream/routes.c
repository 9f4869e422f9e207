#include "allocator/stream/routes.h"

#include "allocator/base/list.h"

/* ---- Matching ---- */

static bool names_stream(const route_t *route, const void *handle) {
  return !route->rule.matches && route->rule.stream == handle &&
         (!route->thread_bound || pthread_equal(route->thread, pthread_self()));
}

/* Also true for a stream that has forked from the declared one. */
static bool declares(streams_t *streams, route_t *route, const stream_ref_t *ref) {
  if (!route->is_capture || route->ended || ref->stream->home != streams) return false;
  if (names_stream(route, ref->stream->handle)) return true;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  if (names_stream(route, route->rule.stream) &&
      !DRIVER_CALL(streams->driver, stream_describe, route->rule.stream, &traits)) {
    route->capture = traits.capture;
  }
  return ref->capture && route->capture == ref->capture;
}

static bool accepts(streams_t *streams, route_t *route, void *handle, const stream_ref_t *ref) {
  if (!route->rule.matches) {
    return names_stream(route, streams->ordered ? ref->stream->handle : handle);
  }
  in_flight_enter(&route->matching);
  lock_release(&streams->driver->lock);
  bool accepted = route->rule.matches(route->rule.user, handle);
  lock_acquire(&streams->driver->lock);
  in_flight_leave(&route->matching);
  return accepted && !route->ended;
}

weir_pool *routes_find_pool(streams_t *streams, void *handle, const stream_ref_t *ref) {
  for (route_t *route = streams->routes; route; route = route->next) {
    if (route->ended) continue;
    bool accepted = accepts(streams, route, handle, ref);
    if (!accepted && !(ref->capturing && declares(streams, route, ref))) continue;
    if (ref->capturing) route->capture = ref->capture;
    return route->graphs->pool;
  }
  return NULL;
}

route_t *routes_find_capture(streams_t *streams, const stream_ref_t *ref,
                             const graph_refs_t *graphs) {
  for (route_t *route = streams->routes; route; route = route->next) {
    if ((!graphs || route->graphs == graphs) && declares(streams, route, ref)) return route;
  }
  return NULL;
}

bool routes_stream_id(const streams_t *streams, const void *handle, uint64_t *out) {
  for (const route_t *route = streams->routes; route; route = route->next) {
    if (!route->has_stream_id || !names_stream(route, handle)) continue;
    *out = route->stream_id;
    return true;
  }
  return false;
}

size_t routes_count(const graph_refs_t *graphs, bool captures_only) {
  size_t count = 0;
  for (const route_t *route = graphs->replays.keeper->routes; route; route = route->next) {
    count += route->graphs == graphs && (route->is_capture || !captures_only);
  }
  return count;
}

/* ---- Beginning and ending ---- */

weir_status route_add(graph_refs_t *graphs, const weir_route *rule, bool is_capture) {
  streams_t *streams = graphs->replays.keeper;
  driver_t *driver = streams->driver;
  assert(lock_is_mine(&driver->lock));
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  bool by_stream = !rule->matches && streams->ordered;
  if (by_stream && rule->stream) TRY(DRIVER_CALL(driver, stream_describe, rule->stream, &traits));
  if (by_stream && is_capture && (!rule->stream || traits.is_default)) {
    return FAIL(WEIR_ERROR_ARGUMENT, "the default stream cannot be captured");
  }
  uint64_t stream_id = 0;
  bool has_stream_id = by_stream && is_capture && !traits.capturing;
  if (has_stream_id) TRY(DRIVER_CALL(driver, stream_id, rule->stream, &stream_id));
  route_t *route = malloc(sizeof *route);
  if (!route) return no_host_memory();
  *route = (route_t){.next = streams->routes,
                     .graphs = graphs,
                     .rule = WEIR_ROUTE_INIT,
                     .is_capture = is_capture,
                     .has_stream_id = has_stream_id,
                     .stream_id = stream_id,
                     .thread_bound = traits.thread_bound,
                     .thread = pthread_self()};
  copy_sized(&route->rule, rule);
  if (traits.is_default) route->rule.stream = NULL;
  streams->routes = route;
  driver_set_slow(driver, SLOW_ROUTES, true);
  return WEIR_OK;
}

weir_status route_end(graph_refs_t *graphs, bool is_capture, const void *token) {
  streams_t *streams = graphs->replays.keeper;
  route_t *route = streams->routes;
  while (route && (route->graphs != graphs || route->ended ||
                   (token ? route->rule.token != token : route->is_capture != is_capture))) {
    route = route->next;
  }
  if (!route) {
    const char *kind = is_capture ? "capture" : "route";
    return FAIL(WEIR_ERROR_ARGUMENT, "the pool has no open %s%s", kind,
                token ? " with that token" : "");
  }
  route->ended = true;
  in_flight_drain(&route->matching, &streams->driver->lock);
  UNLINK(&streams->routes, route, next);
  driver_set_slow(streams->driver, SLOW_ROUTES, streams->routes != NULL);
  if (route->is_capture) {
    graphs->open_captures--;
    atomic_fetch_sub(&streams->declared_captures, 1);
  }
  free(route);
  return WEIR_OK;
}

void routes_after_fork(streams_t *streams) {
  for (route_t *route = streams->routes; route; route = route->next) {
    in_flight_after_fork(&route->matching);
  }
}

void routes_destroy(streams_t *streams) {
  for (route_t *route; (route = streams->routes); free(route)) streams->routes = route->next;
}
