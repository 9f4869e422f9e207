#include "traces/reader/input.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "allocator/base/text.h"
#include "traces/reader/limits.h"

enum { CHUNK_BYTES = 1 << 16 };

typedef struct input_source {
  gzFile file;
  const trace_options *options;
  uint64_t file_size; /* 0 for a pipe */
  uint64_t delivered; /* up to the end of the buffer */
  iconv_t decoder;    /* of UTF-16, or null */
  size_t carried;     /* bytes of a character that the last chunk began */
  unsigned char raw[CHUNK_BYTES + 4];
  unsigned char decoded[2 * CHUNK_BYTES];
} input_source;

bool input_fail(input *in, const char *format, ...) {
  if (in->failed) return false;
  in->failed = true;
  in->next = in->end;

  char place[128] = "", cause[TRACE_ERROR_SIZE / 2];
  if (in->line) {
    snprintf(place, sizeof place, ":%" PRIu64, in->line);
  } else if (in->place) {
    snprintf(place, sizeof place, ": %s %" PRIu64, in->place, in->position);
  }
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  bool is_utf8 = true;
  size_t length;
  for (const char *at = cause, *start; *(start = at);)
    is_utf8 &= text_next_character(&at, &length) == start;
  /* The cause may quote the file, which must not get to drive the user's terminal. */
  text_make_printable(cause);
  snprintf(in->error, TRACE_ERROR_SIZE, "%.320s%s: %s%s", in->name, place, cause,
           is_utf8 ? "" : ". That is not UTF-8: save the file as UTF-8");
  return false;
}

static bool fail_too_large(input *in) {
  return input_fail(in, "the file is larger than the limit of %" PRIu64 " GiB",
                    LIMIT_FILE_BYTES >> 30);
}

/* Fills `raw`, wholly unless the file ends, and returns how much it holds. */
static size_t read_chunk(input *in) {
  input_source *source = in->source;
  int length = gzread(source->file, source->raw + source->carried, CHUNK_BYTES), code = Z_OK;
  if (length < CHUNK_BYTES) gzerror(source->file, &code);
  if (code == Z_BUF_ERROR) {
    in->truncated = true;
  } else if (code != Z_OK) {
    const char *cause = code == Z_DATA_ERROR ? "the gzip data is corrupt" : strerror(errno);
    input_fail(in, "%s", cause);
  }
  if (source->options->progress) {
    off_t done = source->file_size ? gzoffset(source->file) : gztell(source->file);
    source->options->progress(source->options->user, (uint64_t)done, source->file_size);
  }
  return in->failed || length < 0 ? 0 : source->carried + (size_t)length;
}

static bool deliver(input *in, unsigned char *bytes, size_t length) {
  input_source *source = in->source;
  if (source->decoder) {
    char *from = (char *)bytes, *to = (char *)source->decoded;
    size_t room = sizeof source->decoded;
    while (iconv(source->decoder, &from, &length, &to, &room) == (size_t)-1 && errno == EILSEQ) {
      from += 2, length -= 2; /* a surrogate with no partner is dropped */
    }
    memmove(source->raw, from, source->carried = length);
    bytes = source->decoded;
    length = sizeof source->decoded - room;
  }
  in->next = bytes;
  in->end = bytes + length;
  source->delivered += length;
  return source->delivered > LIMIT_FILE_BYTES ? fail_too_large(in) : length > 0;
}

bool input_refill(input *in) { return !in->failed && deliver(in, in->source->raw, read_chunk(in)); }

bool input_open(input *in, int descriptor, const char *name, const trace_options *options,
                char error[TRACE_ERROR_SIZE]) {
  *in = (input){.name = name};
  in->error = error;
  struct stat status;
  if (fstat(descriptor, &status) != 0) return input_fail(in, "%s", strerror(errno));
  input_source *source = in->source = calloc(1, sizeof *source);
  if (!input_check_memory(in, source)) return false;
  source->options = options;
  source->file_size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
  if (source->file_size > LIMIT_FILE_BYTES) return fail_too_large(in);

  int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  source->file = gzdopen(copy, "rb");
  if (!source->file) {
    input_fail(in, "%s", strerror(errno));
    if (copy >= 0) close(copy);
    return false;
  }
  gzbuffer(source->file, CHUNK_BYTES / 2);

  size_t length = read_chunk(in), mark = 0;
  if (memcmp(source->raw, "\xef\xbb\xbf", 3) == 0) {
    mark = 3;
  } else if (memcmp(source->raw, "\xff\xfe", 2) == 0 || memcmp(source->raw, "\xfe\xff", 2) == 0) {
    iconv_t decoder = iconv_open("UTF-8", source->raw[0] == 0xff ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)decoder == -1)
      return input_fail(in, "iconv cannot decode UTF-16 here: save the file as UTF-8");
    source->decoder = decoder;
    mark = 2;
  }
  return (length > mark && deliver(in, source->raw + mark, length - mark)) ||
         input_fail(in, "the file is empty");
}

void input_close(input *in) {
  if (in->source && in->source->file) gzclose(in->source->file);
  if (in->source && in->source->decoder) iconv_close(in->source->decoder);
  free(in->source);
}

uint64_t input_offset(const input *in) {
  return in->source->delivered - (uint64_t)(in->end - in->next);
}
