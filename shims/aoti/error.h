/* How a shim checks its arguments and passes failures on. */
#ifndef WEIR_SHIMS_AOTI_ERROR_H
#define WEIR_SHIMS_AOTI_ERROR_H

#include "shims/aoti/warm.h"
#include "weir/aoti.h"
#include "weir/backend.h"

/* Puts `function` in front of the thread's error message, if it is one that users call. */
COLD void error_blame(const char *function);

WARM weir_aoti_error error_from(weir_status status) {
  if (!RARELY(status)) return WEIR_AOTI_OK;
  switch (status) {
    case WEIR_ERROR_OUT_OF_MEMORY:
    case WEIR_ERROR_HOST_MEMORY: return WEIR_AOTI_NO_MEMORY;
    case WEIR_ERROR_NO_DRIVER:
    case WEIR_ERROR_UNSUPPORTED:
    case WEIR_ERROR_BUSY: return WEIR_AOTI_UNSUPPORTED;
    case WEIR_ERROR_DRIVER:
    case WEIR_ERROR_DEVICE_LOST:
    case WEIR_ERROR_CORRUPT:
    case WEIR_ERROR_IO: return WEIR_AOTI_INTERNAL;
    default: return WEIR_AOTI_BAD_ARGUMENT;
  }
}

/* Sets the thread's error message, and has the code for `status` as its value. */
#define FAILURE(status, ...) (weir_fail(status, __VA_ARGS__), error_from(status))

/* Returns from the function if `call` fails. */
#define TRY(call)                   \
  do {                              \
    weir_aoti_error tried = (call); \
    if (RARELY(tried)) {            \
      error_blame(__func__);        \
      return tried;                 \
    }                               \
  } while (0)

/* Refuses the call, with a message, unless `condition` holds. */
#define CHECK(condition, ...)    \
  TRY((condition) ? WEIR_AOTI_OK \
                  : (weir_fail(WEIR_ERROR_ARGUMENT, __VA_ARGS__), WEIR_AOTI_BAD_ARGUMENT))

#endif
