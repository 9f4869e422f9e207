#include "allocator/stitch.h"

#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/lane.h"
#include "allocator/observe.h"

bool stitch_is_allowed(const request *wanted) {
  const weir_pool *pool = wanted->pool;
  return wanted->zone->idle.kind == KIND_LARGE && wanted->zone->address_space &&
         wanted->device->settings.moves != WEIR_MOVES_NEVER && !pool->options.fixed &&
         !wanted->device->traits.demand_paged && !pool_is_held(pool);
}

/* ---- Holes ---- */

/* Adjacent blocks that the request may use. Only where it meets a chunk's edge can a hole be joined
 * to another: its `lead` can start a stitched block, and its `trail` can end one. */
typedef struct hole {
  block *first;
  size_t index, count;       /* of the chunks that lie wholly inside */
  size_t lead, whole, trail; /* bytes before, in and after those */
} hole;

/* Steps through the first blocks of the holes, from null to null. Slivers are not worth a look. */
static block *next_start(const request *wanted, const block *previous) {
  const lane *idle = &wanted->zone->idle, *home = previous ? previous->lane : wanted->lane;
  for (block *range = previous ? lane_next(previous) : lane_first(home, 0);;
       range = lane_next(range)) {
    if (!range && home != idle) range = lane_first(home = idle, 0);
    if (!range) return NULL;
    if (range->flags & BLOCK_PLAIN || request_may_use(wanted, range->left)) continue;
    if (block_size(range) >= SMALL_LIMIT || request_may_use(wanted, range->right)) return range;
  }
}

/* False if the hole lies in the midst of one chunk. */
static bool measure_hole(const request *wanted, block *first, hole *out) {
  const block *last = first;
  while (request_may_use(wanted, last->right)) last = last->right;
  uintptr_t start = first->address, end = block_end(last);
  chunk *const *all = wanted->device->chunks.items;
  size_t index = chunk_index(wanted->device, start);
  uintptr_t edge = all[index]->address;
  if (edge < start) edge += all[index++]->size;
  if (edge > end) return false;
  *out = (hole){.first = first, .index = index, .lead = edge - start};
  for (; edge < end && edge + all[index]->size <= end; edge += all[index++]->size) out->count++;
  out->trail = end - edge;
  out->whole = end - start - out->lead - out->trail;
  return true;
}

/* ---- Finding a view that is mapped already ---- */

static chunk *mark(const weir_device *device, size_t index) {
  chunk *memory = device->chunks.items[index];
  if (memory->surveyed != device->surveys) memory->free_head = memory->free_tail = 0;
  memory->surveyed = device->surveys;
  return memory;
}

/* Notes on each chunk how much of it the request may use. Returns the sum. */
static size_t survey(const request *wanted) {
  weir_device *device = wanted->device;
  size_t total = 0;
  device->surveys++;
  hole gap;
  for (block *first = NULL; (first = next_start(wanted, first));) {
    if (!measure_hole(wanted, first, &gap)) continue;
    total += gap.lead + gap.whole + gap.trail;
    if (gap.lead) {
      chunk *memory = mark(device, gap.index - 1);
      memory->free_tail = gap.lead;
      memory->near_tail = first;
    }
    for (size_t i = 0; i < gap.count + (gap.trail != 0); i++) {
      chunk *memory = mark(device, gap.index + i);
      memory->free_head = i < gap.count ? memory->size : gap.trail;
      memory->near_head = first;
      if (i < gap.count) memory->free_tail = memory->size, memory->near_tail = first;
    }
  }
  return total;
}

/* The offset in the view of `span` free bytes in a row, or SIZE_MAX. */
static size_t find_room(const weir_device *device, const view *range, size_t span) {
  size_t start = 0;
  for (const struct view_slot *slot = range->slots; slot < range->slots + range->count; slot++) {
    const chunk *memory = slot->memory;
    bool known = memory->surveyed == device->surveys;
    size_t head = known ? memory->free_head : 0;
    if (slot->offset + head >= start + span) {
      /* A view may end with the chunk that it begins with, and no byte can serve twice. */
      bool twice = slot > range->slots && memory == range->slots->memory;
      return twice && span > slot->offset ? SIZE_MAX : start;
    }
    if (head < memory->size) start = slot->offset + memory->size - (known ? memory->free_tail : 0);
  }
  return SIZE_MAX;
}

/* Sets aside the bytes at home behind [start, end) of the view, one part for each stretch. */
static block *claim_parts(weir_device *device, const view *range, size_t start, size_t end) {
  block *parts = NULL, **link = &parts;
  const struct view_slot *slot = range->slots;
  while (slot + 1 < range->slots + range->count && slot[1].offset <= start) slot++;
  for (size_t at = start; at < end; slot++) {
    const chunk *memory = slot->memory;
    uintptr_t from = memory->address + (at - slot->offset);
    block *near = at - slot->offset < memory->free_head ? memory->near_head : memory->near_tail;
    if (memory->surveyed != device->surveys) near = block_at(device, from);
    while (slot->offset + slot->memory->size < end && slot[1].memory->region == memory->region &&
           slot[1].memory->address == slot->memory->address + slot->memory->size) {
      slot++;
    }
    size_t length = MIN(end, slot->offset + slot->memory->size) - at;
    block *part = *link = lane_claim_range(&device->store, near, from, from + length);
    part->state = BLOCK_PART;
    part->lane = &memory->zone->idle;
    part->next = NULL;
    link = &part->next;
    at += length;
  }
  return parts;
}

/* To the history, the memory moves. */
static void observe_move(const weir_pool *pool, const block *whole, bool to_view) {
  if (!is_observed(pool->device)) return;
  if (!to_view) observe_range(pool, WEIR_EVENT_SEGMENT_UNMAP, whole->address, block_size(whole));
  for (const block *part = whole->parts; part; part = part->next) {
    observe_range(pool, to_view ? WEIR_EVENT_SEGMENT_UNMAP : WEIR_EVENT_SEGMENT_MAP, part->address,
                  block_size(part));
  }
  if (to_view) observe_range(pool, WEIR_EVENT_SEGMENT_MAP, whole->address, block_size(whole));
}

static block *occupy(lane *home, view *range, uintptr_t address, size_t size) {
  weir_pool *pool = home->zone->pool;
  weir_device *device = pool->device;
  if (!store_reserve(&device->store, 2 * range->count + 1)) return NULL;
  size_t start = address - range->address;
  block *whole = range->occupant = store_take(&device->store);
  *whole = (block){.address = address,
                   .units = units_of(size),
                   .state = BLOCK_CLAIMED,
                   .flags = BLOCK_STITCHED | BLOCK_DETOUR,
                   .parts = claim_parts(device, range, start, start + size),
                   .view = range,
                   .lane = home};
  range->last_used = device->surveys;
  observe_move(pool, whole, true);
  return whole;
}

block *stitch_take(const request *wanted) {
  bool surveyed = false;
  if (!stitch_is_allowed(wanted)) return NULL;
  for (view *range = wanted->pool->views; range; range = range->next) {
    if (!range->usable || range->occupant || range->size < wanted->span) continue;
    if (!surveyed && survey(wanted) < wanted->span) return NULL;
    surveyed = true;
    size_t offset = find_room(wanted->device, range, wanted->span);
    if (offset == SIZE_MAX) continue;
    uintptr_t address = round_up(range->address + offset, wanted->alignment);
    return occupy(wanted->lane, range, address, wanted->size);
  }
  return NULL;
}

block *stitch_again(lane *home, view *range, uintptr_t address, size_t size) {
  home->zone->pool->device->surveys++; /* what the last one found is out of date */
  return occupy(home, range, address, size);
}

block *stitch_whole(const block *part) {
  for (const view *range = part->lane->zone->pool->views;; range = range->next) {
    for (const block *own = range->occupant ? range->occupant->parts : NULL; own; own = own->next) {
      if (own == part) return range->occupant;
    }
  }
}

void stitch_undo(lane *destination, block *whole, uint64_t stamp) {
  weir_pool *pool = destination->zone->pool;
  observe_move(pool, whole, false);
  for (block *part = whole->parts, *next; part; part = next) {
    next = part->next;
    lane_put(&pool->device->store, destination, part, stamp);
  }
  whole->view->occupant = NULL;
  whole->view->stamp = pool->device->epoch;
  store_give(&pool->device->store, whole);
}

/* ---- Choosing chunks for a new view ---- */

typedef ARRAY_OF(hole) holes;

static int by_falling_size(const void *left, const void *right) {
  const hole *a = left, *b = right;
  if (a->whole != b->whole) return a->whole > b->whole ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

typedef struct choice {
  const request *wanted;
  chunk_sequence *chosen;
  size_t found;
} choice;

/* Appends as many of a hole's chunks as are needed. */
static bool use_hole(choice *job, hole *gap, bool with_lead, bool with_trail) {
  chunk *const *all = job->wanted->device->chunks.items;
  gap->first = NULL;
  if (with_lead && gap->lead) {
    if (!ARRAY_APPEND(*job->chosen, all[gap->index - 1])) return false;
    job->found += gap->lead;
  }
  size_t count = gap->count + (with_trail && gap->trail);
  for (size_t i = 0; i < count && job->found < job->wanted->span; i++) {
    if (!ARRAY_APPEND(*job->chosen, all[gap->index + i])) return false;
    job->found += i < gap->count ? all[gap->index + i]->size : gap->trail;
  }
  return true;
}

/* The smallest unused hole that would complete the block. */
static hole *find_ending(const holes *all, size_t needed) {
  hole *best = NULL;
  for (hole *gap = all->items; gap < all->items + all->count; gap++) {
    if (!gap->first || gap->whole + gap->trail < needed) continue;
    if (!best || gap->whole + gap->trail < best->whole + best->trail) best = gap;
  }
  return best;
}

/* A block can use up only one lead and one trail, which are otherwise waste, so it starts with the
 * longest lead and keeps the longest trail for last. */
static bool choose(choice *job, const holes *all) {
  hole *begin = all->items, *end = begin + all->count, *opening = begin, *reserve = NULL;
  for (hole *gap = begin; gap < end; gap++) {
    if (gap->lead > opening->lead) opening = gap;
  }
  if (!use_hole(job, opening, true, false)) return false;
  for (hole *gap = begin; gap < end; gap++) {
    if (gap->first && (!reserve || gap->trail > reserve->trail)) reserve = gap;
  }
  for (hole *gap = begin; job->found < job->wanted->span; gap++) {
    hole *ending = find_ending(all, job->wanted->span - job->found);
    while (gap < end && (!gap->first || gap == reserve)) gap++;
    if (ending) return use_hole(job, ending, false, true);
    if (gap == end || !gap->whole) return !reserve || use_hole(job, reserve, false, true);
    if (!use_hole(job, gap, false, false)) return false;
  }
  return true;
}

weir_status stitch_choose(const request *wanted, chunk_sequence *chosen, size_t *found) {
  holes all = {0};
  bool enough_memory = true;
  hole gap;
  for (block *first = NULL; enough_memory && (first = next_start(wanted, first));) {
    if (measure_hole(wanted, first, &gap)) enough_memory = ARRAY_APPEND(all, gap);
  }
  choice job = {.wanted = wanted, .chosen = chosen};
  if (enough_memory && all.count) {
    qsort(all.items, all.count, sizeof(hole), by_falling_size);
    enough_memory = choose(&job, &all);
  }
  free(all.items);
  *found = job.found;
  return enough_memory ? WEIR_OK : no_host_memory();
}
