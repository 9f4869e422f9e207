// Preloaded before the simulator, it runs the kit's kernels on the CPU, as one thread and in stream
// order. That executes the probes' controls and verdicts. It says nothing about a GPU.
// EMULATOR_DROPS=N leaves out every Nth kernel, as a faulty device might.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "kit/probes/job.h"

#define __device__
#define __global__
#define __shared__
#define __align__(bytes)
#define __ldg(address) (*(address))
#define __ldca(address) (*static_cast<const volatile uint32_t *>(address))
#define HAS_BULK_COPIES

namespace {

const struct { uint32_t x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void follow_launch_options(const job &) {}
void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }
void atomicAdd(unsigned long long *sum, unsigned long long more) { *sum += more; }
void load_tile(uint32_t *tile, const uint32_t *from) { std::copy_n(from, TILE_WORDS, tile); }
void store_tile(uint32_t *to, const uint32_t *tile) { std::copy_n(tile, TILE_WORDS, to); }

}  // namespace

#include "kit/probes/kernels.cu"

namespace {

std::string ptx;

struct Launch {
  void (*kernel)(job);
  job work;
};

CUresult queue(CUfunction function, CUstream stream, void **arguments) {
  static const char *const drops = std::getenv("EMULATOR_DROPS");
  static unsigned long count;
  if (drops && ++count % std::stoul(drops) == 0) return CUDA_SUCCESS;
  // Never freed, since a graph may run it again.
  auto *launch =
      new Launch{reinterpret_cast<void (*)(job)>(function), *static_cast<job *>(*arguments)};
  const auto run = [](void *which) {
    static_cast<Launch *>(which)->kernel(static_cast<Launch *>(which)->work);
  };
  return cuLaunchHostFunc(stream, run, launch);
}

}  // namespace

CUresult cuDeviceGetName(char *name, int len, CUdevice) {
  std::snprintf(name, len, "Emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *, const char *fname) {
  ptx = (std::ostringstream() << std::ifstream(fname).rdbuf()).str();
  return ptx.empty() ? CUDA_ERROR_FILE_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule, const char *name) {
#define NAMED(kernel) \
  { #kernel, kernel }
  static const std::map<std::string, void (*)(job)> kernels = {
      NAMED(write_plain), NAMED(write_bulk), NAMED(check_plain), NAMED(check_read_only),
      NAMED(check_bulk),  NAMED(copy_plain), NAMED(copy_bulk),   NAMED(spin)};
  if (ptx.find(".entry " + std::string(name) + "(") == std::string::npos) {
    return CUDA_ERROR_NOT_FOUND;
  }
  *hfunc = reinterpret_cast<CUfunction>(kernels.at(name));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream hStream, void **kernelParams, void **) {
  return queue(f, hStream, kernelParams);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **) {
  return queue(f, config->hStream, kernelParams);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *, size_t *, size_t, CUstream hStream) {
  CUresult code = CUDA_SUCCESS;
  for (size_t i = 0; i < count && !code; i++) {
    code = cuMemcpyAsync(dsts[i], srcs[i], sizes[i], hStream);
  }
  return code;
}

// An ordinary second context stands in for a green one.
CUresult cuDeviceGetDevResource(CUdevice, CUdevResource *, CUdevResourceType) { return {}; }
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *, CUdevResource *, unsigned) { return {}; }
CUresult cuGreenCtxCreate(CUgreenCtx *, CUdevResourceDesc, CUdevice, unsigned) { return {}; }

CUresult cuDevSmResourceSplitByCount(CUdevResource *, unsigned *, const CUdevResource *,
                                     CUdevResource *, unsigned, unsigned) {
  return {};
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx) {
  const CUresult code = cuCtxCreate(pContext, nullptr, 0, 0);
  return code ? code : cuCtxPopCurrent(pContext);
}
