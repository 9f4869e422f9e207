/* Each thread's stack of guards, which says what stream is current on a device. */
#ifndef WEIR_SHIMS_AOTI_GUARD_H
#define WEIR_SHIMS_AOTI_GUARD_H

#include "weir/aoti.h"

typedef struct guard {
  struct guard *outer;
  weir_device *device;
  void *stream;
  bool sets_stream; /* else `stream` is the one that was current on the device already */
  uintptr_t handle;
  uintptr_t serial; /* never 0, and never reused: it names this state of the stack */
} guard;

/* Null if the thread has none. */
const guard *guard_innermost(void);

/* The innermost stream guard for `device`, or null. */
const guard *guard_for(const weir_device *device);

static inline void *guard_stream(const weir_device *device) {
  const guard *found = guard_for(device);
  return found ? found->stream : NULL;
}

#endif
