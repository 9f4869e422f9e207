#include "shims/aoti/tensor.h"

#include <stdlib.h>

#include "shims/aoti/table.h"

_Static_assert(sizeof(tensor) <= TABLE_RECORD_SIZE, "a tensor is a record of the table");

/* Room for any rank is taken at once, so that arrays that callers have borrowed never move. */
static weir_aoti_error set_shape(tensor *self, const layout *shape) {
  int64_t *sizes = self->dims;
  int64_t *strides = sizes + TENSOR_INLINE_DIMS;
  if (shape->ndim > TENSOR_INLINE_DIMS) {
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

weir_aoti_error tensor_create(const storage *memory, const layout *shape, const char *origin,
                              weir_aoti_tensor *out) {
  tensor *self = table_take();
  if (self) {
    self->memory = *memory;
    self->origin = origin;
    self->long_dims = NULL;
    if (set_shape(self, shape) == WEIR_AOTI_OK) {
      *out = table_publish(self);
      return WEIR_AOTI_OK;
    }
    table_give(self);
  }
  storage_release(memory);
  return WEIR_AOTI_NO_MEMORY;
}

weir_aoti_error tensor_delete(weir_aoti_tensor handle) {
  tensor *self = table_withdraw(handle);
  CHECK(self, "%p is not a live handle: was it deleted already?", (void *)handle);
  weir_aoti_error error = storage_release(&self->memory);
  if (self->long_dims) free(self->long_dims);
  table_give(self);
  return error;
}

weir_aoti_error tensor_assign(tensor *dst, const tensor *src) {
  storage previous = dst->memory;
  table_lock();
  weir_aoti_error error = set_shape(dst, &src->shape);
  if (!error) dst->memory = src->memory;
  table_unlock();
  TRY(error);
  storage_retain(&dst->memory);
  return storage_release(&previous);
}

weir_aoti_error tensor_find_any(weir_aoti_tensor handle, const char *role, tensor **out) {
  CHECK(handle, "%s is null", role);
  *out = table_find(handle);
  CHECK(*out, "%s, %p, is not a live handle: was it deleted?", role, (void *)handle);
  return WEIR_AOTI_OK;
}

weir_aoti_error tensor_find(weir_aoti_tensor handle, const char *role, tensor **out) {
  TRY(tensor_find_any(handle, role, out));
  CHECK((*out)->memory.device, "%s is an undefined tensor", role);
  return WEIR_AOTI_OK;
}
