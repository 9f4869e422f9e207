#include "allocator/device/remote.h"

#include "allocator/stream/captures.h"
#include "allocator/stream/registry.h"

weir_status remote_stream_home(weir_device *device, void *handle, weir_device **out) {
  const backend_t *own = device->driver.backend;
  *out = own->table.stream_describe && handle != WEIR_NO_STREAM ? device : NULL;
  if (handle == WEIR_NO_STREAM) return WEIR_OK;
  if (own->traits.driver_type == own->type) return WEIR_OK;
  weir_device *first = NULL;
  TRY(device_get(device->info.allocator, own->traits.driver_type, 0, &first));
  TRY(driver_ready(&first->driver));
  const backend_t *backend = first->driver.backend;
  int index = -1;
  TRY(backend->table.stream_device(backend->context, handle, &index));
  return index < 0 ? WEIR_OK : device_get(device->info.allocator, backend->type, index, out);
}

uint64_t remote_announce(weir_device *home, void *handle) {
  atomic_store(&home->cache.streams.used_remotely, true);
  if (device_enter(home)) return 0;
  uint64_t generation = stream_generation(&home->cache.streams, handle);
  device_leave(home, WEIR_OK);
  return generation;
}

static void let_go(weir_device *keeper, weir_device *home, void *handle, uint64_t generation) {
  if (device_enter(keeper)) return;
  streams_let_go(&keeper->cache.streams, &home->cache.streams, handle, generation);
  device_leave(keeper, WEIR_OK);
}

void remote_confirm(weir_device *keeper, weir_device *home, void *handle, uint64_t generation) {
  if (!generation || !handle || remote_announce(home, handle) == generation) return;
  let_go(keeper, home, handle, generation);
}

void remote_let_go(weir_device *home, void *handle, uint64_t generation) {
  if (!atomic_load(&home->cache.streams.used_remotely)) return;
  for (weir_device *other = home->info.allocator->devices; other; other = other->next) {
    if (other != home) let_go(other, home, handle, generation);
  }
}

/* They look for this device's captures under their own locks, so pass through those once. */
void remote_note_capture(weir_device *home) {
  bool is_used = atomic_load(&home->cache.streams.used_remotely);
  for (weir_device *other = home->info.allocator->devices; other; other = other->next) {
    bool is_affected = is_used || driver_slow_reasons(&other->driver) & SLOW_UNORDERED;
    if (other == home || !is_affected || device_enter_mapping(other)) continue;
    captures_doubt_streams(&other->cache.streams, &home->cache.streams);
    in_flight_drain(&other->debug_checks, &other->driver.lock);
    device_leave_mapping(other, WEIR_OK);
  }
}

bool remote_capture_may_be_open(const weir_allocator *allocator) {
  const weir_device *device = allocator->devices;
  while (device && !capture_may_be_open(&device->cache.streams)) device = device->next;
  return device != NULL;
}

void remote_refresh_captures(const weir_device *keeper) {
  for (weir_device *other = keeper->info.allocator->devices; other; other = other->next) {
    streams_t *streams = &other->cache.streams;
    if (other == keeper || !atomic_load(&streams->used_remotely)) continue;
    bool in_doubt =
        atomic_load(&streams->open_watchers) || atomic_load(&streams->detected_captures);
    if (!in_doubt || device_enter(other)) continue;
    captures_refresh(streams);
    device_leave(other, WEIR_OK);
  }
}
