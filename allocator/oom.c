#include "allocator/oom.h"

#include "allocator/base/text.h"
#include "allocator/fence.h"
#include "allocator/lane.h"
#include "allocator/observe.h"

static double in_mib(size_t bytes) { return (double)bytes / (double)MIB; }

/* Whatever else stood in the way. */
static void add_obstacles(text_buffer *message, const request *wanted) {
  const weir_device *device = wanted->device;
  const weir_pool *own = wanted->pool;
  size_t for_graphs = 0;
  for (const weir_pool *pool = &device->pool; pool; pool = pool->next) {
    if (pool_is_held(pool)) for_graphs += pool_footprint(pool);
  }
  if (for_graphs) {
    text_append(message, " Of the reserved memory, %.2f MiB is held for graphs.",
                in_mib(for_graphs));
  }
  if (device->limit)
    text_append(message, " The device's limit is %.2f MiB.", in_mib(device->limit));
  if (own->options.limit) {
    text_append(message, " The pool has reserved %.2f MiB of its limit of %.2f MiB.",
                in_mib(pool_footprint(own)), in_mib(own->options.limit));
  }
  if (wanted->span > LONGEST_RANGE) {
    text_append(message, " No block can be longer than 1 TiB.");
  } else if (wanted->span > device->info.largest_block) {
    text_append(message, " The device's largest allocation is %.2f MiB.",
                in_mib(device->info.largest_block));
  }
  if (!gate_is_open(device)) {
    text_append(message, " A capture is open, so nothing could be reclaimed.");
  }
}

weir_status oom_explain(const request *wanted) {
  weir_device *device = wanted->device;
  size_t capacity = device->traits.capacity, reserved = ledger_reserved(&device->book);
  size_t live = ledger_held(&device->book), pending = ledger_pending(&device->book);
  size_t unclaimed = difference(device->full_at, reserved);
  COUNT(wanted->pool, ooms);
  observe_oom(wanted->pool, wanted->lane->owner, wanted->requested, unclaimed);

  char obstacles[320];
  text_buffer message = text_begin(obstacles, sizeof obstacles);
  add_obstacles(&message, wanted);
  return weir_fail(WEIR_ERROR_OUT_OF_MEMORY,
                   "%s is out of memory: asked for %.2f MiB (%zu bytes). Of its %.2f MiB, weir has "
                   "reserved %.2f MiB (%.2f live, %.2f cached, %.2f pending), %.2f MiB is held by "
                   "others and %.2f MiB is free. The largest hole is %.2f MiB.%s",
                   device->label, in_mib(wanted->requested), wanted->requested, in_mib(capacity),
                   in_mib(reserved), in_mib(live), in_mib(reserved - live - pending),
                   in_mib(pending), in_mib(difference(capacity, device->full_at)),
                   in_mib(unclaimed), in_mib(zone_largest_hole(wanted->zone)), obstacles);
}
