/* The shims that describe a tensor. */
#include <inttypes.h>

#include "shims/aoti/device.h"
#include "shims/aoti/tensor.h"

WARM weir_aoti_error find(weir_aoti_tensor self, const void *out, tensor **found) {
  CHECK(out, "out is null");
  return tensor_find(self, "self", found);
}

/* A shim that gives `value`, an expression in the tensor `it`. */
#define ATTRIBUTE(name, out_type, value)                                   \
  weir_aoti_error aoti_torch_##name(weir_aoti_tensor self, out_type out) { \
    tensor *it = NULL;                                                     \
    TRY(find(self, out, &it));                                             \
    *out = (value);                                                        \
    return WEIR_AOTI_OK;                                                   \
  }

ATTRIBUTE(get_dim, int64_t *, it->shape.ndim)
ATTRIBUTE(get_numel, int64_t *, it->shape.numel)
ATTRIBUTE(get_sizes, int64_t **, (int64_t *)it->shape.sizes)
ATTRIBUTE(get_strides, int64_t **, (int64_t *)it->shape.strides)
ATTRIBUTE(get_storage_offset, int64_t *, it->shape.offset)
ATTRIBUTE(get_storage_size, int64_t *, it->memory.bytes)
ATTRIBUTE(get_storage_numel, int64_t *, tensor_storage_numel(it))
ATTRIBUTE(get_dtype, int32_t *, it->shape.dtype)
ATTRIBUTE(get_device_type, int32_t *,
          device_is_host(it->memory.device) ? WEIR_HOST : device_type_of(it->memory.device))
ATTRIBUTE(get_device_index, int32_t *,
          device_is_host(it->memory.device) ? -1 : weir_device_describe(it->memory.device)->index)
ATTRIBUTE(get_layout, int32_t *, aoti_torch_layout_strided())
ATTRIBUTE(is_contiguous, bool *, layout_is_contiguous(&it->shape))

weir_aoti_error aoti_torch_get_data_ptr(weir_aoti_tensor self, void **out) {
  tensor *it = NULL;
  TRY(find(self, out, &it));
  TRY(storage_expose(&it->memory));
  *out = tensor_data(it);
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_is_defined(weir_aoti_tensor self, bool *out) {
  CHECK(out, "out is null");
  tensor *it = NULL;
  TRY(tensor_find_any(self, "self", &it));
  *out = it->memory.device != NULL;
  return WEIR_AOTI_OK;
}

static weir_aoti_error pick(const int64_t *values, int64_t ndim, int64_t dim, int64_t *out) {
  CHECK(dim >= -ndim && dim < ndim, "a tensor of rank %" PRId64 " has no dimension %" PRId64, ndim,
        dim);
  *out = values[dim < 0 ? dim + ndim : dim];
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_get_size(weir_aoti_tensor self, int64_t dim, int64_t *out) {
  tensor *it = NULL;
  TRY(find(self, out, &it));
  TRY(pick(it->shape.sizes, it->shape.ndim, dim, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_get_stride(weir_aoti_tensor self, int64_t dim, int64_t *out) {
  tensor *it = NULL;
  TRY(find(self, out, &it));
  TRY(pick(it->shape.strides, it->shape.ndim, dim, out));
  return WEIR_AOTI_OK;
}
