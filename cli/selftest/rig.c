#include "cli/selftest/rig.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "weir/device.h"

#define WITNESS_SIZE (11 * BLOCK)
#define GATE_NANOSECONDS 500000000L

void rig_fail(rig *r, const char *format, ...) {
  if (!rig_ok(r)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(r->failure, sizeof r->failure, format, arguments);
  va_end(arguments);
}

bool rig_check(rig *r, weir_status status) {
  if (status) rig_fail(r, "%s", weir_last_error());
  return !status;
}

void rig_report(rig *r, const char *name) {
  report_result(r->log, rig_ok(r) ? PASSED : FAILED, name, r->failure);
  r->failure[0] = '\0';
}

/* ---- Life ---- */

void rig_open(rig *r, const char *settings, bool with_kernels) {
  *r = (rig){.device_name = r->device_name,
             .cuda_entry = r->cuda_entry,
             .log = r->log,
             .cuda = r->cuda,
             .gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false, false},
             .with_kernels = with_kernels};
  weir_options options;
  WEIR(r, weir_options_init(&options));
  WEIR(r, weir_options_parse(&options, settings));
  options.cuda_entry = r->cuda_entry;
  WEIR(r, weir_create(&options, &r->allocator));
  WEIR(r, weir_device_find(r->allocator, r->device_name, &r->device));
  WEIR(r, kernels_open(r->device, &r->kernels));
  if (with_kernels) WEIR(r, kernels_load(r->kernels));
  WEIR(r, weir_stream_create(r->device, &r->first));
  WEIR(r, weir_stream_create(r->device, &r->second));
  if (with_kernels) return;
  weir_pool_options apart = WEIR_POOL_OPTIONS_INIT;
  apart.backing = WEIR_BACKING_PLAIN;
  void *witness = NULL;
  WEIR(r, weir_pool_create(r->device, &apart, &r->witness_pool));
  WEIR(r, weir_pool_alloc(r->witness_pool, WITNESS_SIZE, 0, NULL, &witness));
  r->witness = witness;
}

void rig_close(rig *r) {
  if (r->device) {
    rig_settle(r);
    rig_check(r, weir_free(r->allocator, r->witness));
    rig_check(r, weir_pool_destroy(r->witness_pool));
    WEIR(r, weir_check(r->allocator));
    WEIR(r, weir_empty_cache(r->device));
    const size_t left = weir_memory_reserved(r->device);
    if (left) rig_fail(r, "%zu bytes are still reserved after empty_cache", left);
    rig_check(r, weir_stream_destroy(r->device, r->first));
    rig_check(r, weir_stream_destroy(r->device, r->second));
  }
  kernels_close(r->kernels);
  weir_destroy(r->allocator);
}

/* ---- Patterns ---- */

void rig_paint(rig *r, void *stream, void *memory, size_t size, unsigned char value) {
  const pattern words = pattern_of_every_word(memory, size, value);
  WEIR(r, r->with_kernels ? kernels_write(r->kernels, stream, &words)
                          : weir_fill(r->device, stream, memory, value, size));
}

void rig_expect(rig *r, void *stream, void *memory, size_t size, unsigned char value,
                const char *what) {
  if (r->expectation_count == COUNT(r->expectations) || size > WITNESS_SIZE - r->witnessed) {
    rig_fail(r, "too many comparisons are queued");
  }
  const pattern words = pattern_of_every_word(memory, size, value);
  const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(size);
  WEIR(r, r->with_kernels
              ? kernels_check(r->kernels, stream, &words, r->expectation_count)
              : weir_copy(r->device, stream, r->witness + r->witnessed, memory, &shape));
  if (!rig_ok(r)) return;
  r->expectations[r->expectation_count++] = (rig_expectation){what, size, value};
  r->witnessed += size;
}

static void compare_counts(rig *r) {
  uint32_t bad[KERNEL_COUNTERS] = {0};
  WEIR(r, kernels_take_counts(r->kernels, bad));
  for (size_t i = 0; i < r->expectation_count; i++) {
    if (bad[i]) rig_fail(r, "%s has %u bad words", r->expectations[i].what, bad[i]);
  }
}

static void compare_witness(rig *r) {
  unsigned char *copy = calloc(1, r->witnessed);
  if (!copy) {
    rig_fail(r, "not enough host memory");
    return;
  }
  const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(r->witnessed);
  WEIR(r, weir_copy(r->device, r->first, copy, r->witness, &shape));
  WEIR(r, weir_stream_synchronize(r->device, r->first));
  const unsigned char *seen = copy;
  for (size_t i = 0; i < r->expectation_count; seen += r->expectations[i++].size) {
    const rig_expectation *expected = &r->expectations[i];
    if (seen[0] == expected->wanted && memcmp(seen, seen + 1, expected->size - 1) == 0) continue;
    size_t at = 0;
    while (seen[at] == expected->wanted) at++;
    rig_fail(r, "%s holds 0x%02x at byte %zu, not 0x%02x", expected->what, seen[at], at,
             expected->wanted);
  }
  free(copy);
}

/* ---- Blocks ---- */

void *rig_painted(rig *r, void *stream, size_t size, unsigned char value) {
  void *block = NULL;
  WEIR(r, weir_alloc(r->device, size, stream, &block));
  rig_paint(r, stream, block, size, value);
  return block;
}

void rig_free_after_reading(rig *r, void *stream, void *block, size_t size, unsigned char value,
                            const char *what) {
  rig_expect(r, stream, block, size, value, what);
  WEIR(r, weir_free(r->allocator, block));
}

void rig_expect_out_of_memory(rig *r, void *stream, size_t size) {
  if (!rig_ok(r)) return;
  void *block = NULL;
  weir_status status = weir_alloc(r->device, size, stream, &block);
  if (status == WEIR_ERROR_OUT_OF_MEMORY) return;
  rig_check(r, status);
  rig_fail(r, "a request for %zu bytes should have run out of memory", size);
}

/* ---- The gate ---- */

/* Many calls may wait for a stream, so a gate that held for ever could deadlock. */
static void wait_at_gate(void *data) {
  rig_gate *gate = data;
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += GATE_NANOSECONDS;
  deadline.tv_sec += deadline.tv_nsec / 1000000000;
  deadline.tv_nsec %= 1000000000;
  pthread_mutex_lock(&gate->lock);
  while (!gate->open && !gate->gave_way) {
    int result = pthread_cond_timedwait(&gate->changed, &gate->lock, &deadline);
    gate->gave_way = result == ETIMEDOUT && !gate->open;
  }
  pthread_mutex_unlock(&gate->lock);
}

/* Gives whether the gate had given way since it was last set. */
static bool set_gate(rig_gate *gate, bool open) {
  pthread_mutex_lock(&gate->lock);
  bool gave_way = gate->gave_way;
  gate->open = open;
  gate->gave_way = false;
  pthread_cond_broadcast(&gate->changed);
  pthread_mutex_unlock(&gate->lock);
  return gave_way;
}

void rig_hold(rig *r, void *stream) {
  set_gate(&r->gate, false);
  if (r->kernels) WEIR(r, kernels_call(r->kernels, stream, wait_at_gate, &r->gate));
}

bool rig_settle(rig *r) {
  bool gave_way = set_gate(&r->gate, true);
  rig_check(r, weir_stream_synchronize(r->device, r->first));
  rig_check(r, weir_stream_synchronize(r->device, r->second));
  if (rig_ok(r) && r->expectation_count) (r->with_kernels ? compare_counts : compare_witness)(r);
  r->expectation_count = r->witnessed = 0;
  return gave_way;
}
