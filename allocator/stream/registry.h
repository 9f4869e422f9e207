/* Which record stands for a stream handle. */
#ifndef ALLOCATOR_STREAM_REGISTRY_H
#define ALLOCATOR_STREAM_REGISTRY_H

#include "allocator/stream/stream.h"

/* False if there is no host memory. */
bool streams_init(streams_t *streams, driver_t *driver, bool ordered);

/* These two free records, whose free lists must be gone. The second takes the link in `all`. */
void streams_destroy(streams_t *streams);
void stream_destroy(stream_t **link);

/* Refuses another device's stream, which no event or wait on this one would cover. */
weir_status stream_check_device(driver_t *driver, void *handle);

/* ---- Streams that the caller passes ---- */

/* For a stream that will own a block. */
weir_status stream_ref_owner(streams_t *streams, void *handle, stream_ref_t *out);

/* For a stream of `home` that will use a block of `keeper`. If those differ, `generation` is what
 * stream_generation gave on `home`. */
weir_status stream_ref_user(streams_t *keeper, streams_t *home, void *handle, uint64_t generation,
                            stream_ref_t *out);

/* Whether a block's owner is being captured, as far as may be asked while the block is freed. */
stream_ref_t stream_ref_at_free(stream_t *owner);

/* ---- Attaching and retiring ---- */

/* Names the stream's present run of attachments. 0 if it is not attached. */
uint64_t stream_generation(streams_t *streams, void *handle);

weir_status stream_attach(streams_t *streams, void *handle);

/* Undoes one attach. True if that was the last, or there was none: then streams_let_go is due on
 * every device, with `*generation`. */
bool stream_undo_attach(streams_t *streams, void *handle, uint64_t *generation);

/* Lets go of a handle of `home`. It retires the records of attachments up to `generation`, but not
 * of one that has begun since. With 0, it retires those under which the stream was borrowed. */
void streams_let_go(streams_t *keeper, const streams_t *home, void *handle, uint64_t generation);

#endif
