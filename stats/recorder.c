#include "stats/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "weir/backend.h"

/* A crash loses at most this much of a trace. */
enum { FLUSH_BYTES = 16 << 10 };

void recorder_init(recorder *trace) {
  *trace = (recorder){.file = -1};
  pthread_mutex_init(&trace->file_mutex, NULL);
  pthread_mutex_init(&trace->rows_mutex, NULL);
}

weir_status recorder_expand_path(const char *pattern, char path[WEIR_PATH_MAX]) {
  size_t length = 0;
  for (const char *at = pattern; *at && length < WEIR_PATH_MAX; at++) {
    if (at[0] == '%' && at[1] == 'p') {
      length += (size_t)snprintf(path + length, WEIR_PATH_MAX - length, "%d", (int)getpid());
      at++;
    } else {
      path[length++] = *at;
    }
  }
  if (length >= WEIR_PATH_MAX) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the path is longer than %d bytes", WEIR_PATH_MAX - 1);
  }
  path[length] = '\0';
  return WEIR_OK;
}

/* ---- Rows, under rows_mutex ---- */

static void append(recorder *trace, const char *text, size_t length) {
  if (!trace->open || trace->error) return;
  if (!ARRAY_RESERVE(trace->rows, length)) {
    trace->error = ENOMEM;
    return;
  }
  memcpy(trace->rows.items + trace->rows.count, text, length);
  trace->rows.count += length;
}

static void append_text(recorder *trace, const char *text) { append(trace, text, strlen(text)); }

static void append_quoted(recorder *trace, const char *text) {
  append_text(trace, "\"");
  for (; *text; text++) {
    if (*text == '"') append_text(trace, "\"");
    append(trace, (unsigned char)*text < ' ' ? " " : text, 1);
  }
  append_text(trace, "\"");
}

static size_t stream_number(recorder *trace, uint64_t stream) {
  if (!stream) return 0;
  for (size_t number = trace->streams.count; number; number--) {
    if (trace->streams.items[number - 1] == stream) return number;
  }
  if (!ARRAY_APPEND(trace->streams, stream)) trace->error = ENOMEM;
  return trace->streams.count;
}

static void append_row(recorder *trace, recorder_row row) {
  char line[160];
  size_t stream = stream_number(trace, row.stream);
  switch (row.op) {
    case RECORD_ALLOC:
      snprintf(line, sizeof line, "alloc,%" PRIu64 ",%" PRIu64 ",%zu,%s,", row.id, row.bytes,
               stream, row.device);
      break;
    case RECORD_USE:
      snprintf(line, sizeof line, "use,%" PRIu64 ",,%zu,%s,", row.id, stream, row.device);
      break;
    case RECORD_FREE: snprintf(line, sizeof line, "free,%" PRIu64 ",,,,", row.id); break;
    case RECORD_HOLD:
    case RECORD_RELEASE: return;
    case RECORD_OOM:
      snprintf(line, sizeof line, "oom,,%" PRIu64 ",%zu,%s,", row.bytes, stream, row.device);
      break;
  }
  append_text(trace, line);
  if (row.tag && *row.tag) append_quoted(trace, row.tag);
  append_text(trace, "\n");
}

void recorder_add(recorder *trace, recorder_row row) {
  pthread_mutex_lock(&trace->rows_mutex);
  if (trace->open) append_row(trace, row);
  /* A program that has run out of memory may not live to fill the buffer. */
  if (trace->rows.count >= FLUSH_BYTES || row.op == RECORD_OOM) atomic_store(&trace->due, true);
  pthread_mutex_unlock(&trace->rows_mutex);
}

/* ---- The file, under file_mutex ---- */

/* Returns an errno. A closed pipe or a size limit also raises a signal, which must not kill the
 * program, so that is held back and swallowed. */
static int write_all(int file, const char *bytes, size_t size) {
  sigset_t fatal, previous;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &previous);
  int error = 0;
  for (size_t done = 0; done < size && !error;) {
    ssize_t written = write(file, bytes + done, size - done);
    if (written >= 0) done += (size_t)written;
    if (written < 0 && errno != EINTR) error = errno;
  }
  if (error == EPIPE || error == EFBIG) sigtimedwait(&fatal, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error;
}

/* Writes the rows so far and then `last`. Returns the trace's first errno. */
static int flush(recorder *trace, const char *last, bool stay_open) {
  pthread_mutex_lock(&trace->rows_mutex);
  if (*last) append_text(trace, last);
  trace->open = trace->open && stay_open;
  recorder_text full = trace->rows;
  trace->rows = trace->writing;
  trace->rows.count = 0;
  trace->writing = full;
  atomic_store(&trace->due, false);
  pthread_mutex_unlock(&trace->rows_mutex);

  int error = write_all(trace->file, full.items, full.count);

  pthread_mutex_lock(&trace->rows_mutex);
  if (error) trace->rows.count = 0; /* nothing may follow a gap */
  if (!trace->error) trace->error = error;
  error = trace->error;
  pthread_mutex_unlock(&trace->rows_mutex);
  return error;
}

static weir_status report(const recorder *trace, int error) {
  if (!error) return WEIR_OK;
  char reason[128];
  return weir_fail(WEIR_ERROR_IO, "cannot write the trace %s: %s", trace->path,
                   strerror_r(error, reason, sizeof reason));
}

static weir_status not_recording(void) {
  return weir_fail(WEIR_ERROR_ARGUMENT, "no trace is being recorded");
}

static weir_status open_file(recorder *trace, const char *pattern) {
  if (trace->file >= 0) return weir_fail(WEIR_ERROR_BUSY, "already recording to %s", trace->path);
  weir_status status = recorder_expand_path(pattern, trace->path);
  if (status) return status;
  trace->file = open(trace->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (trace->file < 0) return report(trace, errno);
  pthread_mutex_lock(&trace->rows_mutex);
  trace->open = true;
  trace->error = 0;
  append_text(trace, "# weir trace 1\nop,id,bytes,stream,device,tag\n");
  pthread_mutex_unlock(&trace->rows_mutex);
  flush(trace, "", true); /* an error stays for the next step or the close */
  return WEIR_OK;
}

static weir_status close_file(recorder *trace) {
  if (trace->file < 0) return not_recording();
  int error = flush(trace, "# end\n", false);
  if (close(trace->file) != 0 && !error) error = errno;
  trace->file = -1;
  pthread_mutex_lock(&trace->rows_mutex);
  free(trace->rows.items);
  free(trace->writing.items);
  free(trace->streams.items);
  trace->rows = trace->writing = (recorder_text){0};
  memset(&trace->streams, 0, sizeof trace->streams);
  pthread_mutex_unlock(&trace->rows_mutex);
  return report(trace, error);
}

weir_status recorder_open(recorder *trace, const char *pattern) {
  pthread_mutex_lock(&trace->file_mutex);
  weir_status status = open_file(trace, pattern);
  pthread_mutex_unlock(&trace->file_mutex);
  return status;
}

void recorder_flush_if_due(recorder *trace) {
  if (!atomic_load_explicit(&trace->due, memory_order_relaxed)) return;
  pthread_mutex_lock(&trace->file_mutex);
  if (trace->file >= 0) flush(trace, "", true);
  pthread_mutex_unlock(&trace->file_mutex);
}

weir_status recorder_step(recorder *trace) {
  pthread_mutex_lock(&trace->file_mutex);
  weir_status status =
      trace->file < 0 ? not_recording() : report(trace, flush(trace, "step,,,,,\n", true));
  pthread_mutex_unlock(&trace->file_mutex);
  return status;
}

weir_status recorder_close(recorder *trace) {
  pthread_mutex_lock(&trace->file_mutex);
  weir_status status = close_file(trace);
  pthread_mutex_unlock(&trace->file_mutex);
  return status;
}
