/* libcudart: memory and copies. The driver tells the direction of a copy from its addresses. */
#include "sim/cuda/layers/cudart.h"

static CUresult allocate(CUdeviceptr *out, size_t size) {
  *out = 0;
  return size ? cuMemAlloc(out, size) : CUDA_SUCCESS;
}

static CUresult free_after(CUdeviceptr pointer, CUstream stream) {
  TRY(cuStreamSynchronize(stream));
  return cuMemFree(pointer);
}

static CUresult pin(void **out, size_t size, unsigned flags) {
  *out = NULL;
  return size ? cuMemHostAlloc(out, size, flags) : CUDA_SUCCESS;
}

/* cudaPointerAttributes begins like this. */
struct pointer_facts {
  unsigned type;
  int device;
  void *device_pointer, *host_pointer;
};

static CUresult describe(struct pointer_facts *out, CUdeviceptr pointer) {
  CUpointer_attribute attributes[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
  void *values[] = {&out->type, &out->device, &out->device_pointer, &out->host_pointer};
  TRY(cuPointerGetAttributes(4, attributes, values, pointer));
  if (!out->type) out->device = CU_DEVICE_INVALID;
  return CUDA_SUCCESS;
}

static CUresult copy_peer(CUdeviceptr dst, int dst_device, CUdeviceptr src, int src_device,
                          size_t size, const CUstream *stream) {
  CUcontext to;
  CUcontext from;
  TRY(cudart_context(dst_device, &to));
  TRY(cudart_context(src_device, &from));
  return stream ? cuMemcpyPeerAsync(dst, to, src, from, size, *stream)
                : cuMemcpyPeer(dst, to, src, from, size);
}

/* As a 3D copy, which takes any pitch. */
static CUresult copy_2d(CUdeviceptr dst, size_t dst_pitch, CUdeviceptr src, size_t src_pitch,
                        size_t width, size_t height, const CUstream *stream) {
  const CUDA_MEMCPY3D shape = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .srcDevice = src,
                               .srcPitch = src_pitch,
                               .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .dstDevice = dst,
                               .dstPitch = dst_pitch,
                               .WidthInBytes = width,
                               .Height = height,
                               .Depth = 1};
  return stream ? cuMemcpy3DAsync(&shape, *stream) : cuMemcpy3D(&shape);
}

#define KIND __attribute__((unused)) int

// clang-format off
FORWARD(cudaMalloc, allocate, 2, CUdeviceptr *, size_t)
FORWARD(cudaFree, cuMemFree, 1, CUdeviceptr)
FORWARD(cudaMemGetInfo, cuMemGetInfo, 2, size_t *, size_t *)
FORWARD(cudaHostAlloc, pin, 3, void **, size_t, unsigned)
BOUND(cudaMallocHost, (void **out, size_t size), pin(out, size, 0))
BOUND(cudaFreeHost, (void *pointer), pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS)
FORWARD(cudaHostRegister, cuMemHostRegister, 3, void *, size_t, unsigned)
FORWARD(cudaHostUnregister, cuMemHostUnregister, 1, void *)
FORWARD(cudaHostGetDevicePointer, cuMemHostGetDevicePointer, 3, CUdeviceptr *, void *, unsigned)
UNBOUND(cudaPointerGetAttributes, (void *out, CUdeviceptr pointer), describe(out, pointer))

FORWARD(cudaIpcGetMemHandle, cuIpcGetMemHandle, 2, CUipcMemHandle *, CUdeviceptr)
FORWARD(cudaIpcOpenMemHandle, cuIpcOpenMemHandle, 3, CUdeviceptr *, CUipcMemHandle, unsigned)
FORWARD(cudaIpcCloseMemHandle, cuIpcCloseMemHandle, 1, CUdeviceptr)

FORWARD(cudaMemcpy, cuMemcpy, 3, CUdeviceptr, CUdeviceptr, size_t)
BOUND(cudaMemcpyAsync, (PARAMETERS_5(CUdeviceptr, CUdeviceptr, size_t, KIND, CUstream)),
      cuMemcpyAsync(a, b, c, e))
BOUND(cudaMemcpyPeer, (PARAMETERS_5(CUdeviceptr, int, CUdeviceptr, int, size_t)),
      copy_peer(ARGUMENTS_5, NULL))
BOUND(cudaMemcpyPeerAsync, (PARAMETERS_6(CUdeviceptr, int, CUdeviceptr, int, size_t, CUstream)),
      copy_peer(ARGUMENTS_5, &f))
BOUND(cudaMemcpy2D, (PARAMETERS_6(CUdeviceptr, size_t, CUdeviceptr, size_t, size_t, size_t)),
      copy_2d(ARGUMENTS_6, NULL))
BOUND(cudaMemcpy2DAsync,
      (PARAMETERS_7(CUdeviceptr, size_t, CUdeviceptr, size_t, size_t, size_t, KIND), CUstream h),
      copy_2d(ARGUMENTS_6, &h))
FORWARD(cudaMemset, cuMemsetD8, 3, CUdeviceptr, int, size_t)
FORWARD(cudaMemsetAsync, cuMemsetD8Async, 4, CUdeviceptr, int, size_t, CUstream)

/* The stream-ordered allocator keeps no pool here: it is correct, and says nothing of its speed. */
FORWARD(cudaMallocAsync, allocate, 2, CUdeviceptr *, size_t)
FORWARD(cudaFreeAsync, free_after, 2, CUdeviceptr, CUstream)
GIVES(cudaDeviceGetDefaultMemPool, const void *, "pool")
RETURNS(cudaMemPoolSetAttribute, CUDA_SUCCESS)

/* Other pools, managed memory, arrays, textures and symbols. */
UNSUPPORTED(cudaCreateSurfaceObject) UNSUPPORTED(cudaCreateTextureObject)
UNSUPPORTED(cudaDestroySurfaceObject) UNSUPPORTED(cudaDestroyTextureObject)
UNSUPPORTED(cudaDeviceGetGraphMemAttribute) UNSUPPORTED(cudaDeviceGetMemPool)
UNSUPPORTED(cudaDeviceSetGraphMemAttribute) UNSUPPORTED(cudaDeviceSetMemPool)
UNSUPPORTED(cudaFreeArray) UNSUPPORTED(cudaGetChannelDesc)
UNSUPPORTED(cudaGetSymbolAddress) UNSUPPORTED(cudaGetTextureObjectResourceDesc)
UNSUPPORTED(cudaGetTextureObjectTextureDesc) UNSUPPORTED(cudaMalloc3DArray)
UNSUPPORTED(cudaMallocArray) UNSUPPORTED(cudaMallocFromPoolAsync)
UNSUPPORTED(cudaMallocManaged) UNSUPPORTED(cudaMemAdvise)
UNSUPPORTED(cudaMemPoolCreate) UNSUPPORTED(cudaMemPoolDestroy)
UNSUPPORTED(cudaMemPoolGetAttribute) UNSUPPORTED(cudaMemPoolSetAccess)
UNSUPPORTED(cudaMemPoolTrimTo) UNSUPPORTED(cudaMemPrefetchAsync)
UNSUPPORTED(cudaMemcpy2DFromArray) UNSUPPORTED(cudaMemcpy2DFromArrayAsync)
UNSUPPORTED(cudaMemcpy2DToArray) UNSUPPORTED(cudaMemcpy2DToArrayAsync)
UNSUPPORTED(cudaMemcpy3D) UNSUPPORTED(cudaMemcpy3DAsync)
UNSUPPORTED(cudaMemcpyFromSymbol) UNSUPPORTED(cudaMemcpyToSymbol)
    // clang-format on
