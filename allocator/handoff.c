#include "allocator/handoff.h"

#include "allocator/annex.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/lane.h"
#include "allocator/observe.h"
#include "allocator/stitch.h"

/* Once another stream has wanted a lane's memory in vain, the lane is fenced every so many freed
 * bytes, a few times over, so that older blocks need not wait for newer work. */
enum { FENCE_EVERY_BYTES = 256 << 20, UNASKED_FENCES = 4 };

/* Steps through the streams that may still be using a block. */
typedef struct users {
  const annex *recorded;
  size_t next_use;
  stream *next_owner;
  const weir_device *all_of; /* set if every stream of this device counts as an owner */
} users;

static users uses_of(const block *range) {
  return (users){.recorded = range->state == BLOCK_PENDING ? range->annex : NULL};
}

static users users_of(weir_device *device, const block *range) {
  users all = uses_of(range);
  all.next_owner = range->lane->owner;
  if (all.next_owner && device->ordered && device->settings.handoff == WEIR_HANDOFF_ALL) {
    all.next_owner = device->streams;
    all.all_of = device;
  }
  return all;
}

static stream *next_user(users *walk) {
  if (walk->recorded && walk->next_use < walk->recorded->uses.count) {
    return walk->recorded->uses.items[walk->next_use++];
  }
  stream *user = walk->next_owner;
  while (user && walk->all_of && user->home != walk->all_of) user = user->next;
  walk->next_owner = user && walk->all_of ? user->next : NULL;
  return user;
}

typedef enum verdict { FINISHED, ORDERED, UNFINISHED } verdict;

/* Asks after every user, so that each has a fence by the next time. */
static verdict judge(weir_device *device, users walk, uint64_t stamp, const stream *taker) {
  verdict worst = FINISHED;
  for (stream *user; (user = next_user(&walk));) {
    if (stream_is_past(user, stamp)) continue;
    if (stream_is_behind(taker, user, stamp)) {
      worst = MAX(worst, ORDERED);
    } else if (!stream_settle(device, user, stamp)) {
      worst = UNFINISHED;
    }
  }
  return worst;
}

bool handoff_all_are_past(weir_device *device, uint64_t stamp) {
  return judge(device, (users){.next_owner = device->streams, .all_of = device}, stamp, NULL) ==
         FINISHED;
}

stream *handoff_blocker(weir_device *device, const block *range, const stream *taker) {
  users walk = taker == range->lane->owner ? uses_of(range) : users_of(device, range);
  uint64_t stamp = block_stamp(range);
  for (stream *user; (user = next_user(&walk));) {
    if (!stream_is_past(user, stamp) && !stream_is_behind(taker, user, stamp)) return user;
  }
  return NULL;
}

/* ---- Pending blocks ---- */

static weir_pool *pool_of(const block *range) { return range->lane->zone->pool; }

void handoff_add_pending(weir_device *device, block *freed) {
  BOOK(pool_of(freed), ledger_begin_free, freed->lane->kind, (int64_t)block_size(freed));
  freed->state = BLOCK_PENDING;
  freed->next = NULL;
  *device->pending_end = freed;
  device->pending_end = &freed->next;
}

static void complete(weir_device *device, block **link, lane *destination, uint64_t stamp) {
  block *pending = *link;
  if (!(*link = pending->next)) device->pending_end = link;
  BOOK(pool_of(pending), ledger_complete_free, pending->lane->kind, (int64_t)block_size(pending),
       (int64_t)pending->requested);
  observe_block(device, WEIR_EVENT_FREE_COMPLETED, pending, pending->lane->owner);
  annex_destroy(pending->annex);
  pending->lane->holders--;
  if (pending->flags & BLOCK_STITCHED) {
    stitch_undo(destination, pending, stamp);
  } else {
    lane_put(&device->store, destination, pending, stamp);
  }
}

void handoff_complete(weir_device *device, block *pending) {
  block **link = &device->pending;
  while (*link != pending) link = &(*link)->next;
  complete(device, link, pending->lane, pending->annex->stamp);
}

bool handoff_reap(weir_device *device) {
  bool any = false;
  for (block **link = &device->pending; *link;) {
    block *pending = *link;
    uint64_t stamp = pending->annex->stamp;
    /* Inside a capture no event tells when another stream's captured work is over. */
    if (!pool_of(pending)->open_captures &&
        judge(device, uses_of(pending), stamp, NULL) == FINISHED) {
      complete(device, link, pending->lane, stamp);
      any = true;
    } else {
      link = &pending->next;
    }
  }
  return any;
}

/* ---- Collecting ---- */

typedef struct collection {
  weir_device *device;
  stream *taker;
  size_t unfinished;
  bool adopted;
} collection;

/* The lane that a block can go to, if any. */
static lane *destination_of(collection *pass, const block *range) {
  zone *area = range->lane->zone;
  bool own = range->lane->owner == pass->taker;
  users walk = own ? uses_of(range) : users_of(pass->device, range);
  verdict state = judge(pass->device, walk, block_stamp(range), pass->taker);
  if (state == FINISHED && !own) return &area->idle;
  lane *takers = state == UNFINISHED ? NULL : lane_of(pass->taker, area);
  if (!takers) pass->unfinished += block_size(range);
  pass->adopted |= takers != NULL;
  return takers;
}

static uint64_t stamp_in(const weir_device *device, const lane *destination) {
  return destination->owner ? device->epoch : 0;
}

static void collect_pending(collection *pass, const zone *area) {
  for (block **link = &pass->device->pending; *link;) {
    lane *destination = (*link)->lane->zone == area ? destination_of(pass, *link) : NULL;
    if (destination) {
      complete(pass->device, link, destination, stamp_in(pass->device, destination));
    } else {
      link = &(*link)->next;
    }
  }
}

static void collect_lane(collection *pass, lane *home) {
  for (block *hole = lane_first(home, 0), *next; hole; hole = next) {
    next = lane_next(hole);
    lane *destination = destination_of(pass, hole);
    if (destination)
      lane_move(&pass->device->store, hole, destination, stamp_in(pass->device, destination));
  }
  if (home->bins.rows && pass->taker && home->owner->mode == STREAM_ATTACHED) {
    home->owner->fences_wanted = UNASKED_FENCES;
    home->until_fence = FENCE_EVERY_BYTES;
  }
}

size_t handoff_collect_zone(zone *area, stream *taker) {
  weir_pool *pool = area->pool;
  if (pool_is_held(pool)) return 0;
  collection pass = {.device = pool->device, .taker = taker};
  collect_pending(&pass, area);
  for (lane *home = area->lanes; home; home = home->next_in_zone) {
    if (home->bins.rows && home->owner != taker) collect_lane(&pass, home);
  }
  /* What it took is finished only when it is, and a borrowed stream cannot be asked later. */
  if (pass.adopted && taker && taker->mode == STREAM_BORROWED) stream_fence(pool->device, taker);
  return pass.unfinished;
}

void handoff_collect(weir_pool *pool) {
  handoff_collect_zone(&pool->zones[KIND_SMALL], NULL);
  handoff_collect_zone(&pool->zones[KIND_LARGE], NULL);
}

void handoff_collect_all(weir_device *device) {
  fence_next_round(device);
  handoff_reap(device);
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) handoff_collect(pool);
}

void handoff_fence_lane(weir_device *device, lane *home) {
  stream *owner = home->owner;
  home->until_fence = owner->fences_wanted > 1 ? FENCE_EVERY_BYTES : INT64_MAX;
  if (owner->fences_wanted == 0 || owner->mode != STREAM_ATTACHED) return;
  owner->fences_wanted--;
  stream_fence(device, owner);
}

/* ---- Waiting ---- */

/* Looks for the oldest block that `taker`, or the host if it is null, has to and can wait for. */
typedef struct search {
  weir_device *device;
  const stream *taker;
  size_t least_bytes;
  uint64_t latest; /* stamp */
  const block *oldest;
} search;

static void consider(search *hunt, const block *range) {
  uint64_t stamp = block_stamp(range);
  if (block_size(range) < hunt->least_bytes || stamp > hunt->latest) return;
  if (hunt->oldest && block_stamp(hunt->oldest) <= stamp) return;
  if (!handoff_blocker(hunt->device, range, hunt->taker)) return;
  users walk = hunt->taker == range->lane->owner ? uses_of(range) : users_of(hunt->device, range);
  for (const stream *user; (user = next_user(&walk));) {
    if (stream_is_past(user, stamp) || stream_is_behind(hunt->taker, user, stamp)) continue;
    if (!(hunt->taker ? stream_can_order(hunt->taker, user, stamp)
                      : stream_can_finish(user, stamp))) {
      return;
    }
  }
  hunt->oldest = range;
}

static void search_zone(search *hunt, const zone *area) {
  if (pool_is_held(area->pool)) return;
  for (const block *range = hunt->device->pending; range; range = range->next) {
    if (range->lane->zone == area) consider(hunt, range);
  }
  for (const lane *home = area->lanes; home; home = home->next_in_zone) {
    if (home->owner == hunt->taker) continue;
    for (const block *hole = lane_first(home, hunt->least_bytes); hole; hole = lane_next(hole)) {
      consider(hunt, hole);
    }
  }
}

bool handoff_wait_on_stream(zone *area, stream *taker, size_t least_bytes) {
  weir_device *device = area->pool->device;
  if (!device->ordered || !gate_is_open(device)) return false;
  search hunt = {
      .device = device, .taker = taker, .least_bytes = least_bytes, .latest = UINT64_MAX};
  search_zone(&hunt, area);
  if (!hunt.oldest) return false;
  for (stream *user; (user = handoff_blocker(device, hunt.oldest, taker));) {
    if (stream_order(taker, user, block_stamp(hunt.oldest))) return false;
    COUNT(area->pool, stream_waits);
  }
  return true;
}

weir_status handoff_wait_on_host(weir_device *device, const weir_pool *only, uint64_t latest) {
  if (!gate_is_open(device)) return WEIR_ERROR_BUSY;
  search hunt = {.device = device, .latest = latest};
  stream *released_graph = NULL;
  for (weir_pool *pool = &device->pool; pool; pool = pool->next) {
    if (only && pool != only) continue;
    search_zone(&hunt, &pool->zones[KIND_SMALL]);
    search_zone(&hunt, &pool->zones[KIND_LARGE]);
    if (pool_is_held(pool) && stream_can_finish(&pool->graph, 0)) released_graph = &pool->graph;
  }
  if (!hunt.oldest)
    return released_graph ? stream_finish(device, released_graph, 0) : WEIR_ERROR_BUSY;
  return stream_finish(device, handoff_blocker(device, hunt.oldest, NULL),
                       block_stamp(hunt.oldest));
}
