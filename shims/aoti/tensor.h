/* What a handle stands for: a layout, and one reference to a storage. */
#ifndef WEIR_SHIMS_AOTI_TENSOR_H
#define WEIR_SHIMS_AOTI_TENSOR_H

#include "shims/aoti/layout.h"
#include "shims/aoti/storage.h"

enum { TENSOR_INLINE_DIMS = 5 };

typedef struct tensor {
  storage memory;
  layout shape;       /* its arrays are in one of the two below */
  const char *origin; /* the shim that made it */
  int64_t *long_dims; /* null until it has a rank that does not fit in `dims` */
  int64_t dims[2 * TENSOR_INLINE_DIMS];
} tensor;

/* Makes a handle from a measured layout. It takes over one reference, even if it fails. */
weir_aoti_error tensor_create(const storage *memory, const layout *shape, const char *origin,
                              weir_aoti_tensor *out);

weir_aoti_error tensor_delete(weir_aoti_tensor handle);

/* Makes `dst` the same view as `src`. */
weir_aoti_error tensor_assign(tensor *dst, const tensor *src);

/* `role` names the argument in a message. The second also refuses an undefined tensor. */
weir_aoti_error tensor_find_any(weir_aoti_tensor handle, const char *role, tensor **out);
weir_aoti_error tensor_find(weir_aoti_tensor handle, const char *role, tensor **out);

/* The first element, or null if there is none. */
static inline char *tensor_data(const tensor *self) {
  if (self->shape.numel == 0) return NULL;
  return self->memory.base + (size_t)self->shape.offset * dtype_size(self->shape.dtype);
}

static inline int64_t tensor_storage_numel(const tensor *self) {
  int64_t item = (int64_t)dtype_size(self->shape.dtype);
  return item ? self->memory.bytes / item : 0;
}

/* The first step of a shim that gives a handle. */
static inline weir_aoti_error tensor_clear_out(weir_aoti_tensor *out) {
  CHECK(out, "out is null");
  *out = NULL;
  return WEIR_AOTI_OK;
}

#endif
