/* Copies and fills, which reach a segment through its buffer. */
#include <assert.h>

#include "allocator/backend/cpu.h"
#include "allocator/backend/opencl/state.h"

/* One side of a copy. `host` counts where the place has no device. */
typedef struct side {
  opencl_place_t place;
  char *host;
  size_t pitch, slice_pitch;
} side_t;

/* Other queues work on the segment's other blocks, and OpenCL does not let two use one buffer while
 * either writes it. So this moves the place into a sub-buffer, for the caller to release. */
static weir_status narrow(opencl_place_t *place, size_t size) {
  if (!place->device) return WEIR_OK;
  size_t lead = place->offset % place->device->buffer_alignment;
  const cl_buffer_region region = {place->offset - lead, lead + size};
  cl_int result = CL_SUCCESS;
  place->buffer =
      opencl.CreateSubBuffer(place->buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &result);
  place->offset = lead;
  return opencl_check("clCreateSubBuffer", result);
}

static size_t extent(const side_t *of, const weir_copy_shape *shape) {
  return (shape->depth - 1) * of->slice_pitch + (shape->height - 1) * of->pitch + shape->width;
}

/* `rows` rows of slice `z`, from row `y` on. A side in host memory makes it block. */
static weir_status copy_rows(cl_command_queue queue, const side_t *dst, const side_t *src,
                             size_t width, size_t rows, size_t y, size_t z) {
  size_t dst_skip = y * dst->pitch + z * dst->slice_pitch;
  size_t src_skip = y * src->pitch + z * src->slice_pitch;
  size_t dst_pitch = rows > 1 ? dst->pitch : width, src_pitch = rows > 1 ? src->pitch : width;
  const size_t to[3] = {dst->place.offset + dst_skip}, from[3] = {src->place.offset + src_skip};
  const size_t start[3] = {0}, region[3] = {width, rows, 1};
  if (!src->place.device) {
    return OPENCL_CALL(EnqueueWriteBufferRect, queue, dst->place.buffer, CL_TRUE, to, start, region,
                       dst_pitch, 0, src_pitch, 0, src->host + src_skip, 0, NULL, NULL);
  }
  if (!dst->place.device) {
    return OPENCL_CALL(EnqueueReadBufferRect, queue, src->place.buffer, CL_TRUE, from, start,
                       region, src_pitch, 0, dst_pitch, 0, dst->host + dst_skip, 0, NULL, NULL);
  }
  if (rows == 1) {
    return OPENCL_CALL(EnqueueCopyBuffer, queue, src->place.buffer, dst->place.buffer, *from, *to,
                       width, 0, NULL, NULL);
  }
  return OPENCL_CALL(EnqueueCopyBufferRect, queue, src->place.buffer, dst->place.buffer, from, to,
                     region, src_pitch, 0, dst_pitch, 0, 0, NULL, NULL);
}

/* OpenCL wants a slice pitch to be a multiple of the row pitch, and within one buffer it refuses
 * many rectangles that do not overlap. */
static weir_status copy_slices(cl_command_queue queue, const side_t *dst, const side_t *src,
                               const weir_copy_shape *shape) {
  bool row_by_row = dst->place.buffer == src->place.buffer;
  size_t rows = row_by_row ? 1 : shape->height;
  weir_status status = WEIR_OK;
  for (size_t z = 0; z < shape->depth && !status; z++) {
    for (size_t y = 0; y < shape->height && !status; y += rows) {
      status = copy_rows(queue, dst, src, shape->width, rows, y, z);
    }
  }
  return status;
}

/* Sub-buffers must not overlap, so two sides that are close share one. */
static weir_status copy_within_context(cl_command_queue queue, const side_t *dst, const side_t *src,
                                       const weir_copy_shape *shape) {
  side_t to = *dst, from = *src;
  side_t *low = to.place.offset < from.place.offset ? &to : &from, *high = low == &to ? &from : &to;
  size_t distance = high->place.offset - low->place.offset;
  size_t low_size = extent(low, shape), high_size = extent(high, shape);
  bool share = to.place.device && to.place.buffer == from.place.buffer &&
               distance < low_size + to.place.device->buffer_alignment;
  if (share && distance + high_size > low_size) low_size = distance + high_size;
  weir_status status = narrow(&low->place, low_size);
  if (status) return status;
  if (share)
    high->place =
        (opencl_place_t){low->place.device, low->place.buffer, low->place.offset + distance};
  if (!share) status = narrow(&high->place, high_size);
  if (!status) status = copy_slices(queue, &to, &from, shape);
  if (low->place.buffer) opencl.ReleaseMemObject(low->place.buffer);
  if (high->place.buffer && !share) opencl.ReleaseMemObject(high->place.buffer);
  return status;
}

/* No queue reaches into another context, so the bytes go by way of the host. */
static weir_status copy_now(const side_t *dst, const side_t *src, const weir_copy_shape *shape) {
  const opencl_device_t *to = dst->place.device, *from = src->place.device;
  if (!to && !from) return cpu_copy(NULL, 0, NULL, dst->host, src->host, shape);
  if (!to || !from) return copy_within_context((to ? to : from)->own_queue, dst, src, shape);
  side_t staging = {.pitch = shape->width, .slice_pitch = shape->width * shape->height};
  if (!(staging.host = calloc(shape->depth, staging.slice_pitch))) return opencl_no_host_memory();
  weir_status status = copy_within_context(from->own_queue, &staging, src, shape);
  if (!status) status = copy_within_context(to->own_queue, dst, &staging, shape);
  free(staging.host);
  return status;
}

static bool is_in_context(const opencl_place_t *place, cl_context context) {
  return place->device && place->device->context == context;
}

weir_status opencl_copy(void *context, int device, void *stream, void *dst, const void *src,
                        const weir_copy_shape *shape) {
  opencl_queue_t queue;
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  if (status) return status;
  const side_t to = {opencl_place_of(context, dst), dst, shape->dst_pitch, shape->dst_slice_pitch};
  const side_t from = {opencl_place_of(context, src), (char *)src, shape->src_pitch,
                       shape->src_slice_pitch};
  cl_context own = opencl_device_at(context, device)->context;
  int on_devices = !!to.place.device + !!from.place.device;
  int in_reach = is_in_context(&to.place, own) + is_in_context(&from.place, own);
  if (in_reach && in_reach == on_devices) {
    return copy_within_context(queue.handle, &to, &from, shape);
  }
  status = OPENCL_CALL(Finish, queue.handle);
  return status ? status : copy_now(&to, &from, shape);
}

weir_status opencl_fill(void *context, int device, void *stream, void *dst, unsigned char value,
                        size_t size) {
  opencl_queue_t queue;
  weir_status status = opencl_queue_of(context, device, stream, &queue);
  if (status) return status;
  opencl_place_t place = opencl_place_of(context, dst);
  if (!is_in_context(&place, opencl_device_at(context, device)->context)) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "%p is not weir's memory in the context of opencl:%d",
                     dst, device);
  }
  if ((status = narrow(&place, size))) return status;
  status = OPENCL_CALL(EnqueueFillBuffer, queue.handle, place.buffer, &value, 1, place.offset, size,
                       0, NULL, NULL);
  opencl.ReleaseMemObject(place.buffer);
  return status;
}
