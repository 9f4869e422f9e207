/* The state behind the CUDA and pinned tables, and the scope in which they call the driver. */
#ifndef WEIR_ALLOCATOR_BACKEND_CUDA_CONTEXT_H
#define WEIR_ALLOCATOR_BACKEND_CUDA_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>

#include "allocator/backend/cuda/driver.h"

enum { CUDA_MAX_DEVICES = 64 };

typedef struct cuda_device {
  CUdevice handle;
  size_t max_pitch;
  atomic_size_t granularity;  /* 0 until the device is described */
  _Atomic(CUcontext) primary; /* null until the device is first used */
} cuda_device_t;

/* What is not atomic is written once, under `load_lock`. */
typedef struct cuda_state {
  void (*entry)(void);
  pthread_mutex_t load_lock;
  cuda_driver_t driver;
  int device_count; /* 0 until loaded */
  cuda_device_t devices[CUDA_MAX_DEVICES];
  atomic_int pinning_device;       /* whose context owns pinned memory; -1 until chosen */
  atomic_bool has_foreign_streams; /* so every record must look whose its stream is */
} cuda_state_t;

weir_status cuda_retain(cuda_state_t *cuda, cuda_device_t *device, CUcontext *out)
    __attribute__((cold));

/* Gives the device's primary context, creating it if need be. */
static inline weir_status cuda_primary(cuda_state_t *cuda, int device, CUcontext *out) {
  *out = atomic_load_explicit(&cuda->devices[device].primary, memory_order_acquire);
  return *out ? WEIR_OK : cuda_retain(cuda, &cuda->devices[device], out);
}

/* The device of the current context, else the first whose primary context is active, else -1.
 * Creates no context. */
weir_status cuda_active_device(cuda_state_t *cuda, int *out);

/* ---- Scopes ---- */

typedef enum cuda_mode {
  CUDA_RELAXED,   /* allowed while this thread or another is capturing */
  CUDA_KEEP_MODE, /* two driver calls cheaper, for calls that no capture mode bars */
} cuda_mode_t;

typedef struct cuda_scope {
  CUcontext pushed;                /* null if the context was current already */
  CUstreamCaptureMode former_mode; /* RELAXED if there is none to restore */
} cuda_scope_t;

/* The halves of entering and leaving that the usual case, a borrowed stream's event in the caller's
 * own context, does without. */
weir_status cuda_scope_change(cuda_state_t *cuda, CUcontext to_push, cuda_mode_t mode,
                              cuda_scope_t *scope);
void cuda_scope_restore(cuda_state_t *cuda, const cuda_scope_t *scope);

/* Both make a context current until cuda_leave. A failure leaves the thread as it was. */
static inline weir_status cuda_enter_context(cuda_state_t *cuda, CUcontext context,
                                             cuda_mode_t mode, cuda_scope_t *scope) {
  *scope = (cuda_scope_t){.former_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
  CUcontext current = NULL;
  weir_status status = CUDA_CALL(&cuda->driver, CtxGetCurrent, &current);
  if (status || (current == context && mode == CUDA_KEEP_MODE)) return status;
  return cuda_scope_change(cuda, current == context ? NULL : context, mode, scope);
}

static inline weir_status cuda_enter(cuda_state_t *cuda, int device, cuda_mode_t mode,
                                     cuda_scope_t *scope) {
  CUcontext primary = NULL;
  weir_status status = cuda_primary(cuda, device, &primary);
  return status ? status : cuda_enter_context(cuda, primary, mode, scope);
}

/* Returns `status`, that of the work in the scope: once memory has changed hands the caller must
 * hear so, whatever happens here. */
static inline weir_status cuda_leave(cuda_state_t *cuda, const cuda_scope_t *scope,
                                     weir_status status) {
  if (scope->pushed || scope->former_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    cuda_scope_restore(cuda, scope);
  }
  return status;
}

/* Makes one call in a scope of its own, and returns its status from the enclosing function. */
#define CUDA_RETURN_CALL(context, device, mode, name, ...)                           \
  do {                                                                               \
    cuda_state_t *cuda_ = (context);                                                 \
    cuda_scope_t scope_;                                                             \
    weir_status status_ = cuda_enter(cuda_, device, mode, &scope_);                  \
    if (status_) return status_;                                                     \
    return cuda_leave(cuda_, &scope_, CUDA_CALL(&cuda_->driver, name, __VA_ARGS__)); \
  } while (0)

#endif
