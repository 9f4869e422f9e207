/* Real work for a device's streams: kernels that write and check patterns, and host functions that
 * hold a stream up. For one thread. Nothing here waits, unless it says so. */
#ifndef CLI_KERNELS_KERNELS_H
#define CLI_KERNELS_KERNELS_H

#include "weir/weir.h"

enum { KERNEL_COUNTERS = 256 };

/* Word `w` of the memory is to hold `seed + w`, for `count` of its 32-bit words. The first `edge`
 * of those are one to each 512 bytes from the start, the next `edge` the same up to the end, and
 * the rest are `stride` words apart from word `first`. The layout is the kernels' too. */
typedef struct pattern {
  void *memory;
  size_t size;
  uint64_t count, edge, tail, first, stride;
  uint32_t seed;
} pattern;

/* Patterns with different names differ in every word. */
pattern pattern_of_every_word(void *memory, size_t size, uint32_t name);

/* Few words, but two blocks that overlap share some, unless one is under 64 KiB and lies deep
 * inside one of over 1 MiB. */
pattern pattern_of_samples(void *block, size_t size, uint32_t name);

typedef struct kernels kernels;

/* Gives null for a type of device that the command has no code for. */
weir_status kernels_open(weir_device *device, kernels **out);

/* The streams' work must be finished. Ignores null. */
void kernels_close(kernels *on);

/* The stream's later work waits until `function` has been called, on another thread, after its
 * earlier work. Functions may run one at a time. */
weir_status kernels_call(kernels *on, void *stream, void (*function)(void *data), void *data);

/* Loads the code that the calls below need, and waits to see that it tells right from wrong.
 * WEIR_ERROR_UNSUPPORTED if the driver runs no code, as the simulated one. */
weir_status kernels_load(kernels *on);

weir_status kernels_write(kernels *on, void *stream, const pattern *words);

/* Adds the number of words that differ to a counter. */
weir_status kernels_check(kernels *on, void *stream, const pattern *words, size_t counter);

/* Reads the counters and zeroes them. The checks must be finished. It waits. */
weir_status kernels_take_counts(kernels *on, uint32_t out[KERNEL_COUNTERS]);

/* Keeps a CUDA device busy. */
weir_status kernels_spin(kernels *on, void *stream, uint64_t nanoseconds);

#endif
