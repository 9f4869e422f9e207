/* The shims that read and write a tensor's elements. */
#include <inttypes.h>

#include "shims/aoti/convert.h"
#include "shims/aoti/device.h"
#include "shims/aoti/guard.h"
#include "shims/aoti/transfer.h"

/* ---- Copies ---- */

static weir_aoti_error check_broadcast(const layout *dst, const layout *src) {
  int64_t added = dst->ndim - src->ndim;
  CHECK(added >= 0, "src has rank %" PRId64 ", above dst's %" PRId64, src->ndim, dst->ndim);
  for (int64_t dim = 0; dim < dst->ndim; dim++) {
    int64_t size = dim < added ? 1 : src->sizes[dim - added];
    CHECK(size == dst->sizes[dim] || size == 1,
          "src's size %" PRId64 " does not match dst's %" PRId64 " in dimension %" PRId64, size,
          dst->sizes[dim], dim);
    CHECK(dst->strides[dim] != 0 || dst->sizes[dim] == 1 || dst->numel == 0,
          "dst has stride 0 in dimension %" PRId64 ", so its elements share memory", dim);
  }
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_copy_(weir_aoti_tensor dst, weir_aoti_tensor src, int32_t non_blocking) {
  tensor *to = NULL;
  tensor *from = NULL;
  TRY(tensor_find(dst, "dst", &to));
  TRY(tensor_find(src, "src", &from));
  if (to == from) return WEIR_AOTI_OK;
  TRY(check_broadcast(&to->shape, &from->shape));
  TRY(convert_check(to->shape.dtype, from->shape.dtype));
  TRY(transfer_copy(to, from, non_blocking != 0));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_zero_(weir_aoti_tensor self) {
  tensor *it = NULL;
  TRY(tensor_find(self, "self", &it));
  TRY(transfer_zero(it));
  return WEIR_AOTI_OK;
}

/* Copies all that `src` spans, gaps included, to the start of `dst`'s storage. */
static weir_aoti_error copy_span(const tensor *dst, const tensor *src) {
  int64_t count = tensor_storage_numel(dst);
  const int64_t stride = 1;
  layout flat = {
      .ndim = 1, .sizes = &count, .strides = &stride, .dtype = dst->shape.dtype, .numel = count};
  tensor to = {.memory = dst->memory, .shape = flat};
  tensor from = {.memory = src->memory, .shape = flat};
  from.shape.offset = src->shape.offset;
  return transfer_copy(&to, &from, false);
}

static weir_aoti_error duplicate(weir_aoti_tensor self, bool keep_strides, const char *origin,
                                 weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  tensor *src = NULL;
  TRY(tensor_find(self, "self", &src));
  weir_device *device = src->memory.device;
  if (device_is_host(device)) TRY(device_find(WEIR_HOST, 0, &device)); /* clones are not pinned */

  int64_t packed[WEIR_AOTI_MAX_DIMS];
  tensor dst = {.shape = src->shape};
  dst.shape.offset = 0;
  if (!keep_strides) {
    layout_pack(&src->shape, packed);
    dst.shape.strides = packed;
  }
  TRY(layout_measure(&dst.shape));
  spares *mine = table_spares();
  TRY(storage_allocate(mine, device, guard_stream(device), dst.shape.bytes, &dst.memory));
  weir_aoti_error error = keep_strides ? copy_span(&dst, src) : transfer_copy(&dst, src, false);
  if (error) storage_release(mine, &dst.memory);
  return error ? error : tensor_create(mine, &dst.memory, &dst.shape, origin, out);
}

weir_aoti_error aoti_torch_clone(weir_aoti_tensor self, weir_aoti_tensor *out) {
  TRY(duplicate(self, false, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_clone_preserve_strides(weir_aoti_tensor self, weir_aoti_tensor *out) {
  TRY(duplicate(self, true, __func__, out));
  return WEIR_AOTI_OK;
}

/* ---- Scalars ---- */

static weir_aoti_error read_item(weir_aoti_tensor self, int32_t dtype, void *out) {
  CHECK(out, "out is null");
  tensor *it = NULL;
  TRY(tensor_find(self, "self", &it));
  CHECK(it->shape.numel == 1, "the tensor has %" PRId64 " elements, not 1", it->shape.numel);
  CHECK(dtype != DTYPE_bool || it->shape.dtype == DTYPE_bool, "the tensor is %s, not bool",
        dtype_name(it->shape.dtype));
  char value[DTYPE_MAX_SIZE];
  TRY(transfer_read(it, value));
  return convert_scalar(out, dtype, value, it->shape.dtype);
}

#define ITEM(name, out_type)                                                    \
  weir_aoti_error aoti_torch_item_##name(weir_aoti_tensor self, out_type out) { \
    TRY(read_item(self, DTYPE_##name, out));                                    \
    return WEIR_AOTI_OK;                                                        \
  }

ITEM(bool, bool *)
ITEM(int8, int8_t *)
ITEM(int16, int16_t *)
ITEM(int32, int32_t *)
ITEM(int64, int64_t *)
ITEM(uint8, uint8_t *)
ITEM(uint16, uint16_t *)
ITEM(uint32, uint32_t *)
ITEM(uint64, uint64_t *)
ITEM(float16, uint16_t *)
ITEM(bfloat16, uint16_t *)
ITEM(float32, float *)
ITEM(float64, double *)
ITEM(complex64, weir_aoti_complex64 *)

static weir_aoti_error wrap_scalar(const void *value, int32_t dtype, const char *origin,
                                   weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  weir_device *host = NULL;
  TRY(device_find(WEIR_HOST, 0, &host));
  layout shape = {.dtype = dtype};
  TRY(layout_measure(&shape));
  storage memory;
  spares *mine = table_spares();
  TRY(storage_allocate(mine, host, NULL, shape.bytes, &memory));
  convert_run(memory.base, 0, dtype, value, 0, dtype, 1);
  return tensor_create(mine, &memory, &shape, origin, out);
}

#define SCALAR_TO_TENSOR(name, type)                                                      \
  weir_aoti_error aoti_torch_scalar_to_tensor_##name(type value, weir_aoti_tensor *out) { \
    TRY(wrap_scalar(&value, DTYPE_##name, __func__, out));                                \
    return WEIR_AOTI_OK;                                                                  \
  }

SCALAR_TO_TENSOR(bool, bool)
SCALAR_TO_TENSOR(int8, int8_t)
SCALAR_TO_TENSOR(int16, int16_t)
SCALAR_TO_TENSOR(int32, int32_t)
SCALAR_TO_TENSOR(int64, int64_t)
SCALAR_TO_TENSOR(uint8, uint8_t)
SCALAR_TO_TENSOR(uint16, uint16_t)
SCALAR_TO_TENSOR(uint32, uint32_t)
SCALAR_TO_TENSOR(uint64, uint64_t)
SCALAR_TO_TENSOR(float32, float)
SCALAR_TO_TENSOR(float64, double)
SCALAR_TO_TENSOR(complex64, weir_aoti_complex64)
SCALAR_TO_TENSOR(complex128, weir_aoti_complex128)
