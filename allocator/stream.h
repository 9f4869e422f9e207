/* Which record stands for a stream handle. The device's lock is held throughout. */
#ifndef ALLOCATOR_STREAM_H
#define ALLOCATOR_STREAM_H

#include "allocator/state.h"

/* A stream that the caller has just passed. */
typedef struct sighting {
  stream *record; /* pinned until sighting_end */
  bool capturing;
  uint64_t capture; /* 0 if the capture has been invalidated */
} sighting;

WARM stream **stream_bucket(weir_device *device, const void *handle) {
  return &device->stream_buckets[((uintptr_t)handle * 0x9E3779B97F4A7C15U) >>
                                 (64 - STREAM_BUCKET_BITS)];
}

/* The record of one of the device's own streams, if it is attached. */
WARM stream *stream_attached(weir_device *device, const void *handle) {
  if (!handle || !device->ordered) return &device->null_stream;
  for (stream *known = *stream_bucket(device, handle); known; known = known->next_in_bucket) {
    if (known->handle == handle && known->mode == STREAM_ATTACHED && known->home == device) {
      return known;
    }
  }
  return handle == device->null_alias ? &device->null_stream : NULL;
}

void streams_init(weir_device *device);
void streams_destroy(weir_device *device);

/* For a stream that will own a block of `device`. */
weir_status stream_sight_owner(weir_device *device, void *handle, sighting *out);

/* For a stream of `home` that will use a block of `device`. If those differ, `attached` is what
 * stream_lend said. */
weir_status stream_sight_user(weir_device *device, weir_device *home, void *handle, bool attached,
                              sighting *out);

/* Whether a block's owner is being captured, as far as may be asked while the block is freed. */
sighting stream_sight_at_free(weir_device *device, stream *owner);

static inline void sighting_end(const sighting *seen) {
  if (seen->record) seen->record->pins--;
}

/* ---- These take the locks they need ---- */

/* The device whose streams a call on `device` is given; null if none. Pinned memory has no streams
 * of its own, and takes CUDA's. */
weir_status stream_home(weir_device *device, void *handle, weir_device **out);

/* Notes that another device is about to keep a record of this stream; says if it is attached. */
bool stream_lend(weir_device *home, void *handle);

/* Retires `device`'s record of an attached stream, if its last retire came before that was made. */
void stream_confirm_loan(weir_device *device, weir_device *home, void *handle);

#endif
