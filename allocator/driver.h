/* The one way to call a back end, and the errors that many callers share. */
#ifndef ALLOCATOR_DRIVER_H
#define ALLOCATOR_DRIVER_H

#include "allocator/state.h"

/* Fails, with the reason, if the device's driver must not be called any more. */
weir_status driver_ready(const weir_device *device);

static inline bool device_is_lost(const weir_device *device) {
  return device_detours(device) & (DETOUR_LOST | DETOUR_FORKED);
}

/* Passes `status` on, and remembers it if the device is lost for good. */
weir_status driver_result(weir_device *device, weir_status status);

#define BACKEND(device) (&(device)->family->table)

#define DRIVER(device, function, ...)                                               \
  (driver_ready(device)                                                             \
       ? WEIR_ERROR_DEVICE_LOST                                                     \
       : driver_result(device, BACKEND(device)->function((device)->family->context, \
                                                         (device)->info.index, ##__VA_ARGS__)))

#define TRY(call)                  \
  do {                             \
    weir_status failure_ = (call); \
    if (failure_) return failure_; \
  } while (0)

/* For a call that will have no later chance: if it fails, it gets one more try. */
#define INSIST(call)        \
  do {                      \
    if (call) (void)(call); \
  } while (0)

/* Checks an argument of a public function. */
#define REQUIRE(condition)                                                            \
  do {                                                                                \
    if (UNLIKELY(!(condition))) {                                                     \
      weir_fail(WEIR_ERROR_ARGUMENT, "%s: this must hold: %s", __func__, #condition); \
      return WEIR_ERROR_ARGUMENT;                                                     \
    }                                                                                 \
  } while (0)

/* A struct is as large as it was in the first release, where `last` was its last field. */
#define HAS_FIELDS(object, type, last) \
  ((object)->struct_size >= offsetof(type, last) + sizeof(__typeof__((object)->last)))

static inline weir_status no_host_memory(void) {
  weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory for weir's own records");
  return WEIR_ERROR_HOST_MEMORY;
}

/* Carries a failure across clean-up that may itself fail, and so overwrite the message. */
typedef struct saved_error {
  weir_status status;
  char message[768];
} saved_error;

saved_error error_save(weir_status status);
weir_status error_restore(const saved_error *error);

/* Copies as much of a public struct as both sides have, and leaves `to` its size. */
static inline void copy_sized(void *to, const void *from) {
  size_t to_size = *(size_t *)to, common = MIN(to_size, *(const size_t *)from);
  memcpy(to, from, common);
  *(size_t *)to = to_size;
}

/* Takes the device's lock, unless its records are a parent process's. */
weir_status device_enter(weir_device *device);

/* Takes `backing_mutex` and then the lock. Fails inside a mapping callback, which holds the one. */
weir_status device_enter_backing(weir_device *device);

/* These undo the two above, and then do what had to wait until no lock was held. */
void device_leave(weir_device *device);
void device_leave_backing(weir_device *device);

#endif
