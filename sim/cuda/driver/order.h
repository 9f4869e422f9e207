/* Queued work: what comes before what, what has finished, and what the host has seen finish. */
#ifndef WEIR_SIM_CUDA_DRIVER_ORDER_H
#define WEIR_SIM_CUDA_DRIVER_ORDER_H

#include "sim/cuda/driver/base.h"

/* The work of one stream, numbered from 1. A timeline outlives its stream, and once the host has
 * seen all of it, it serves another, so that marks never dangle. */
struct timeline {
  struct timeline *next; /* on its device */
  CUcontext context;
  int device;
  uint64_t queued, finished, seen;
  uint64_t due, told;   /* how far the lag, and how far the test, lets it run */
  struct marks *before; /* what the next work comes after, on other timelines */
  struct task *first, *last;
  bool blocking, retired;
};

/* A timeline's work up to `time`. The empty mark has no timeline. */
struct mark {
  struct timeline *line;
  uint64_t time;
};

/* A shared set with at most one mark for each timeline; NULL is empty. Seen marks may drop out. */
struct marks {
  size_t references, count;
  struct mark at[];
};

/* A mark with everything that comes before it: a vector clock. */
struct point {
  struct mark mark;
  struct marks *before;
};

struct marks *drv_marks_share(struct marks *marks);
void drv_marks_drop(struct marks *marks);
void drv_marks_add(struct marks **marks, struct mark mark);
void drv_marks_add_point(struct marks **marks, struct point point);
/* The host learns that all of these have finished. */
void drv_marks_see(const struct marks *marks);

static inline bool drv_seen(struct mark mark) { return !mark.line || mark.time <= mark.line->seen; }
/* Will what is queued next on `line` come after `mark`? A NULL line is the host. */
bool drv_ordered(struct mark mark, const struct timeline *line);

struct timeline *drv_timeline_open(CUcontext context, int device);
struct timeline *drv_timelines(int device);
void drv_order_reset(void);

/* The end of what is queued. The caller drops its `before`. */
struct point drv_now(struct timeline *line);
void drv_wait(struct timeline *line, struct point point);

/* Each of these queues one piece of work. */
void drv_queue(struct timeline *line);
void drv_queue_hold(struct timeline *line);
void drv_queue_host_function(struct timeline *line, CUhostFn function, void *argument);
/* `effect` runs under the lock when the work finishes. Its argument is then freed. */
void drv_queue_effect(struct timeline *line, void (*effect)(void *), void *argument);

/* These release the lock while a host function runs. Only the last two let the host see. */
void drv_finish(struct mark mark);
bool drv_query(struct point point);
void drv_synchronize(struct point point);
/* A NULL context means all of the device's. */
void drv_finish_device(int device, CUcontext context, bool seen);

bool drv_device_is_busy(int device);

#endif
