/* The one argument of every kernel, so that the host and the device cannot disagree about it. */
#ifndef WEIR_KIT_PROBES_JOB_H
#define WEIR_KIT_PROBES_JOB_H

#include <stdint.h>

enum { THREADS = 256, TILE_WORDS = 4096 };

/* Options, for programmatic dependent launch. */
enum { LETS_NEXT_START = 1, WAITS_FOR_LAST = 2 };

/* In pinned memory, where both sides see it while a kernel runs. */
typedef struct signals {
  volatile uint32_t started, released, finished;
} signals;

/* Addresses are the device's. Bulk kernels take whole tiles, on multiples of 16 bytes. */
typedef struct job {
  uint64_t to, from;
  uint64_t bad_words; /* a 64-bit counter */
  uint64_t signals;
  uint64_t delay_ns;
  uint32_t words, seed, options;
} job;

#endif
