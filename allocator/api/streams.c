/* The calls that begin and end weir's use of a stream. */
#include "allocator/device/remote.h"
#include "allocator/stream/registry.h"

weir_status weir_stream_attach(weir_device *device, void *stream) {
  REQUIRE(device);
  weir_device *home = NULL;
  if (stream) TRY(remote_stream_home(device, stream, &home));
  if (!home) return WEIR_OK;
  TRY(device_enter_started(home));
  cache_collect_streams(&home->cache);
  return device_leave(home, stream_attach(&home->cache.streams, stream));
}

weir_status weir_stream_retire(weir_device *device, void *stream) {
  REQUIRE(device);
  weir_device *home = NULL;
  if (stream) TRY(remote_stream_home(device, stream, &home));
  if (!home || device_enter(home)) return WEIR_OK;
  streams_t *streams = &home->cache.streams;
  uint64_t generation = 0;
  bool lets_go = stream_undo_attach(streams, stream, &generation);
  if (lets_go) streams_let_go(streams, streams, stream, generation);
  device_leave(home, WEIR_OK);
  if (lets_go) remote_let_go(home, stream, generation);
  return WEIR_OK;
}

weir_status weir_stream_create(weir_device *device, void **out) {
  REQUIRE(device && out);
  *out = NULL;
  driver_t *driver = &device->driver;
  if (!DRIVER_HAS(driver, stream_describe)) return WEIR_OK;
  if (!DRIVER_HAS(driver, stream_create)) {
    return FAIL(WEIR_ERROR_UNSUPPORTED, "%s cannot create streams", driver->label);
  }
  void *stream = NULL;
  TRY(DRIVER_CALL(driver, stream_create, &stream));
  saved_error_t error = error_save(weir_stream_attach(device, stream));
  if (!error.status) {
    *out = stream;
    return WEIR_OK;
  }
  INSIST(DRIVER_CALL(driver, stream_destroy, stream));
  return error_restore(&error);
}

weir_status weir_stream_destroy(weir_device *device, void *stream) {
  REQUIRE(device && (!stream || DRIVER_HAS(&device->driver, stream_destroy)));
  if (!stream) return WEIR_OK;
  driver_t *driver = &device->driver;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  TRY(DRIVER_CALL(driver, stream_describe, stream, &traits));
  REQUIRE(!traits.is_default && !traits.thread_bound);
  TRY(stream_check_device(driver, stream));
  TRY(device_enter(device));
  const stream_t *record = stream_attached(&device->cache.streams, stream);
  size_t attachments = record ? record->attachments : 0;
  device_leave(device, WEIR_OK);
  /* One more retire than attaches covers the blocks for which it was only borrowed. */
  for (size_t i = 0; i <= attachments; i++) TRY(weir_stream_retire(device, stream));
  return DRIVER_CALL(driver, stream_destroy, stream);
}
