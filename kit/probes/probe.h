/* What the probes share. Each runs in a process of its own, so none cleans up, and an unexpected
 * error reports a failure and ends the process. */
#ifndef WEIR_KIT_PROBES_PROBE_H
#define WEIR_KIT_PROBES_PROBE_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

#include "kit/probes/job.h"

#define MIB(count) ((size_t)(count) << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/* ---- Results ---- */

typedef enum outcome { PASSED, FAILED, SKIPPED, MEASURED } outcome;

/* Names the next result. One that needs kernels is skipped on the simulator, whatever it found. */
typedef enum needs { NEEDS_NOTHING, NEEDS_KERNELS } needs;
void begin(needs what, const char *format, ...) PRINTF(2);
void figure(const char *name, double value);
void report(outcome found, const char *format, ...) PRINTF(2);
_Noreturn void stop(outcome found, const char *format, ...) PRINTF(2);
/* `control` is what the same check found with a fault planted. */
void report_words(uint64_t bad, uint64_t control);

/* ---- The driver. Calls take their types and their versioned names from cuda.h. ---- */

#define TEXT_OF(name) #name
#define TRY(function, ...)                                  \
  ({                                                        \
    static __typeof__(&(function)) entry_;                  \
    if (!entry_) entry_ = driver_symbol(TEXT_OF(function)); \
    entry_(__VA_ARGS__);                                    \
  })
#define MUST(function, ...) must(TRY(function, __VA_ARGS__), #function)

/* Skips the probe if the driver lacks it. */
void *driver_symbol(const char *name);
void must(CUresult code, const char *call);
const char *code_name(CUresult code);

extern struct gpu {
  CUdevice device;
  CUcontext context;
  char name[256];
  bool simulated;
  bool brief; /* few rounds on little memory */
  int capability, multiprocessors;
} gpu;

void gpu_open(void);
int gpu_attribute(CUdevice_attribute which);
size_t gpu_free_bytes(void);
CUstream new_stream(unsigned flags);
CUevent new_event(void);
double now_us(void);
double median(double *values, size_t count);
void *host_memory(size_t size);

/* ---- Virtual memory. The first two skip the probe on a device that has none. ---- */

size_t granularity(void);
CUmemAllocationProp chunk_properties(void);
CUmemGenericAllocationHandle new_chunk(size_t size);
CUdeviceptr reserve(size_t size);
CUresult grant(CUdeviceptr address, size_t size);
/* Gives new addresses for `count` chunks of `size` bytes each. */
CUdeviceptr map_chunks(const CUmemGenericAllocationHandle *chunks, size_t count, size_t size);

/* ---- Kernels ---- */

/* Loads it into the current context. Loading may wait for running kernels, so do it first. */
CUfunction kernel(const char *name);
void launch(CUfunction function, CUstream stream, job work);
/* Skips the probe on a GPU from before bulk copies and dependent launch. */
void require_capability_90(void);

CUdeviceptr new_counter(void);
/* Waits for the device, then reads the counter and zeroes it. */
uint64_t take_count(CUdeviceptr counter);

/* Returns once a kernel is running on `stream`. When it is released, or after `milliseconds`, it
 * writes to `target`, if that is not 0. */
signals *hold(CUstream stream, unsigned milliseconds, CUdeviceptr target);

/* ---- The probes. `variant` is the row's in main.c. ---- */

enum { LOAD_PLAIN, LOAD_READ_ONLY, LOAD_BULK };
enum { EAGERLY, IN_A_GRAPH };
enum { COPY_1D, COPY_2D, COPY_3D, COPY_BATCH, FILL, COPY_KERNEL, COPY_BULK, MATRIX_PRODUCT };

typedef void probe_function(int variant);
probe_function probe_aliases, probe_dependent_launch, probe_stalls, probe_slowdown,
    probe_early_unmap, probe_green_context, probe_null_stream, probe_full_device,
    probe_many_aliases, probe_handles, probe_edges, probe_capture, probe_sharing_flags;

#endif
