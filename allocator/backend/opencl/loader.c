#include "allocator/backend/opencl/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

opencl_functions_t opencl;

static void *library;
static pid_t loading_process;
static char load_failure[256];

void *opencl_symbol(const char *name) { return dlsym(library, name); }

static void *resolve(const char *name, bool required) {
  void *function = opencl_symbol(name);
  if (!function && required) {
    snprintf(load_failure, sizeof load_failure, "libOpenCL.so.1 has no %s, which is in 1.2", name);
  }
  return function;
}

static void load(void) {
  loading_process = getpid();
  /* A program may bring a loader under another name, as Python's wheels do. */
  const char *path = dlsym(RTLD_DEFAULT, "clGetPlatformIDs") ? NULL : "libOpenCL.so.1";
  if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL))) {
    snprintf(load_failure, sizeof load_failure, "%s", dlerror());
    return;
  }
#define RESOLVE(name, required) *(void **)&opencl.name = resolve("cl" #name, required);
  OPENCL_FUNCTIONS(RESOLVE)
}

weir_status opencl_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (*load_failure) {
    return weir_fail(WEIR_ERROR_NO_DRIVER, "OpenCL is not available: %s", load_failure);
  }
  /* A driver's threads stay behind in the parent, so a child would wait for them for ever. */
  if (getpid() == loading_process) return WEIR_OK;
  return weir_fail(WEIR_ERROR_DEVICE_LOST,
                   "OpenCL cannot be used after fork, because the parent process had loaded it");
}

weir_status opencl_check(const char *call, cl_int result) {
#define MEANS(code, meaning) \
  case code: return weir_fail(WEIR_ERROR_##meaning, "%s failed with " #code " (%d)", call, code)
  switch (result) {
    case CL_SUCCESS:
      return WEIR_OK;
      /* clang-format off */
    MEANS(CL_MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_MEMORY);
    MEANS(CL_INVALID_BUFFER_SIZE, OUT_OF_MEMORY);
    MEANS(CL_DEVICE_NOT_AVAILABLE, DEVICE_LOST);
    MEANS(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, DEVICE_LOST);
    MEANS(CL_OUT_OF_RESOURCES, DRIVER);
    MEANS(CL_OUT_OF_HOST_MEMORY, DRIVER);
    MEANS(CL_INVALID_VALUE, DRIVER);
    MEANS(CL_INVALID_DEVICE, DRIVER);
    MEANS(CL_INVALID_CONTEXT, DRIVER);
    MEANS(CL_INVALID_COMMAND_QUEUE, DRIVER);
    /* clang-format on */
    default: return weir_fail(WEIR_ERROR_DRIVER, "%s failed with error %d", call, (int)result);
  }
}
