/* The entry points for copies and fills: their argument rules, and when they block. */
#include "sim/cuda/driver/memory.h"
#include "sim/cuda/driver/work.h"

/* In place of a stream: a call without "Async" in its name. */
static struct CUstream_st synchronous;
#define SYNCHRONOUS (&synchronous)

static CUresult bad(const char *reason) {
  return drv_refuse(CUDA_ERROR_INVALID_VALUE, "%s", reason);
}

static bool on_host(const struct side *side) {
  return side->pageable || drv_is_host_memory(side->address);
}

/* Says what kind of memory a side is, after checking that against what the caller said. */
static CUresult classify(struct side *side, CUmemorytype type) {
  if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED) {
    return bad("the memory type is not host, device or unified");
  }
  if (!side->address) return bad("a null pointer");
  const bool device_address = drv_is_device_address(side->address);
  if (type == CU_MEMORYTYPE_HOST && device_address) return bad("a device pointer is called host");
  side->pageable =
      type != CU_MEMORYTYPE_DEVICE && !device_address && !drv_mapping_at(side->address);
  return CUDA_SUCCESS;
}

static void block(CUstream stream, uint64_t time_back, bool seen) {
  struct point end = drv_now(stream->line);
  end.mark.time -= time_back;
  drv.devices[stream->context->device].host_waits++;
  if (seen) {
    drv_synchronize(end);
  } else {
    drv_finish(end.mark);
  }
  drv_marks_drop(end.before);
}

static CUresult submit(const struct work *work, CUstream handle) {
  const bool waits = handle == SYNCHRONOUS;
  CUstream stream;
  TRY(drv_stream_find(waits ? NULL : handle, &stream));
  if (!work->width || !work->height || !work->depth) return CUDA_SUCCESS;
  const bool to_host = on_host(&work->dst);
  const bool from_host = work->kind != WORK_FILL && on_host(&work->src);
  if (waits && stream->capture && (to_host || from_host)) return on_cuStreamSynchronize(NULL);

  TRY(drv_work_submit(work, stream));
  if (stream->capture) return CUDA_SUCCESS;
  if ((to_host && (from_host || waits)) || (waits && from_host && !work->src.pageable)) {
    block(stream, 0, true);
  } else if (waits && from_host) {
    block(stream, 1, true); /* it is staged, and may not have landed */
  } else if (work->dst.pageable) {
    block(stream, 0, false); /* CUDA may wait here, but does not promise to */
  }
  return CUDA_SUCCESS;
}

/* One dimension. */

static CUresult copy(uint64_t dst, CUmemorytype dst_type, uint64_t src, CUmemorytype src_type,
                     size_t size, CUstream stream) {
  struct work work = {WORK_COPY, ACCESS_WRITE, {.address = dst}, {.address = src}, size, 1,
                      1,         .pattern = 0};
  if (size) {
    TRY(classify(&work.dst, dst_type));
    TRY(classify(&work.src, src_type));
  }
  return submit(&work, stream);
}

CUresult on_cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(dst, CU_MEMORYTYPE_UNIFIED, src, CU_MEMORYTYPE_UNIFIED, size, stream);
}

CUresult on_cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  return copy(dst, CU_MEMORYTYPE_DEVICE, (uintptr_t)src, CU_MEMORYTYPE_HOST, size, stream);
}

CUresult on_cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy((uintptr_t)dst, CU_MEMORYTYPE_HOST, src, CU_MEMORYTYPE_DEVICE, size, stream);
}

CUresult on_cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(dst, CU_MEMORYTYPE_DEVICE, src, CU_MEMORYTYPE_DEVICE, size, stream);
}

CUresult on_cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dst_context, CUdeviceptr src,
                              CUcontext src_context, size_t size, CUstream stream) {
  TRY(drv_context_check(dst_context));
  TRY(drv_context_check(src_context));
  const struct work work = {
      WORK_PEER_COPY, ACCESS_WRITE, {.address = dst}, {.address = src}, size, 1, 1, .pattern = 0};
  return submit(&work, stream);
}

/* Two and three dimensions. */

struct layout {
  CUmemorytype type;
  const void *host;
  CUdeviceptr device;
  size_t x, y, z, level, pitch, height;
};

static CUresult place(struct side *side, const struct work *work, struct layout layout) {
  const bool has_slices = work->depth > 1 || layout.z;
  const bool has_rows = has_slices || work->height > 1 || layout.y;
  if (layout.level) return bad("the LOD must be 0");
  if (layout.pitch > MAX_PITCH) return bad("the pitch is above MAX_PITCH");
  if ((has_rows || layout.pitch) && layout.pitch < layout.x + work->width) {
    return bad("the pitch is less than the width and the x offset");
  }
  if ((has_slices || layout.height) && layout.height < layout.y + work->height) {
    return bad("a slice has fewer rows than the height and the y offset");
  }
  side->pitch = layout.pitch;
  side->slice_pitch = layout.pitch * layout.height;
  side->address = layout.type == CU_MEMORYTYPE_HOST ? (uintptr_t)layout.host : layout.device;
  side->address += layout.z * side->slice_pitch + layout.y * side->pitch + layout.x;
  return classify(side, layout.type);
}

/* CUDA_MEMCPY2D and both 3D structs spell their members alike. */
#define LAYOUT(shape, end, ...)                                                                   \
  (struct layout) {                                                                               \
    .type = (shape)->end##MemoryType, .host = (shape)->end##Host, .device = (shape)->end##Device, \
    .x = (shape)->end##XInBytes, .y = (shape)->end##Y, .pitch = (shape)->end##Pitch, __VA_ARGS__  \
  }
#define LAYOUT_3D(shape, end)                                          \
  LAYOUT(shape, end, .z = (shape)->end##Z, .level = (shape)->end##LOD, \
         .height = (shape)->end##Height)

static bool is_within_device(const struct work *work) {
  const struct mapping *dst = drv_mapping_at(work->dst.address);
  const struct mapping *src = drv_mapping_at(work->src.address);
  return dst && src && !on_host(&work->dst) && !on_host(&work->src) &&
         dst->chunk->device == src->chunk->device;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *shape, bool aligned, CUstream stream) {
  struct work work = {WORK_COPY, ACCESS_WRITE, .width = shape->WidthInBytes,
                      .height = shape->Height, .depth = 1};
  TRY(place(&work.dst, &work, LAYOUT(shape, dst, .z = 0)));
  TRY(place(&work.src, &work, LAYOUT(shape, src, .z = 0)));
  if (aligned && drv.config.strict_pitch && work.height > 1 && is_within_device(&work) &&
      (work.dst.pitch | work.src.pitch) % PITCH_ALIGNMENT) {
    return CUDA_ERROR_INVALID_VALUE; /* a caller cannot know beforehand, so no misuse */
  }
  return submit(&work, stream);
}

CUresult on_cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *shape, CUstream stream) {
  return copy_2d(shape, true, stream);
}

CUresult on_cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *shape) {
  return copy_2d(shape, false, SYNCHRONOUS);
}

CUresult on_cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *shape, CUstream stream) {
  if (shape->reserved0 || shape->reserved1) return bad("the reserved members must be NULL");
  struct work work = {WORK_COPY, ACCESS_WRITE, .width = shape->WidthInBytes,
                      .height = shape->Height, .depth = shape->Depth};
  TRY(place(&work.dst, &work, LAYOUT_3D(shape, dst)));
  TRY(place(&work.src, &work, LAYOUT_3D(shape, src)));
  return submit(&work, stream);
}

CUresult on_cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *shape, CUstream stream) {
  TRY(drv_context_check(shape->dstContext));
  TRY(drv_context_check(shape->srcContext));
  struct work work = {WORK_PEER_COPY, ACCESS_WRITE, .width = shape->WidthInBytes,
                      .height = shape->Height, .depth = shape->Depth};
  TRY(place(&work.dst, &work, LAYOUT_3D(shape, dst)));
  TRY(place(&work.src, &work, LAYOUT_3D(shape, src)));
  return submit(&work, stream);
}

/* Fills. */

static CUresult fill(CUdeviceptr dst, uint32_t pattern, size_t unit, size_t count,
                     CUstream stream) {
  if (dst % unit || count > SIZE_MAX / unit) return bad("misaligned, or too long");
  const struct work work = {WORK_FILL,   ACCESS_WRITE, {.address = dst},  .width = count * unit,
                            .height = 1, .depth = 1,   .pattern = pattern};
  return submit(&work, stream);
}

CUresult on_cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream stream) {
  return fill(dst, value * 0x01010101U, sizeof value, count, stream);
}

CUresult on_cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream stream) {
  return fill(dst, value * 0x00010001U, sizeof value, count, stream);
}

CUresult on_cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
  return fill(dst, value, sizeof value, count, stream);
}

CUresult on_cuMemsetD2D8Async(CUdeviceptr dst, size_t pitch, unsigned char value, size_t width,
                              size_t height, CUstream stream) {
  struct work work = {WORK_FILL,        ACCESS_WRITE, .width = width,
                      .height = height, .depth = 1,   .pattern = value * 0x01010101U};
  TRY(place(&work.dst, &work,
            (struct layout){.type = CU_MEMORYTYPE_DEVICE, .device = dst, .pitch = pitch}));
  return submit(&work, stream);
}

CUresult on_cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr dst, cuuint32_t value,
                                    unsigned flags) {
  if (flags > CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER) return bad("unknown flags");
  return on_cuMemsetD32Async(dst, value, 1, stream);
}

CUresult on_cuStreamWriteValue32(CUstream stream, CUdeviceptr dst, cuuint32_t value,
                                 unsigned flags) {
  return on_cuStreamWriteValue32_v2(stream, dst, value, flags);
}

/* The synchronous forms. */

CUresult on_cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return on_cuMemcpyAsync(dst, src, size, SYNCHRONOUS);
}

CUresult on_cuMemcpyHtoD_v2(CUdeviceptr dst, const void *src, size_t size) {
  return on_cuMemcpyHtoDAsync_v2(dst, src, size, SYNCHRONOUS);
}

CUresult on_cuMemcpyDtoH_v2(void *dst, CUdeviceptr src, size_t size) {
  return on_cuMemcpyDtoHAsync_v2(dst, src, size, SYNCHRONOUS);
}

CUresult on_cuMemcpyDtoD_v2(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return on_cuMemcpyDtoDAsync_v2(dst, src, size, SYNCHRONOUS);
}

CUresult on_cuMemcpyPeer(CUdeviceptr dst, CUcontext dst_context, CUdeviceptr src,
                         CUcontext src_context, size_t size) {
  return on_cuMemcpyPeerAsync(dst, dst_context, src, src_context, size, SYNCHRONOUS);
}

CUresult on_cuMemcpy2D_v2(const CUDA_MEMCPY2D *shape) {
  return on_cuMemcpy2DAsync_v2(shape, SYNCHRONOUS);
}

CUresult on_cuMemcpy3D_v2(const CUDA_MEMCPY3D *shape) {
  return on_cuMemcpy3DAsync_v2(shape, SYNCHRONOUS);
}

CUresult on_cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *shape) {
  return on_cuMemcpy3DPeerAsync(shape, SYNCHRONOUS);
}

CUresult on_cuMemsetD8_v2(CUdeviceptr dst, unsigned char value, size_t count) {
  return on_cuMemsetD8Async(dst, value, count, SYNCHRONOUS);
}

CUresult on_cuMemsetD16_v2(CUdeviceptr dst, unsigned short value, size_t count) {
  return on_cuMemsetD16Async(dst, value, count, SYNCHRONOUS);
}

CUresult on_cuMemsetD32_v2(CUdeviceptr dst, unsigned value, size_t count) {
  return on_cuMemsetD32Async(dst, value, count, SYNCHRONOUS);
}

CUresult on_cuMemsetD2D8_v2(CUdeviceptr dst, size_t pitch, unsigned char value, size_t width,
                            size_t height) {
  return on_cuMemsetD2D8Async(dst, pitch, value, width, height, SYNCHRONOUS);
}
