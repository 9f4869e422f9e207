/* Allocation: the warm path, and the general one behind it. */
#include "allocator/annex.h"
#include "allocator/capture.h"
#include "allocator/debug.h"
#include "allocator/driver.h"
#include "allocator/free.h"
#include "allocator/inspect.h"
#include "allocator/lane.h"
#include "allocator/miss.h"
#include "allocator/observe.h"
#include "allocator/reuse.h"

#define LARGEST_ALIGNMENT GIB

/* What the caller asked for. A null `pool` leaves the choice to routes. */
typedef struct order {
  weir_device *device;
  weir_pool *pool;
  size_t size, alignment;
  void *stream;
  bool guarded;
} order;

static weir_status check(const order *asked) {
  size_t alignment = asked->alignment;
  if (alignment & (alignment - 1) || alignment > LARGEST_ALIGNMENT) {
    return weir_fail(WEIR_ERROR_BAD_ALIGNMENT, "alignment %zu is not a power of two up to 1 GiB",
                     alignment);
  }
  if (asked->size > (size_t)INT64_MAX - 2 * LARGEST_ALIGNMENT) {
    return weir_fail(WEIR_ERROR_SIZE_OVERFLOW, "a block of %zu bytes overflows; is it negative?",
                     asked->size);
  }
  return WEIR_OK;
}

static weir_status choose_pool(const order *asked, const sighting *seen, weir_pool **out) {
  weir_device *device = asked->device;
  *out = asked->pool ? asked->pool : route_find(device, asked->stream, seen);
  if (seen->capturing) TRY(capture_hold_pool(device, seen, out));
  if (!*out) *out = &device->pool;
  if ((*out)->options.unsplit && asked->alignment > UNIT) {
    return weir_fail(WEIR_ERROR_BAD_ALIGNMENT, "an unsplit pool has only its segments' alignment");
  }
  return WEIR_OK;
}

static weir_status find_block(const order *asked, weir_pool *pool, stream *owner, block **out) {
  request wanted = {.device = asked->device, .pool = pool, .requested = asked->size};
  wanted.size = round_up(asked->size + (asked->guarded ? GUARD_SIZE : 0), UNIT);
  wanted.alignment = MAX(asked->alignment, UNIT);
  wanted.span = wanted.size + wanted.alignment - UNIT;
  wanted.zone = &pool->zones[kind_of(wanted.size)];
  if (!(wanted.lane = lane_of(owner, wanted.zone))) return no_host_memory();
  pool->pins++;
  weir_status status = miss_serve(&wanted, out);
  pool->pins--;
  if (!status) block_make_live(&asked->device->store, wanted.lane, *out, asked->size);
  return status;
}

static weir_status allocate_locked(order *asked, const sighting *seen, void **out) {
  weir_device *device = asked->device;
  weir_pool *pool = NULL;
  TRY(choose_pool(asked, seen, &pool));
  unsigned detours = device_detours(device);
  asked->guarded = detours & DETOUR_DEBUG && !seen->capturing && !pool_is_held(pool);
  tag *label = detours & (DETOUR_HISTORY | DETOUR_TRACE | DETOUR_DEBUG) ? tag_current() : NULL;
  annex *extra = label ? annex_create(label) : NULL;
  if (label && !extra) return no_host_memory();

  block *live = NULL;
  weir_status status = find_block(asked, pool, seen->record, &live);
  if (status) {
    annex_destroy(extra);
    return status;
  }
  live->annex = extra;
  if (asked->guarded) live->flags |= BLOCK_GUARDED;
  if (extra || asked->guarded || pool_is_private(pool) || seen->record->mode != STREAM_ATTACHED) {
    live->flags |= BLOCK_DETOUR;
  }
  BOOK(pool, ledger_alloc, live->lane->kind, (int64_t)block_size(live), (int64_t)asked->size);
  observe_block(device, WEIR_EVENT_ALLOC, live, seen->record);
  *out = as_pointer(live->address);
  return WEIR_OK;
}

/* What is left to do for a block that the caller has yet to see, with no lock held. */
static weir_status hand_over(const order *asked, void **out) {
  weir_device *device = asked->device;
  weir_status status = WEIR_OK;
  if (device_detours(device) & DETOUR_UNORDERED) {
    status = weir_record_stream(device, *out, asked->stream);
  }
  if (!status && asked->guarded)
    status = debug_write_guard(device, asked->stream, *out, asked->size);
  if (!status) return WEIR_OK;
  saved_error error = error_save(status);
  free_unseen(device, *out);
  *out = NULL;
  return error_restore(&error);
}

static __attribute__((noinline)) weir_status allocate(order asked, void **out) {
  weir_device *device = asked.device;
  *out = NULL;
  TRY(check(&asked));
  if (!asked.size) return WEIR_OK;
  if (device_detours(device) & (DETOUR_LOST | DETOUR_FORKED)) return driver_ready(device);

  TRY(device_enter(device));
  if (atomic_load(&device->detected_captures)) capture_refresh(device);
  sighting seen = {0};
  weir_status status = stream_sight_owner(device, asked.stream, &seen);
  if (!status) status = allocate_locked(&asked, &seen, out);
  sighting_end(&seen);
  device_leave(device);
  if (status == WEIR_ERROR_OUT_OF_MEMORY) inspect_dump_at_oom(device->info.allocator);
  return status ? status : hand_over(&asked, out);
}

WARM void *hand_out(weir_device *device, lane *home, block *hole, size_t size, bool plain) {
  uint32_t units = units_of(size);
  block *taken = lane_take(&device->store, hole, units, plain);
  block_make_live(&device->store, home, taken, size);
  ledger_alloc(&device->book, kind_of(size), (int64_t)(units * UNIT), (int64_t)size);
  return as_pointer(taken->address);
}

static __attribute__((noinline)) void *hand_out_plain(weir_device *device, lane *home, block *hole,
                                                      size_t size) {
  return hand_out(device, home, hole, size, true);
}

/* Null if the request needs more than a look at its stream's free blocks and the idle ones. */
WARM void *take_warm(weir_device *device, size_t size, void *handle) {
  if (UNLIKELY(device_detours(device))) return NULL;
  const stream *owner = stream_attached(device, handle);
  lane *home = LIKELY(owner) ? owner->lanes[kind_of(size)] : NULL;
  if (UNLIKELY(!home || !device->store.spare)) return NULL;
  block *hole = bins_find(&home->bins, units_of(size), OWN_CLASS_LOOKS);
  if (UNLIKELY(!hole)) hole = bins_find(&home->zone->idle.bins, units_of(size), OWN_CLASS_LOOKS);
  if (UNLIKELY(!hole)) return NULL;
  if (UNLIKELY(device->pending) && reuse_should_look_around(device, hole, size)) return NULL;
  if (UNLIKELY(hole->flags)) return hand_out_plain(device, home, hole, size);
  return hand_out(device, home, hole, size, false);
}

weir_status weir_alloc(weir_device *device, size_t size, void *stream_handle, void **out) {
  REQUIRE(out);
  if (UNLIKELY(!device)) return weir_alloc_aligned(device, size, 0, stream_handle, out);
  if (LIKELY(size - 1 < LONGEST_RANGE)) {
    lock_acquire(&device->lock);
    void *taken = *out = take_warm(device, size, stream_handle);
    lock_release(&device->lock);
    if (LIKELY(taken)) return WEIR_OK;
  }
  return allocate((order){.device = device, .size = size, .stream = stream_handle}, out);
}

weir_status weir_alloc_aligned(weir_device *device, size_t size, size_t alignment,
                               void *stream_handle, void **out) {
  REQUIRE(out);
  *out = NULL;
  if (!device) return weir_fail(WEIR_ERROR_BAD_DEVICE, "the device is null");
  if (alignment <= UNIT && !(alignment & (alignment - 1))) {
    return weir_alloc(device, size, stream_handle, out);
  }
  return allocate((order){device, NULL, size, alignment, stream_handle, false}, out);
}

weir_status weir_pool_alloc(weir_pool *pool, size_t size, size_t alignment, void *stream_handle,
                            void **out) {
  if (out) *out = NULL;
  REQUIRE(pool && out);
  return allocate((order){pool->device, pool, size, alignment, stream_handle, false}, out);
}
