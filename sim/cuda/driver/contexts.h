#ifndef WEIR_SIM_CUDA_DRIVER_CONTEXTS_H
#define WEIR_SIM_CUDA_DRIVER_CONTEXTS_H

#include "sim/cuda/driver/base.h"

struct CUctx_st {
  _Alignas(CACHE_LINE) _Atomic bool active;
  int device;
  int index;
  bool kept;      /* by the test, as an application would */
  bool green;     /* a wait for the device's primary context covers it */
  bool unjoined;  /* a blocking stream has work that the legacy stream has not waited for */
  uint64_t peers; /* a bit for each device whose plain memory it can use */
  CUstream legacy;
};

static inline bool drv_context_is_primary(CUcontext context) {
  return context->index < SIM_MAX_DEVICES;
}

CUresult drv_device_check(CUdevice device);

CUcontext drv_context_top(void); /* or NULL */
/* Whether work can be done in a context, which may be NULL. */
CUresult drv_context_check(CUcontext context);
/* The primary context, which from now on stays active. */
CUcontext drv_context_keep(int device);
void drv_contexts_reset(void);

#endif
