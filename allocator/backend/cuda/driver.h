/* The CUDA driver's functions, found at run time, and what its errors mean to weir. */
#ifndef WEIR_ALLOCATOR_BACKEND_CUDA_DRIVER_H
#define WEIR_ALLOCATOR_BACKEND_CUDA_DRIVER_H

#include <cudaTypedefs.h>

#include "weir/backend.h"

/* X(name without "cu", version, need). The version fixes the signature, whatever the toolkit and
 * the driver. None may pass 12000, the oldest driver that weir runs on. */
#define CUDA_FUNCTIONS(X)                             \
  X(GetErrorName, 6000, REQUIRED)                     \
  X(Init, 2000, REQUIRED)                             \
  X(DeviceCanAccessPeer, 4000, REQUIRED)              \
  X(DeviceGet, 2000, REQUIRED)                        \
  X(DeviceGetAttribute, 2000, REQUIRED)               \
  X(DeviceGetCount, 2000, REQUIRED)                   \
  X(DeviceGetName, 2000, REQUIRED)                    \
  X(DeviceTotalMem, 3020, REQUIRED)                   \
  X(DevicePrimaryCtxGetState, 7000, REQUIRED)         \
  X(DevicePrimaryCtxRelease, 11000, REQUIRED)         \
  X(DevicePrimaryCtxRetain, 7000, REQUIRED)           \
  X(CtxEnablePeerAccess, 4000, REQUIRED)              \
  X(CtxGetCurrent, 4000, REQUIRED)                    \
  X(CtxGetDevice, 2000, REQUIRED)                     \
  X(CtxPopCurrent, 4000, REQUIRED)                    \
  X(CtxPushCurrent, 4000, REQUIRED)                   \
  X(CtxSynchronize, 2000, REQUIRED)                   \
  X(ThreadExchangeStreamCaptureMode, 10010, REQUIRED) \
  X(MemAlloc, 3020, REQUIRED)                         \
  X(MemFree, 3020, REQUIRED)                          \
  X(MemFreeHost, 2000, REQUIRED)                      \
  X(MemGetInfo, 3020, REQUIRED)                       \
  X(MemHostAlloc, 2020, REQUIRED)                     \
  X(PointerGetAttributes, 7000, REQUIRED)             \
  X(MemAddressFree, 10020, REQUIRED)                  \
  X(MemAddressReserve, 10020, REQUIRED)               \
  X(MemCreate, 10020, REQUIRED)                       \
  X(MemGetAllocationGranularity, 10020, REQUIRED)     \
  X(MemMap, 10020, REQUIRED)                          \
  X(MemRelease, 10020, REQUIRED)                      \
  X(MemSetAccess, 10020, REQUIRED)                    \
  X(MemUnmap, 10020, REQUIRED)                        \
  X(Memcpy3DAsync, 3020, REQUIRED)                    \
  X(Memcpy3DPeerAsync, 4000, REQUIRED)                \
  X(MemcpyAsync, 4000, REQUIRED)                      \
  X(MemcpyPeerAsync, 4000, REQUIRED)                  \
  X(MemsetD8Async, 3020, REQUIRED)                    \
  X(StreamCreate, 2000, REQUIRED)                     \
  X(StreamDestroy, 4000, REQUIRED)                    \
  X(StreamGetCaptureInfo, 11030, REQUIRED)            \
  X(StreamGetCtx, 9020, REQUIRED)                     \
  X(StreamGetId, 12000, REQUIRED)                     \
  X(StreamQuery, 2000, REQUIRED)                      \
  X(StreamSynchronize, 2000, REQUIRED)                \
  X(StreamWaitEvent, 3020, REQUIRED)                  \
  X(EventCreate, 2000, REQUIRED)                      \
  X(EventDestroy, 4000, REQUIRED)                     \
  X(EventQuery, 2000, REQUIRED)                       \
  X(EventRecord, 2000, REQUIRED)                      \
  X(EventSynchronize, 2000, REQUIRED)                 \
  X(GraphRetainUserObject, 11030, OPTIONAL)           \
  X(UserObjectCreate, 11030, OPTIONAL)                \
  X(UserObjectRelease, 11030, OPTIONAL)               \
  X(MemExportToShareableHandle, 10020, OPTIONAL)      \
  X(MemImportFromShareableHandle, 10020, OPTIONAL)    \
  X(IpcCloseMemHandle, 4010, OPTIONAL)                \
  X(IpcGetMemHandle, 4010, OPTIONAL)                  \
  X(IpcOpenMemHandle, 11000, OPTIONAL)

#define CUDA_FUNCTION_FIELD(name, version, need) PFN_cu##name##_v##version name;

/* An optional function that the driver lacks is null. */
typedef struct cuda_driver {
  PFN_cuGetProcAddress_v12000 GetProcAddress;
  CUDA_FUNCTIONS(CUDA_FUNCTION_FIELD)
} cuda_driver_t;

/* Where in a struct of functions the address of `name` goes. */
typedef struct cuda_symbol {
  const char *name;
  int version;
  enum { CUDA_SYMBOL_REQUIRED, CUDA_SYMBOL_OPTIONAL } need;
  size_t offset;
} cuda_symbol_t;

#define CUDA_SYMBOL(type, name, version, need) \
  {"cu" #name, version, CUDA_SYMBOL_##need, offsetof(type, name)},

/* Finds every function through `entry`, or libcuda.so.1 if that is null, and initializes the
 * driver. The library stays loaded for good, since it starts threads of its own. */
weir_status cuda_driver_load(cuda_driver_t *driver, void (*entry)(void));

/* Finds further functions of a loaded driver. */
weir_status cuda_driver_resolve(const cuda_driver_t *driver, const cuda_symbol_t *symbols,
                                size_t count, void *functions);

/* Sets the message for a call that failed, and gives its status. */
weir_status cuda_driver_fail(const cuda_driver_t *driver, const char *call, CUresult result)
    __attribute__((cold));

static inline weir_status cuda_check(const cuda_driver_t *driver, const char *call,
                                     CUresult result) {
  return result == CUDA_SUCCESS ? WEIR_OK : cuda_driver_fail(driver, call, result);
}

/* Calls cu<name>, and gives a weir_status. */
#define CUDA_CALL(driver, name, ...) cuda_check(driver, "cu" #name, (driver)->name(__VA_ARGS__))

#endif
