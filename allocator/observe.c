#include "allocator/observe.h"

#include "allocator/driver.h"

static void remember(const weir_pool *pool, weir_event event) {
  event.device_type = pool->device->info.type;
  event.device_index = pool->device->info.index;
  event.pool_id = pool->id;
  history_add(&pool->device->log, event);
}

static void trace(weir_device *device, recorder_row row, const stream *actor) {
  if (!(device_detours(device) & DETOUR_TRACE)) return;
  /* Real handles are addresses, so they never have the top bit. */
  row.stream = actor->thread_bound ? ~actor->id : (uintptr_t)actor->handle;
  row.thread_bound = actor->thread_bound;
  row.device = (actor->home ? actor->home : device)->label;
  recorder_add(&device->info.allocator->trace, row);
}

static void trace_block(weir_device *device, recorder_op op, const block *range,
                        const stream *actor) {
  const char *text = op == RECORD_ALLOC && range->annex ? tag_text(range->annex->label) : NULL;
  trace(device,
        (recorder_row){.op = op,
                       .id = range->address,
                       .bytes = range->requested,
                       .tag = text,
                       .pool = range->lane->zone->pool->id},
        actor);
}

void observe_block(weir_device *device, weir_event_kind kind, const block *range,
                   const stream *actor) {
  if (!is_observed(device)) return;
  remember(range->lane->zone->pool, (weir_event){.kind = kind,
                                                 .address = range->address,
                                                 .size = range->requested,
                                                 .stream = actor->handle});
  if (kind == WEIR_EVENT_ALLOC) trace_block(device, RECORD_ALLOC, range, actor);
  if (kind == WEIR_EVENT_USE) trace_block(device, RECORD_USE, range, actor);
  if (kind == WEIR_EVENT_FREE_REQUESTED) trace_block(device, RECORD_FREE, range, actor);
}

void observe_range(const weir_pool *pool, weir_event_kind kind, uintptr_t address, size_t size) {
  remember(pool, (weir_event){.kind = kind, .address = address, .size = size});
}

void observe_oom(const weir_pool *pool, const stream *actor, size_t size, size_t driver_free) {
  remember(
      pool,
      (weir_event){
          .kind = WEIR_EVENT_OOM, .address = driver_free, .size = size, .stream = actor->handle});
  trace(pool->device,
        (recorder_row){
            .op = RECORD_OOM, .bytes = size, .tag = tag_text(tag_current()), .pool = pool->id},
        actor);
}

void observe_hold(const weir_pool *pool, bool held) {
  trace(pool->device, (recorder_row){.op = held ? RECORD_HOLD : RECORD_RELEASE, .pool = pool->id},
        &pool->device->null_stream);
}

/* ---- Starting and stopping a trace ---- */

static void trace_live_blocks(weir_device *device) {
  for (const weir_pool *pool = &device->pool; pool; pool = pool->next) {
    if (pool->declared_holds || pool->watched_holds) observe_hold(pool, true);
  }
  for (size_t i = 0; i < store_bucket_count(&device->store); i++) {
    for (const block *live = device->store.buckets[i]; live; live = live->next) {
      trace_block(device, RECORD_ALLOC, live, live->lane->owner);
      for (size_t use = 0; live->annex && use < live->annex->uses.count; use++) {
        const stream *user = live->annex->uses.items[use];
        if (user->mode != STREAM_GRAPH) trace_block(device, RECORD_USE, live, user);
      }
    }
  }
}

static void set_tracing(weir_allocator *allocator, bool on) {
  allocator->tracing = on;
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (device_enter(device)) continue;
    device_set_detour(device, DETOUR_TRACE, on);
    if (on) trace_live_blocks(device);
    lock_release(&device->lock);
  }
}

weir_status trace_start(weir_allocator *allocator, const char *path) {
  TRY(recorder_open(&allocator->trace, path));
  set_tracing(allocator, true);
  return WEIR_OK;
}

weir_status trace_stop(weir_allocator *allocator) {
  set_tracing(allocator, false);
  allocator->options.trace_file[0] = '\0';
  return recorder_close(&allocator->trace);
}

weir_status weir_trace_start(weir_allocator *allocator, const char *path) {
  REQUIRE(allocator && path && *path && strlen(path) < WEIR_PATH_MAX);
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = trace_start(allocator, path);
  if (!status) memcpy(allocator->options.trace_file, path, strlen(path) + 1);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

weir_status weir_trace_step(weir_allocator *allocator) {
  REQUIRE(allocator);
  return recorder_step(&allocator->trace);
}

weir_status weir_trace_stop(weir_allocator *allocator) {
  REQUIRE(allocator);
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = trace_stop(allocator);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}
