#include "cli/gpu_streams.h"

#include <cuda.h>
#include <dlfcn.h>

#include "cli/console.h"
#include "weir/device.h"

bool gpu_stream_create(weir_device *gpu, void **out) {
  static __typeof__(cuStreamCreate) *create;
  if (!create) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver) *(void **)&create = dlsym(driver, "cuStreamCreate");
    if (!create) return console_fail("cannot create a stream: %s", dlerror());
  }
  if (!console_check_status(weir_device_push(gpu))) return false;
  CUstream stream = NULL;
  const CUresult result = create(&stream, CU_STREAM_NON_BLOCKING);
  *out = stream;
  if (!console_check_status(weir_device_pop(gpu))) return false;
  return result == CUDA_SUCCESS || console_fail("cuStreamCreate failed with error %d", (int)result);
}
