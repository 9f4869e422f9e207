#include "allocator/policy/miss.h"

#include "allocator/backing/budget.h"
#include "allocator/backing/callbacks.h"
#include "allocator/backing/grow.h"
#include "allocator/backing/release.h"
#include "allocator/cache/cross_stream.h"
#include "allocator/cache/pending.h"
#include "allocator/cache/stitch.h"
#include "allocator/device/remote.h"
#include "allocator/policy/oom.h"
#include "allocator/stream/captures.h"
#include "allocator/stream/events.h"

enum {
  SPLITS_BETWEEN_LOOKS = 16,
  SMALL_BYTES_PER_STREAM = 256 << 10,
  PEAK_PER_PENDING_BOUND = 16,  /* the default bound, which costs at most 6% of the peak */
  ALIASES_PER_REQUEST = 3,      /* other threads may take the runs while an alias is being mapped */
  FRUITLESS_CALLBACK_ROUNDS = 3 /* a garbage collector may need more than one to free a cycle */
};

/* What a request learns while it has the mapping mutex. */
typedef struct attempt {
  bool has_mutex;
  bool device_is_full;
  int driver_refusals;
  growth_t growth;
  uint64_t latest_epoch; /* that the host will wait for */
} attempt_t;

typedef struct miss {
  weir_device *device;
  cache_t *cache;
  backing_t *backing;
  const request_t *request;
  arena_t *arena;
  stream_t *stream;

  block_t *block; /* one of these two ends the miss */
  weir_status status;

  size_t unfinished; /* bytes that the latest collection could not reach */
  attempt_t attempt;
  size_t least_in_use;
  int fruitless_rounds;
} miss_t;

/* Each step below says whether it did anything: found the block, failed the request, or changed
 * something so that the steps before it are worth another try. */

static bool end_with(miss_t *miss, weir_status status) {
  miss->status = status;
  return true;
}

/* ---- 1 to 4: memory that is mapped already ---- */

static bool claim_free_block(miss_t *miss) {
  if (!block_table_reserve(&miss->cache->heap.blocks, 2)) return end_with(miss, no_host_memory());
  return (miss->block = fit_claim(miss->request)) != NULL;
}

static bool take_cached(miss_t *miss) {
  cache_t *cache = miss->cache;
  if (cache->splits_until_look < 0) {
    streams_next_round(&cache->streams);
    bool any_finished = pending_poll(cache);
    if (any_finished) collect_arena(miss->arena, miss->stream);
    cache->splits_until_look = any_finished ? 0 : SPLITS_BETWEEN_LOOKS;
  }
  if (claim_free_block(miss)) return true;
  cache->peak_allocated = MAX(cache->peak_allocated, ledger_held_peak(&cache->heap.stats));
  return false;
}

/* Many streams that all take each other's few small blocks would miss all the time, so each may
 * have a little of its own first. */
static bool deserves_own_memory(const arena_t *arena) {
  if (arena_kind(arena) != KIND_SMALL) return false;
  size_t allowance = 0;
  for (const free_list_t *list = arena->lists; list; list = list->next_in_arena) {
    if (list->owner->mode == STREAM_ATTACHED) allowance += SMALL_BYTES_PER_STREAM;
  }
  return arena->footprint < allowance;
}

/* Asking costs driver calls, so a request asks once before it grows, and again only if it cannot.
 */
static bool take_finished(miss_t *miss) {
  miss->unfinished = 0;
  bool asks =
      miss->attempt.has_mutex ? miss->attempt.device_is_full : !deserves_own_memory(miss->arena);
  if (!asks) return false;
  streams_next_round(&miss->cache->streams);
  if (pending_poll(miss->cache) && claim_free_block(miss)) return true;
  miss->unfinished = collect_arena(miss->arena, miss->stream);
  return claim_free_block(miss);
}

static bool take_stitched(miss_t *miss) {
  return (miss->block = stitch_claim(miss->request)) != NULL;
}

/* Only a block that fits, or that could be part of a stitched one, is worth waiting for. */
static bool order_after_others(miss_t *miss) {
  if (miss->cache->settings.stream_wait == WEIR_STREAM_WAIT_NEVER) return false;
  size_t least = miss->request->size;
  if (stitch_is_allowed(miss->request)) least = MIN(least, miss->cache->heap.geometry.granularity);
  return wait_on_device(miss->arena, miss->stream, least);
}

static bool wait_if_over_bound(miss_t *miss) {
  const cache_t *cache = miss->cache;
  if (cache->settings.stream_wait != WEIR_STREAM_WAIT_BOUNDED) return false;
  size_t bound = cache->settings.pending_bound;
  if (!bound) bound = cache->peak_allocated / PEAK_PER_PENDING_BOUND;
  while (miss->unfinished > bound && order_after_others(miss)) {
    miss->unfinished = collect_arena(miss->arena, miss->stream);
    if (claim_free_block(miss) || take_stitched(miss)) return true;
  }
  return false;
}

/* ---- 5: new memory ---- */

static weir_status begin_attempt(miss_t *miss) {
  lock_release(&miss->device->driver.lock);
  remote_refresh_captures(miss->device);
  lock_acquire(&miss->device->driver.lock);
  TRY(backing_enter(miss->backing));
  miss->attempt = (attempt_t){
      .has_mutex = true, .growth = {.request = miss->request, .aliases_left = ALIASES_PER_REQUEST}};
  if (!ledger_reserved(&miss->cache->heap.stats)) budget_measure(miss->backing);
  captures_refresh(&miss->cache->streams);
  release_ownerless_pools(miss->backing);
  (void)release_sweep(miss->backing);
  return WEIR_OK;
}

static void end_attempt(miss_t *miss) {
  if (miss->attempt.has_mutex) backing_leave(miss->backing);
  miss->attempt.has_mutex = false;
}

/* Where it says no, the attempt's growth has a shortfall. */
static bool take_new_memory(miss_t *miss) {
  attempt_t *attempt = &miss->attempt;
  if (!attempt->has_mutex) return end_with(miss, begin_attempt(miss));
  weir_status status = driver_ready(&miss->device->driver);
  if (!status) status = grow(miss->backing, &attempt->growth);
  if (status != WEIR_ERROR_OUT_OF_MEMORY) return end_with(miss, status);
  if (!attempt->device_is_full) {
    attempt->device_is_full = true;
    COUNT(miss->arena, alloc_retries, 1);
    budget_measure(miss->backing);
    return true;
  }
  /* The driver may refuse what it said was there. Its first refusal only corrects the budget. */
  if (!attempt->growth.shortfall && attempt->driver_refusals++ == 0) return true;
  if (!attempt->growth.shortfall) attempt->growth.shortfall = miss->request->padded_size;
  captures_refresh(&miss->cache->streams); /* a wait may have seen a graph's last replay out */
  return false;
}

/* ---- 6 to 8: making room on a full device ---- */

static bool could_make_room(const miss_t *miss) {
  const ledger_t *stats = &miss->cache->heap.stats;
  const weir_pool *pool = miss->arena->pool;
  size_t size = miss->request->size;
  size_t unused = saturating_sub(ledger_reserved(stats), ledger_held(stats));
  return size <= budget_room_on_device(miss->backing) + unused &&
         (!pool->options.limit || size + ledger_held(&pool->stats) <= pool->options.limit);
}

/* The request's pool if its own limit is what is in the way, since then no other's memory helps. */
static const weir_pool *only_pool_that_helps(const miss_t *miss) {
  const weir_pool *pool = miss->arena->pool;
  return budget_room_in_pool(pool) <= budget_room_on_device(miss->backing) ? pool : NULL;
}

/* Gives back an arena's finished chunks until the shortfall is made up. Says if any went. */
static bool release(miss_t *miss, arena_t *arena) {
  size_t before = ledger_reserved(&arena->heap->stats);
  collect_arena(arena, NULL);
  /* A refusal only means that less went. */
  (void)release_from_arena(miss->backing, arena, miss->attempt.growth.shortfall);
  return ledger_reserved(&arena->heap->stats) < before;
}

/* The request's own arena keeps its chunks for now if a wait could let them be stitched. */
static bool release_idle_chunks(miss_t *miss) {
  const weir_pool *only = only_pool_that_helps(miss);
  for (weir_pool *pool = &miss->cache->default_pool; pool; pool = pool->next) {
    if (only && pool != only) continue;
    for (int kind = KIND_LARGE; kind >= KIND_SMALL; kind--) {
      if (&pool->arenas[kind] != miss->arena && release(miss, &pool->arenas[kind])) return true;
    }
  }
  bool would_stitch = miss->attempt.growth.aliases_left && stitch_is_allowed(miss->request);
  return !would_stitch && release(miss, miss->arena);
}

static bool wait_for_work(miss_t *miss) {
  attempt_t *attempt = &miss->attempt;
  if (order_after_others(miss)) {
    attempt->latest_epoch = 0; /* what the stream takes over counts as freed anew */
    return true;
  }
  if (!attempt->latest_epoch) attempt->latest_epoch = miss->cache->streams.epoch;
  bool waited = false;
  miss->status =
      wait_for_oldest(miss->cache, only_pool_that_helps(miss), attempt->latest_epoch, &waited);
  return waited || miss->status;
}

static bool release_own_chunks(miss_t *miss) { return release(miss, miss->arena); }

/* ---- 9: the caller's own memory ---- */

/* A callback that says that it freed something is believed a few times, and for as long as less
 * and less is in use. */
static bool ask_callbacks(miss_t *miss) {
  end_attempt(miss);
  size_t others = saturating_sub(miss->device->info.capacity, miss->backing->usable_capacity);
  size_t in_use = ledger_held(&miss->cache->heap.stats) + others;
  if (in_use < miss->least_in_use) miss->fruitless_rounds = 0;
  miss->least_in_use = MIN(miss->least_in_use, in_use);
  return miss->fruitless_rounds++ < FRUITLESS_CALLBACK_ROUNDS &&
         callbacks_ask_for_memory(miss->backing, miss->request->requested);
}

/* ---- The whole ---- */

weir_status miss_serve(weir_device *device, const request_t *request, block_t **out) {
  assert(lock_is_mine(&device->driver.lock));
  if (request->padded_size > device->info.largest_block) return oom_fail(&device->backing, request);
  miss_t miss = {.device = device,
                 .cache = &device->cache,
                 .backing = &device->backing,
                 .request = request,
                 .arena = request->arena,
                 .stream = request->list->owner,
                 .least_in_use = SIZE_MAX};
  while (!miss.block && !miss.status) {
    if (take_cached(&miss)) continue;
    if (take_finished(&miss)) continue;
    if (take_stitched(&miss)) continue;
    if (wait_if_over_bound(&miss)) continue;
    if (take_new_memory(&miss)) continue;
    if (could_make_room(&miss)) {
      if (release_idle_chunks(&miss)) continue;
      if (wait_for_work(&miss)) continue;
      if (release_own_chunks(&miss)) continue;
    }
    if (ask_callbacks(&miss)) continue;
    miss.status = oom_fail(miss.backing, request);
  }
  end_attempt(&miss);
  *out = miss.block;
  return miss.status;
}
