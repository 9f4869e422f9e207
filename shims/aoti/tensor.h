/* What a handle stands for: a layout, and one reference to a storage. */
#ifndef WEIR_SHIMS_AOTI_TENSOR_H
#define WEIR_SHIMS_AOTI_TENSOR_H

#include <stdlib.h>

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

_Static_assert(sizeof(tensor) <= TABLE_RECORD_SIZE, "a tensor is a record of the table");

/* Room for any rank is taken at once, so that arrays that callers have borrowed never move. */
WARM weir_aoti_error tensor_set_shape(tensor *self, const layout *shape) {
  int64_t *sizes = self->dims;
  int64_t *strides = sizes + TENSOR_INLINE_DIMS;
  if (RARELY(shape->ndim > TENSOR_INLINE_DIMS)) {
    if (!self->long_dims) self->long_dims = malloc(sizeof(int64_t[2 * WEIR_AOTI_MAX_DIMS]));
    if (!self->long_dims) return FAILURE(WEIR_ERROR_HOST_MEMORY, "no host memory for the sizes");
    sizes = self->long_dims;
    strides = sizes + WEIR_AOTI_MAX_DIMS;
  }
  layout_write(shape, sizes, strides);
  self->shape = *shape;
  self->shape.sizes = sizes;
  self->shape.strides = strides;
  return WEIR_AOTI_OK;
}

/* Makes a handle from a measured layout. It takes over one reference, even if it fails. */
WARM weir_aoti_error tensor_create(spares *mine, const storage *memory, const layout *shape,
                                   const char *origin, weir_aoti_tensor *out) {
  tensor *self = table_take(mine);
  if (self) {
    self->memory = *memory;
    self->origin = origin;
    self->long_dims = NULL;
    if (tensor_set_shape(self, shape) == WEIR_AOTI_OK) {
      *out = table_publish(self);
      return WEIR_AOTI_OK;
    }
    table_give(mine, self);
  }
  storage_release(mine, memory);
  return WEIR_AOTI_NO_MEMORY;
}

/* `role` names the argument in a message. The second also refuses an undefined tensor. */
WARM weir_aoti_error tensor_find_any(weir_aoti_tensor handle, const char *role, tensor **out) {
  CHECK(handle, "%s is null", role);
  *out = table_find(handle);
  CHECK(*out, "%s, %p, is not a live handle: was it deleted?", role, (void *)handle);
  return WEIR_AOTI_OK;
}

WARM weir_aoti_error tensor_find(weir_aoti_tensor handle, const char *role, tensor **out) {
  TRY(tensor_find_any(handle, role, out));
  CHECK((*out)->memory.device, "%s is an undefined tensor", role);
  return WEIR_AOTI_OK;
}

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
