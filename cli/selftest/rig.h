/* What the self-test works with on any device: a fresh allocator, two streams, and patterns in
 * memory.
 *
 * The first failure is kept, and makes the calls here do nothing until it is reported, so that a
 * check reads as a plain sequence. */
#ifndef CLI_SELFTEST_RIG_H
#define CLI_SELFTEST_RIG_H

#include <pthread.h>

#include "cli/kernels/kernels.h"
#include "cli/selftest/report.h"
#include "weir/pool.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIB(count) ((size_t)(count) << 20)
/* The least that gets a chunk to itself, so that no spare bytes serve the next request. */
#define BLOCK MIB(10)

/* A comparison that is queued. */
typedef struct rig_expectation {
  const char *what;
  size_t size;
  unsigned char wanted;
} rig_expectation;

/* Holds a stream up, so that its later work is certain to be still queued. */
typedef struct rig_gate {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool open;
  bool gave_way; /* it timed out, because something waited for the stream */
} rig_gate;

typedef struct rig {
  /* Set by whoever starts the test. */
  const char *device_name;
  void (*cuda_entry)(void);
  report *log;
  struct cuda_rig *cuda; /* on a CUDA device */

  char failure[512]; /* empty if there is none */
  weir_allocator *allocator;
  weir_device *device;
  void *first, *second; /* streams, attached */
  kernels *kernels;     /* null on a device whose streams cannot be held */
  rig_gate gate;
  bool inconclusive; /* a stream ran on that the check needed to stay held */

  /* Kernels write and check the patterns. Otherwise fills write them, and each stream copies what
   * it sees to the next part of the witness, to be compared later. */
  bool with_kernels;
  weir_pool *witness_pool;
  unsigned char *witness;
  size_t witnessed;
  rig_expectation expectations[KERNEL_COUNTERS];
  size_t expectation_count;
} rig;

/* `settings` are options as text. Close the rig even if this fails. */
void rig_open(rig *r, const char *settings, bool with_kernels);

/* Fails the rig if the allocator is not sound and empty. */
void rig_close(rig *r);

static inline bool rig_ok(const rig *r) { return !r->failure[0]; }
void rig_fail(rig *r, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Each fails the rig unless the call succeeds. The macro skips the call after a failure. */
bool rig_check(rig *r, weir_status status);
#define WEIR(r, call) (void)(rig_ok(r) && rig_check(r, call))

/* Reports the check that has just ended as passed or failed, and clears the failure. */
void rig_report(rig *r, const char *name);

/* Queues the writing of a pattern, and a comparison. `what` names the memory in a failure. */
void rig_paint(rig *r, void *stream, void *memory, size_t size, unsigned char value);
void rig_expect(rig *r, void *stream, void *memory, size_t size, unsigned char value,
                const char *what);

/* A new block with a pattern, and its end. */
void *rig_painted(rig *r, void *stream, size_t size, unsigned char value);
void rig_free_after_reading(rig *r, void *stream, void *block, size_t size, unsigned char value,
                            const char *what);

void rig_expect_out_of_memory(rig *r, void *stream, size_t size);

/* Holds the stream until rig_settle, or for half a second if something waits for it. */
void rig_hold(rig *r, void *stream);

/* Opens the gate, waits for both streams, and fails the rig if a comparison went wrong. Gives
 * whether the gate had given way. */
bool rig_settle(rig *r);

/* ---- Checks ---- */

enum { NEEDS_STITCHING = 1, NEEDS_BYTES = 2 /* which only fills and copies set and compare */ };

typedef struct rig_case {
  const char *name; /* null ends a list */
  void (*run)(rig *r);
  const char *settings;
  unsigned needs;
} rig_case;

/* These use the public API alone. */
extern const rig_case general_checks[];

#endif
