/* The calls of weir/device.h: checked ways through to a back end. */
#include "allocator/chunk.h"
#include "allocator/driver.h"
#include "allocator/process.h"
#include "allocator/stream.h"

/* Also gives unused pitches their dense values. */
static bool check_side(const weir_copy_shape *shape, size_t *pitch, size_t *slice_pitch) {
  if (shape->height == 1) *pitch = shape->width;
  size_t slice, whole;
  if (*pitch < shape->width || __builtin_mul_overflow(*pitch, shape->height, &slice)) return false;
  if (shape->depth == 1) *slice_pitch = slice;
  return *slice_pitch >= slice - (*pitch - shape->width) &&
         !__builtin_mul_overflow(*slice_pitch, shape->depth, &whole);
}

/* The host may free a pinned block while a copy of it is still queued. */
static weir_status record_if_pinned(weir_device *device, void *handle, const void *pointer) {
  for (weir_device *pinned = device->info.allocator->devices; pinned; pinned = pinned->next) {
    if (!(device_detours(pinned) & DETOUR_UNORDERED) || device_enter(pinned)) continue;
    const block *range = *store_find(&pinned->store, (uintptr_t)pointer);
    if (!range) range = block_at(pinned, (uintptr_t)pointer);
    void *base = range && range->state == BLOCK_LIVE ? as_pointer(range->address) : NULL;
    lock_release(&pinned->lock);
    if (base) return weir_record_stream(device, base, handle);
  }
  return WEIR_OK;
}

weir_status weir_copy(weir_device *device, void *stream_handle, void *dst, const void *src,
                      const weir_copy_shape *shape) {
  REQUIRE(device && shape && HAS_FIELDS(shape, weir_copy_shape, src_slice_pitch));
  weir_copy_shape checked = WEIR_COPY_SHAPE_INIT(0);
  copy_sized(&checked, shape);
  if (!checked.width || !checked.height || !checked.depth) return WEIR_OK;
  REQUIRE(dst && src);
  if (!check_side(&checked, &checked.dst_pitch, &checked.dst_slice_pitch) ||
      !check_side(&checked, &checked.src_pitch, &checked.src_slice_pitch)) {
    return weir_fail(WEIR_ERROR_ARGUMENT,
                     "a copy of %zu x %zu x %zu bytes has a pitch that is too small or overflows",
                     shape->depth, shape->height, shape->width);
  }
  if (BACKEND(device)->stream_describe) {
    TRY(record_if_pinned(device, stream_handle, dst));
    TRY(record_if_pinned(device, stream_handle, src));
  }
  return DRIVER(device, copy, stream_handle, dst, src, &checked);
}

weir_status weir_fill(weir_device *device, void *stream_handle, void *dst, unsigned char value,
                      size_t size) {
  REQUIRE(device && (dst || !size));
  if (!size) return WEIR_OK;
  if (BACKEND(device)->stream_describe) TRY(record_if_pinned(device, stream_handle, dst));
  return DRIVER(device, fill, stream_handle, dst, value, size);
}

weir_status weir_stream_synchronize(weir_device *device, void *stream_handle) {
  REQUIRE(device);
  weir_device *home = NULL;
  TRY(stream_home(device, stream_handle, &home));
  if (!home) return WEIR_OK;
  weir_stream_traits traits = {0};
  TRY(DRIVER(home, stream_describe, stream_handle, &traits));
  if (traits.capturing || traits.barred) {
    return weir_fail(WEIR_ERROR_BUSY, "waiting for stream %p of %s would invalidate a capture",
                     stream_handle, home->label);
  }
  return DRIVER(home, stream_synchronize, stream_handle);
}

weir_status weir_stream_wait_for(weir_device *device, void *stream_handle,
                                 weir_device *other_device, void *other_stream) {
  REQUIRE(device && other_device);
  if (device == other_device && stream_handle == other_stream) return WEIR_OK;
  if (device->family != other_device->family || !BACKEND(device)->stream_describe) {
    return weir_stream_synchronize(other_device, other_stream);
  }
  /* An event of its own, since inside a capture this one becomes part of the graph. */
  void *event = NULL;
  TRY(DRIVER(other_device, event_create, &event));
  weir_status status = DRIVER(other_device, event_record, event, other_stream);
  if (!status) status = DRIVER(device, stream_wait, stream_handle, event);
  INSIST(DRIVER(other_device, event_destroy, event));
  return status;
}

weir_status weir_block_buffer(weir_allocator *allocator, const void *pointer, void **handle,
                              size_t *offset) {
  REQUIRE(handle && offset);
  weir_block_info live = WEIR_BLOCK_INFO_INIT;
  TRY(weir_block_find(allocator, pointer, &live));
  if (!BACKEND(live.device)->buffer) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "the memory of %s has addresses, but no handles",
                     live.device->label);
  }
  TRY(DRIVER(live.device, buffer, live.base, live.size, handle, offset));
  *offset += (uintptr_t)pointer - (uintptr_t)live.base;
  return WEIR_OK;
}

weir_status weir_locate(weir_allocator *allocator, const void *pointer, weir_device **out) {
  REQUIRE(allocator && out);
  for (family *kind = allocator->families; kind; kind = kind->next) {
    if (!kind->table.locate || kind->count <= 0 || kind->forked) continue;
    TRY(process_check_running(kind));
    int index = -1;
    TRY(kind->table.locate(kind->context, pointer, &index));
    if (index >= 0 && kind->type != WEIR_HOST) {
      return weir_device_get(allocator, kind->type, index, out);
    }
  }
  return weir_device_get(allocator, WEIR_HOST, 0, out);
}

weir_status weir_device_current(weir_allocator *allocator, int type, weir_device **out) {
  REQUIRE(allocator && out);
  weir_device *first = NULL;
  TRY(weir_device_get(allocator, type, 0, &first));
  int index = 0;
  if (first->family->count > 1 && BACKEND(first)->current) {
    TRY(process_check_running(first->family));
    TRY(BACKEND(first)->current(first->family->context, &index));
  }
  return weir_device_get(allocator, type, MAX(index, 0), out);
}

weir_status weir_stream_device(weir_device *likely, void *stream_handle, weir_device **out) {
  REQUIRE(likely && out);
  const family *kind = likely->family;
  int index = -1;
  if (stream_handle && kind->count > 1 && kind->table.stream_device) {
    TRY(driver_ready(likely));
    TRY(kind->table.stream_device(kind->context, stream_handle, &index));
  }
  *out = likely;
  return index < 0 ? WEIR_OK : weir_device_get(likely->info.allocator, kind->type, index, out);
}

weir_status weir_device_push(weir_device *device) {
  REQUIRE(device);
  return BACKEND(device)->push ? DRIVER(device, push) : WEIR_OK;
}

weir_status weir_device_pop(weir_device *device) {
  REQUIRE(device);
  if (!BACKEND(device)->pop) return WEIR_OK;
  /* Even a device that was lost since the push must stop being current. */
  if (device->family->forked) return process_forked_error(device->label);
  TRY(process_check_running(device->family));
  return BACKEND(device)->pop(device->family->context, device->info.index);
}

weir_status weir_device_available(weir_device *device, size_t *out) {
  REQUIRE(device && out);
  if (BACKEND(device)->available) return DRIVER(device, available, out);
  *out = device->traits.capacity - MIN(weir_memory_reserved(device), device->traits.capacity);
  return WEIR_OK;
}
