#include "allocator/debug.h"

#include <stdio.h>

#include "allocator/driver.h"
#include "allocator/fence.h"

static weir_status finish_null_stream(weir_device *device) {
  return BACKEND(device)->stream_synchronize ? DRIVER(device, stream_synchronize, NULL) : WEIR_OK;
}

weir_status debug_write_guard(weir_device *device, void *handle, void *pointer, size_t requested) {
  void *guard = (char *)pointer + requested;
  TRY(DRIVER(device, fill, device->ordered ? handle : NULL, guard, GUARD_BYTE, GUARD_SIZE));
  return device->ordered ? WEIR_OK : finish_null_stream(device);
}

static weir_status finish_user(weir_device *device, stream *user) {
  uint64_t now = device->epoch;
  stream_fence(device, user);
  return stream_finish(device, user, now);
}

static weir_status finish_users(weir_device *device, const block *live) {
  if (!gate_is_open(device) || pool_is_held(live->lane->zone->pool)) return WEIR_ERROR_BUSY;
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

static weir_status read_and_poison(weir_device *device, char *start, size_t requested, size_t size,
                                   unsigned char guard[GUARD_SIZE]) {
  weir_copy_shape shape = {sizeof shape, GUARD_SIZE, 1,          1,
                           GUARD_SIZE,   GUARD_SIZE, GUARD_SIZE, GUARD_SIZE};
  TRY(DRIVER(device, copy, NULL, guard, start + requested, &shape));
  TRY(finish_null_stream(device));
  TRY(DRIVER(device, fill, NULL, start, POISON_BYTE, size));
  if (finish_null_stream(device))
    TRY(DRIVER(device, device_synchronize)); /* it must not land late */
  return WEIR_OK;
}

weir_status debug_check_and_poison(weir_device *device, block *live) {
  char *start = as_pointer(live->address);
  size_t requested = live->requested, size = block_size(live);
  if (atomic_load(&device->open_watches) || finish_users(device, live)) return WEIR_OK;

  unsigned char guard[GUARD_SIZE];
  memset(guard, GUARD_BYTE, sizeof guard);
  lock_release(&device->lock);
  weir_status status = read_and_poison(device, start, requested, size, guard);
  for (size_t i = 0; !status && i < GUARD_SIZE; i++) {
    if (guard[i] == GUARD_BYTE) continue;
    status = weir_fail(WEIR_ERROR_CORRUPT,
                       "the block of %zu bytes at %p on %s was overrun: byte %zu was written",
                       requested, (void *)start, device->label, requested + i);
    fprintf(stderr, "weir: %s\n", weir_last_error());
  }
  lock_acquire(&device->lock);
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
