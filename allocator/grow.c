/* The half of backing.h that brings memory in. */
#include "allocator/backing.h"
#include "allocator/callbacks.h"
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/lane.h"
#include "allocator/observe.h"

/* Other threads use up spare records while the lock is let go, so set aside those needed after. */
typedef struct stash {
  block *records[3];
} stash;

static bool stash_take(block_store *store, stash *kept) {
  if (!store_reserve(store, 3)) return false;
  for (int i = 0; i < 3; i++) kept->records[i] = store_take(store);
  return true;
}

static void stash_return(block_store *store, const stash *kept) {
  for (int i = 0; i < 3; i++) store_give(store, kept->records[i]);
}

static void book_chunk(zone *area, const chunk *memory) {
  area->footprint += memory->footprint;
  BOOK(area->pool, ledger_reserve, area->idle.kind, (int64_t)memory->footprint);
}

weir_status backing_reserve(zone *area, size_t size, size_t least) {
  weir_device *device = area->pool->device;
  region *span = malloc(sizeof *span);
  stash kept;
  if (!span || !stash_take(&device->store, &kept)) {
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
  stash_return(&device->store, &kept);
  if (status) {
    free(span);
    return status;
  }
  gap_add(area, region_init(span, area, (uintptr_t)address, size, false));
  return WEIR_OK;
}

/* ---- Filling a window ---- */

typedef struct filling {
  const request *wanted;
  plan *work;
  block *claimed;         /* the window's free blocks */
  size_t created, mapped; /* how many pieces have a chunk, and a mapping */
} filling;

static void free_new_chunks(const plan *work, size_t from) {
  for (size_t i = from; i < work->pieces.count; i++) {
    if (!work->pieces.items[i].source) free(work->pieces.items[i].memory);
  }
}

/* All the host memory that a fill needs, so that it cannot fail for lack of it halfway. */
static bool prepare(weir_device *device, plan *work, stash *kept) {
  bool ready = ARRAY_RESERVE(device->chunks, work->pieces.count);
  for (size_t i = 0; ready && i < work->pieces.count; i++) {
    piece *part = &work->pieces.items[i];
    if (!part->source) ready = (part->memory = calloc(1, sizeof(chunk))) != NULL;
  }
  ready = ready && store_reserve(&device->store, 3 * work->pieces.count + 3) &&
          stash_take(&device->store, kept);
  if (!ready) free_new_chunks(work, 0);
  return ready;
}

static void claim(filling *job) {
  block_store *store = &job->wanted->device->store;
  plan *work = job->work;
  piece *part = work->pieces.items, *end = part + work->pieces.count;
  for (piece *move = part; move < end; move++) {
    if (!move->source) continue;
    uintptr_t from = move->memory->address;
    move->source = lane_claim_range(store, move->source, from, from + move->size);
  }
  for (block *range = work->first; range->address < work->end; range = range->right) {
    if (range->state == BLOCK_FREE) {
      lane_claim(range);
      range->next = job->claimed;
      job->claimed = range;
      continue;
    }
    list_remove(range);
    if (block_size(range) > part->size) {
      list_push(&job->wanted->zone->gaps, block_split(store, range, part->address + part->size));
    }
    range->state = BLOCK_SITE;
    (part++)->site = range;
  }
}

static weir_status create_chunks(filling *job, unsigned flags) {
  weir_device *device = job->wanted->device;
  for (; job->created < job->work->pieces.count; job->created++) {
    piece *part = &job->work->pieces.items[job->created];
    if (part->source) continue;
    chunk *memory = part->memory;
    lock_release(&device->lock);
    weir_status status = DRIVER(device, chunk_create, part->size, flags, &memory->handle);
    lock_acquire(&device->lock);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) device->full_at = ledger_reserved(&device->book);
    if (status) return status;
    memory->size = memory->footprint = part->size;
    memory->zone = job->wanted->zone;
    book_chunk(memory->zone, memory);
  }
  return WEIR_OK;
}

/* With the lock let go. A chunk that moves keeps its old mapping for now, so queued work is safe
 * and a failure has nothing to restore. */
static weir_status map_pieces(filling *job) {
  weir_device *device = job->wanted->device;
  const piece *parts = job->work->pieces.items;
  size_t count = job->work->pieces.count;
  for (; job->mapped < count; job->mapped++) {
    const piece *part = &parts[job->mapped];
    TRY(DRIVER(device, map, as_pointer(part->address), part->size, part->memory->handle));
  }
  for (size_t i = 0; i < count;) {
    uintptr_t start = parts[i].address, end = start;
    while (i < count && parts[i].address == end) end += parts[i++].size;
    TRY(DRIVER(device, grant, as_pointer(start), end - start, device->peers));
  }
  for (size_t i = 0; i < count; i++) {
    callbacks_announce(job->wanted->pool, true, parts[i].address, parts[i].size);
  }
  return WEIR_OK;
}

static void leave_old_address(zone *area, const piece *part) {
  weir_device *device = area->pool->device;
  chunk *memory = part->memory;
  observe_mapping(area->pool, WEIR_EVENT_SEGMENT_UNMAP, memory);
  chunk_unlist(device, memory);
  stale_add(device, part->source, memory, true);
  COUNT(area->pool, moves);
  if (memory->zone == area) return;
  BOOK(area->pool, ledger_transfer, memory->zone->idle.kind, area->idle.kind,
       (int64_t)memory->footprint);
  memory->zone->footprint -= memory->footprint;
  area->footprint += memory->footprint;
  memory->zone = area;
}

static region *region_holding(const zone *area, uintptr_t address) {
  region *span = area->regions;
  while (address - region_start(span) >= region_size(span)) span = span->next;
  return span;
}

/* Returns a block in the window. */
static block *commit(const filling *job) {
  const request *wanted = job->wanted;
  weir_device *device = wanted->device;
  region *span = region_holding(wanted->zone, job->work->first->address);
  block *inside = NULL;
  for (size_t i = 0; i < job->work->pieces.count; i++) {
    const piece *part = &job->work->pieces.items[i];
    /* Work still queued on a chunk's old address keeps it to this stream at the new one. */
    bool in_use = part->source && part->source->lane->owner;
    uint64_t stamp = in_use ? part->source->stamp : 0;
    if (part->source) leave_old_address(wanted->zone, part);
    part->memory->address = part->address;
    part->memory->region = span;
    chunk_list(device, part->memory);
    observe_mapping(wanted->pool, WEIR_EVENT_SEGMENT_MAP, part->memory);
    inside =
        lane_put(&device->store, in_use ? wanted->lane : &wanted->zone->idle, part->site, stamp);
  }
  return inside;
}

static void roll_back(const filling *job) {
  weir_device *device = job->wanted->device;
  free_new_chunks(job->work, job->created);
  for (size_t i = 0; i < job->work->pieces.count; i++) {
    const piece *part = &job->work->pieces.items[i];
    if (i < job->mapped) {
      part->site->lane = &job->wanted->zone->idle;
      part->site->stamp = 0;
      stale_add(device, part->site, part->memory, false);
    } else {
      gap_add(job->wanted->zone, part->site);
    }
    if (part->source) {
      lane_put(&device->store, part->source->lane, part->source, part->source->stamp);
    } else if (i < job->created) {
      chunk_dismiss(device, part->memory);
    }
  }
}

weir_status backing_fill(const request *wanted, plan *work, unsigned chunk_flags, block **first) {
  weir_device *device = wanted->device;
  stash kept;
  if (!prepare(device, work, &kept)) return no_host_memory();
  uintptr_t start = work->first->address;
  filling job = {.wanted = wanted, .work = work};
  claim(&job);

  weir_status status = create_chunks(&job, chunk_flags);
  if (!status) {
    lock_release(&device->lock);
    status = map_pieces(&job);
    lock_acquire(&device->lock);
  }

  block *inside = status ? NULL : commit(&job);
  if (status) roll_back(&job);
  for (block *next; job.claimed; job.claimed = next) {
    next = job.claimed->next;
    inside = lane_put(&device->store, job.claimed->lane, job.claimed, job.claimed->stamp);
  }
  stash_return(&device->store, &kept);
  if (!status) *first = block_seek(inside, start);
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

weir_status backing_add_segment(const request *wanted, size_t size, block **out) {
  weir_device *device = wanted->device;
  region *span = malloc(sizeof *span);
  chunk *memory = malloc(sizeof *memory);
  stash kept;
  if (!span || !memory || !ARRAY_RESERVE(device->chunks, 1) || !stash_take(&device->store, &kept)) {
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

  stash_return(&device->store, &kept);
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
  observe_mapping(wanted->pool, WEIR_EVENT_SEGMENT_ALLOC, memory);
  /* In the lane that its blocks come back to, so that it can be whole again. */
  *out = lane_put(&device->store, wanted->lane, whole, 0);
  return WEIR_OK;
}
