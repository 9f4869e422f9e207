/* The memory under a tensor: a counted block of weir's, or a caller's blob. */
#ifndef WEIR_SHIMS_AOTI_STORAGE_H
#define WEIR_SHIMS_AOTI_STORAGE_H

#include "shims/aoti/error.h"

/* Each tensor has its own copy, so only the count is shared. */
typedef struct storage {
  char *base;
  int64_t bytes;               /* for a blob, what its first tensor spans; the truth is unknown */
  weir_device *device;         /* null in an undefined tensor */
  struct storage_owner *owner; /* null for a blob, and for zero bytes */
} storage;

/* Takes a block on the device's current stream, with one reference. */
weir_aoti_error storage_allocate(weir_device *device, int64_t bytes, storage *out);

void storage_retain(const storage *memory);

/* Fails only if weir finds the block misused, and the reference is gone even then. */
weir_aoti_error storage_release(const storage *memory);

static inline bool storage_is_borrowed(const storage *memory) {
  return memory->base && !memory->owner;
}

/* Keeps owned storage from reuse, once it is freed, until the work on `stream` is finished. */
weir_aoti_error storage_use(const storage *memory, weir_device *device, void *stream);

/* Its address is going to the caller, who may queue work on the streams of the open guards. */
weir_aoti_error storage_expose(const storage *memory);

/* The device that `address`, which is inside it, really is on. */
weir_aoti_error storage_locate(const storage *memory, const void *address, weir_device **out);

#endif
