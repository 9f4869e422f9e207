/* The half of backing.h that brings memory in. */
#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/lane.h"
#include "allocator/observe.h"

/* Other threads use up spare records while the lock is let go, so set aside the one needed after.
 */
static block *set_aside(block_store *store) {
  return store_reserve(store, 1) ? store_take(store) : NULL;
}

static void book_chunk(zone *area, const chunk *memory) {
  area->footprint += memory->footprint;
  BOOK(area->pool, ledger_reserve, area->idle.kind, (int64_t)memory->footprint);
}

weir_status backing_reserve(zone *area, size_t size, size_t least) {
  weir_device *device = area->pool->device;
  region *span = malloc(sizeof *span);
  block *kept = span ? set_aside(&device->store) : NULL;
  if (!kept) {
    free(span);
    return no_host_memory();
  }
  lock_release(&device->lock);
  void *address = NULL;
  weir_status status;
  while ((status = DRIVER(device, reserve, size, &address)) == WEIR_ERROR_OUT_OF_MEMORY &&
         size > least) {
    size = MAX(least, round_up(size / 4, device->traits.granularity));
  }
  lock_acquire(&device->lock);
  store_give(&device->store, kept);
  if (status) {
    free(span);
    return status;
  }
  gap_add(area, region_init(span, area, (uintptr_t)address, size, false));
  return WEIR_OK;
}

/* ---- Filling gaps ---- */

typedef struct filling {
  zone *zone;
  piece *pieces;
  size_t count;
  size_t created, mapped; /* how many pieces have a chunk, and a mapping */
} filling;

static void free_uncreated(const filling *job) {
  for (size_t i = job->created; i < job->count; i++) free(job->pieces[i].memory);
}

/* All the host memory that a fill needs, so that it cannot fail for lack of it halfway. */
static bool prepare(weir_device *device, const filling *job) {
  bool ready =
      ARRAY_RESERVE(device->chunks, job->count) && store_reserve(&device->store, job->count);
  for (size_t i = 0; ready && i < job->count; i++) {
    ready = (job->pieces[i].memory = calloc(1, sizeof(chunk))) != NULL;
  }
  if (!ready) free_uncreated(job);
  return ready;
}

static void claim_sites(weir_device *device, const filling *job, block *near) {
  for (piece *part = job->pieces; part < job->pieces + job->count; part++) {
    block *site = near = part->site = block_seek(near, part->address);
    list_remove(site);
    if (block_size(site) > part->size) {
      list_push(&job->zone->gaps, block_split(&device->store, site, part->address + part->size));
    }
    site->state = BLOCK_SITE;
  }
}

static weir_status create_chunks(weir_device *device, filling *job, unsigned flags) {
  for (; job->created < job->count; job->created++) {
    const piece *part = &job->pieces[job->created];
    chunk *memory = part->memory;
    lock_release(&device->lock);
    weir_status status = DRIVER(device, chunk_create, part->size, flags, &memory->handle);
    lock_acquire(&device->lock);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) device->full_at = ledger_reserved(&device->book);
    if (status) return status;
    memory->address = part->address;
    memory->size = memory->footprint = part->size;
    memory->zone = job->zone;
    book_chunk(job->zone, memory);
  }
  return WEIR_OK;
}

/* With the lock let go. */
static weir_status map_pieces(weir_device *device, filling *job) {
  const piece *parts = job->pieces;
  for (; job->mapped < job->count; job->mapped++) {
    const piece *part = &parts[job->mapped];
    TRY(DRIVER(device, map, as_pointer(part->address), part->size, part->memory->handle));
  }
  for (size_t i = 0; i < job->count;) {
    uintptr_t start = parts[i].address, end = start;
    while (i < job->count && parts[i].address == end) end += parts[i++].size;
    TRY(DRIVER(device, grant, as_pointer(start), end - start, device->peers));
  }
  for (size_t i = 0; i < job->count; i++) {
    callbacks_announce(job->zone->pool, true, parts[i].address, parts[i].size);
  }
  return WEIR_OK;
}

static void commit(weir_device *device, const filling *job) {
  region *span = job->zone->regions;
  while (job->pieces->address - region_start(span) >= region_size(span)) span = span->next;
  for (const piece *part = job->pieces; part < job->pieces + job->count; part++) {
    part->memory->region = span;
    chunk_list(device, part->memory);
    observe_range(job->zone->pool, WEIR_EVENT_SEGMENT_MAP, part->address, part->size);
    lane_put(&device->store, &job->zone->idle, part->site, 0);
  }
}

/* The next sweep does the driver's part. */
static void roll_back(weir_device *device, const filling *job) {
  free_uncreated(job);
  for (size_t i = 0; i < job->count; i++) {
    const piece *part = &job->pieces[i];
    part->site->lane = &job->zone->idle;
    if (i < job->mapped) {
      stale_add(device, part->site, part->memory, false);
    } else {
      gap_add(job->zone, part->site);
    }
    if (i < job->created) chunk_dismiss(device, part->memory);
  }
}

weir_status backing_fill(zone *area, plan *work, unsigned chunk_flags) {
  weir_device *device = area->pool->device;
  filling job = {.zone = area, .pieces = work->pieces.items, .count = work->pieces.count};
  if (!prepare(device, &job)) return no_host_memory();
  claim_sites(device, &job, work->first);
  weir_status status = create_chunks(device, &job, chunk_flags);
  if (!status) {
    lock_release(&device->lock);
    status = map_pieces(device, &job);
    lock_acquire(&device->lock);
  }
  (status ? roll_back : commit)(device, &job);
  return status;
}

/* ---- Plain segments ---- */

/* With the lock let go. */
static weir_status allocate_segment(const request *wanted, size_t size, void **out) {
  const weir_pool_options *options = &wanted->pool->options;
  if (!options->segment_alloc) return DRIVER(wanted->device, allocate, size, out);
  TRY(driver_ready(wanted->device));
  *out = options->segment_alloc(options->user, size, wanted->lane->owner->handle);
  return *out ? WEIR_OK : weir_fail(WEIR_ERROR_OUT_OF_MEMORY, "the pool's segment_alloc gave null");
}

weir_status backing_add_segment(const request *wanted, size_t size) {
  weir_device *device = wanted->device;
  region *span = malloc(sizeof *span);
  chunk *memory = malloc(sizeof *memory);
  bool ready = span && memory && ARRAY_RESERVE(device->chunks, 1);
  block *kept = ready ? set_aside(&device->store) : NULL;
  if (!kept) {
    free(span);
    free(memory);
    return no_host_memory();
  }

  lock_release(&device->lock);
  void *base = NULL;
  weir_status status = allocate_segment(wanted, size, &base);
  uintptr_t start = round_up((uintptr_t)base, UNIT), end = ((uintptr_t)base + size) / UNIT * UNIT;
  if (!status) callbacks_announce(wanted->pool, true, start, end - start);
  lock_acquire(&device->lock);

  store_give(&device->store, kept);
  if (status) {
    if (status == WEIR_ERROR_OUT_OF_MEMORY) device->full_at = ledger_reserved(&device->book);
    free(span);
    free(memory);
    return status;
  }
  if (start != (uintptr_t)base) device->pad_segments = true;
  *memory = (chunk){.address = start,
                    .size = end - start,
                    .footprint = size,
                    .handle = (uintptr_t)base,
                    .zone = wanted->zone,
                    .region = span,
                    .plain = true};
  block *whole = region_init(span, wanted->zone, start, end - start, true);
  chunk_list(device, memory);
  book_chunk(wanted->zone, memory);
  observe_range(wanted->pool, WEIR_EVENT_SEGMENT_ALLOC, start, end - start);
  lane_put(&device->store, &wanted->zone->idle, whole, 0);
  return WEIR_OK;
}
