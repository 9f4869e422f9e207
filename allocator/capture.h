/* Routes, captures, and the holds that graphs have on pools. The device's lock is held throughout.
 */
#ifndef ALLOCATOR_CAPTURE_H
#define ALLOCATOR_CAPTURE_H

#include "allocator/stream.h"

/* The pool that the newest matching route names, or null. Lets go of the lock around predicates. */
weir_pool *route_find(weir_device *device, void *handle, const sighting *seen);

/* The id of a stream whose capture was declared, by which graphs share what it has freed. */
bool capture_stream_id(const weir_device *device, const void *handle, uint64_t *out);

/* Whether the capture that `seen` is in has a hold on `pool`. */
bool capture_holds(weir_device *device, const sighting *seen, const weir_pool *pool);

/* Sees that the capture holds `*pool`. If that is null it becomes the capture's own pool, or stays
 * null for a capture that has been invalidated. */
weir_status capture_hold_pool(weir_device *device, const sighting *seen, weir_pool **pool);

/* Notes whether an attached stream is in a capture, which shuts the gate. */
void capture_set_detected(weir_device *device, stream *record, bool capturing);

/* Learns from a look at one of the device's streams which captures are over. */
void capture_observe(weir_device *device, void *handle, const weir_stream_traits *traits);

/* Looks whether undeclared captures have ended, and drops the holds of graphs that are gone. */
void capture_refresh(weir_device *device);

/* The same for the devices whose streams `device` may have to wait for. No lock is held. */
void capture_refresh_lenders(const weir_device *device);

bool pool_has_route(const weir_pool *pool);

void captures_destroy(weir_device *device);

#endif
