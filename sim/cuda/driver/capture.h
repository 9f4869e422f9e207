/* Stream capture, and what is barred while one is open. */
#ifndef WEIR_SIM_CUDA_DRIVER_CAPTURE_H
#define WEIR_SIM_CUDA_DRIVER_CAPTURE_H

#include "sim/cuda/driver/graphs.h"

struct capture {
  struct capture *next;
  uint64_t id, thread;
  CUstreamCaptureMode mode;
  bool invalidated;
  CUstream streams; /* all that take part */
  struct graph *graph;
};

CUresult drv_capture_begin(CUstream stream, CUstreamCaptureMode mode);
CUresult drv_capture_end(CUstream stream, CUgraph *out);
struct capture *drv_capture_find(uint64_t id); /* NULL once it has ended */
size_t drv_capture_add(CUstream stream, struct node node);
/* Makes a stream wait for a node of the capture, and so take part in it. */
CUresult drv_capture_join(struct capture *capture, CUstream stream, size_t signal);
void drv_capture_leave(CUstream stream);
/* Invalidates the capture, counts a violation, and returns `code`. */
CUresult drv_capture_break(struct capture *capture, CUresult code, const char *reason);

/* Each of these breaks the captures that bar the call. */
CUresult drv_capture_check_unsafe(void);
CUresult drv_capture_check_legacy(CUcontext context);
CUresult drv_capture_check_context(CUcontext context);

void drv_captures_reset(void);

#endif
