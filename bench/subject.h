/* The allocator under test: any shared library with the hooks of weir/plugin.h. */
#ifndef WEIR_BENCH_SUBJECT_H
#define WEIR_BENCH_SUBJECT_H

#include "traces/reader/trace.h"
#include "weir/plugin.h"

struct subject {
  __typeof__(&weir_plugin_alloc) alloc;
  __typeof__(&weir_plugin_free) free;
  __typeof__(&weir_plugin_record_stream) record_stream; /* does nothing if the library has none */
  __typeof__(&weir_plugin_empty_cache) empty_cache;     /* or NULL */
  __typeof__(&weir_plugin_stat) stat;                   /* or NULL */
};

/* Each of these ends the program if it fails. */
struct subject subject_load(const char *path);
void *bench_library(const char *path);
void *bench_symbol(void *library, const char *name);
void *bench_zeroed(size_t count, size_t size);
uint64_t bench_number(const char *text);
/* A trace of one device, less its empty blocks, which are no work for any allocator. */
trace bench_trace(const char *path);

_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Leaves without tearing anything down, which is not measured. */
_Noreturn void bench_exit(void);

#endif
