#include "allocator/cache/cross_stream.h"

#include "allocator/cache/pending.h"
#include "allocator/cache/pool.h"
#include "allocator/cache/users.h"
#include "allocator/heap/free_list.h"
#include "allocator/stream/events.h"

/* Once another stream has wanted a list's memory in vain, its owner gets an event every so many
 * freed bytes, a few times over, so that older blocks need not wait for newer work. */
enum { BYTES_PER_UNASKED_EVENT = 256 << 20, UNASKED_EVENTS = 4 };

/* ---- Collecting ---- */

typedef struct collection {
  arena_t *arena;
  stream_t *taker;
  size_t unfinished;
  bool gave_to_taker;
} collection_t;

/* The list that a block can go to, if any. */
static free_list_t *destination_of(collection_t *pass, const block_t *block) {
  verdict_t verdict = users_poll(users_before(block, pass->taker), pass->taker);
  if (verdict == USERS_FINISHED && block->list->owner != pass->taker) return &pass->arena->shared;
  free_list_t *list = verdict == USERS_UNFINISHED ? NULL : free_list_of(pass->taker, pass->arena);
  if (!list) pass->unfinished += block_size(block);
  pass->gave_to_taker |= list != NULL;
  return list;
}

static uint64_t epoch_in(const free_list_t *list) {
  return list->owner ? list->owner->keeper->epoch : 0;
}

static void collect_pending(collection_t *pass) {
  for (block_t **link = &arena_cache(pass->arena)->pending; *link;) {
    free_list_t *list = (*link)->list->arena == pass->arena ? destination_of(pass, *link) : NULL;
    if (list) {
      pending_complete(link, list, epoch_in(list));
    } else {
      link = &(*link)->next;
    }
  }
}

static void collect_list(collection_t *pass, free_list_t *from) {
  for (block_t *block = free_list_first(from, 0), *next; block; block = next) {
    next = free_list_next(block);
    free_list_t *list = destination_of(pass, block);
    if (list) free_list_move(block, list, epoch_in(list));
  }
  if (!bins_are_empty(&from->bins) && pass->taker && from->owner->mode == STREAM_ATTACHED) {
    from->owner->events_wanted = UNASKED_EVENTS;
    from->bytes_until_event = BYTES_PER_UNASKED_EVENT;
  }
}

size_t collect_arena(arena_t *arena, stream_t *taker) {
  assert(lock_is_mine(&arena_cache(arena)->driver->lock));
  if (pool_is_frozen(arena->pool)) return 0;
  collection_t pass = {.arena = arena, .taker = taker};
  collect_pending(&pass);
  for (free_list_t *list = arena->lists; list; list = list->next_in_arena) {
    if (!bins_are_empty(&list->bins) && list->owner != taker) collect_list(&pass, list);
  }
  /* What it took is finished only when it is, and a borrowed stream cannot be asked later. */
  if (pass.gave_to_taker && taker && taker->mode != STREAM_ATTACHED) stream_record_event(taker);
  return pass.unfinished;
}

void collect_pool(weir_pool *pool) {
  collect_arena(&pool->arenas[KIND_SMALL], NULL);
  collect_arena(&pool->arenas[KIND_LARGE], NULL);
}

void collect_all(cache_t *cache) {
  streams_next_round(&cache->streams);
  pending_poll(cache);
  for (weir_pool *pool = &cache->default_pool; pool; pool = pool->next) collect_pool(pool);
}

void consider_unasked_event(free_list_t *list) {
  stream_t *owner = list->owner;
  list->bytes_until_event = owner->events_wanted > 1 ? BYTES_PER_UNASKED_EVENT : INT64_MAX;
  if (owner->events_wanted == 0 || owner->mode != STREAM_ATTACHED) return;
  owner->events_wanted--;
  stream_record_event(owner);
}

/* ---- Waiting ---- */

/* Looks for the oldest block that `taker`, or the host if it is null, has to and can wait for. */
typedef struct search {
  const stream_t *taker;
  size_t least_bytes;
  uint64_t latest;
  bool found;
  users_t oldest;
} search_t;

static void consider(search_t *search, const block_t *block) {
  const users_t users = users_before(block, search->taker);
  if (block_size(block) < search->least_bytes || users.epoch > search->latest) return;
  if (search->found && search->oldest.epoch <= users.epoch) return;
  users_t rest = users;
  bool blocked = false;
  for (const stream_t *stream; (stream = users_next_blocker(&rest, search->taker));
       blocked = true) {
    bool can_wait = search->taker ? stream_can_wait_on_device(search->taker, stream, users.epoch)
                                  : stream_can_wait_on_host(stream, users.epoch);
    if (!can_wait) return;
  }
  if (!blocked) return;
  search->found = true;
  search->oldest = users;
}

static void search_arena(search_t *search, const arena_t *arena) {
  if (pool_is_frozen(arena->pool)) return;
  for (const block_t *block = arena_cache(arena)->pending; block; block = block->next) {
    if (block->list->arena == arena) consider(search, block);
  }
  for (const free_list_t *list = arena->lists; list; list = list->next_in_arena) {
    if (list->owner == search->taker) continue;
    for (const block_t *block = free_list_first(list, search->least_bytes); block;
         block = free_list_next(block)) {
      consider(search, block);
    }
  }
}

bool wait_on_device(arena_t *arena, stream_t *taker, size_t least_bytes) {
  if (!taker->keeper->ordered || capture_is_open(taker->keeper)) return false;
  search_t search = {.taker = taker, .least_bytes = least_bytes, .latest = UINT64_MAX};
  search_arena(&search, arena);
  for (stream_t *stream; (stream = users_next_blocker(&search.oldest, taker));) {
    if (stream_wait_on_device(taker, stream, search.oldest.epoch)) return false;
    COUNT(arena, stream_waits, 1);
  }
  return search.found;
}

weir_status wait_for_oldest(cache_t *cache, const weir_pool *only, uint64_t latest, bool *waited) {
  *waited = false;
  if (capture_is_open(&cache->streams)) return WEIR_OK;
  search_t search = {.latest = latest};
  stream_t *released_graphs = NULL;
  for (weir_pool *pool = &cache->default_pool; pool; pool = pool->next) {
    if (only && pool != only) continue;
    search_arena(&search, &pool->arenas[KIND_SMALL]);
    search_arena(&search, &pool->arenas[KIND_LARGE]);
    stream_t *replays = &pool->graphs.replays;
    if (pool_is_frozen(pool) && stream_can_wait_on_host(replays, 0)) released_graphs = replays;
  }
  stream_t *stream = search.found ? users_next_blocker(&search.oldest, NULL) : released_graphs;
  weir_status status =
      stream ? wait_for_stream(cache, stream, search.oldest.epoch) : WEIR_ERROR_BUSY;
  *waited = status == WEIR_OK;
  return status == WEIR_ERROR_BUSY ? WEIR_OK : status; /* a capture may have begun meanwhile */
}

weir_status wait_for_stream(cache_t *cache, stream_t *stream, uint64_t epoch) {
  while (!stream_poll(stream, epoch)) {
    if (!stream_can_wait_on_host(stream, epoch)) {
      return FAIL(WEIR_ERROR_BUSY, "a graph or a capture on %s is in the way",
                  cache->driver->label);
    }
    cache->heap.stats.counters.host_waits++;
    stream->refs++;
    weir_status status = stream_wait_on_host(stream, epoch);
    stream->refs--;
    if (status) return status;
  }
  return WEIR_OK;
}
