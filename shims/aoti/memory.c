/* The shims that make, share and delete tensors. */
#include <inttypes.h>

#include "shims/aoti/device.h"
#include "shims/aoti/guard.h"
#include "shims/aoti/tensor.h"

/* ---- Owned and borrowed storage ---- */

WARM weir_aoti_error allocate(weir_device *device, void *stream, layout *shape, const char *origin,
                              weir_aoti_tensor *out) {
  TRY(layout_measure(shape));
  spares *mine = table_spares();
  storage memory;
  TRY(storage_allocate(mine, device, stream, shape->bytes, &memory));
  return tensor_create(mine, &memory, shape, origin, out);
}

weir_aoti_error aoti_torch_empty_strided(int64_t ndim, const int64_t *sizes, const int64_t *strides,
                                         int32_t dtype, int32_t device_type, int32_t device_index,
                                         weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  weir_device *device = NULL;
  TRY(device_find(device_type, device_index, &device));
  layout shape = {.ndim = ndim, .sizes = sizes, .strides = strides, .dtype = dtype};
  void *stream = device_type == WEIR_HOST ? NULL : guard_stream(device);
  TRY(allocate(device, stream, &shape, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_empty_strided_pinned(int64_t ndim, const int64_t *sizes,
                                                const int64_t *strides, int32_t dtype,
                                                int32_t device_type, int32_t device_index,
                                                weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  CHECK(device_type == WEIR_HOST && (device_index == -1 || device_index == 0),
        "only the host's memory can be pinned");
  weir_device *device = NULL;
  TRY(device_find_pinned(&device));
  layout shape = {.ndim = ndim, .sizes = sizes, .strides = strides, .dtype = dtype};
  TRY(allocate(device, NULL, &shape, __func__, out));
  return WEIR_AOTI_OK;
}

WARM weir_aoti_error check_fits(const storage *memory, const layout *shape) {
  if (storage_is_borrowed(memory)) {
    CHECK((uintptr_t)shape->bytes <= UINTPTR_MAX - (uintptr_t)memory->base,
          "%" PRId64 " bytes from %p overflow", shape->bytes, (void *)memory->base);
  } else {
    CHECK(shape->bytes <= memory->bytes,
          "the view needs %" PRId64 " bytes, beyond its storage of %" PRId64, shape->bytes,
          memory->bytes);
  }
  return WEIR_AOTI_OK;
}

WARM weir_aoti_error borrow(void *data, layout *shape, int32_t device_type, int32_t device_index,
                            const char *origin, weir_aoti_tensor *out) {
  TRY(layout_measure(shape));
  CHECK(data || shape->numel == 0, "data is null");
  storage memory = {.base = data, .bytes = shape->bytes};
  TRY(device_find(device_type, device_index, &memory.device));
  TRY(check_fits(&memory, shape));
  return tensor_create(table_spares(), &memory, shape, origin, out);
}

weir_aoti_error aoti_torch_create_tensor_from_blob(void *data, int64_t ndim, const int64_t *sizes,
                                                   const int64_t *strides, int64_t offset,
                                                   int32_t dtype, int32_t device_type,
                                                   int32_t device_index, weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  layout shape = {
      .ndim = ndim, .sizes = sizes, .strides = strides, .offset = offset, .dtype = dtype};
  TRY(borrow(data, &shape, device_type, device_index, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_create_tensor_from_blob_v2(
    void *data, int64_t ndim, const int64_t *sizes, const int64_t *strides, int64_t offset,
    int32_t dtype, int32_t device_type, int32_t device_index, weir_aoti_tensor *out,
    int32_t layout_code, const uint8_t *metadata, int64_t metadata_size) {
  (void)metadata, (void)metadata_size; /* only other layouts have any */
  TRY(tensor_clear_out(out));
  CHECK(layout_code == aoti_torch_layout_strided(), "layout %" PRId32 " is not strided",
        layout_code);
  layout shape = {
      .ndim = ndim, .sizes = sizes, .strides = strides, .offset = offset, .dtype = dtype};
  TRY(borrow(data, &shape, device_type, device_index, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_new_uninitialized_tensor(weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  TRY(tensor_create(table_spares(), &(storage){0}, &(layout){0}, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_delete_tensor_object(weir_aoti_tensor handle) {
  if (!handle) return WEIR_AOTI_OK;
  spares *mine = table_spares();
  tensor *self = table_withdraw(handle);
  CHECK(self, "%p is not a live handle: was it deleted already?", (void *)handle);
  weir_aoti_error error = storage_release(mine, &self->memory);
  if (RARELY(self->long_dims)) free(self->long_dims);
  table_give(mine, self);
  TRY(error);
  return WEIR_AOTI_OK;
}

/* ---- Views ---- */

WARM weir_aoti_error view(const tensor *base, layout *shape, const char *origin,
                          weir_aoti_tensor *out) {
  TRY(layout_measure(shape));
  TRY(check_fits(&base->memory, shape));
  storage_retain(&base->memory);
  return tensor_create(table_spares(), &base->memory, shape, origin, out);
}

weir_aoti_error aoti_torch__reinterpret_tensor(weir_aoti_tensor self, int64_t ndim,
                                               const int64_t *sizes, const int64_t *strides,
                                               int64_t offset, weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  tensor *base = NULL;
  TRY(tensor_find(self, "self", &base));
  layout shape = {.ndim = ndim, .sizes = sizes, .strides = strides, .dtype = base->shape.dtype};
  CHECK(!__builtin_add_overflow(base->shape.offset, offset, &shape.offset), "the offset overflows");
  TRY(view(base, &shape, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_as_strided(weir_aoti_tensor self, const int64_t *sizes,
                                      const int64_t *strides, weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  tensor *base = NULL;
  TRY(tensor_find(self, "self", &base));
  layout shape = base->shape;
  shape.sizes = sizes;
  shape.strides = strides;
  TRY(view(base, &shape, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch__alloc_from_pool(weir_aoti_tensor pool, int64_t offset_bytes,
                                            int32_t dtype, int64_t ndim, const int64_t *sizes,
                                            const int64_t *strides, weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  tensor *base = NULL;
  TRY(tensor_find(pool, "pool", &base));
  CHECK(base->shape.offset == 0, "the pool's storage offset is not 0");
  int64_t item = (int64_t)dtype_size(dtype);
  CHECK(item, "unknown dtype %" PRId32, dtype);
  CHECK(offset_bytes % item == 0, "%" PRId64 " bytes is not a whole number of %s", offset_bytes,
        dtype_name(dtype));
  layout shape = {.ndim = ndim,
                  .sizes = sizes,
                  .strides = strides,
                  .offset = offset_bytes / item,
                  .dtype = dtype};
  TRY(view(base, &shape, __func__, out));
  return WEIR_AOTI_OK;
}

static weir_aoti_error alias(weir_aoti_tensor src, const char *origin, weir_aoti_tensor *out) {
  TRY(tensor_clear_out(out));
  tensor *base = NULL;
  TRY(tensor_find_any(src, "src", &base));
  storage_retain(&base->memory);
  return tensor_create(table_spares(), &base->memory, &base->shape, origin, out);
}

weir_aoti_error aoti_torch_new_tensor_handle(weir_aoti_tensor src, weir_aoti_tensor *out) {
  TRY(alias(src, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_assign_tensors_out(weir_aoti_tensor src, weir_aoti_tensor *out) {
  TRY(alias(src, __func__, out));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_assign_tensors(weir_aoti_tensor src, weir_aoti_tensor dst) {
  tensor *from = NULL;
  tensor *to = NULL;
  TRY(tensor_find_any(src, "src", &from));
  TRY(tensor_find_any(dst, "dst", &to));
  if (to == from) return WEIR_AOTI_OK;

  storage previous = to->memory;
  table_lock();
  weir_aoti_error error = tensor_set_shape(to, &from->shape);
  if (!error) to->memory = from->memory;
  table_unlock();
  TRY(error);
  storage_retain(&to->memory);
  TRY(storage_release(table_spares(), &previous));
  return WEIR_AOTI_OK;
}

/* ---- Bare blocks ---- */

weir_aoti_error aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t bytes, void **out) {
  CHECK(out, "out is null");
  *out = NULL;
  weir_device *device = NULL;
  TRY(device_find(WEIR_CUDA, -1, &device));
  TRY(error_from(weir_alloc(device, bytes, guard_stream(device), out)));
  return WEIR_AOTI_OK;
}

weir_aoti_error aoti_torch_cuda_caching_allocator_raw_delete(void *pointer) {
  weir_allocator *allocator = NULL;
  TRY(error_from(weir_default(&allocator)));
  TRY(error_from(weir_free(allocator, pointer)));
  return WEIR_AOTI_OK;
}
