#ifndef WEIR_SIM_CUDA_DRIVER_EVENTS_H
#define WEIR_SIM_CUDA_DRIVER_EVENTS_H

#include "sim/cuda/driver/streams.h"

struct CUevent_st {
  CUcontext context; /* NULL once destroyed */
  unsigned flags;
  bool recorded;
  struct point point;
  uint64_t capture; /* the id of the capture that last recorded it, or 0 */
  size_t node;      /* where in that capture */
  CUevent next_free;
};

CUresult drv_event_record(CUevent event, CUstream stream, bool external);
CUresult drv_event_wait(CUevent event, CUstream stream, bool external);
void drv_event_set(CUevent event, struct timeline *line);

size_t drv_events_end_context(CUcontext context); /* returns how many were left behind */
void drv_events_reset(void);

#endif
