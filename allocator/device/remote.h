/* Streams that use the blocks of another device than their own. That device keeps a record of its
 * own for each, and no thread ever holds two devices' locks. No lock is held for these calls. */
#ifndef ALLOCATOR_DEVICE_REMOTE_H
#define ALLOCATOR_DEVICE_REMOTE_H

#include "allocator/device/device.h"

/* The device whose streams a call on `device` is given; null if none. Pinned memory has no streams
 * of its own, and takes CUDA's. */
weir_status remote_stream_home(weir_device *device, void *handle, weir_device **out);

/* Notes that another device is about to keep a record of this stream, and gives its generation. */
uint64_t remote_announce(weir_device *home, void *handle);

/* Retires `keeper`'s new record if the stream's last retire came too early to see it. */
void remote_confirm(weir_device *keeper, weir_device *home, void *handle, uint64_t generation);

/* Does streams_let_go on every other device. */
void remote_let_go(weir_device *home, void *handle, uint64_t generation);

/* Sees that every other device has heard of the capture that `home` has just opened. */
void remote_note_capture(weir_device *home);

/* Whether any device may be capturing. Freeing pinned memory waits for them all. */
bool remote_capture_may_be_open(const weir_allocator *allocator);

/* Does captures_refresh on the devices whose streams `keeper` may have to wait for. */
void remote_refresh_captures(const weir_device *keeper);

#endif
