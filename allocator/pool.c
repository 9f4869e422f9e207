#include "allocator/pool.h"

#include <stdio.h>

#include "allocator/backing.h"
#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"
#include "allocator/observe.h"

void pool_init(weir_pool *pool, weir_device *device) {
  pool->device = device;
  pool->graph = (stream){.mode = STREAM_GRAPH, .graph_pool = pool, .horizon = UINT64_MAX};
  for (int kind = KIND_SMALL; kind <= KIND_LARGE; kind++) {
    zone *area = &pool->zones[kind];
    area->pool = pool;
    area->idle.zone = area;
    area->idle.kind = (size_kind)kind;
  }
}

static weir_pool *add_pool(weir_device *device, const weir_pool_options *options) {
  weir_pool *pool = calloc(1, sizeof *pool);
  if (!pool) return NULL;
  pool_init(pool, device);
  pool->id = atomic_fetch_add(&device->info.allocator->last_pool_id, 1) + 1;
  pool->options = *options;
  if (options->unsplit || options->segment_alloc) pool->options.backing = WEIR_BACKING_PLAIN;
  snprintf(pool->name, sizeof pool->name, "%s", options->name ? options->name : "");
  pool->options.name = pool->name;
  weir_pool **end = &device->pool.next;
  while (*end) end = &(*end)->next;
  return *end = pool;
}

weir_pool *pool_create_for_graph(weir_device *device) {
  weir_pool *pool = add_pool(device, &(weir_pool_options){.name = "graph"});
  if (pool) pool->ownerless = true;
  return pool;
}

static bool is_empty(const weir_pool *pool) {
  return !pool_footprint(pool) && !pool->views && !pool->zones[KIND_SMALL].regions &&
         !pool->zones[KIND_LARGE].regions;
}

void pools_collect(weir_device *device) {
  for (weir_pool **link = &device->pool.next; *link;) {
    weir_pool *pool = *link;
    if (pool->ownerless && !pool->pins && !pool_is_held(pool) && !is_empty(pool)) {
      handoff_collect(pool);
      if (!backing_release(pool, SIZE_MAX)) (void)backing_drop_empty_regions(pool);
    }
    if (!pool->ownerless || pool->pins || pool->graph.pins || pool_is_held(pool) ||
        !is_empty(pool)) {
      link = &pool->next;
      continue;
    }
    for (lane *empty; (empty = pool_next_lane(pool, NULL));) lane_destroy(empty);
    *link = pool->next;
    free(pool);
  }
}

void pools_destroy(weir_device *device) {
  for (weir_pool *pool = device->pool.next, *next; pool; pool = next) {
    next = pool->next;
    free(pool);
  }
}

static weir_status check_options(const weir_device *device, const weir_pool_options *options) {
  if ((unsigned)options->backing > WEIR_BACKING_PLAIN) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "%d is no kind of backing", (int)options->backing);
  }
  if (!options->segment_alloc != !options->segment_free) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "segment_alloc and segment_free go together");
  }
  if (options->backing != WEIR_BACKING_VIRTUAL) return WEIR_OK;
  if (options->unsplit || options->segment_alloc) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "unsplit and segment_alloc need plain backing");
  }
  if (device->traits.granularity) return WEIR_OK;
  return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s has no virtual memory management", device->label);
}

weir_status weir_pool_create(weir_device *device, const weir_pool_options *options,
                             weir_pool **out) {
  REQUIRE(device && out && (!options || HAS_FIELDS(options, weir_pool_options, user)));
  weir_pool_options chosen = WEIR_POOL_OPTIONS_INIT;
  if (options) copy_sized(&chosen, options);
  TRY(check_options(device, &chosen));
  TRY(device_enter(device));
  *out = add_pool(device, &chosen);
  device_leave(device);
  return *out ? WEIR_OK : no_host_memory();
}

weir_status weir_pool_destroy(weir_pool *pool) {
  if (!pool || device_detours(pool->device) & DETOUR_FORKED) return WEIR_OK;
  weir_device *device = pool->device;
  TRY(device_enter_backing(device));
  bool busy = pool_has_route(pool);
  if (!busy) {
    if (pool->declared_holds) pool->replays_until = device->epoch;
    if (pool->declared_holds && !pool->watched_holds) observe_hold(pool, false);
    pool->declared_holds = 0;
    pool->ownerless = true;
    fence_next_round(device);
    pools_collect(device);
  }
  device_leave_backing(device);
  return busy ? weir_fail(WEIR_ERROR_BUSY, "the pool has an open route or capture") : WEIR_OK;
}

uint64_t weir_pool_id(const weir_pool *pool) { return pool ? pool->id : 0; }
