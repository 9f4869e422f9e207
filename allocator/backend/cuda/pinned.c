/* Page-locked host memory: one device, which every CUDA context can copy to and from. */
#include "allocator/backend/builtin.h"
#include "allocator/backend/cpu.h"
#include "allocator/backend/cuda/entries.h"
#include "allocator/backend/cuda/memory.h"

static weir_status pinned_count(void *context, int *out) {
  int gpus = 0;
  weir_status status = cuda_count(context, &gpus);
  *out = status ? 0 : 1;
  return status;
}

static weir_status pinned_describe(void *context, int device, weir_device_traits *out) {
  (void)context, (void)device;
  cpu_describe("pinned host memory", CUDA_ALIGNMENT, out);
  return WEIR_OK;
}

/* Pinned memory dies with the context that made it, so one is chosen and kept. A new context costs
 * device memory, so it is one that exists already if possible. */
static weir_status choose_owner(cuda_state_t *cuda, int *out) {
  *out = cuda->pinning_device;
  if (*out >= 0) return WEIR_OK;
  int chosen = -1;
  weir_status status = cuda_active_device(cuda, &chosen);
  if (status) return status;
  atomic_compare_exchange_strong(&cuda->pinning_device, out, chosen < 0 ? 0 : chosen);
  *out = cuda->pinning_device;
  return WEIR_OK;
}

static weir_status pinned_allocate(void *context, int device, size_t size, void **out) {
  (void)device;
  int owner = -1;
  weir_status status = choose_owner(context, &owner);
  if (status) return status;
  CUDA_RETURN_CALL(context, owner, CUDA_RELAXED, MemHostAlloc, out, size, CU_MEMHOSTALLOC_PORTABLE);
}

static weir_status pinned_deallocate(void *context, int device, void *pointer, size_t size) {
  (void)device, (void)size;
  cuda_state_t *cuda = context;
  CUDA_RETURN_CALL(cuda, cuda->pinning_device, CUDA_RELAXED, MemFreeHost, pointer);
}

static weir_status pinned_locate(void *context, const void *pointer, int *device) {
  cuda_place_t place;
  weir_status status = cuda_place_of(context, pointer, &place);
  *device = place.pinned ? 0 : -1;
  return status;
}

const weir_backend pinned_backend = {
    .struct_size = sizeof(weir_backend),
    .name = "pinned",
    .count = pinned_count,
    .describe = pinned_describe,
    .allocate = pinned_allocate,
    .deallocate = pinned_deallocate,
    .copy = cpu_copy,
    .fill = cpu_fill,
    .destroy = cuda_destroy,
    .available = cpu_available,
    .locate = pinned_locate,
};
