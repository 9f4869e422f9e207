/* The driver's entry points, in one table. The prototypes, the gate that each call passes, the
 * answers of cuGetProcAddress and the exports are all made from it. */
#ifndef WEIR_SIM_CUDA_DRIVER_ENTRIES_H
#define WEIR_SIM_CUDA_DRIVER_ENTRIES_H

#include <cuda.h>

#include "sim/cuda/parameters.h"

/* What the gate does about a call. By default it needs cuInit, and takes the lock. */
enum {
  EARLY = 1,   /* may come before cuInit */
  LOCAL = 2,   /* takes no lock */
  WARM = 4,    /* takes no lock if the driver is unchecked */
  BOUND = 8,   /* needs a current context */
  UNSAFE = 16, /* "potentially unsafe" during a capture */
  SURE = 32,   /* never fails by injection */
  MEMORY = 64 | BOUND | UNSAFE,
};

/* X(name, suffix, first version, per-thread variant, flags, parameter count, types...). The
 * versions of a name are adjacent, oldest first. The compiler checks each row against
 * cudaTypedefs.h. */
// clang-format off
#define ENTRIES(X) \
  /* Loading. */ \
  X(cuInit, , 2000, NONE, EARLY, 1, unsigned) \
  X(cuDriverGetVersion, , 2020, NONE, EARLY | LOCAL, 1, int *) \
  X(cuGetProcAddress, , 11030, NONE, EARLY | LOCAL, 4, const char *, void **, int, cuuint64_t) \
  X(cuGetProcAddress, _v2, 12000, NONE, EARLY | LOCAL, 5, const char *, void **, int, \
    cuuint64_t, CUdriverProcAddressQueryResult *) \
  X(cuGetErrorName, , 6000, NONE, EARLY | LOCAL | SURE, 2, CUresult, const char **) \
  X(cuGetErrorString, , 6000, NONE, EARLY | LOCAL | SURE, 2, CUresult, const char **) \
  /* Devices. */ \
  X(cuDeviceGet, , 2000, NONE, LOCAL, 2, CUdevice *, int) \
  X(cuDeviceGetCount, , 2000, NONE, LOCAL, 1, int *) \
  X(cuDeviceGetName, , 2000, NONE, LOCAL, 3, char *, int, CUdevice) \
  X(cuDeviceGetUuid, , 9020, NONE, LOCAL, 2, CUuuid *, CUdevice) \
  X(cuDeviceGetUuid, _v2, 11040, NONE, LOCAL, 2, CUuuid *, CUdevice) \
  X(cuDeviceGetPCIBusId, , 4010, NONE, LOCAL, 3, char *, int, CUdevice) \
  X(cuDeviceTotalMem, _v2, 3020, NONE, LOCAL, 2, size_t *, CUdevice) \
  X(cuDeviceGetAttribute, , 2000, NONE, LOCAL, 3, int *, CUdevice_attribute, CUdevice) \
  X(cuDeviceCanAccessPeer, , 4000, NONE, LOCAL, 3, int *, CUdevice, CUdevice) \
  /* Contexts. */ \
  X(cuDevicePrimaryCtxRetain, , 7000, NONE, 0, 2, CUcontext *, CUdevice) \
  X(cuDevicePrimaryCtxRelease, _v2, 11000, NONE, 0, 1, CUdevice) \
  X(cuDevicePrimaryCtxReset, _v2, 11000, NONE, 0, 1, CUdevice) \
  X(cuDevicePrimaryCtxGetState, , 7000, NONE, LOCAL, 3, CUdevice, unsigned *, int *) \
  X(cuCtxCreate, _v2, 3020, NONE, 0, 3, CUcontext *, unsigned, CUdevice) \
  X(cuCtxCreate, _v3, 11040, NONE, 0, 5, CUcontext *, CUexecAffinityParam *, int, unsigned, \
    CUdevice) \
  X(cuCtxCreate, _v4, 12050, NONE, 0, 4, CUcontext *, CUctxCreateParams *, unsigned, CUdevice) \
  X(cuCtxDestroy, _v2, 4000, NONE, 0, 1, CUcontext) \
  X(cuCtxPushCurrent, _v2, 4000, NONE, LOCAL, 1, CUcontext) \
  X(cuCtxPopCurrent, _v2, 4000, NONE, LOCAL, 1, CUcontext *) \
  X(cuCtxSetCurrent, , 4000, NONE, LOCAL, 1, CUcontext) \
  X(cuCtxGetCurrent, , 4000, NONE, LOCAL, 1, CUcontext *) \
  X(cuCtxGetDevice, , 2000, NONE, LOCAL, 1, CUdevice *) \
  X(cuCtxGetDevice, _v2, 13000, NONE, LOCAL, 2, CUdevice *, CUcontext) \
  X(cuCtxSynchronize, , 2000, NONE, UNSAFE, 0, void) \
  X(cuCtxSynchronize, _v2, 13000, NONE, UNSAFE, 1, CUcontext) \
  X(cuCtxGetStreamPriorityRange, , 5050, NONE, BOUND | LOCAL, 2, int *, int *) \
  X(cuCtxEnablePeerAccess, , 4000, NONE, BOUND, 2, CUcontext, unsigned) \
  X(cuCtxDisablePeerAccess, , 4000, NONE, BOUND, 1, CUcontext) \
  /* Plain and pinned memory. */ \
  X(cuMemGetInfo, _v2, 3020, NONE, BOUND, 2, size_t *, size_t *) \
  X(cuMemAlloc, _v2, 3020, NONE, MEMORY, 2, CUdeviceptr *, size_t) \
  X(cuMemAllocPitch, _v2, 3020, NONE, MEMORY, 5, CUdeviceptr *, size_t *, size_t, size_t, \
    unsigned) \
  X(cuMemFree, _v2, 3020, NONE, MEMORY, 1, CUdeviceptr) \
  X(cuMemAllocHost, _v2, 3020, NONE, BOUND | UNSAFE, 2, void **, size_t) \
  X(cuMemHostAlloc, , 2020, NONE, BOUND | UNSAFE, 3, void **, size_t, unsigned) \
  X(cuMemFreeHost, , 2000, NONE, BOUND | UNSAFE, 1, void *) \
  X(cuMemHostRegister, _v2, 6050, NONE, BOUND | UNSAFE, 3, void *, size_t, unsigned) \
  X(cuMemHostUnregister, , 4000, NONE, BOUND | UNSAFE, 1, void *) \
  X(cuMemHostGetDevicePointer, _v2, 3020, NONE, BOUND, 3, CUdeviceptr *, void *, unsigned) \
  /* Virtual memory. */ \
  X(cuMemGetAllocationGranularity, , 10020, NONE, LOCAL, 3, size_t *, \
    const CUmemAllocationProp *, CUmemAllocationGranularity_flags) \
  X(cuMemAddressReserve, , 10020, NONE, MEMORY, 5, CUdeviceptr *, size_t, size_t, CUdeviceptr, \
    unsigned long long) \
  X(cuMemAddressFree, , 10020, NONE, MEMORY, 2, CUdeviceptr, size_t) \
  X(cuMemCreate, , 10020, NONE, MEMORY, 4, CUmemGenericAllocationHandle *, size_t, \
    const CUmemAllocationProp *, unsigned long long) \
  X(cuMemRelease, , 10020, NONE, MEMORY, 1, CUmemGenericAllocationHandle) \
  X(cuMemMap, , 10020, NONE, MEMORY, 5, CUdeviceptr, size_t, size_t, \
    CUmemGenericAllocationHandle, unsigned long long) \
  X(cuMemUnmap, , 10020, NONE, MEMORY, 2, CUdeviceptr, size_t) \
  X(cuMemSetAccess, , 10020, NONE, MEMORY, 4, CUdeviceptr, size_t, const CUmemAccessDesc *, \
    size_t) \
  X(cuMemGetAccess, , 10020, NONE, BOUND, 3, unsigned long long *, const CUmemLocation *, \
    CUdeviceptr) \
  X(cuMemRetainAllocationHandle, , 11000, NONE, BOUND, 2, CUmemGenericAllocationHandle *, \
    void *) \
  X(cuMemGetAllocationPropertiesFromHandle, , 10020, NONE, 0, 2, CUmemAllocationProp *, \
    CUmemGenericAllocationHandle) \
  /* Sharing between processes. */ \
  X(cuMemExportToShareableHandle, , 10020, NONE, BOUND, 4, void *, CUmemGenericAllocationHandle, \
    CUmemAllocationHandleType, unsigned long long) \
  X(cuMemImportFromShareableHandle, , 10020, NONE, BOUND | UNSAFE, 3, \
    CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType) \
  X(cuMemGetHandleForAddressRange, , 11070, NONE, BOUND, 5, void *, CUdeviceptr, size_t, \
    CUmemRangeHandleType, unsigned long long) \
  X(cuIpcGetMemHandle, , 4010, NONE, BOUND, 2, CUipcMemHandle *, CUdeviceptr) \
  X(cuIpcOpenMemHandle, _v2, 11000, NONE, BOUND | UNSAFE, 3, CUdeviceptr *, CUipcMemHandle, \
    unsigned) \
  X(cuIpcCloseMemHandle, , 4010, NONE, BOUND | UNSAFE, 1, CUdeviceptr) \
  X(cuIpcGetEventHandle, , 4010, NONE, 0, 2, CUipcEventHandle *, CUevent) \
  X(cuIpcOpenEventHandle, , 4010, NONE, BOUND, 2, CUevent *, CUipcEventHandle) \
  /* Pointer queries. */ \
  X(cuMemGetAddressRange, _v2, 3020, NONE, BOUND, 3, CUdeviceptr *, size_t *, CUdeviceptr) \
  X(cuPointerGetAttribute, , 4000, NONE, 0, 3, void *, CUpointer_attribute, CUdeviceptr) \
  X(cuPointerGetAttributes, , 7000, NONE, 0, 4, unsigned, CUpointer_attribute *, void **, \
    CUdeviceptr) \
  /* Events. */ \
  X(cuEventCreate, , 2000, NONE, BOUND, 2, CUevent *, unsigned) \
  X(cuEventDestroy, _v2, 4000, NONE, 0, 1, CUevent) \
  X(cuEventQuery, , 2000, NONE, WARM | UNSAFE, 1, CUevent) \
  X(cuEventSynchronize, , 2000, NONE, WARM | UNSAFE, 1, CUevent) \
  X(cuEventElapsedTime, , 2000, NONE, 0, 3, float *, CUevent, CUevent) \
  X(cuEventElapsedTime, _v2, 12080, NONE, 0, 3, float *, CUevent, CUevent) \
  X(cuEventRecord, , 2000, PTSZ, WARM, 2, CUevent, CUstream) \
  X(cuEventRecordWithFlags, , 11010, PTSZ, WARM, 3, CUevent, CUstream, unsigned) \
  X(cuStreamWaitEvent, , 3020, PTSZ, WARM, 3, CUstream, CUevent, unsigned) \
  /* Streams. */ \
  X(cuStreamCreate, , 2000, NONE, BOUND, 2, CUstream *, unsigned) \
  X(cuStreamCreateWithPriority, , 5050, NONE, BOUND, 3, CUstream *, unsigned, int) \
  X(cuStreamDestroy, _v2, 4000, NONE, 0, 1, CUstream) \
  X(cuStreamQuery, , 2000, PTSZ, WARM | UNSAFE, 1, CUstream) \
  X(cuStreamSynchronize, , 2000, PTSZ, WARM | UNSAFE, 1, CUstream) \
  X(cuStreamGetId, , 12000, PTSZ, WARM, 2, CUstream, unsigned long long *) \
  X(cuStreamGetDevice, , 12080, PTSZ, WARM, 2, CUstream, CUdevice *) \
  X(cuStreamGetCtx, , 9020, PTSZ, WARM, 2, CUstream, CUcontext *) \
  X(cuStreamGetCtx, _v2, 12050, PTSZ, WARM, 3, CUstream, CUcontext *, CUgreenCtx *) \
  X(cuStreamGetFlags, , 5050, PTSZ, WARM, 2, CUstream, unsigned *) \
  X(cuStreamGetPriority, , 5050, PTSZ, WARM, 2, CUstream, int *) \
  X(cuLaunchHostFunc, , 10000, PTSZ, 0, 3, CUstream, CUhostFn, void *) \
  X(cuLaunchKernel, , 4000, PTSZ, 0, 11, CUfunction, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, unsigned, CUstream, void **, void **) \
  /* Capture and graphs. */ \
  X(cuThreadExchangeStreamCaptureMode, , 10010, NONE, LOCAL, 1, CUstreamCaptureMode *) \
  X(cuStreamBeginCapture, _v2, 10010, PTSZ, 0, 2, CUstream, CUstreamCaptureMode) \
  X(cuStreamEndCapture, , 10000, PTSZ, 0, 2, CUstream, CUgraph *) \
  X(cuStreamIsCapturing, , 10000, PTSZ, WARM, 2, CUstream, CUstreamCaptureStatus *) \
  X(cuStreamGetCaptureInfo, , 10010, PTSZ, WARM, 3, CUstream, CUstreamCaptureStatus *, \
    cuuint64_t *) \
  X(cuStreamGetCaptureInfo, _v2, 11030, PTSZ, WARM, 6, CUstream, CUstreamCaptureStatus *, \
    cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *) \
  X(cuStreamGetCaptureInfo, _v3, 12030, PTSZ, WARM, 7, CUstream, CUstreamCaptureStatus *, \
    cuuint64_t *, CUgraph *, const CUgraphNode **, const CUgraphEdgeData **, size_t *) \
  X(cuGraphCreate, , 10000, NONE, 0, 2, CUgraph *, unsigned) \
  X(cuGraphClone, , 10000, NONE, 0, 2, CUgraph *, CUgraph) \
  X(cuGraphDestroy, , 10000, NONE, 0, 1, CUgraph) \
  X(cuGraphGetNodes, , 10000, NONE, 0, 3, CUgraph, CUgraphNode *, size_t *) \
  X(cuGraphInstantiateWithFlags, , 11040, NONE, BOUND, 3, CUgraphExec *, CUgraph, \
    unsigned long long) \
  X(cuGraphExecDestroy, , 10000, NONE, 0, 1, CUgraphExec) \
  X(cuGraphLaunch, , 10000, PTSZ, 0, 2, CUgraphExec, CUstream) \
  X(cuUserObjectCreate, , 11030, NONE, 0, 5, CUuserObject *, void *, CUhostFn, unsigned, \
    unsigned) \
  X(cuUserObjectRetain, , 11030, NONE, 0, 2, CUuserObject, unsigned) \
  X(cuUserObjectRelease, , 11030, NONE, 0, 2, CUuserObject, unsigned) \
  X(cuGraphRetainUserObject, , 11030, NONE, 0, 4, CUgraph, CUuserObject, unsigned, unsigned) \
  X(cuGraphReleaseUserObject, , 11030, NONE, 0, 3, CUgraph, CUuserObject, unsigned) \
  /* Copies and fills. */ \
  X(cuMemcpy, , 4000, PTDS, 0, 3, CUdeviceptr, CUdeviceptr, size_t) \
  X(cuMemcpyHtoD, _v2, 3020, PTDS, 0, 3, CUdeviceptr, const void *, size_t) \
  X(cuMemcpyDtoH, _v2, 3020, PTDS, 0, 3, void *, CUdeviceptr, size_t) \
  X(cuMemcpyDtoD, _v2, 3020, PTDS, 0, 3, CUdeviceptr, CUdeviceptr, size_t) \
  X(cuMemcpyPeer, , 4000, PTDS, 0, 5, CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t) \
  X(cuMemcpy2D, _v2, 3020, PTDS, 0, 1, const CUDA_MEMCPY2D *) \
  X(cuMemcpy2DUnaligned, _v2, 3020, PTDS, 0, 1, const CUDA_MEMCPY2D *) \
  X(cuMemcpy3D, _v2, 3020, PTDS, 0, 1, const CUDA_MEMCPY3D *) \
  X(cuMemcpy3DPeer, , 4000, PTDS, 0, 1, const CUDA_MEMCPY3D_PEER *) \
  X(cuMemsetD8, _v2, 3020, PTDS, 0, 3, CUdeviceptr, unsigned char, size_t) \
  X(cuMemsetD16, _v2, 3020, PTDS, 0, 3, CUdeviceptr, unsigned short, size_t) \
  X(cuMemsetD32, _v2, 3020, PTDS, 0, 3, CUdeviceptr, unsigned, size_t) \
  X(cuMemsetD2D8, _v2, 3020, PTDS, 0, 5, CUdeviceptr, size_t, unsigned char, size_t, size_t) \
  X(cuMemcpyAsync, , 4000, PTSZ, 0, 4, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
  X(cuMemcpyHtoDAsync, _v2, 3020, PTSZ, 0, 4, CUdeviceptr, const void *, size_t, CUstream) \
  X(cuMemcpyDtoHAsync, _v2, 3020, PTSZ, 0, 4, void *, CUdeviceptr, size_t, CUstream) \
  X(cuMemcpyDtoDAsync, _v2, 3020, PTSZ, 0, 4, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
  X(cuMemcpyPeerAsync, , 4000, PTSZ, 0, 6, CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, \
    size_t, CUstream) \
  X(cuMemcpy2DAsync, _v2, 3020, PTSZ, 0, 2, const CUDA_MEMCPY2D *, CUstream) \
  X(cuMemcpy3DAsync, _v2, 3020, PTSZ, 0, 2, const CUDA_MEMCPY3D *, CUstream) \
  X(cuMemcpy3DPeerAsync, , 4000, PTSZ, 0, 2, const CUDA_MEMCPY3D_PEER *, CUstream) \
  X(cuMemsetD8Async, , 3020, PTSZ, 0, 4, CUdeviceptr, unsigned char, size_t, CUstream) \
  X(cuMemsetD16Async, , 3020, PTSZ, 0, 4, CUdeviceptr, unsigned short, size_t, CUstream) \
  X(cuMemsetD32Async, , 3020, PTSZ, 0, 4, CUdeviceptr, unsigned, size_t, CUstream) \
  X(cuStreamWriteValue32, , 8000, PTSZ, 0, 4, CUstream, CUdeviceptr, cuuint32_t, unsigned) \
  X(cuStreamWriteValue32, _v2, 11070, PTSZ, 0, 4, CUstream, CUdeviceptr, cuuint32_t, unsigned) \
  X(cuMemsetD2D8Async, , 3020, PTSZ, 0, 6, CUdeviceptr, size_t, unsigned char, size_t, size_t, \
    CUstream)

/* X(name, first version): forms from before CUDA 3.2, which dlsym finds under the bare name. */
#define OBSOLETE_ENTRIES(X) \
  X(cuDeviceTotalMem, 2000) X(cuMemGetInfo, 2000) X(cuMemAlloc, 2000) X(cuMemAllocPitch, 2000) \
  X(cuMemFree, 2000) X(cuMemAllocHost, 2000) X(cuMemGetAddressRange, 2000) X(cuMemcpyHtoD, 2000) \
  X(cuMemcpyDtoH, 2000) X(cuMemcpyDtoD, 2000) X(cuMemcpy2D, 2000) X(cuMemcpy3D, 2000) \
  X(cuMemsetD8, 2000) X(cuCtxCreate, 2000) X(cuCtxPushCurrent, 2000) X(cuCtxPopCurrent, 2000) \
  X(cuStreamDestroy, 2000) X(cuEventDestroy, 2000)
// clang-format on

/* gate_NAME is what callers get, and on_NAME does the work once the gate has let the call in. */
#define DECLARE(name, suffix, version, variant, flags, count, ...) \
  CUresult gate_##name##suffix(__VA_ARGS__);                       \
  CUresult gate_per_thread_##name##suffix(__VA_ARGS__);            \
  CUresult on_##name##suffix(__VA_ARGS__);
ENTRIES(DECLARE)
#undef DECLARE
CUresult gate_obsolete(void);

#define NUMBER(name, suffix, ...) ENTRY_##name##suffix,
enum entry_point { ENTRIES(NUMBER) ENTRY_COUNT };
#undef NUMBER

/* Forgets the hook and planned failures. */
void drv_gate_reset(void);
/* Adds the figures that follow from the call counts. */
struct sim_counters;
void drv_gate_count(struct sim_counters *counters);

#endif
