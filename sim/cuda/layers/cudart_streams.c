/* libcudart: streams, events, graphs, and kernels, which take their turn and do nothing. */
#include <stdlib.h>

#include "sim/cuda/layers/cudart.h"

struct callback {
  CUstreamCallback function;
  CUstream stream;
  void *argument;
};

static void call_back(void *memory) {
  const struct callback callback = *(struct callback *)memory;
  free(memory);
  callback.function(callback.stream, CUDA_SUCCESS, callback.argument);
}

static CUresult add_callback(CUstream stream, CUstreamCallback function, void *argument) {
  struct callback *callback = malloc(sizeof *callback);
  if (!callback) return CUDA_ERROR_OUT_OF_MEMORY;
  *callback = (struct callback){function, stream, argument};
  const CUresult code = cuLaunchHostFunc(stream, call_back, callback);
  if (code) free(callback);
  return code;
}

/* Kernels. */

struct dim3 {
  unsigned x, y, z;
};

/* cudaLaunchConfig_t begins like this. */
struct launch {
  struct dim3 grid, block;
  size_t shared_bytes;
  CUstream stream;
};

static _Thread_local struct launch pushed;
static void *module;

static CUresult launch(CUfunction function, const struct launch *how) {
  return cuLaunchKernel(function, how->grid.x, how->grid.y, how->grid.z, how->block.x, how->block.y,
                        how->block.z, (unsigned)how->shared_bytes, how->stream, NULL, NULL);
}

static CUresult launch_with(CUfunction function, struct dim3 grid, struct dim3 block,
                            void **arguments, size_t shared_bytes, CUstream stream) {
  (void)arguments;
  return launch(function, &(struct launch){grid, block, shared_bytes, stream});
}

ENTRY_POINT(push_launch, "__cudaPushCallConfiguration",
            (struct dim3 grid, struct dim3 block, size_t shared_bytes, CUstream stream)) {
  pushed = (struct launch){grid, block, shared_bytes, stream};
  return CUDA_SUCCESS;
}

ENTRY_POINT(pop_launch, "__cudaPopCallConfiguration",
            (struct dim3 * grid, struct dim3 *block, size_t *shared_bytes, CUstream *stream)) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return CUDA_SUCCESS;
}

void **__cudaRegisterFatBinary(void);
void **__cudaRegisterFatBinary(void) { return &module; }

/* cudaFuncAttributes begins like this. */
struct kernel_facts {
  size_t shared_bytes, constant_bytes, local_bytes;
  int most_threads, registers, ptx_version, binary_version;
};

#define KERNEL_PARAMETERS CUfunction, struct dim3, struct dim3, void **, size_t, CUstream

// clang-format off
BOUND(cudaStreamCreate, (CUstream *out), cuStreamCreate(out, CU_STREAM_DEFAULT))
FORWARD(cudaStreamCreateWithFlags, cuStreamCreate, 2, CUstream *, unsigned)
FORWARD(cudaStreamCreateWithPriority, cuStreamCreateWithPriority, 3, CUstream *, unsigned, int)
FORWARD(cudaStreamDestroy, cuStreamDestroy, 1, CUstream)
FORWARD(cudaStreamGetFlags, cuStreamGetFlags, 2, CUstream, unsigned *)
FORWARD(cudaStreamGetId, cuStreamGetId, 2, CUstream, unsigned long long *)
FORWARD(cudaStreamGetPriority, cuStreamGetPriority, 2, CUstream, int *)
FORWARD(cudaStreamQuery, cuStreamQuery, 1, CUstream)
FORWARD(cudaStreamSynchronize, cuStreamSynchronize, 1, CUstream)
FORWARD(cudaStreamWaitEvent, cuStreamWaitEvent, 3, CUstream, CUevent, unsigned)
FORWARD(cudaStreamAddCallback, add_callback, 3, CUstream, CUstreamCallback, void *)
FORWARD(cudaLaunchHostFunc, cuLaunchHostFunc, 3, CUstream, CUhostFn, void *)

BOUND(cudaEventCreate, (CUevent *out), cuEventCreate(out, CU_EVENT_DEFAULT))
FORWARD(cudaEventCreateWithFlags, cuEventCreate, 2, CUevent *, unsigned)
FORWARD(cudaEventDestroy, cuEventDestroy, 1, CUevent)
FORWARD(cudaEventElapsedTime, cuEventElapsedTime, 3, float *, CUevent, CUevent)
FORWARD(cudaEventQuery, cuEventQuery, 1, CUevent)
FORWARD(cudaEventRecord, cuEventRecord, 2, CUevent, CUstream)
FORWARD(cudaEventRecordWithFlags, cuEventRecordWithFlags, 3, CUevent, CUstream, unsigned)
FORWARD(cudaEventSynchronize, cuEventSynchronize, 1, CUevent)
FORWARD(cudaIpcGetEventHandle, cuIpcGetEventHandle, 2, CUipcEventHandle *, CUevent)
FORWARD(cudaIpcOpenEventHandle, cuIpcOpenEventHandle, 2, CUevent *, CUipcEventHandle)

UNBOUND(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode),
        cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaStreamBeginCapture, cuStreamBeginCapture, 2, CUstream, CUstreamCaptureMode)
FORWARD(cudaStreamEndCapture, cuStreamEndCapture, 2, CUstream, CUgraph *)
FORWARD(cudaStreamIsCapturing, cuStreamIsCapturing, 2, CUstream, CUstreamCaptureStatus *)
#if RUNTIME_MAJOR == 12
BOUND(cudaStreamGetCaptureInfo_v2,
      (PARAMETERS_6(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                    const CUgraphNode **, size_t *)),
      cuStreamGetCaptureInfo(ARGUMENTS_5, NULL, f))
#else
FORWARD(cudaStreamGetCaptureInfo, cuStreamGetCaptureInfo, 7, CUstream, CUstreamCaptureStatus *,
        cuuint64_t *, CUgraph *, const CUgraphNode **, const CUgraphEdgeData **, size_t *)
#endif
FORWARD(cudaGraphDestroy, cuGraphDestroy, 1, CUgraph)
FORWARD(cudaGraphExecDestroy, cuGraphExecDestroy, 1, CUgraphExec)
FORWARD(cudaGraphGetNodes, cuGraphGetNodes, 3, CUgraph, CUgraphNode *, size_t *)
FORWARD(cudaGraphInstantiate, cuGraphInstantiate, 3, CUgraphExec *, CUgraph, cuuint64_t)
FORWARD(cudaGraphInstantiateWithFlags, cuGraphInstantiate, 3, CUgraphExec *, CUgraph, cuuint64_t)
FORWARD(cudaGraphLaunch, cuGraphLaunch, 2, CUgraphExec, CUstream)
FORWARD(cudaGraphRetainUserObject, cuGraphRetainUserObject, 4, CUgraph, CUuserObject, unsigned,
        unsigned)
FORWARD(cudaUserObjectCreate, cuUserObjectCreate, 5, CUuserObject *, void *, CUhostFn, unsigned,
        unsigned)
FORWARD(cudaUserObjectRelease, cuUserObjectRelease, 2, CUuserObject, unsigned)
RETURNS(cudaGraphUpload, CUDA_SUCCESS)

FORWARD(cudaLaunchKernel, launch_with, 6, KERNEL_PARAMETERS)
FORWARD(cudaLaunchCooperativeKernel, launch_with, 6, KERNEL_PARAMETERS)
FORWARD(__cudaLaunchKernel, launch_with, 6, KERNEL_PARAMETERS)
BOUND(cudaLaunchKernelExC, (const struct launch *how, CUfunction function), launch(function, how))
GIVES(__cudaGetKernel, void *, (void *)&module)
GIVES(cudaFuncGetAttributes, struct kernel_facts,
      ((struct kernel_facts){.most_threads = 1024, .ptx_version = 90, .binary_version = 90}))
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
RETURNS(cudaFuncSetAttribute, CUDA_SUCCESS)
RETURNS(cudaKernelSetAttributeForDevice, CUDA_SUCCESS)
RETURNS(__cudaRegisterFatBinaryEnd, CUDA_SUCCESS)
RETURNS(__cudaRegisterFunction, CUDA_SUCCESS)
RETURNS(__cudaRegisterVar, CUDA_SUCCESS)
RETURNS(__cudaUnregisterFatBinary, CUDA_SUCCESS)

/* Graphs built by hand, and libraries of kernels. */
UNSUPPORTED(cudaGraphAddNode) UNSUPPORTED(cudaGraphConditionalHandleCreate)
UNSUPPORTED(cudaGraphDebugDotPrint) UNSUPPORTED(cudaGraphNodeGetDependencies)
UNSUPPORTED(cudaLibraryGetGlobal) UNSUPPORTED(cudaLibraryGetKernel)
UNSUPPORTED(cudaLibraryGetKernelCount) UNSUPPORTED(cudaLibraryGetManaged)
UNSUPPORTED(cudaLibraryGetUnifiedFunction) UNSUPPORTED(cudaLibraryLoadData)
UNSUPPORTED(cudaLibraryLoadFromFile) UNSUPPORTED(cudaLibraryUnload)
UNSUPPORTED(cudaStreamBeginCaptureToGraph) UNSUPPORTED(cudaStreamUpdateCaptureDependencies)
    // clang-format on
