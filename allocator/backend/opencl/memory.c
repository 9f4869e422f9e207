/* Segments. Each is a buffer with a range of addresses: those of the shared virtual memory that the
 * buffer wraps or, without that, inaccessible ones that serve only as names. */
#include <search.h>

#include "allocator/backend/opencl/state.h"
#include "allocator/base/os.h"

typedef struct segment {
  char *base;
  size_t size;
  cl_mem buffer;
} segment_t;

/* Ranges that overlap are equal, so one byte finds its segment. */
static int compare_ranges(const void *left, const void *right) {
  const segment_t *a = left, *b = right;
  uintptr_t a_start = (uintptr_t)a->base, b_start = (uintptr_t)b->base;
  if (a_start < b_start) return b_start - a_start < a->size ? 0 : -1;
  return a_start - b_start < b->size ? 0 : 1;
}

/* With the device's lock. */
static segment_t *find_segment(opencl_device_t *device, const void *pointer) {
  segment_t **found =
      tfind(&(segment_t){.base = (char *)pointer, .size = 1}, &device->segments, compare_ranges);
  return found ? *found : NULL;
}

static opencl_place_t place_on(opencl_device_t *device, const void *pointer) {
  pthread_mutex_lock(&device->lock);
  const segment_t *found = find_segment(device, pointer);
  opencl_place_t place = {0};
  if (found) place = (opencl_place_t){device, found->buffer, (const char *)pointer - found->base};
  pthread_mutex_unlock(&device->lock);
  return place;
}

opencl_place_t opencl_place_of(opencl_state_t *state, const void *pointer) {
  opencl_place_t place = {0};
  for (int i = 0; i < state->device_count && !place.device; i++) {
    place = place_on(&state->devices[i], pointer);
  }
  return place;
}

weir_status opencl_locate(void *context, const void *pointer, int *device) {
  opencl_state_t *state = context;
  const opencl_device_t *holder = opencl_place_of(state, pointer).device;
  *device = holder ? (int)(holder - state->devices) : -1;
  return WEIR_OK;
}

weir_status opencl_buffer(void *context, int device, void *block, size_t size, void **handle,
                          size_t *offset) {
  (void)size;
  opencl_place_t place = place_on(opencl_device_at(context, device), block);
  if (!place.device) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "%p came from a pool's own segment_alloc", block);
  }
  *handle = place.buffer;
  *offset = place.offset;
  return WEIR_OK;
}

/* ---- Taking and giving back ---- */

static weir_status take_addresses(const opencl_device_t *device, segment_t *fresh) {
  if (device->svm) {
    fresh->base = opencl.SVMAlloc(device->context, CL_MEM_READ_WRITE, fresh->size, 0);
  } else {
    void *range = NULL;
    fresh->base = os_reserve(fresh->size, 1, false, &range) ? NULL : range;
  }
  if (fresh->base) return WEIR_OK;
  return weir_fail(WEIR_ERROR_OUT_OF_MEMORY, "%s refused %zu bytes",
                   device->svm ? "clSVMAlloc" : "the host", fresh->size);
}

/* Drivers find a buffer's memory at its first use. A full device must show here instead, where the
 * cache can still be given back, and not in the program's next kernel. */
static weir_status create_buffer(const opencl_device_t *device, segment_t *fresh) {
  cl_int result = CL_SUCCESS;
  cl_mem_flags flags = CL_MEM_READ_WRITE | (device->svm ? CL_MEM_USE_HOST_PTR : 0);
  const char *call = "clCreateBuffer";
  fresh->buffer = opencl.CreateBuffer(device->context, flags, fresh->size,
                                      device->svm ? fresh->base : NULL, &result);
  if (!result && !device->svm) {
    call = "clEnqueueMigrateMemObjects";
    result =
        opencl.EnqueueMigrateMemObjects(device->own_queue, 1, &fresh->buffer,
                                        CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL);
    if (!result) result = opencl.Finish(device->own_queue);
  }
  weir_status status = opencl_check(call, result);
  bool full = result == CL_OUT_OF_RESOURCES || result == CL_OUT_OF_HOST_MEMORY;
  return full ? WEIR_ERROR_OUT_OF_MEMORY : status;
}

static void destroy_segment(const opencl_device_t *device, segment_t *gone) {
  if (gone->buffer) opencl.ReleaseMemObject(gone->buffer);
  if (gone->base && device->svm) opencl.SVMFree(device->context, gone->base);
  if (gone->base && !device->svm) (void)os_unreserve(gone->base, gone->size);
  free(gone);
}

weir_status opencl_allocate(void *context, int device, size_t size, void **out) {
  opencl_device_t *on = opencl_device_at(context, device);
  weir_status status = opencl_open(context, device);
  if (status) return status;
  segment_t *fresh = calloc(1, sizeof *fresh);
  if (!fresh) return opencl_no_host_memory();
  /* clSVMAlloc may refuse any alignment above that of the largest vector type. */
  fresh->size = size + (on->svm ? OPENCL_ALIGNMENT : 0);
  status = take_addresses(on, fresh);
  if (!status) status = create_buffer(on, fresh);
  if (!status) {
    pthread_mutex_lock(&on->lock);
    if (!tsearch(fresh, &on->segments, compare_ranges)) status = opencl_no_host_memory();
    pthread_mutex_unlock(&on->lock);
  }
  if (status) {
    destroy_segment(on, fresh);
    return status;
  }
  *out = fresh->base + -(uintptr_t)fresh->base % OPENCL_ALIGNMENT;
  return WEIR_OK;
}

weir_status opencl_deallocate(void *context, int device, void *pointer, size_t size) {
  (void)size;
  opencl_device_t *on = opencl_device_at(context, device);
  pthread_mutex_lock(&on->lock);
  segment_t *gone = find_segment(on, pointer);
  tdelete(gone, &on->segments, compare_ranges);
  pthread_mutex_unlock(&on->lock);
  destroy_segment(on, gone);
  return WEIR_OK;
}
