/* The back ends that every allocator has. */
#ifndef WEIR_ALLOCATOR_BACKEND_BUILTIN_H
#define WEIR_ALLOCATOR_BACKEND_BUILTIN_H

#include "weir/backend.h"

/* The first two each take a context of their own from cuda_context_create, and free it in their
 * `destroy`. The host's context is null. */
extern const weir_backend cuda_backend, pinned_backend, host_backend;

/* `entry` is a driver's cuGetProcAddress_v2, or null for libcuda.so.1's. Loads nothing. */
weir_status cuda_context_create(void (*entry)(void), void **out);

#endif
