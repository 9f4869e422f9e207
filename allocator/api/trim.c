/* The calls that give memory back, and limit how much is taken. */
#include "allocator/policy/trim.h"

weir_status weir_trim(weir_device *device, size_t keep_bytes) {
  REQUIRE(device);
  return trim(device, NULL, keep_bytes);
}

weir_status weir_empty_cache(weir_device *device) {
  REQUIRE(device);
  return trim(device, NULL, 0);
}

weir_status weir_pool_trim(weir_pool *pool, size_t keep_bytes) {
  REQUIRE(pool);
  return trim(pool_device(pool), pool, keep_bytes);
}

weir_status weir_set_memory_limit(weir_device *device, size_t bytes) {
  REQUIRE(device);
  TRY(device_enter(device));
  device->backing.limit = bytes;
  return device_leave(device, WEIR_OK);
}

size_t weir_memory_limit(weir_device *device) {
  if (!device || device_enter(device)) return 0;
  size_t limit = device->backing.limit;
  device_leave(device, WEIR_OK);
  return limit;
}
