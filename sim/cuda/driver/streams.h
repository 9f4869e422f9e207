#ifndef WEIR_SIM_CUDA_DRIVER_STREAMS_H
#define WEIR_SIM_CUDA_DRIVER_STREAMS_H

#include "sim/cuda/driver/contexts.h"
#include "sim/cuda/driver/order.h"

enum stream_kind { STREAM_DEAD, STREAM_CREATED, STREAM_OF_TEST, STREAM_LEGACY, STREAM_PER_THREAD };

struct CUstream_st {
  enum stream_kind kind;
  unsigned flags;
  int priority;
  uint64_t id;
  CUcontext context;
  struct timeline *line;
  struct capture *capture; /* or NULL */
  size_t lane;             /* its number in the capture */
  CUstream *owner;         /* a thread's record of a per-thread stream */
  CUstream next;           /* on the free list, or in its capture */
};

CUstream drv_stream_create(CUcontext context, enum stream_kind kind, unsigned flags);
void drv_stream_destroy(CUstream stream);

static inline bool drv_stream_is_special(const void *handle) {
  return (uintptr_t)handle <= (uintptr_t)CU_STREAM_PER_THREAD;
}

/* The stream behind a handle. `context` resolves the special ones. Aborts if it is dead. */
CUstream drv_stream_in(CUcontext context, CUstream handle);
/* The same in the current context, and checks that the stream's context works. */
CUresult drv_stream_find(CUstream handle, CUstream *out);
/* Comes before each operation on a stream: applies the rules of the legacy stream, and refuses a
 * stream whose capture is invalidated. */
CUresult drv_stream_enter(CUstream stream);
/* Everything that a query or a synchronize of the stream covers. The caller drops its `before`. */
CUresult drv_stream_end(CUstream stream, struct point *out);

void drv_streams_end_thread(struct thread *thread);
size_t drv_streams_end_context(CUcontext context); /* returns how many were left behind */
void drv_streams_reset(void);

#endif
