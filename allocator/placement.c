#include "allocator/placement.h"

#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"

#define LARGEST_CHUNK (64 * MIB)
#define SEGMENT_UNIT (2 * MIB)

enum { FOOTPRINT_PER_STEP = 16 };

static size_t floor_power_of_two(size_t size) { return (size_t)1 << (63 - __builtin_clzll(size)); }

/* By how much a zone may outgrow a request. The driver's cost follows the number of chunks rather
 * than their size, so they grow with the footprint. */
static size_t growth_step(const zone *area, size_t least) {
  size_t share = MIN(area->footprint / FOOTPRINT_PER_STEP, LARGEST_CHUNK);
  return floor_power_of_two(MAX(share, least));
}

size_t placement_region_size(const request *wanted) {
  size_t capacity = wanted->device->traits.capacity;
  size_t size = wanted->zone->idle.kind == KIND_LARGE ? 4 * MIN(capacity, LONGEST_RANGE) : capacity;
  if (pool_is_private(wanted->pool)) size = MIN(size, MAX(GIB, 4 * wanted->zone->address_space));
  return round_up(MIN(MAX(size, 2 * wanted->span), LONGEST_RANGE),
                  wanted->device->traits.granularity);
}

size_t placement_segment_size(const request *wanted, size_t room) {
  size_t padding = wanted->device->pad_segments ? UNIT : 0;
  size_t least = round_up(wanted->span + padding, SEGMENT_UNIT);
  size_t step = growth_step(wanted->zone, SEGMENT_UNIT);
  return step > least && step <= room && !wanted->pool->options.unsplit ? step : least;
}

/* ---- The window ---- */

typedef struct window {
  block *first;
  size_t unmapped, run;
} window;

static bool is_available(const request *wanted, const block *range) {
  return range->state == BLOCK_GAP || request_may_use(wanted, range);
}

static size_t unmapped_in(const block *first, uintptr_t end) {
  size_t bytes = 0;
  for (const block *range = first; range->address < end; range = range->right) {
    if (range->state == BLOCK_GAP) bytes += MIN(block_end(range), end) - range->address;
  }
  return bytes;
}

/* Looks at each start in the run of available blocks whose first gap this is. */
static void consider_run(const request *wanted, block *gap, window *best) {
  block *first = gap, *last = gap;
  while (request_may_use(wanted, first->left)) first = first->left;
  if (first->left->state == BLOCK_GAP) return;
  while (is_available(wanted, last->right)) last = last->right;
  size_t run = block_end(last) - first->address;
  for (; first->address + wanted->span <= block_end(last); first = first->right) {
    window option = {first, unmapped_in(first, first->address + wanted->span), run};
    if (!best->first || option.unmapped < best->unmapped ||
        (option.unmapped == best->unmapped && option.run < best->run)) {
      *best = option;
    }
  }
}

static window choose_window(const request *wanted) {
  window best = {0};
  for (block *gap = wanted->zone->gaps; gap; gap = gap->next) consider_run(wanted, gap, &best);
  return best;
}

/* ---- Chunks that could move ---- */

typedef struct donor {
  chunk *memory; /* null once it is taken */
  block *hole;
} donor;

typedef struct planner {
  const request *wanted;
  plan *work;
  size_t room;
  ARRAY_OF(donor) donors;
} planner;

static bool gather_donors(planner *job, const lane *home) {
  weir_device *device = job->wanted->device;
  bool must_be_finished = device->settings.moves != WEIR_MOVES_ORDERED;
  if (!home) return true;
  for (block *hole = lane_first(home, device->traits.granularity); hole; hole = lane_next(hole)) {
    chunk_range inside = chunks_inside(device, hole);
    if (inside.begin == inside.end || hole->flags & BLOCK_PLAIN) continue;
    if (must_be_finished && !handoff_is_finished(device, hole)) continue;
    while (inside.end != inside.begin) {
      chunk *memory = *--inside.end;
      bool in_window = memory->address < job->work->end &&
                       memory->address + memory->size > job->work->first->address;
      if (!in_window && !ARRAY_APPEND(job->donors, ((donor){memory, hole}))) return false;
    }
  }
  return true;
}

static bool gather_all_donors(planner *job) {
  weir_pool *pool = job->wanted->pool;
  bool gathered = true;
  for (int kind = KIND_LARGE; kind >= KIND_SMALL; kind--) {
    gathered &= gather_donors(job, &pool->zones[kind].idle);
  }
  for (const lane *own = job->wanted->lane->owner->all_lanes; own; own = own->next_in_stream) {
    if (own->zone->pool == pool) gathered &= gather_donors(job, own);
  }
  return gathered;
}

static piece take_donor(planner *job, size_t most) {
  for (size_t i = 0; i < job->donors.count; i++) {
    donor *found = &job->donors.items[i];
    if (!found->memory || found->memory->size > most) continue;
    piece part = {.size = found->memory->size, .memory = found->memory, .source = found->hole};
    found->memory = NULL;
    return part;
  }
  return (piece){0};
}

/* ---- The plan ---- */

static piece new_chunk(planner *job, size_t needed, size_t most) {
  size_t granularity = job->wanted->device->traits.granularity;
  size_t size = MAX(needed, growth_step(job->wanted->zone, granularity));
  size = floor_power_of_two(MIN(MIN(size, most), MAX(LARGEST_CHUNK, granularity)));
  while (size > needed && job->work->fresh_bytes + size > job->room) size /= 2;
  job->work->fresh_bytes += size;
  return (piece){.size = size};
}

static bool plan_gap(planner *job, const block *gap) {
  size_t granularity = job->wanted->device->traits.granularity;
  uintptr_t goal = MIN(block_end(gap), round_up(job->work->end, granularity));
  for (uintptr_t at = gap->address; at < goal;) {
    piece part = take_donor(job, block_end(gap) - at);
    if (!part.size) part = new_chunk(job, goal - at, block_end(gap) - at);
    part.address = at;
    if (!ARRAY_APPEND(job->work->pieces, part)) return false;
    at += part.size;
  }
  return true;
}

static bool should_move(const request *wanted, size_t unmapped, size_t room) {
  weir_device *device = wanted->device;
  if (!placement_may_move(wanted->pool)) return false;
  if (unmapped > room) return true;
  if (device->settings.moves == WEIR_MOVES_PRESSURE) return false;
  double allowed = (double)device->peak_held * (1 + device->settings.slack);
  return (double)(ledger_reserved(&device->book) + unmapped) > allowed;
}

weir_status placement_plan(const request *wanted, size_t room, plan *work) {
  window best = choose_window(wanted);
  if (!best.first) return WEIR_OK;
  work->first = best.first;
  work->end = best.first->address + wanted->span;

  planner job = {.wanted = wanted, .work = work, .room = room};
  size_t unmapped = round_up(best.unmapped, wanted->device->traits.granularity);
  bool planned = !should_move(wanted, unmapped, room) || gather_all_donors(&job);
  for (const block *range = work->first; planned && range->address < work->end;
       range = range->right) {
    if (range->state == BLOCK_GAP) planned = plan_gap(&job, range);
  }
  if (planned && work->pieces.count) {
    const piece *last = &work->pieces.items[work->pieces.count - 1];
    work->end = MAX(work->end, last->address + last->size);
  }
  free(job.donors.items);
  return planned ? WEIR_OK : no_host_memory();
}
