#ifndef WEIR_ALLOCATOR_BACKEND_CUDA_MEMORY_H
#define WEIR_ALLOCATOR_BACKEND_CUDA_MEMORY_H

#include "allocator/backend/cuda/context.h"

/* What CUDA promises of every allocation, on the device or pinned. */
enum { CUDA_ALIGNMENT = 256 };

/* Where the driver says that a pointer lives. */
typedef struct cuda_place {
  int device; /* -1 if on none */
  bool pinned;
} cuda_place_t;

/* Needs no context, and creates none. */
weir_status cuda_place_of(cuda_state_t *cuda, const void *pointer, cuda_place_t *out);

#endif
