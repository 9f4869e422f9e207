#include "allocator/debug.h"

#include <stdio.h>

#include "allocator/annex.h"
#include "allocator/driver.h"
#include "allocator/fence.h"

static weir_status finish_null_stream(weir_device *device) {
  return BACKEND(device)->stream_synchronize ? DRIVER(device, stream_synchronize, NULL) : WEIR_OK;
}

/* Work on the default stream, or a wait for the device, would invalidate a capture. */
static bool begin_debugging(weir_device *device) {
  if (!gate_is_open(device) || atomic_load(&device->open_watches)) return false;
  device->debuggers++;
  return true;
}

void debug_wait(weir_device *device) {
  while (device->debuggers) lock_pause(&device->lock);
}

static weir_status fill_guard(weir_device *device, void *handle, void *guard) {
  TRY(DRIVER(device, fill, device->ordered ? handle : NULL, guard, GUARD_BYTE, GUARD_SIZE));
  return device->ordered ? WEIR_OK : finish_null_stream(device);
}

weir_status debug_write_guard(weir_device *device, void *handle, void *pointer, size_t requested) {
  weir_status status = WEIR_OK;
  lock_acquire(&device->lock);
  if (begin_debugging(device)) {
    lock_release(&device->lock);
    status = fill_guard(device, handle, (char *)pointer + requested);
    lock_acquire(&device->lock);
    device->debuggers--;
  } else {
    block *live = *store_find(&device->store, (uintptr_t)pointer);
    if (live) live->flags &= (uint8_t)~BLOCK_GUARDED;
  }
  lock_release(&device->lock);
  return status;
}

static weir_status finish_user(weir_device *device, stream *user) {
  uint64_t now = device->epoch;
  stream_fence(device, user);
  return stream_finish(device, user, now);
}

static weir_status finish_users(weir_device *device, const block *live) {
  if (pool_is_held(live->lane->zone->pool)) return WEIR_ERROR_BUSY;
  TRY(finish_user(device, live->lane->owner));
  for (size_t i = 0; live->annex && i < live->annex->uses.count; i++) {
    TRY(finish_user(device, live->annex->uses.items[i]));
  }
  /* Under this rule any stream may be reading the block, unrecorded. */
  if (device->settings.handoff != WEIR_HANDOFF_ALL || !device->ordered) return WEIR_OK;
  lock_release(&device->lock);
  weir_status status = DRIVER(device, device_synchronize);
  lock_acquire(&device->lock);
  return status;
}

/* With the lock let go. */
static weir_status check_guard(weir_device *device, char *start, size_t requested) {
  unsigned char guard[GUARD_SIZE];
  memset(guard, GUARD_BYTE, sizeof guard);
  weir_copy_shape shape = {sizeof shape, GUARD_SIZE, 1,          1,
                           GUARD_SIZE,   GUARD_SIZE, GUARD_SIZE, GUARD_SIZE};
  TRY(DRIVER(device, copy, NULL, guard, start + requested, &shape));
  TRY(finish_null_stream(device));
  for (size_t i = 0; i < GUARD_SIZE; i++) {
    if (guard[i] == GUARD_BYTE) continue;
    weir_fail(WEIR_ERROR_CORRUPT,
              "the block of %zu bytes at %p on %s was overrun: byte %zu was written", requested,
              (void *)start, device->label, requested + i);
    fprintf(stderr, "weir: %s\n", weir_last_error());
    return WEIR_ERROR_CORRUPT;
  }
  return WEIR_OK;
}

/* Poison that could not be waited for must not land on the block's next owner. */
static void record_null_stream(weir_device *device, block *live) {
  sighting seen = {0};
  if (!stream_sight_user(device, device, NULL, true, &seen))
    (void)annex_add_use(device, live, &seen);
  sighting_end(&seen);
}

static weir_status check_and_poison(weir_device *device, block *live) {
  char *start = as_pointer(live->address);
  size_t requested = live->requested, size = block_size(live);
  TRY(finish_users(device, live));
  lock_release(&device->lock);
  saved_error verdict = error_save(check_guard(device, start, requested));
  bool settled =
      !DRIVER(device, fill, NULL, start, POISON_BYTE, size) && !finish_null_stream(device);
  lock_acquire(&device->lock);
  if (!settled && BACKEND(device)->stream_describe) record_null_stream(device, live);
  return error_restore(&verdict);
}

weir_status debug_check_and_poison(weir_device *device, block *live) {
  if (!begin_debugging(device)) return WEIR_OK;
  weir_status status = check_and_poison(device, live);
  device->debuggers--;
  return status == WEIR_ERROR_CORRUPT ? status : WEIR_OK;
}

void debug_list_leaks(const weir_device *device) {
  for (size_t i = 0; i < store_bucket_count(&device->store); i++) {
    for (const block *live = device->store.buckets[i]; live; live = live->next) {
      const char *text = tag_text(live->annex ? live->annex->label : NULL);
      fprintf(stderr, "weir: leaked %zu bytes at %p on %s%s%s\n", live->requested,
              as_pointer(live->address), device->label, *text ? ": " : "", text);
    }
  }
}
