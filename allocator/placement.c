#include "allocator/placement.h"

#include "allocator/driver.h"

#define SEGMENT_UNIT (2 * MIB)

static size_t floor_power_of_two(size_t size) { return (size_t)1 << (63 - __builtin_clzll(size)); }

/* ---- Sizes ---- */

/* The driver's cost follows the number of chunks rather than their size, while waste follows their
 * size: a hole is of use to a longer block only where it meets a chunk's edge. So chunks are large,
 * but stay a small share of the footprint, of the device, and of what is left of the device. */
enum {
  FOOTPRINT_PER_STEP = 16,
  FOOTPRINT_PER_CHUNK = 32,
  CAPACITY_PER_CHUNK = 1200,
  UNUSED_PER_CHUNK = 200
};

static size_t largest_chunk(const zone *area) {
  const weir_device *device = area->pool->device;
  size_t capacity = device->traits.capacity;
  size_t unused = capacity - MIN(capacity, ledger_reserved(&device->book));
  size_t size = MAX(32 * MIB, MIN(area->footprint / FOOTPRINT_PER_CHUNK, 64 * MIB));
  return MIN(size, MIN(capacity / CAPACITY_PER_CHUNK, unused / UNUSED_PER_CHUNK));
}

/* By how much a zone may outgrow a request. */
static size_t growth_step(const zone *area, size_t least) {
  size_t share = MIN(area->footprint / FOOTPRINT_PER_STEP, largest_chunk(area));
  return floor_power_of_two(MAX(share, least));
}

size_t placement_region_size(const request *wanted) {
  size_t capacity = wanted->device->traits.capacity;
  size_t size = wanted->zone->idle.kind == KIND_LARGE ? 4 * MIN(capacity, LONGEST_RANGE) : capacity;
  if (pool_is_private(wanted->pool)) size = MIN(size, MAX(GIB, 4 * wanted->zone->address_space));
  /* These addresses count against the process's own limit, which it may lower at any time. */
  if (wanted->device->traits.demand_paged) size = MAX(GIB, wanted->zone->address_space);
  return round_up(MIN(MAX(size, 2 * wanted->span), LONGEST_RANGE),
                  wanted->device->traits.granularity);
}

size_t placement_segment_size(const request *wanted, size_t room) {
  size_t padding = wanted->device->pad_segments ? UNIT : 0;
  size_t least = round_up(wanted->span + padding, SEGMENT_UNIT);
  size_t step = growth_step(wanted->zone, SEGMENT_UNIT);
  size_t size = step > least && step <= room && !wanted->pool->options.unsplit ? step : least;
  return MAX(wanted->span + padding, MIN(size, wanted->device->traits.largest_allocation));
}

bool placement_prefers_growth(const request *wanted, size_t bytes, size_t room) {
  const weir_device *device = wanted->device;
  if (bytes > room) return false;
  size_t peak = MAX(device->peak_held, ledger_held(&device->book) + wanted->size);
  return device->settings.moves == WEIR_MOVES_PRESSURE ||
         (double)(ledger_reserved(&device->book) + bytes) <=
             (double)peak * (1 + device->settings.slack);
}

/* ---- The window ---- */

/* Looks at the windows whose first gap this is. */
static void consider_gap(const request *wanted, block *gap, window *best) {
  block *first = gap;
  while (request_may_use(wanted, first->left)) first = first->left;
  uintptr_t end = round_up(first->address + wanted->span, wanted->device->traits.granularity);
  size_t unmapped = 0;
  for (const block *range = gap; range->address < first->address + wanted->span;
       range = range->right) {
    if (range->state == BLOCK_GAP) {
      unmapped += MIN(block_end(range), end) - range->address;
    } else if (!request_may_use(wanted, range)) {
      return;
    }
  }
  if (!best->first || unmapped < best->unmapped ||
      (unmapped == best->unmapped && gap->address < best->first->address)) {
    *best = (window){gap, unmapped};
  }
}

window placement_window(const request *wanted) {
  window best = {0};
  for (block *gap = wanted->zone->gaps; gap; gap = gap->next) consider_gap(wanted, gap, &best);
  return best;
}

/* ---- The plan ---- */

/* Powers of two, so that whatever gap they leave when they go can be filled exactly. */
static size_t chunk_size(const request *wanted, size_t needed, size_t gap_left, size_t room) {
  size_t granularity = wanted->device->traits.granularity;
  size_t size =
      MAX(MIN(needed, largest_chunk(wanted->zone)), growth_step(wanted->zone, granularity));
  size = floor_power_of_two(MIN(size, gap_left));
  while (size > needed && size > room) size /= 2;
  return size;
}

weir_status placement_plan(const request *wanted, window where, size_t bytes, size_t room,
                           plan *work) {
  bytes = round_up(bytes, wanted->device->traits.granularity);
  work->first = where.first;
  for (const block *range = where.first; work->bytes < bytes; range = range->right) {
    if (range->state != BLOCK_GAP) continue;
    for (uintptr_t at = range->address; at < block_end(range) && work->bytes < bytes;) {
      size_t size = chunk_size(wanted, bytes - work->bytes, block_end(range) - at,
                               room - MIN(room, work->bytes));
      if (!ARRAY_APPEND(work->pieces, ((piece){.address = at, .size = size})))
        return no_host_memory();
      at += size;
      work->bytes += size;
    }
  }
  return WEIR_OK;
}
