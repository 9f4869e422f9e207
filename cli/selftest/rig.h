/* What the parts of the self-test work with: a device, two streams, and patterns in memory.
 *
 * The first failure is kept, and makes the calls here do nothing until it is cleared, so that a
 * test reads as a plain sequence. */
#ifndef WEIR_CLI_SELFTEST_RIG_H
#define WEIR_CLI_SELFTEST_RIG_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "allocator/backend/cuda/driver.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIB(count) ((size_t)(count) << 20)

/* The functions that an application needs and the allocator does not. */
#define RIG_FUNCTIONS(X)                        \
  X(DriverGetVersion, 2020, REQUIRED)           \
  X(GraphDestroy, 10000, REQUIRED)              \
  X(GraphExecDestroy, 10000, REQUIRED)          \
  X(GraphInstantiateWithFlags, 11040, REQUIRED) \
  X(GraphLaunch, 10000, REQUIRED)               \
  X(LaunchHostFunc, 10000, REQUIRED)            \
  X(MemGetAddressRange, 3020, OPTIONAL)         \
  X(StreamBeginCapture, 10010, REQUIRED)        \
  X(StreamCreate, 2000, REQUIRED)               \
  X(StreamDestroy, 4000, REQUIRED)              \
  X(StreamEndCapture, 10000, REQUIRED)

typedef struct rig_functions {
  RIG_FUNCTIONS(CUDA_FUNCTION_FIELD)
} rig_functions;

/* A stream, and the pinned memory through which it reads patterns back. */
typedef struct rig_lane {
  CUstream stream;
  unsigned char *staging;
} rig_lane;

/* A comparison that a host function makes when its stream gets there. */
typedef struct rig_expectation {
  const unsigned char *bytes;
  size_t size, offset;
  unsigned char wanted, found;
  const char *what;
  atomic_bool made;
} rig_expectation;

/* Holds a stream up, so that its later work is certain to be still queued. */
typedef struct rig_gate {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool open;
  bool gave_way; /* it timed out, because something waited for the stream */
} rig_gate;

typedef struct rig {
  void (*entry)(void);
  cuda_driver driver;
  rig_functions more;
  int index, driver_version;
  char name[128];
  CUdevice handle;
  CUcontext context;
  size_t granularity; /* 0 without virtual memory */
  rig_lane first, second;
  rig_gate gate;
  rig_expectation expectations[256];
  size_t expectation_count;
  char failure[512]; /* empty if there is none */
} rig;

/* Makes the device's primary context current. Close the rig even if this fails. */
void rig_open(rig *r, void (*entry)(void), int index);
void rig_close(rig *r);

/* A new allocator on the rig's driver, and its view of the rig's device. */
void rig_create_allocator(rig *r, const char *settings, weir_allocator **allocator,
                          weir_device **device);

static inline bool rig_ok(const rig *r) { return !r->failure[0]; }
void rig_fail(rig *r, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Each fails the rig unless the call succeeds. The macros skip the call after a failure. */
bool rig_check(rig *r, weir_status status);
#define WEIR(r, call) (void)(rig_ok(r) && rig_check(r, call))
#define DRIVER(r, name, ...) WEIR(r, CUDA_CALL(&(r)->driver, name, __VA_ARGS__))
#define DRIVER_MORE(r, name, ...) \
  WEIR(r, cuda_check(&(r)->driver, "cu" #name, (r)->more.name(__VA_ARGS__)))

/* Queues a fill, and a comparison. `what` names the memory in a failure. */
void rig_paint(rig *r, const rig_lane *lane, void *memory, size_t size, unsigned char value);
void rig_expect(rig *r, const rig_lane *lane, const void *memory, size_t size, unsigned char value,
                const char *what);

/* Holds the lane until rig_settle, or for half a second if something waits for it. */
void rig_hold(rig *r, const rig_lane *lane);

/* Opens the gate, waits for both lanes, and fails the rig if a comparison went wrong. Gives whether
 * the gate had given way. */
bool rig_settle(rig *r);

/* Virtual memory straight from the driver: a reserved range, and chunks to map into it. */
CUmemAllocationProp rig_chunk_properties(const rig *r);
CUresult rig_grant(const rig *r, CUdeviceptr address, size_t size);

typedef struct rig_range {
  CUdeviceptr address;
  size_t chunk_size;
  CUmemGenericAllocationHandle chunks[2];
} rig_range;

/* Reserves room for two chunks, and creates them. Unmap them before destroying the range. */
rig_range rig_range_create(rig *r, size_t chunk_size);
void rig_range_map(rig *r, const rig_range *range, int place, int chunk);
void rig_range_destroy(rig *r, const rig_range *range);

/* Seconds on a steady clock. */
double rig_now(void);

/* ---- The parts. Each reports to `out`, and counts what passed and what failed. ---- */

typedef struct rig_tally {
  int passed, failed;
} rig_tally;

/* Counts the test that has just ended, and gives whether it passed. A failure is printed and
 * cleared. */
bool rig_report(rig *r, FILE *out, const char *name, rig_tally *tally);

void selftest_checks(rig *r, FILE *out, rig_tally *tally);
void selftest_costs(rig *r, FILE *out, rig_tally *tally);
void selftest_probes(rig *r, FILE *out, rig_tally *tally);

#endif
