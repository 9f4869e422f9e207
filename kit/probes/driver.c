/* The device, its memory and its kernels, as the probes use them. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kit/probes/probe.h"

struct gpu gpu;

void *driver_symbol(const char *name) {
  void *found = dlsym(RTLD_DEFAULT, name);
  if (!found) stop(SKIPPED, "this driver has no %s", name);
  return found;
}

const char *code_name(CUresult code) {
  const char *name = NULL;
  return TRY(cuGetErrorName, code, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

void must(CUresult code, const char *call) {
  if (code) stop(FAILED, "%s gave %s (%d)", call, code_name(code), code);
}

int gpu_attribute(CUdevice_attribute which) {
  int value = 0;
  return TRY(cuDeviceGetAttribute, &value, which, gpu.device) == CUDA_SUCCESS ? value : 0;
}

void gpu_open(void) {
  if (!dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL)) {
    stop(FAILED, "cannot load NVIDIA's driver: %s", dlerror());
  }
  MUST(cuInit, 0);
  MUST(cuDeviceGet, &gpu.device, 0);
  MUST(cuDeviceGetName, gpu.name, sizeof gpu.name, gpu.device);
  MUST(cuDevicePrimaryCtxRetain, &gpu.context, gpu.device);
  MUST(cuCtxSetCurrent, gpu.context);
  gpu.simulated = strcmp(gpu.name, "Simulated GPU") == 0;
  gpu.capability = 10 * gpu_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   gpu_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  gpu.multiprocessors = gpu_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

size_t gpu_free_bytes(void) {
  size_t available = 0, total = 0;
  MUST(cuMemGetInfo, &available, &total);
  return available;
}

CUstream new_stream(unsigned flags) {
  CUstream stream = NULL;
  MUST(cuStreamCreate, &stream, flags);
  return stream;
}

CUevent new_event(void) {
  CUevent event = NULL;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return event;
}

double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static int by_value(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, by_value);
  return values[count / 2];
}

void *host_memory(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) stop(FAILED, "the host is out of memory");
  return memory;
}

/* ---- Virtual memory ---- */

CUmemAllocationProp chunk_properties(void) {
  if (!gpu_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
    stop(SKIPPED, "this device has no virtual memory management");
  }
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.device}};
}

size_t granularity(void) {
  static size_t size;
  if (!size) {
    const CUmemAllocationProp properties = chunk_properties();
    MUST(cuMemGetAllocationGranularity, &size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  }
  return size;
}

CUmemGenericAllocationHandle new_chunk(size_t size) {
  const CUmemAllocationProp properties = chunk_properties();
  CUmemGenericAllocationHandle chunk = 0;
  MUST(cuMemCreate, &chunk, size, &properties, 0);
  return chunk;
}

CUdeviceptr reserve(size_t size) {
  CUdeviceptr address = 0;
  MUST(cuMemAddressReserve, &address, size, granularity(), 0, 0);
  return address;
}

CUresult grant(CUdeviceptr address, size_t size) {
  const CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.device},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return TRY(cuMemSetAccess, address, size, &access, 1);
}

CUdeviceptr map_chunks(const CUmemGenericAllocationHandle *chunks, size_t count, size_t size) {
  const CUdeviceptr address = reserve(count * size);
  for (size_t i = 0; i < count; i++) MUST(cuMemMap, address + i * size, size, 0, chunks[i], 0);
  must(grant(address, count * size), "cuMemSetAccess");
  return address;
}

/* ---- Kernels ---- */

CUfunction kernel(const char *name) {
  static CUcontext loaded_in;
  static CUmodule module;
  CUcontext current = NULL;
  MUST(cuCtxGetCurrent, &current);
  if (current != loaded_in) {
    if (gpu.capability < 75) stop(SKIPPED, "the kernels need compute capability 7.5");
    MUST(cuModuleLoad, &module, gpu.capability < 90 ? "kernels_75.ptx" : "kernels_90.ptx");
    loaded_in = current;
  }
  CUfunction function = NULL;
  MUST(cuModuleGetFunction, &function, module, name);
  return function;
}

void launch(CUfunction function, CUstream stream, job work) {
  void *arguments[] = {&work};
  /* One block for each multiprocessor leaves room for the next kernel, but cannot fill the bus. */
  const unsigned blocks = gpu.multiprocessors * (work.words > MIB(1) ? 8 : 1);
  MUST(cuLaunchKernel, function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL);
}

void require_capability_90(void) {
  if (gpu.capability < 90) stop(SKIPPED, "it needs compute capability 9.0");
}

CUdeviceptr new_counter(void) {
  CUdeviceptr counter = 0;
  MUST(cuMemAlloc, &counter, sizeof(uint64_t));
  take_count(counter);
  return counter;
}

uint64_t take_count(CUdeviceptr counter) {
  uint64_t count = 0;
  MUST(cuCtxSynchronize);
  MUST(cuMemcpyDtoH, &count, counter, sizeof count);
  MUST(cuMemsetD8, counter, 0, sizeof count);
  MUST(cuCtxSynchronize);
  return count;
}

signals *hold(CUstream stream, unsigned milliseconds, CUdeviceptr target) {
  void *pinned = NULL;
  CUdeviceptr on_device = 0;
  MUST(cuMemHostAlloc, &pinned, sizeof(signals),
       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  MUST(cuMemHostGetDevicePointer, &on_device, pinned, 0);
  signals *shared = memset(pinned, 0, sizeof *shared);
  job work = {.to = target, .signals = on_device, .delay_ns = milliseconds * 1000000ULL, .seed = 1};
  void *arguments[] = {&work};
  MUST(cuLaunchKernel, kernel("spin"), 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
  /* Some drivers hold a launch back until they are asked about it. */
  for (const double start = now_us(); !shared->started && !gpu.simulated;) {
    const CUresult code = TRY(cuStreamQuery, stream);
    if (code != CUDA_ERROR_NOT_READY) must(code, "cuStreamQuery");
    if (now_us() - start > 5e6) stop(FAILED, "a kernel did not start in 5 s");
  }
  return shared;
}
