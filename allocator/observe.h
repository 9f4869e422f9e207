/* Tells the history and the trace what happens. The device's lock is held throughout. */
#ifndef ALLOCATOR_OBSERVE_H
#define ALLOCATOR_OBSERVE_H

#include "allocator/state.h"

static inline bool is_observed(const weir_device *device) {
  return device_detours(device) & (DETOUR_HISTORY | DETOUR_TRACE);
}

/* `actor` is the block's owner or, for a use, the recorded stream. */
void observe_block(weir_device *device, weir_event_kind kind, const block *range,
                   const stream *actor);

void observe_range(const weir_pool *pool, weir_event_kind kind, uintptr_t address, size_t size);

void observe_oom(const weir_pool *pool, const stream *actor, size_t size, size_t driver_free);

void observe_hold(const weir_pool *pool, bool held);

/* These two hold the allocator's mutex instead, so that no new device is missed. */
weir_status trace_start(weir_allocator *allocator, const char *path);
weir_status trace_stop(weir_allocator *allocator);

#endif
