#include "cli/console.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "allocator/base/text.h"

/* ---- Progress ---- */

static const double FIRST_DRAW_SECONDS = 0.25, REDRAW_SECONDS = 0.1;

static struct {
  double next_draw;
  bool visible;
} bar;

double console_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void console_progress(const char *label, uint64_t done, uint64_t total) {
  static const char full[] = "##############################";
  const double now = console_seconds();
  if (bar.next_draw == 0) bar.next_draw = now + FIRST_DRAW_SECONDS;
  if (now < bar.next_draw) return;
  bar.next_draw = now + REDRAW_SECONDS;
  if (!isatty(STDERR_FILENO)) return;
  bar.visible = true;
  if (!total) {
    fprintf(stderr, "\r%s %s\033[K", label, console_size(done).text);
    return;
  }
  const int width = sizeof full - 1, percent = done < total ? (int)(100 * done / total) : 100;
  fprintf(stderr, "\r%s [%-*.*s] %3d%%\033[K", label, width, width * percent / 100, full, percent);
}

void console_progress_end(void) {
  if (bar.visible) fputs("\r\033[K", stderr);
  bar.visible = false;
}

/* ---- Messages ---- */

__attribute__((format(printf, 3, 0))) static void say(FILE *out, const char *prefix,
                                                      const char *format, va_list arguments) {
  char line[8192];
  vsnprintf(line, sizeof line, format, arguments);
  text_make_printable(line);
  console_progress_end();
  fprintf(out, "%s%s\n", prefix, line);
}

void console_print(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say(stdout, "", format, arguments);
  va_end(arguments);
}

bool console_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say(stderr, "weir: ", format, arguments);
  va_end(arguments);
  return false;
}

void console_warn(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  say(stderr, "weir: warning: ", format, arguments);
  va_end(arguments);
}

bool console_check_status(weir_status status) {
  return status == WEIR_OK || console_fail("%s", weir_last_error());
}

int console_finish(int status) {
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  console_fail("cannot write to standard output: %s", strerror(errno));
  return EXIT_FAILURE;
}

/* ---- Figures ---- */

console_figure console_size(uint64_t bytes) {
  console_figure figure;
  int unit = 0;
  while (unit < 6 && bytes >> 10 * (unit + 1)) unit++;
  if (unit) {
    snprintf(figure.text, sizeof figure.text, "%.2f %ciB",
             (double)bytes / (double)(UINT64_C(1) << 10 * unit), "KMGTPE"[unit - 1]);
  } else {
    snprintf(figure.text, sizeof figure.text, "%" PRIu64 " B", bytes);
  }
  return figure;
}

console_figure console_count(uint64_t number) {
  char digits[24];
  console_figure figure = {""};
  const int count = snprintf(digits, sizeof digits, "%" PRIu64, number);
  for (int i = 0, length = 0; i < count; i++) {
    if (i && (count - i) % 3 == 0) figure.text[length++] = ',';
    figure.text[length++] = digits[i];
  }
  return figure;
}
