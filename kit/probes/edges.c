/* Runs one operation on plain memory, across the edges of chunks, and in a view of those chunks,
 * and compares the values and the speed. */
#include <dlfcn.h>
#include <stdlib.h>

#include "kit/probes/probe.h"

/* Operands start this far into a chunk, so that rows and tiles straddle the edges. */
enum { SKEW = 1280, PITCH = 3 * 512, WIDTH = 1400, SLICE_ROWS = 50 };

static size_t size; /* of each operand */
static CUstream stream;

/* ---- The operations. Each gives the bytes that it writes. ---- */

static size_t copy_1d(CUdeviceptr to, CUdeviceptr from) {
  MUST(cuMemcpyDtoDAsync, to, from, size, stream);
  return size;
}

#define ROWS_BETWEEN(to, from)                                                   \
  .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = (from), .srcPitch = PITCH, \
  .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = (to), .dstPitch = PITCH,   \
  .WidthInBytes = WIDTH

static size_t copy_2d(CUdeviceptr to, CUdeviceptr from) {
  const CUDA_MEMCPY2D shape = {ROWS_BETWEEN(to, from), .Height = size / PITCH};
  MUST(cuMemcpy2DAsync, &shape, stream);
  return WIDTH * shape.Height;
}

static size_t copy_3d(CUdeviceptr to, CUdeviceptr from) {
  const CUDA_MEMCPY3D shape = {ROWS_BETWEEN(to, from), .srcHeight = SLICE_ROWS,
                               .dstHeight = SLICE_ROWS, .Height = SLICE_ROWS - 1,
                               .Depth = size / PITCH / SLICE_ROWS};
  MUST(cuMemcpy3DAsync, &shape, stream);
  return WIDTH * shape.Height * shape.Depth;
}

static size_t copy_batch(CUdeviceptr to, CUdeviceptr from) {
  enum { PIECES = 16 };
  CUdeviceptr destinations[PIECES], sources[PIECES];
  size_t sizes[PIECES], first = 0;
  for (size_t i = 0; i < PIECES; i++) {
    sizes[i] = size / PIECES;
    destinations[i] = to + i * sizes[i];
    sources[i] = from + (PIECES - 1 - i) * sizes[i];
  }
  CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  MUST(cuMemcpyBatchAsync, destinations, sources, sizes, PIECES, &order, &first, 1, stream);
  return size;
}

static size_t fill(CUdeviceptr to, CUdeviceptr from) {
  (void)from;
  MUST(cuMemsetD32Async, to, 0x12345678, size / sizeof(uint32_t), stream);
  return size;
}

static size_t copy_with(const char *name, CUdeviceptr to, CUdeviceptr from) {
  launch(kernel(name), stream, (job){.to = to, .from = from, .words = size / sizeof(uint32_t)});
  return size;
}

static size_t copy_kernel(CUdeviceptr to, CUdeviceptr from) {
  return copy_with("copy_plain", to, from);
}

static size_t copy_bulk(CUdeviceptr to, CUdeviceptr from) {
  require_capability_90();
  return copy_with("copy_bulk", to, from);
}

/* cuBLAS's headers are not needed to build the kit, so these restate the little that is used. */
enum { HALF = 2, COMPUTE_FLOAT = 68, DEFAULT_ALGORITHM = -1 };
typedef int gemm_function(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                          const void *alpha, CUdeviceptr a, int a_type, int a_rows, CUdeviceptr b,
                          int b_type, int b_rows, const void *beta, CUdeviceptr c, int c_type,
                          int c_rows, int compute_type, int algorithm);

static gemm_function *open_cublas(void **handle) {
  if (gpu.simulated) stop(SKIPPED, "cuBLAS does not run on the simulator");
  const char *path = getenv("WEIR_KIT_CUBLAS");
  void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
  if (!library) stop(SKIPPED, "no cuBLAS could be loaded");
  int (*create)(void **) = dlsym(library, "cublasCreate_v2");
  int (*set_stream)(void *, CUstream) = dlsym(library, "cublasSetStream_v2");
  gemm_function *gemm = dlsym(library, "cublasGemmEx");
  if (!create || !set_stream || !gemm || create(handle) || set_stream(*handle, stream)) {
    stop(SKIPPED, "cuBLAS did not start");
  }
  return gemm;
}

static size_t matrix_product(CUdeviceptr to, CUdeviceptr from) {
  static gemm_function *gemm;
  static void *handle;
  if (!gemm) gemm = open_cublas(&handle);
  const int side = 512, columns = (int)(size / sizeof(uint16_t) / side);
  const float one = 1, zero = 0;
  const int status = gemm(handle, 0, 0, side, columns, side, &one, from, HALF, side, from, HALF,
                          side, &zero, to, HALF, side, COMPUTE_FLOAT, DEFAULT_ALGORITHM);
  if (status) stop(FAILED, "cublasGemmEx gave %d", status);
  return size;
}

/* ---- Comparing ---- */

typedef size_t operation(CUdeviceptr to, CUdeviceptr from);

/* `memory` has room for both operands and the skew. Gives the gigabytes written in a second. */
static double run(operation *queue, CUdeviceptr memory, const uint32_t *input, uint32_t *output) {
  enum { ROUNDS = 5, REPEATS = 4 };
  const CUdeviceptr from = memory + SKEW, to = from + size;
  MUST(cuMemcpyHtoD, from, input, size);
  MUST(cuMemsetD8, to, 0, size);
  MUST(cuCtxSynchronize);
  double speeds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    size_t bytes = 0;
    const double start = now_us();
    for (int i = 0; i < (gpu.brief ? 1 : REPEATS); i++) bytes += queue(to, from);
    MUST(cuStreamSynchronize, stream);
    speeds[round] = (double)bytes / (now_us() - start) / 1e3;
  }
  MUST(cuMemcpyDtoH, output, to, size);
  return median(speeds, ROUNDS);
}

static uint64_t count_differences(const uint32_t *left, const uint32_t *right) {
  uint64_t count = 0;
  for (size_t i = 0; i < size / sizeof *left; i++) count += left[i] != right[i];
  return count;
}

void probe_edges(int variant) {
  static operation *const operations[] = {copy_1d, copy_2d,     copy_3d,   copy_batch,
                                          fill,    copy_kernel, copy_bulk, matrix_product};
  operation *queue = operations[variant];
  begin(variant >= COPY_KERNEL ? NEEDS_KERNELS : NEEDS_NOTHING, "against cuMemAlloc");
  enum { MOST_CHUNKS = 2 * 32 + 1 }; /* 2D copies have few enough rows for any GPU */
  const size_t chunk_size = granularity(), count = gpu.brief ? 2 * 2 + 1 : MOST_CHUNKS;
  size = count / 2 * chunk_size;
  stream = new_stream(CU_STREAM_NON_BLOCKING);

  CUmemGenericAllocationHandle chunks[MOST_CHUNKS], reordered[MOST_CHUNKS];
  for (size_t i = 0; i < count; i++) reordered[count - 1 - i] = chunks[i] = new_chunk(chunk_size);
  CUdeviceptr plain = 0;
  MUST(cuMemAlloc, &plain, count * chunk_size);
  const CUdeviceptr home = map_chunks(chunks, count, chunk_size);
  const CUdeviceptr view = map_chunks(reordered, count, chunk_size);

  uint32_t *input = host_memory(size), *expected = host_memory(size), *found = host_memory(size);
  uint32_t state = 1;
  for (size_t i = 0; i < size / sizeof *input; i++) {
    state = state * 1664525 + 1013904223;
    input[i] = (state ^ state >> 16) & 0xBBFFBBFF; /* as halves, both are between -1 and 1 */
  }
  figure("plain_gb_s", run(queue, plain, input, expected));
  figure("chunks_gb_s", run(queue, home, input, found));
  uint64_t bad = count_differences(expected, found);
  figure("view_gb_s", run(queue, view, input, found));
  bad += count_differences(expected, found);

  /* The control: one chunk of the result is lost. */
  MUST(cuMemsetD8, view + size + chunk_size, 0, chunk_size);
  MUST(cuMemcpyDtoH, found, view + SKEW + size, size);
  report_words(bad, count_differences(expected, found));
  free(input);
  free(expected);
  free(found);
}
