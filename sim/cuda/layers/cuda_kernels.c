/* The part of libcuda.so.1 that concerns kernels: any code loads, and running it does nothing. */
#include "sim/cuda/driver/entries.h"
#include "sim/cuda/layers/inert.h"

static char module; /* every module and function */

static CUresult launch(CUfunction function, CUstream stream) {
  return gate_cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra) {
  (void)kernelParams, (void)extra;
  return launch(f, config->hStream);
}

// clang-format off
GIVES(cuModuleLoad, void *, &module)
GIVES(cuModuleLoadData, void *, &module)
GIVES(cuModuleLoadDataEx, void *, &module)
GIVES(cuModuleGetFunction, void *, &module)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
RETURNS(cuModuleUnload, CUDA_SUCCESS)
RETURNS(cuFuncSetAttribute, CUDA_SUCCESS)
RETURNS(cuFuncSetCacheConfig, CUDA_SUCCESS)

RETURNS(cuCtxGetLimit, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuCtxSetLimit, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuFuncGetAttribute, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLaunchCooperativeKernel, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLinkAddData_v2, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLinkAddFile_v2, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLinkComplete, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLinkCreate_v2, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuLinkDestroy, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuModuleGetGlobal_v2, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuOccupancyMaxActiveClusters, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuOccupancyMaxPotentialBlockSize, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cuTensorMapEncodeTiled, CUDA_ERROR_NOT_SUPPORTED)
// clang-format on
