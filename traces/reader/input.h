/* The bytes of a file, with gzip, UTF-16 and any byte-order mark undone, and its first error. */
#ifndef TRACES_READER_INPUT_H
#define TRACES_READER_INPUT_H

#include "traces/reader/trace.h"

enum { INPUT_END = -1 };

typedef struct input {
  const unsigned char *next, *end; /* buffered, and not yet taken */

  /* Where an error would be: a line, or else `place` and `position`, as in "event 7". */
  uint64_t line;
  const char *place;
  uint64_t position;

  bool failed;
  bool truncated; /* gzip data stops before its trailer */

  const char *name;
  char *error;
  struct input_source *source;
} input;

/* Buffers the start of the file. Call input_close whether or not it works. */
bool input_open(input *in, int descriptor, const char *name, const trace_options *options,
                char error[TRACE_ERROR_SIZE]);
void input_close(input *in);

/* Replaces the buffer. False at the end, or on failure. */
bool input_refill(input *in);

static inline int input_peek(input *in) {
  return in->next < in->end || input_refill(in) ? *in->next : INPUT_END;
}

static inline int input_take(input *in) {
  return in->next < in->end || input_refill(in) ? *in->next++ : INPUT_END;
}

/* How many bytes have been taken. */
uint64_t input_offset(const input *in);

/* Records the cause, unless there is one already, and returns false. */
bool input_fail(input *in, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns `allocated`, after failing if it is false. */
static inline bool input_check_memory(input *in, bool allocated) {
  if (!allocated) input_fail(in, "not enough memory to read the file");
  return allocated;
}

#endif
