/* Copies and fills, in as few driver calls as the shape and the driver allow. */
#include "allocator/backend/cuda/entries.h"
#include "allocator/backend/cuda/memory.h"

/* What stays the same for every piece of one copy. */
typedef struct route {
  const cuda_driver_t *driver;
  CUstream stream;
  size_t max_pitch;
  CUcontext dst_context, src_context; /* set only for a copy that needs the peer calls */
} route_t;

typedef struct axis {
  size_t count;
  size_t dst_pitch, src_pitch;
} axis_t;

typedef struct box {
  CUdeviceptr dst, src;
  size_t width;
  axis_t rows, slices;
} box_t;

static const axis_t single = {.count = 1};

/* Whether each step along `outer` begins where the previous one ended, on both sides. */
static bool continues(axis_t outer, size_t dst_span, size_t src_span) {
  return outer.dst_pitch == dst_span && outer.src_pitch == src_span;
}

/* Merges the dimensions that can be merged. Afterwards there are slices only if there are rows. */
static box_t simplified(box_t b) {
  if (b.rows.count == 1) {
    b.rows = b.slices;
    b.slices = single;
  }
  if (continues(b.slices, b.rows.count * b.rows.dst_pitch, b.rows.count * b.rows.src_pitch)) {
    b.rows.count *= b.slices.count;
    b.slices = single;
  }
  if (continues(b.rows, b.width, b.width)) {
    b.width *= b.rows.count;
    b.rows = b.slices;
    b.slices = single;
  }
  return b;
}

static bool pitches_fit(const route_t *way, axis_t along) {
  return along.dst_pitch <= way->max_pitch && along.src_pitch <= way->max_pitch;
}

/* The driver measures a slice in rows. */
static bool fits_one_call(const route_t *way, const box_t *b) {
  if (!pitches_fit(way, b->rows)) return false;
  return b->slices.count == 1 || (b->slices.dst_pitch % b->rows.dst_pitch == 0 &&
                                  b->slices.src_pitch % b->rows.src_pitch == 0);
}

static weir_status copy_run(const route_t *way, const box_t *b) {
  if (!way->dst_context) {
    return CUDA_CALL(way->driver, MemcpyAsync, b->dst, b->src, b->width, way->stream);
  }
  return CUDA_CALL(way->driver, MemcpyPeerAsync, b->dst, way->dst_context, b->src, way->src_context,
                   b->width, way->stream);
}

/* A plane goes as a box of one slice too: cuMemcpy2D may reject pitches that are not its own. */
static CUresult copy_pitched(const route_t *way, const box_t *b) {
  bool flat = b->slices.count == 1;
  size_t dst_height = flat ? b->rows.count : b->slices.dst_pitch / b->rows.dst_pitch;
  size_t src_height = flat ? b->rows.count : b->slices.src_pitch / b->rows.src_pitch;
/* The driver's two descriptors name these fields alike. */
#define BOX_FIELDS(type)                                                            \
  .dstMemoryType = (type), .dstDevice = b->dst, .dstPitch = b->rows.dst_pitch,      \
  .dstHeight = dst_height, .srcMemoryType = (type), .srcDevice = b->src,            \
  .srcPitch = b->rows.src_pitch, .srcHeight = src_height, .WidthInBytes = b->width, \
  .Height = b->rows.count, .Depth = b->slices.count
  if (way->dst_context) {
    CUDA_MEMCPY3D_PEER copy = {BOX_FIELDS(CU_MEMORYTYPE_DEVICE), .dstContext = way->dst_context,
                               .srcContext = way->src_context};
    return way->driver->Memcpy3DPeerAsync(&copy, way->stream);
  }
  CUDA_MEMCPY3D copy = {BOX_FIELDS(CU_MEMORYTYPE_UNIFIED)};
  return way->driver->Memcpy3DAsync(&copy, way->stream);
#undef BOX_FIELDS
}

/* Recurses at most twice: from slices to planes, and from a plane to its rows. */
static weir_status copy_box(route_t *way, box_t b) {
  if (b.rows.count == 1) return copy_run(way, &b);
  if (fits_one_call(way, &b)) {
    const char *call = way->dst_context ? "cuMemcpy3DPeerAsync" : "cuMemcpy3DAsync";
    CUresult result = copy_pitched(way, &b);
    if (result != CUDA_ERROR_INVALID_VALUE) return cuda_check(way->driver, call, result);
    /* The driver has rejected a pitch. Do not ask again for each plane. */
    if (b.slices.count == 1) way->max_pitch = 0;
  }

  /* Either axis can be a plane's rows, so keep the longer one that the driver takes. */
  bool keep_rows =
      b.slices.count > 1 &&
      (!pitches_fit(way, b.slices) || (pitches_fit(way, b.rows) && b.rows.count >= b.slices.count));
  axis_t steps = keep_rows ? b.slices : b.rows;
  box_t piece = {b.dst, b.src, b.width, keep_rows ? b.rows : b.slices, single};
  weir_status status = WEIR_OK;
  for (size_t i = 0; i < steps.count && !status; i++) {
    status = copy_box(way, piece);
    piece.dst += steps.dst_pitch;
    piece.src += steps.src_pitch;
  }
  return status;
}

/* Only the peer calls reach another device's virtual memory without peer access. */
static weir_status choose_contexts(cuda_state_t *cuda, int device, const void *dst, const void *src,
                                   route_t *way) {
  if (cuda->device_count == 1) return WEIR_OK;
  cuda_place_t to;
  cuda_place_t from;
  weir_status status = cuda_place_of(cuda, dst, &to);
  if (status || to.device < 0) return status;
  status = cuda_place_of(cuda, src, &from);
  if (status || from.device < 0 || (to.device == device && from.device == device)) return status;
  status = cuda_primary(cuda, to.device, &way->dst_context);
  return status ? status : cuda_primary(cuda, from.device, &way->src_context);
}

weir_status cuda_copy(void *context, int device, void *stream, void *dst, const void *src,
                      const weir_copy_shape *shape) {
  cuda_state_t *cuda = context;
  route_t way = {&cuda->driver, stream, cuda->devices[device].max_pitch, NULL, NULL};
  box_t whole = {(CUdeviceptr)dst,
                 (CUdeviceptr)src,
                 shape->width,
                 {shape->height, shape->dst_pitch, shape->src_pitch},
                 {shape->depth, shape->dst_slice_pitch, shape->src_slice_pitch}};
  cuda_scope_t scope;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  status = choose_contexts(cuda, device, dst, src, &way);
  if (!status) status = copy_box(&way, simplified(whole));
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_fill(void *context, int device, void *stream, void *dst, unsigned char value,
                      size_t size) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemsetD8Async, (CUdeviceptr)dst, value, size,
                   stream);
}
