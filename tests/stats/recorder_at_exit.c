/* In C, since C++17 cannot include recorder.h. */
#include "tests/stats/recorder_at_exit.h"

#include "stats/recorder.h"

bool record_and_close_at_exit(const char *path, interrupted_t where) {
  recorder_t trace;
  recorder_init(&trace);
  recorder_close_at_exit(&trace); /* with no file yet */
  if (recorder_open(&trace, path)) return false;
  const recorder_row_t row = {.op = RECORD_ALLOC, .id = 1, .bytes = 8, .device = "host:0"};
  recorder_add(&trace, row);

  pthread_mutex_t *held = where == IN_A_WRITE ? &trace.file_mutex : &trace.rows_mutex;
  if (where != NOWHERE) pthread_mutex_lock(held);
  recorder_close_at_exit(&trace);
  if (where != NOWHERE) pthread_mutex_unlock(held);

  recorder_add(&trace, (recorder_row_t){.op = RECORD_FREE, .id = 1});
  return (recorder_close(&trace) == WEIR_OK) == (where != NOWHERE);
}
