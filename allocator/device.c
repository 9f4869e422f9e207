#include "allocator/device.h"

#include <stdio.h>

#include "allocator/annex.h"
#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/capture.h"
#include "allocator/debug.h"
#include "allocator/driver.h"
#include "allocator/pool.h"
#include "allocator/process.h"

/* ---- Back ends ---- */

static family *find_family(weir_allocator *allocator, int type) {
  family *kind = allocator->families;
  while (kind && kind->type != type) kind = kind->next;
  return kind;
}

static weir_status check_table(const weir_backend *t) {
  int streams = !!t->stream_describe + !!t->stream_id + !!t->stream_query + !!t->stream_wait +
                !!t->event_create + !!t->event_record + !!t->event_query + !!t->event_destroy +
                !!t->event_synchronize + !!t->stream_synchronize + !!t->device_synchronize;
  int virtual = !!t->reserve + !!t->unreserve + !!t->chunk_create + !!t->chunk_release + !!t->map +
                !!t->grant + !!t->unmap;
  int ipc = !!t->ipc_export + !!t->ipc_open + !!t->ipc_close;
  const char *missing = NULL;
  if (!t->name || !t->count || !t->describe || !t->allocate || !t->deallocate || !t->copy ||
      !t->fill) {
    missing = "a required entry";
  }
  if (streams && streams != 11) missing = "some of the stream and event functions";
  if (virtual && virtual != 7) missing = "some of the virtual memory functions";
  if (ipc && ipc != 3) missing = "some of the ipc functions";
  if (!t->push != !t->pop) missing = "one of push and pop";
  return missing ? weir_fail(WEIR_ERROR_ARGUMENT, "the back end lacks %s", missing) : WEIR_OK;
}

static weir_status add_family(weir_allocator *allocator, int type, const weir_backend *table,
                              void *context) {
  if (find_family(allocator, type)) {
    return weir_fail(WEIR_ERROR_BUSY, "device type %d has a back end already", type);
  }
  family *kind = calloc(1, sizeof *kind);
  if (!kind) return no_host_memory();
  kind->type = type;
  snprintf(kind->name, sizeof kind->name, "%s", table->name);
  kind->table = *table;
  kind->context = context;
  kind->count = -1;
  kind->next = allocator->families;
  allocator->families = kind;
  return WEIR_OK;
}

weir_status weir_backend_register(weir_allocator *allocator, int type, const weir_backend *backend,
                                  void *context) {
  REQUIRE(allocator && type >= 0 && backend && HAS_FIELDS(backend, weir_backend, ipc_close));
  weir_backend table = {.struct_size = sizeof table};
  copy_sized(&table, backend);
  TRY(check_table(&table));
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = add_family(allocator, type, &table, context);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

/* No lock is held while a driver loads, so two threads may both ask it. */
static weir_status load_family(weir_allocator *allocator, int type, family **out) {
  family *kind = *out = find_family(allocator, type);
  if (!kind) {
    weir_fail(WEIR_ERROR_BAD_DEVICE, "device type %d has no back end", type);
    return WEIR_ERROR_BAD_DEVICE;
  }
  if (kind->forked) return process_forked_error(kind->name);
  if (kind->count >= 0) return WEIR_OK;
  TRY(process_check_running(kind));
  kind->probed = true;
  int count = 0;
  TRY(kind->table.count(kind->context, &count));
  if (type != WEIR_HOST) process_watch_exit();
  kind->count = MAX(0, MIN(count, MAX_DEVICES));
  return WEIR_OK;
}

weir_status weir_device_count(weir_allocator *allocator, int type, int *out) {
  REQUIRE(allocator && out);
  *out = 0;
  family *kind = NULL;
  TRY(load_family(allocator, type, &kind));
  *out = kind->count;
  return WEIR_OK;
}

/* ---- Devices ---- */

void device_apply_options(weir_device *device, const weir_options *options, bool with_limit) {
  device->settings = (settings){.backing = options->backing,
                                .stream_wait = options->stream_wait,
                                .moves = options->moves,
                                .handoff = options->handoff,
                                .slack = options->slack,
                                .pending_bound = options->pending_bound,
                                .rdma = options->rdma};
  if (with_limit && !device->traits.host_memory) device->limit = options->memory_limit;
  history_set_limit(&device->log, options->history);
  device_set_detour(device, DETOUR_HISTORY, options->history != 0);
  device_set_detour(device, DETOUR_DEBUG, options->debug);
}

static weir_status read_traits(const family *kind, int index, weir_device_traits *traits) {
  TRY(process_check_running(kind));
  TRY(kind->table.describe(kind->context, index, traits));
  traits->name[sizeof traits->name - 1] = '\0';
  if (!kind->table.reserve) traits->granularity = 0;
  size_t granularity = traits->granularity;
  if (granularity & (granularity - 1) || (granularity && granularity < UNIT) || granularity > GIB) {
    return weir_fail(WEIR_ERROR_DRIVER, "%s:%d has an unusable granularity of %zu", kind->name,
                     index, granularity);
  }
  if (!traits->capacity) traits->capacity = LONGEST_RANGE;
  if (!traits->largest_allocation) traits->largest_allocation = SIZE_MAX;
  traits->largest_allocation -= traits->largest_allocation % UNIT;
  return WEIR_OK;
}

/* A block in virtual memory may span any number of chunks. */
static size_t largest_block(const weir_device_traits *traits) {
  return traits->granularity ? LONGEST_RANGE : MIN(traits->largest_allocation, LONGEST_RANGE);
}

static weir_status add_device(weir_allocator *allocator, family *kind, int index,
                              const weir_device_traits *traits) {
  weir_device *device = aligned_alloc(_Alignof(weir_device), sizeof *device);
  if (device) memset(device, 0, sizeof *device);
  if (!device || !store_init(&device->store)) {
    free(device);
    return no_host_memory();
  }
  device->family = kind;
  device->traits = *traits;
  snprintf(device->label, sizeof device->label, "%s:%d", kind->name, index);
  device->info = (weir_device_info){.allocator = allocator,
                                    .type = kind->type,
                                    .index = index,
                                    .label = device->label,
                                    .name = device->traits.name,
                                    .capacity = traits->capacity,
                                    .alignment = UNIT,
                                    .host_memory = traits->host_memory,
                                    .largest_block = largest_block(traits)};
  bool has_streams = kind->table.stream_describe || kind->type == WEIR_PINNED;
  device->ordered = has_streams && !traits->host_memory;
  device->epoch = 1;
  device->full_at = traits->capacity;
  device->pending_end = &device->pending;
  backing_mutex_init(device);
  pool_init(&device->pool, device);
  streams_init(device);
  device_apply_options(device, &allocator->options, true);
  device_set_detour(device, DETOUR_UNORDERED, has_streams && !device->ordered);
  device_set_detour(device, DETOUR_TRACE, allocator->tracing);

  weir_device *_Atomic *end = &allocator->devices;
  while (*end) end = &(*end)->next;
  *end = device;
  kind->devices[index] = device;
  return WEIR_OK;
}

weir_status weir_device_get(weir_allocator *allocator, int type, int index, weir_device **out) {
  REQUIRE(allocator && out);
  *out = NULL;
  family *kind = NULL;
  TRY(load_family(allocator, type, &kind));
  int count = kind->count;
  if (index < 0 || index >= count) {
    weir_fail(WEIR_ERROR_BAD_DEVICE, "there is no %s:%d, only %d device%s of that type", kind->name,
              index, count, count == 1 ? "" : "s");
    return WEIR_ERROR_BAD_DEVICE;
  }
  if ((*out = kind->devices[index])) return WEIR_OK;

  weir_device_traits traits = {0};
  TRY(read_traits(kind, index, &traits));
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = kind->devices[index] ? WEIR_OK : add_device(allocator, kind, index, &traits);
  pthread_mutex_unlock(&allocator->mutex);
  *out = kind->devices[index];
  return status;
}

weir_device *weir_device_next(weir_allocator *allocator, const weir_device *previous) {
  if (previous) return previous->next;
  return allocator ? allocator->devices : NULL;
}

const weir_device_info *weir_device_describe(const weir_device *device) {
  return device ? &device->info : NULL;
}

/* ---- Tearing down ---- */

/* Memory that work may still use must not be unmapped, so if the wait fails it is left as it is. */
static void wait_for_work(weir_device *device) {
  bool was_used = device->chunks.count || device->stale || atomic_load(&device->lends_streams);
  if (!was_used || !BACKEND(device)->device_synchronize) return;
  if (!DRIVER(device, device_synchronize)) return;
  if (DRIVER(device, device_synchronize)) driver_result(device, WEIR_ERROR_DEVICE_LOST);
}

/* The same goes for memory that a lost device's streams may be using. */
static void share_losses(weir_device *device) {
  for (stream *user = device->streams; user; user = user->next) {
    if (user->home && user->pins && device_is_lost(user->home)) {
      driver_result(device, WEIR_ERROR_DEVICE_LOST);
    }
  }
}

static void destroy_annexes(block *list) {
  for (block *range = list; range; range = range->next) annex_destroy(range->annex);
}

static void empty_device(weir_device *device) {
  share_losses(device);
  if (device_detours(device) & DETOUR_DEBUG) debug_list_leaks(device);
  for (size_t i = 0; i < store_bucket_count(&device->store); i++) {
    destroy_annexes(device->store.buckets[i]);
  }
  destroy_annexes(device->pending);
  for (size_t i = 0; i < device->imports.count; i++) {
    (void)DRIVER(device, ipc_close, device->imports.items[i].segment);
  }
  free(device->imports.items);
  backing_destroy(device);
  callbacks_destroy(device);
  captures_destroy(device);
  streams_destroy(device);
  pools_destroy(device);
  history_set_limit(&device->log, 0);
  store_destroy(&device->store);
}

/* One whose driver may not be called stays reachable, so that leak checkers pass over it. */
static void destroy_family(family *kind) {
  static family *_Atomic abandoned;
  if (kind->forked || (kind->probed && process_check_running(kind))) {
    kind->next = atomic_exchange(&abandoned, kind);
    return;
  }
  if (kind->table.destroy) kind->table.destroy(kind->context);
  free(kind);
}

void devices_destroy(weir_allocator *allocator) {
  /* In three passes, since one device's blocks and events may be used on another's streams. */
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (!(device_detours(device) & DETOUR_FORKED)) wait_for_work(device);
  }
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (!(device_detours(device) & DETOUR_FORKED)) empty_device(device);
  }
  for (weir_device *device = allocator->devices, *next; device; device = next) {
    next = device->next;
    free(device);
  }
  for (family *kind = allocator->families, *next; kind; kind = next) {
    next = kind->next;
    destroy_family(kind);
  }
  tag_flush();
}
