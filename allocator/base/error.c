/* Status names, and each thread's latest error message. */
#include <stdarg.h>
#include <stdio.h>

#include "allocator/base/status.h"
#include "allocator/base/text.h"

/* Fixed room, so that reporting a lack of memory needs none. */
static _Thread_local char last_error[ERROR_MESSAGE_SIZE];
static _Thread_local weir_status last_status;

const char *weir_version(void) { return WEIR_VERSION; }

const char *weir_last_error(void) { return last_error; }

weir_status weir_fail(weir_status status, const char *format, ...) {
  char message[sizeof last_error]; /* the arguments may point into last_error */
  va_list arguments;
  va_start(arguments, format);
  int length = format ? vsnprintf(message, sizeof message, format, arguments) : -1;
  va_end(arguments);
  snprintf(last_error, sizeof last_error, "%s", length < 0 ? weir_status_name(status) : message);
  text_make_printable(last_error); /* it may quote a caller's text, and go to a terminal */
  return last_status = status;
}

weir_status error_take_status(void) {
  weir_status status = last_status;
  last_status = WEIR_OK;
  return status;
}

saved_error_t error_save(weir_status status) {
  saved_error_t error = {.status = status};
  memcpy(error.message, last_error, sizeof error.message);
  return error;
}

weir_status error_restore(const saved_error_t *error) {
  memcpy(last_error, error->message, sizeof last_error);
  return error->status;
}

const char *weir_status_name(weir_status status) {
#define NAME(status) \
  case status: return #status
  switch (status) {
    NAME(WEIR_OK);
    NAME(WEIR_ERROR_ARGUMENT);
    NAME(WEIR_ERROR_OUT_OF_MEMORY);
    NAME(WEIR_ERROR_HOST_MEMORY);
    NAME(WEIR_ERROR_BAD_DEVICE);
    NAME(WEIR_ERROR_BAD_ALIGNMENT);
    NAME(WEIR_ERROR_SIZE_OVERFLOW);
    NAME(WEIR_ERROR_DOUBLE_FREE);
    NAME(WEIR_ERROR_FOREIGN_POINTER);
    NAME(WEIR_ERROR_INTERIOR_POINTER);
    NAME(WEIR_ERROR_BAD_OPTION);
    NAME(WEIR_ERROR_NO_DRIVER);
    NAME(WEIR_ERROR_DRIVER);
    NAME(WEIR_ERROR_DEVICE_LOST);
    NAME(WEIR_ERROR_UNSUPPORTED);
    NAME(WEIR_ERROR_BUSY);
    NAME(WEIR_ERROR_CORRUPT);
    NAME(WEIR_ERROR_IO);
  }
#undef NAME
  return "unknown status";
}
