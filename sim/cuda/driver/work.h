/* One piece of work, which is either queued on a stream or recorded in a graph. */
#ifndef WEIR_SIM_CUDA_DRIVER_WORK_H
#define WEIR_SIM_CUDA_DRIVER_WORK_H

#include "sim/cuda/driver/access.h"
#include "sim/cuda/driver/streams.h"

enum { MAX_PITCH = INT32_MAX, PITCH_ALIGNMENT = 512 };

/* Where rows lie. */
struct side {
  uint64_t address;
  size_t pitch, slice_pitch;
  bool pageable; /* host memory that the driver does not know */
};

struct work {
  enum {
    WORK_KERNEL,
    WORK_HOLD,
    WORK_TOUCH, /* a kernel that has declared its `access` to `dst` */
    WORK_COPY,
    WORK_PEER_COPY,
    WORK_FILL,
    WORK_HOST_FUNCTION,
  } kind;
  enum access access;
  struct side dst, src;
  size_t width, height, depth; /* bytes, rows, slices */
  uint32_t pattern;
  CUhostFn function;
  void *argument;
};

/* Whether the memory that it names is there for a context. */
bool drv_work_can_run(const struct work *work, CUcontext context);
/* Queues work that can run. */
void drv_work_queue(const struct work *work, struct timeline *line);
CUresult drv_work_submit(const struct work *work, CUstream stream);

#endif
