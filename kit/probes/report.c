/* Prints each result as a line of JSON, at once, so that a later crash cannot lose it. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "kit/probes/probe.h"

static struct {
  char name[256];
  needs what;
  size_t count;
  struct {
    const char *name;
    double value;
  } figures[16];
} next;

void begin(needs what, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(next.name, sizeof next.name, format, arguments);
  va_end(arguments);
  next.what = what;
  next.count = 0;
}

void figure(const char *name, double value) {
  if (next.count == COUNT(next.figures)) stop(FAILED, "too many figures");
  if (!isfinite(value)) return;
  next.figures[next.count].name = name;
  next.figures[next.count++].value = value;
}

static void print_member(const char *key, const char *text) {
  printf("\"%s\": \"", key);
  for (; *text; text++) {
    if (*text == '"' || *text == '\\') putchar('\\');
    putchar((unsigned char)*text < ' ' ? ' ' : *text);
  }
  printf("\", ");
}

static void print_result(outcome found, const char *format, va_list arguments) {
  static const char *const words[] = {"passed", "failed", "skipped", "measured"};
  char detail[2048];
  vsnprintf(detail, sizeof detail, format, arguments);
  putchar('{');
  print_member("name", next.name);
  print_member("outcome", words[found]);
  print_member("detail", detail);
  printf("\"figures\": {");
  for (size_t i = 0; i < next.count; i++) {
    printf("%s\"%s\": %.12g", i ? ", " : "", next.figures[i].name, next.figures[i].value);
  }
  printf("}}\n");
  fflush(stdout);
  next.count = 0;
}

void report(outcome found, const char *format, ...) {
  if (gpu.simulated && next.what == NEEDS_KERNELS) {
    found = SKIPPED;
    format = "the simulator's kernels compute nothing";
    next.count = 0;
  }
  va_list arguments;
  va_start(arguments, format);
  print_result(found, format, arguments);
  va_end(arguments);
}

void stop(outcome found, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_result(found, format, arguments);
  va_end(arguments);
  _exit(0);
}

void report_words(uint64_t bad, uint64_t control) {
  figure("bad_words", (double)bad);
  figure("control_bad_words", (double)control);
  if (bad) {
    report(FAILED, "some words were wrong");
  } else if (!control) {
    report(FAILED, "the check missed a planted fault, so it proves nothing");
  } else {
    report(PASSED, "every word was right, and a planted fault was found");
  }
}
