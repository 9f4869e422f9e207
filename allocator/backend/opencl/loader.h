/* The functions of OpenCL's loader, found at run time, and what its errors mean to weir. */
#ifndef WEIR_ALLOCATOR_BACKEND_OPENCL_LOADER_H
#define WEIR_ALLOCATOR_BACKEND_OPENCL_LOADER_H

#define CL_TARGET_OPENCL_VERSION 200
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS /* a 1.2 device has no other way to create a queue */
#include <CL/cl.h>

#include "weir/backend.h"

/* X(name without "cl", required). All are in OpenCL 1.2, but for the optional ones. */
#define OPENCL_FUNCTIONS(X)           \
  X(GetPlatformIDs, true)             \
  X(GetDeviceIDs, true)               \
  X(GetDeviceInfo, true)              \
  X(CreateContext, true)              \
  X(RetainContext, true)              \
  X(ReleaseContext, true)             \
  X(CreateCommandQueue, true)         \
  X(GetCommandQueueInfo, true)        \
  X(RetainCommandQueue, true)         \
  X(ReleaseCommandQueue, true)        \
  X(Flush, true)                      \
  X(Finish, true)                     \
  X(CreateBuffer, true)               \
  X(CreateSubBuffer, true)            \
  X(ReleaseMemObject, true)           \
  X(SVMAlloc, false)                  \
  X(SVMFree, false)                   \
  X(EnqueueMigrateMemObjects, true)   \
  X(EnqueueFillBuffer, true)          \
  X(EnqueueCopyBuffer, true)          \
  X(EnqueueCopyBufferRect, true)      \
  X(EnqueueReadBufferRect, true)      \
  X(EnqueueWriteBufferRect, true)     \
  X(EnqueueMarkerWithWaitList, true)  \
  X(EnqueueBarrierWithWaitList, true) \
  X(CreateUserEvent, true)            \
  X(SetUserEventStatus, true)         \
  X(SetEventCallback, true)           \
  X(GetEventInfo, true)               \
  X(WaitForEvents, true)              \
  X(RetainEvent, true)                \
  X(ReleaseEvent, true)

#define OPENCL_FUNCTION_FIELD(name, required) __typeof__(cl##name) *name;

typedef struct opencl_functions {
  OPENCL_FUNCTIONS(OPENCL_FUNCTION_FIELD)
} opencl_functions_t;

/* Valid once opencl_load has succeeded. An optional function that the loader lacks is null. */
extern opencl_functions_t opencl;

/* Loads libOpenCL.so.1 for good, unless the program has a loader of its own. Fails in the child of
 * a process that had done so. */
weir_status opencl_load(void);

/* A further function of the loaded library, or null. */
void *opencl_symbol(const char *name);

/* Passes success on. Otherwise sets the message for `call`, and gives the error's status. */
weir_status opencl_check(const char *call, cl_int result);

/* Calls cl<name>, and gives a weir_status. */
#define OPENCL_CALL(name, ...) opencl_check("cl" #name, opencl.name(__VA_ARGS__))

#endif
