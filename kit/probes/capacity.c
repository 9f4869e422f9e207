/* A full device, and what many mappings cost. */
#include <stdlib.h>

#include "kit/probes/probe.h"
#include "weir/stats.h"

static void must_weir(weir_status status) {
  if (status) stop(FAILED, "%s: %s", weir_status_name(status), weir_last_error());
}

static double mib_less_than(size_t before) {
  return ((double)before - (double)gpu_free_bytes()) / MIB(1);
}

/* Block i begins with the word i. */
static uint64_t count_damaged(void *const *blocks, size_t count) {
  uint64_t damaged = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t word = 0;
    MUST(cuMemcpyDtoH, &word, (CUdeviceptr)blocks[i], sizeof word);
    damaged += word != i;
  }
  return damaged;
}

enum { SPARE_CHUNKS = 512 };

/* Takes what weir has left, to see which of the driver's calls refuses, and gives it back. */
static void report_refusal(CUdeviceptr base) {
  begin(NEEDS_NOTHING, "the call that refuses");
  const CUmemAllocationProp properties = chunk_properties();
  const size_t size = granularity();
  CUresult code = CUDA_SUCCESS;
  const char *call = NULL;
  size_t mapped = 0;
  while (!code && mapped < SPARE_CHUNKS) {
    CUmemGenericAllocationHandle chunk = 0;
    const CUdeviceptr address = base + mapped * size;
    call = "cuMemCreate";
    if ((code = TRY(cuMemCreate, &chunk, size, &properties, 0))) break;
    call = "cuMemMap";
    if (!(code = TRY(cuMemMap, address, size, 0, chunk, 0))) {
      mapped++;
      call = "cuMemSetAccess";
      code = grant(address, size);
    }
    MUST(cuMemRelease, chunk);
  }
  figure("more_chunks", (double)mapped);
  figure("left_mib", (double)gpu_free_bytes() / MIB(1));
  report(MEASURED, "%s gave %s", call, code_name(code));
  for (size_t i = 0; i < mapped; i++) MUST(cuMemUnmap, base + i * size, size);
}

void probe_full_device(int variant) {
  (void)variant;
  enum { MOST = 8192 };
  static void *blocks[MOST];
  begin(NEEDS_NOTHING, "live blocks survive a refusal");
  weir_allocator *allocator = NULL;
  weir_device *device = NULL;
  must_weir(weir_create(NULL, &allocator));
  must_weir(weir_device_get(allocator, WEIR_CUDA, 0, &device));
  const bool has_chunks = gpu_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  const CUdeviceptr spare = has_chunks ? reserve(SPARE_CHUNKS * granularity()) : 0;
  take_count(new_counter()); /* the first fill and copy may take memory of their own */
  const size_t before = gpu_free_bytes();

  size_t count = 0;
  for (size_t size = MIB(256); size >= MIB(2);) {
    if (count == MOST || weir_memory_allocated(device) > weir_device_describe(device)->capacity) {
      stop(SKIPPED, "nothing was refused: this driver oversubscribes the device");
    }
    const weir_status status = weir_alloc(device, size, NULL, &blocks[count]);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) {
      size /= 2;
      continue;
    }
    must_weir(status);
    const uint32_t word = count;
    MUST(cuMemcpyHtoD, (CUdeviceptr)blocks[count++], &word, sizeof word);
  }
  if (!count) stop(SKIPPED, "the device was full already");
  figure("allocated_mib", (double)weir_memory_allocated(device) / MIB(1));
  figure("left_mib", (double)gpu_free_bytes() / MIB(1));
  const uint64_t damaged = count_damaged(blocks, count);
  MUST(cuMemcpyHtoD, (CUdeviceptr)blocks[0], &(uint32_t){MOST}, sizeof(uint32_t));
  report_words(damaged, count_damaged(blocks, 1));

  if (spare) report_refusal(spare);

  begin(NEEDS_NOTHING, "after empty_cache");
  const double start = now_us();
  for (size_t i = 0; i < count; i++) must_weir(weir_free(allocator, blocks[i]));
  must_weir(weir_empty_cache(device));
  figure("took_us", now_us() - start);
  figure("not_recovered_mib", mib_less_than(before)); /* other programs can change this */
  const size_t kept = weir_memory_reserved(device);
  report(kept ? FAILED : PASSED, "weir holds %zu bytes", kept);
}

#define TIME_LIMIT_US 6e6

void probe_many_aliases(int variant) {
  (void)variant;
  enum { VIEWS = 128, CHUNKS = 32 };
  begin(NEEDS_NOTHING, "%d views of %d chunks", VIEWS, CHUNKS);
  const size_t size = (gpu.brief ? 1 : 16) * granularity();
  if (gpu_free_bytes() < size * CHUNKS * 2) stop(SKIPPED, "too little memory is free");
  CUmemGenericAllocationHandle chunks[CHUNKS];
  for (size_t i = 0; i < CHUNKS; i++) chunks[i] = new_chunk(size);
  map_chunks(chunks, CHUNKS, size);

  CUdeviceptr views[VIEWS];
  size_t count = 0;
  const size_t before = gpu_free_bytes();
  double start = now_us();
  while (count < VIEWS && now_us() - start < TIME_LIMIT_US) {
    views[count++] = map_chunks(chunks, CHUNKS, size);
  }
  figure("views", (double)count);
  figure("map_each_us", (now_us() - start) / (double)count);
  figure("overhead_mib", mib_less_than(before));
  start = now_us();
  for (size_t i = 0; i < count; i++) MUST(cuMemUnmap, views[i], CHUNKS * size);
  figure("unmap_each_us", (now_us() - start) / (double)count);
  report(MEASURED, "each view is %zu MiB", CHUNKS * size / MIB(1));
}

void probe_handles(int variant) {
  (void)variant;
  begin(NEEDS_NOTHING, "one granule each");
  const size_t size = granularity(), before = gpu_free_bytes();
  size_t wanted = gpu.brief ? 200 : 20000, count = 0;
  if (wanted > before / 4 * 3 / size) wanted = before / 4 * 3 / size;
  if (wanted < 2) stop(SKIPPED, "too little memory is free");
  const CUdeviceptr base = reserve(wanted * size);
  double *took = host_memory(wanted * sizeof *took);
  for (const double first = now_us(); count < wanted && now_us() - first < 2 * TIME_LIMIT_US;) {
    const double start = now_us();
    const CUmemGenericAllocationHandle chunk = new_chunk(size);
    MUST(cuMemMap, base + count * size, size, 0, chunk, 0);
    must(grant(base + count * size, size), "cuMemSetAccess");
    took[count++] = now_us() - start;
  }
  const size_t tenth = (count + 9) / 10;
  figure("handles", (double)count);
  figure("first_tenth_us", median(took, tenth));
  figure("last_tenth_us", median(took + count - tenth, tenth));
  figure("overhead_mib", mib_less_than(before - count * size));
  report(MEASURED, "the median time to create, map and grant one");
  free(took);
}
