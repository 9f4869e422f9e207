#include "allocator/device.h"

#include <stdio.h>

#include "allocator/annex.h"
#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/capture.h"
#include "allocator/debug.h"
#include "allocator/driver.h"
#include "allocator/family.h"
#include "allocator/pool.h"
#include "allocator/process.h"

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
  TRY(family_load(allocator, type, index, &kind));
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

weir_status weir_device_find(weir_allocator *allocator, const char *name, weir_device **out) {
  REQUIRE(allocator && name && out);
  *out = NULL;
  int type = 0, index = 0;
  TRY(family_parse_name(allocator, name, &type, &index));
  return index < 0 ? weir_device_current(allocator, type, out)
                   : weir_device_get(allocator, type, index, out);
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
