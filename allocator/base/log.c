#include "allocator/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "allocator/base/os.h"
#include "allocator/base/text.h"

/* Held across the callback, so that one that has been replaced is not running. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static weir_log_fn callback;
static void *callback_user;

static void reset_mutex(void) { pthread_mutex_init(&mutex, NULL); }

__attribute__((constructor)) static void watch_fork(void) {
  pthread_atfork(NULL, NULL, reset_mutex);
}

void weir_set_log_callback(weir_log_fn function, void *user) {
  pthread_mutex_lock(&mutex);
  callback = function;
  callback_user = user;
  pthread_mutex_unlock(&mutex);
}

void log_message(weir_log_level level, const char *format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  text_make_printable(line);

  pthread_mutex_lock(&mutex);
  if (callback) {
    callback(callback_user, level, line);
  } else if (level == WEIR_LOG_WARNING) {
    const sigset_t signals = os_hold_write_signals();
    fprintf(stderr, "weir: %s\n", line);
    os_drop_write_signals(&signals);
  }
  pthread_mutex_unlock(&mutex);
}
