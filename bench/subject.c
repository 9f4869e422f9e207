#include "bench/subject.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void bench_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _Exit(2);
}

void bench_exit(void) { _Exit(fflush(NULL) ? 2 : 0); }

void *bench_library(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library) bench_fail("%s", dlerror());
  return library;
}

void *bench_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  if (!symbol) bench_fail("%s", dlerror());
  return symbol;
}

void *bench_zeroed(size_t count, size_t size) {
  void *memory = reallocarray(NULL, count + 1, size);
  if (!memory) bench_fail("out of host memory");
  explicit_bzero(memory, count * size); /* which also makes it resident */
  return memory;
}

uint64_t bench_number(const char *text) {
  char *end;
  errno = 0;
  const uint64_t number = strtoull(text, &end, 10);
  if (errno || *end || number == 0 || *text == '-') bench_fail("%s is not a positive number", text);
  return number;
}

trace bench_trace(const char *path) {
  trace recording;
  char error[TRACE_ERROR_SIZE];
  if (!trace_load(path, NULL, &recording, error)) bench_fail("%s", error);
  size_t kept = 0;
  for (size_t i = 0; i < recording.event_count; i++) {
    const trace_event event = recording.events[i];
    if (event.bytes || event.op == TRACE_STEP) recording.events[kept++] = event;
  }
  recording.event_count = kept;
  if (recording.device_count != 1 || recording.devices[0].peak_live == 0) {
    bench_fail("%s: it must allocate on exactly one device", path);
  }
  return recording;
}

static void ignore_stream(void *pointer, void *stream) { (void)pointer, (void)stream; }

struct subject subject_load(const char *path) {
  void *library = bench_library(path);
  struct subject subject = {.alloc = bench_symbol(library, "weir_plugin_alloc"),
                            .free = bench_symbol(library, "weir_plugin_free"),
                            .record_stream = dlsym(library, "weir_plugin_record_stream"),
                            .empty_cache = dlsym(library, "weir_plugin_empty_cache"),
                            .stat = dlsym(library, "weir_plugin_stat")};
  if (!subject.record_stream) subject.record_stream = ignore_stream;
  return subject;
}
