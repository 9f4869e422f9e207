/* libcudart: errors, versions, and the choice of device. */
#include <pthread.h>
#include <string.h>

#include "sim/cuda/layers/cudart.h"
#include "sim/sim.h"

enum { RUNTIME_VERSION = RUNTIME_MAJOR == 12 ? 12090 : 13000 };

static _Thread_local CUresult last_error;
static _Atomic bool loaded;

CUresult cudart_result(CUresult code) {
  if (code && code != CUDA_ERROR_NOT_READY) last_error = code;
  return code;
}

CUresult cudart_load(void) {
  if (sim_exiting()) return CUDA_ERROR_DEINITIALIZED; /* cudaErrorCudartUnloading */
  if (loaded) return CUDA_SUCCESS;
  TRY(cuInit(0));
  loaded = true;
  return CUDA_SUCCESS;
}

CUresult cudart_context(int device, CUcontext *out) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static _Atomic(CUcontext) retained[SIM_MAX_DEVICES];
  if (device < 0 || device >= SIM_MAX_DEVICES) return CUDA_ERROR_INVALID_DEVICE;
  *out = retained[device];
  if (*out) return CUDA_SUCCESS;
  pthread_mutex_lock(&lock);
  *out = retained[device];
  const CUresult code = *out ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(out, device);
  if (!code) retained[device] = *out;
  pthread_mutex_unlock(&lock);
  return code;
}

static CUresult set_device(int device) {
  CUcontext context;
  TRY(cudart_context(device, &context));
  return cuCtxSetCurrent(context);
}

CUresult cudart_bind(void) {
  TRY(cudart_load());
  return sim_context_depth() ? CUDA_SUCCESS : set_device(0);
}

static CUresult get_device(int *out) {
  *out = 0;
  return sim_context_depth() ? cuCtxGetDevice(out) : CUDA_SUCCESS;
}

static CUresult set_peer_access(int peer, unsigned flags, bool enabled) {
  CUcontext context;
  TRY(cudart_context(peer, &context));
  return enabled ? cuCtxEnablePeerAccess(context, flags) : cuCtxDisablePeerAccess(context);
}

/* cudaDeviceProp differs between the majors, so its members are placed by offset. */
#define AT(in_12, in_13) (RUNTIME_MAJOR == 12 ? (in_12) : (in_13))
#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name

enum { PROPERTIES_SIZE = AT(1032, 1008), NAME_SIZE = 256, UUID_AT = 256, CAPACITY_AT = 288 };

/* The few that are size_t get their low half. */
static const struct {
  CUdevice_attribute attribute;
  size_t offset;
} members[] = {
    {ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK), 296},
    {ATTRIBUTE(MAX_REGISTERS_PER_BLOCK), 304},
    {ATTRIBUTE(WARP_SIZE), 308},
    {ATTRIBUTE(MAX_PITCH), 312},
    {ATTRIBUTE(MAX_THREADS_PER_BLOCK), 320},
    {ATTRIBUTE(MAX_BLOCK_DIM_X), 324},
    {ATTRIBUTE(MAX_BLOCK_DIM_Y), 328},
    {ATTRIBUTE(MAX_BLOCK_DIM_Z), 332},
    {ATTRIBUTE(MAX_GRID_DIM_X), 336},
    {ATTRIBUTE(MAX_GRID_DIM_Y), 340},
    {ATTRIBUTE(MAX_GRID_DIM_Z), 344},
    {ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR), 360},
    {ATTRIBUTE(COMPUTE_CAPABILITY_MINOR), 364},
    {ATTRIBUTE(TEXTURE_ALIGNMENT), 368},
    {ATTRIBUTE(MULTIPROCESSOR_COUNT), AT(388, 384)},
    {ATTRIBUTE(CAN_MAP_HOST_MEMORY), AT(400, 392)},
    {ATTRIBUTE(PCI_BUS_ID), AT(584, 568)},
    {ATTRIBUTE(UNIFIED_ADDRESSING), AT(604, 588)},
    {ATTRIBUTE(L2_CACHE_SIZE), AT(616, 596)},
    {ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR), AT(624, 604)},
    {ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR), AT(640, 624)},
    {ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR), AT(648, 632)},
    {ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), AT(696, 672)},
    {ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR), AT(712, 688)},
};

static CUresult get_properties(char *out, int device) {
  memset(out, 0, PROPERTIES_SIZE);
  TRY(cuDeviceGetName(out, NAME_SIZE, device));
  TRY(cuDeviceGetUuid((void *)(out + UUID_AT), device));
  for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
    TRY(cuDeviceGetAttribute((void *)(out + members[i].offset), members[i].attribute, device));
  }
  return cuDeviceTotalMem((void *)(out + CAPACITY_AT), device);
}

const char *cudaGetErrorName(CUresult code);
const char *cudaGetErrorName(CUresult code) {
  const char *name;
  return cuGetErrorName(code, &name) ? "unrecognized error code" : name;
}

const char *cudaGetErrorString(CUresult code);
const char *cudaGetErrorString(CUresult code) {
  const char *text;
  return cuGetErrorString(code, &text) ? "unrecognized error code" : text;
}

static CUresult take_last_error(void) {
  const CUresult code = last_error;
  last_error = CUDA_SUCCESS;
  return code;
}

// clang-format off
RETURNS(cudaGetLastError, take_last_error())
RETURNS(cudaPeekAtLastError, last_error)
GIVES(cudaRuntimeGetVersion, int, RUNTIME_VERSION)
GIVES(cudaDriverGetVersion, int, sim_configuration().driver_version)
UNBOUND(cudaGetDriverEntryPointByVersion,
        (const char *name, void **out, int version, cuuint64_t flags, void *status),
        cuGetProcAddress(name, out, version, flags, status))
UNBOUND(cudaGetDriverEntryPoint, (const char *name, void **out, cuuint64_t flags, void *status),
        cuGetProcAddress(name, out, RUNTIME_VERSION, flags, status))

UNBOUND(cudaGetDeviceCount, (int *out), cuDeviceGetCount(out))
UNBOUND(cudaGetDevice, (int *out), get_device(out))
UNBOUND(cudaSetDevice, (int device), set_device(device))
UNBOUND(cudaGetDeviceProperties, (void *out, int device), get_properties(out, device))
UNBOUND(cudaGetDeviceProperties_v2, (void *out, int device), get_properties(out, device))
UNBOUND(cudaDeviceGetAttribute, (int *out, CUdevice_attribute attribute, int device),
        cuDeviceGetAttribute(out, attribute, device))
UNBOUND(cudaDeviceGetPCIBusId, (char *out, int room, int device),
        cuDeviceGetPCIBusId(out, room, device))
UNBOUND(cudaDeviceCanAccessPeer, (int *out, int device, int peer),
        cuDeviceCanAccessPeer(out, device, peer))
BOUND(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), set_peer_access(peer, flags, true))
BOUND(cudaDeviceDisablePeerAccess, (int peer), set_peer_access(peer, 0, false))
FORWARD(cudaDeviceSynchronize, cuCtxSynchronize, 0, void)
FORWARD(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange, 2, int *, int *)

RETURNS(cudaDeviceSetCacheConfig, CUDA_SUCCESS)
RETURNS(cudaProfilerStart, CUDA_SUCCESS)
RETURNS(cudaProfilerStop, CUDA_SUCCESS)
UNSUPPORTED(cudaDeviceGetByPCIBusId)
UNSUPPORTED(cudaDeviceGetLimit)
UNSUPPORTED(cudaDeviceSetLimit)
// clang-format on
