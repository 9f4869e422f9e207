#include "allocator/stream/captures.h"

#include "allocator/stream/routes.h"

typedef struct watcher {
  struct watcher *next;
  atomic_int owners; /* the device, and the graph until it is gone */
  graph_refs_t *graphs;
  const streams_t *home;
  void *handle;
  uint64_t capture;
  bool declared;
  bool open;    /* undeclared, and the capture may still be running */
  bool own;     /* the pool was made for this capture */
  bool endless; /* the driver cannot tell when the graph goes */
} watcher_t;

/* ---- References ---- */

void graphs_init(graph_refs_t *graphs, streams_t *streams, weir_pool *pool, uint64_t pool_id) {
  graphs->pool = pool;
  graphs->pool_id = pool_id;
  graphs->replays = (stream_t){
      .mode = STREAM_GRAPH, .keeper = streams, .graphs = graphs, .last_use_epoch = UINT64_MAX};
}

void graphs_trace(const graph_refs_t *graphs, bool referenced) {
  const driver_t *driver = graphs->replays.keeper->driver;
  if (!(driver_slow_reasons(driver) & SLOW_TRACE)) return;
  recorder_add(driver->recorder, (recorder_row_t){.op = referenced ? RECORD_HOLD : RECORD_RELEASE,
                                                  .pool = graphs->pool_id,
                                                  .device = driver->label});
}

static void add_reference(graph_refs_t *graphs, size_t *count) {
  if (!graphs->declared && !graphs->watched) graphs_trace(graphs, true);
  ++*count;
  graphs->open_captures++;
}

static void drop_references(graph_refs_t *graphs, size_t *count, size_t dropped) {
  assert(dropped && *count >= dropped);
  *count -= dropped;
  if (!graphs->declared && !graphs->watched) graphs_trace(graphs, false);
}

void graphs_declare(graph_refs_t *graphs) {
  streams_t *streams = graphs->replays.keeper;
  add_reference(graphs, &graphs->declared);
  graphs->unconfirmed++;
  atomic_fetch_add(&streams->declared_captures, 1);
  captures_doubt_streams(streams, streams);
}

void graphs_release(graph_refs_t *graphs, size_t count) {
  drop_references(graphs, &graphs->declared, count);
  graphs->released_epoch = graphs->replays.keeper->epoch;
}

void captures_doubt_streams(streams_t *keeper, const streams_t *home) {
  for (stream_t *stream = keeper->all; stream; stream = stream->next) {
    if (stream->home == home) stream->seen_since_capture = false;
  }
}

/* ---- Watchers ---- */

static void disown(void *token) {
  watcher_t *watcher = token;
  if (atomic_fetch_sub(&watcher->owners, 1) == 1) free(watcher);
}

static weir_status add_watcher(const stream_ref_t *ref, graph_refs_t *graphs, watcher_t **out) {
  streams_t *streams = graphs->replays.keeper, *home = ref->stream->home;
  watcher_t *watcher = malloc(sizeof *watcher);
  if (!watcher) return no_host_memory();
  *watcher = (watcher_t){.next = streams->watchers,
                         .owners = 2,
                         .graphs = graphs,
                         .home = home,
                         .handle = ref->stream->handle,
                         .capture = ref->capture};
  weir_status status = WEIR_ERROR_UNSUPPORTED;
  if (DRIVER_HAS(home->driver, capture_watch)) {
    status = DRIVER_CALL(home->driver, capture_watch, watcher->handle, disown, watcher);
  }
  if (status && status != WEIR_ERROR_UNSUPPORTED) {
    free(watcher);
    return status;
  }
  watcher->endless = status != WEIR_OK;
  streams->watchers = *out = watcher;
  return WEIR_OK;
}

weir_status capture_watch(const stream_ref_t *ref, graph_refs_t *graphs, bool is_own) {
  streams_t *streams = graphs->replays.keeper;
  watcher_t *watcher = NULL;
  TRY(add_watcher(ref, graphs, &watcher));
  watcher->open = true;
  watcher->own = is_own;
  add_reference(graphs, &graphs->watched);
  if (watcher->home == streams) atomic_fetch_add(&streams->open_watchers, 1);
  return WEIR_OK;
}

/* The first graph under a declaration takes over its count in `unconfirmed`. Any further one adds
 * its own, which stays for good if it cannot be watched. */
static void watch_declared(route_t *route, const stream_ref_t *ref) {
  if (!ref->capture || route->watched_capture == ref->capture) return;
  if (route->watched_capture) route->graphs->unconfirmed++;
  route->watched_capture = ref->capture;
  route->graphs->replays.foreign |= ref->stream->foreign;
  watcher_t *watcher = NULL;
  if (!add_watcher(ref, route->graphs, &watcher)) watcher->declared = true;
}

weir_pool *capture_find_pool(streams_t *streams, const stream_ref_t *ref,
                             const graph_refs_t *graphs) {
  route_t *route = routes_find_capture(streams, ref, graphs);
  if (route) {
    watch_declared(route, ref);
    return route->graphs->pool;
  }
  for (const watcher_t *watcher = streams->watchers; watcher; watcher = watcher->next) {
    if (watcher->capture != ref->capture || watcher->home != ref->stream->home) continue;
    if (watcher->declared) continue;
    if (graphs ? watcher->graphs == graphs : watcher->own) return watcher->graphs->pool;
  }
  return NULL;
}

/* ---- Learning that a capture or a graph is over ---- */

void capture_set_detected(stream_t *stream, bool capturing) {
  if (stream->capturing == capturing) return;
  streams_t *streams = stream->keeper;
  stream->capturing = capturing;
  if (capturing) {
    atomic_fetch_add(&streams->detected_captures, 1);
  } else {
    atomic_fetch_sub(&streams->detected_captures, 1);
  }
  driver_set_slow(streams->driver, SLOW_CAPTURE, atomic_load(&streams->detected_captures) != 0);
}

static void close_watcher(streams_t *streams, watcher_t *watcher) {
  if (!watcher->open) return;
  watcher->open = false;
  watcher->graphs->open_captures--;
  if (watcher->home == streams) atomic_fetch_sub(&streams->open_watchers, 1);
}

void captures_note(streams_t *streams, void *handle, const weir_stream_traits *traits) {
  if (!traits->capturing && atomic_load(&streams->detected_captures)) {
    stream_t *stream = stream_attached(streams, handle);
    if (stream) capture_set_detected(stream, false);
  }
  if (!atomic_load(&streams->open_watchers) || traits->thread_bound) return;
  for (watcher_t *watcher = streams->watchers; watcher; watcher = watcher->next) {
    if (watcher->home != streams || watcher->handle != handle) continue;
    bool goes_on = traits->capturing && (!traits->capture || traits->capture == watcher->capture);
    if (!goes_on) close_watcher(streams, watcher);
  }
}

static void look_at(streams_t *streams, void *handle) {
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  if (DRIVER_CALL(streams->driver, stream_describe, handle, &traits)) return;
  captures_note(streams, handle, &traits);
}

static void note_graph_is_gone(streams_t *streams, watcher_t *watcher) {
  close_watcher(streams, watcher);
  if (watcher->declared) {
    watcher->graphs->unconfirmed--;
  } else {
    drop_references(watcher->graphs, &watcher->graphs->watched, 1);
  }
}

void captures_refresh(streams_t *streams) {
  assert(lock_is_mine(&streams->driver->lock));
  for (stream_t *stream = streams->all; stream && atomic_load(&streams->detected_captures);
       stream = stream->next) {
    if (stream->capturing) look_at(streams, stream->handle);
  }
  for (watcher_t **link = &streams->watchers; *link;) {
    watcher_t *watcher = *link;
    if (atomic_load(&watcher->owners) == 1) {
      note_graph_is_gone(streams, watcher);
      *link = watcher->next;
      disown(watcher);
      continue;
    }
    if (watcher->open && watcher->home == streams && streams->ordered &&
        stream_attached(streams, watcher->handle)) {
      look_at(streams, watcher->handle);
    }
    link = &watcher->next;
  }
}

void graphs_destroy(graph_refs_t *graphs) {
  for (watcher_t **link = &graphs->replays.keeper->watchers; *link;) {
    watcher_t *watcher = *link;
    if (watcher->graphs != graphs) {
      link = &watcher->next;
      continue;
    }
    *link = watcher->next;
    if (watcher->endless) atomic_fetch_sub(&watcher->owners, 1);
    disown(watcher);
  }
}
