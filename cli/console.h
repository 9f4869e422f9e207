/* What the command says to people: messages, figures and a progress bar. */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "weir/weir.h"

enum { EXIT_USAGE = 2 };

/* Each writes one line that cannot drive a terminal: the first to standard output, the others to
 * standard error. The second returns false. */
void console_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool console_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void console_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns `allocated`, after failing if it is false. */
static inline bool console_check_memory(bool allocated) {
  if (!allocated) console_fail("not enough host memory");
  return allocated;
}

/* Returns whether a call of the library worked, after failing with its message if not. */
bool console_check_status(weir_status status);

/* The exit status: `status`, unless standard output could not be written. */
int console_finish(int status);

/* Draws a bar if standard error is a terminal and the command has run for a while. With a `total`
 * of 0, `done` is a number of bytes. Messages erase the bar. */
void console_progress(const char *label, uint64_t done, uint64_t total);
void console_progress_end(void);

/* On a clock that never goes back. */
double console_seconds(void);

/* Text that lasts to the end of the expression, as in puts(console_size(n).text). */
typedef struct console_figure {
  char text[32];
} console_figure;

console_figure console_size(uint64_t bytes);   /* "2.68 GiB" */
console_figure console_count(uint64_t number); /* "94,510" */

#endif
