#include "allocator/backend/cuda/driver.h"

#include <dlfcn.h>
#include <string.h>

#define DRIVER_SYMBOL(name, version, need) CUDA_SYMBOL(cuda_driver_t, name, version, need)
static const cuda_symbol_t driver_symbols[] = {CUDA_FUNCTIONS(DRIVER_SYMBOL)};

/* The errors that cuda.h says last until the process restarts, by number because older toolkits
 * do not name them all. */
static bool is_sticky(int code) {
  return code == 226 || code == 700 || code == 702 || (code >= 714 && code <= 719) || code == 721 ||
         code == 810 || code == 911;
}

static weir_status status_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return WEIR_ERROR_OUT_OF_MEMORY;
    case CUDA_ERROR_NOT_SUPPORTED: return WEIR_ERROR_UNSUPPORTED;
    case CUDA_ERROR_DEINITIALIZED: return WEIR_ERROR_DEVICE_LOST;
    default: return is_sticky((int)result) ? WEIR_ERROR_DEVICE_LOST : WEIR_ERROR_DRIVER;
  }
}

weir_status cuda_driver_fail(const cuda_driver_t *driver, const char *call, CUresult result) {
  const char *name = NULL;
  /* A driver that is shutting down may crash in any further call. */
  if (result == CUDA_ERROR_DEINITIALIZED) {
    name = "CUDA_ERROR_DEINITIALIZED";
  } else if (driver->GetErrorName) {
    driver->GetErrorName(result, &name);
  }
  return weir_fail(status_of(result), "%s failed with %s (%d)%s", call, name ? name : "an error",
                   (int)result,
                   is_sticky((int)result) ? ", which lasts until the process restarts" : "");
}

/* Says why there is no usable CUDA. */
static weir_status no_driver(const cuda_driver_t *driver, const char *call, CUresult result) {
  const char *cause = NULL;
  switch (result) {
    case CUDA_ERROR_STUB_LIBRARY:
      cause = "libcuda.so.1 is the CUDA Toolkit's stub, not a driver";
      break;
    case CUDA_ERROR_NO_DEVICE: cause = "the driver sees no device"; break;
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      cause = "libcuda.so.1 does not match the kernel's driver or the device";
      break;
    case CUDA_ERROR_NOT_INITIALIZED:
      cause = "the driver cannot start, as happens in the child of a process that has used CUDA";
      break;
    default: cuda_driver_fail(driver, call, result); cause = weir_last_error();
  }
  return weir_fail(WEIR_ERROR_NO_DRIVER, "CUDA is not available: %s", cause);
}

weir_status cuda_driver_resolve(const cuda_driver_t *driver, const cuda_symbol_t *symbols,
                                size_t count, void *functions) {
  for (const cuda_symbol_t *symbol = symbols; symbol < symbols + count; symbol++) {
    void *address = NULL;
    CUdriverProcAddressQueryResult found;
    CUresult result = driver->GetProcAddress(symbol->name, &address, symbol->version,
                                             CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found);
    if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_NOT_SUPPORTED) {
      address = NULL;
    } else if (result != CUDA_SUCCESS) {
      return no_driver(driver, "cuGetProcAddress", result);
    }
    if (!address && symbol->need == CUDA_SYMBOL_REQUIRED) {
      return weir_fail(WEIR_ERROR_NO_DRIVER, "CUDA is not available: the driver has no %s",
                       symbol->name);
    }
    memcpy((char *)functions + symbol->offset, &address, sizeof address);
  }
  return WEIR_OK;
}

static weir_status open_library(cuda_driver_t *driver) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) return weir_fail(WEIR_ERROR_NO_DRIVER, "CUDA is not available: %s", dlerror());
  driver->GetProcAddress = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
  dlclose(library);
  if (driver->GetProcAddress) return WEIR_OK;
  return weir_fail(WEIR_ERROR_NO_DRIVER,
                   "CUDA is not available: libcuda.so.1 is older than CUDA 12.0");
}

weir_status cuda_driver_load(cuda_driver_t *driver, void (*entry)(void)) {
  *driver = (cuda_driver_t){.GetProcAddress = (PFN_cuGetProcAddress_v12000)entry};
  weir_status status = entry ? WEIR_OK : open_library(driver);
  size_t count = sizeof driver_symbols / sizeof *driver_symbols;
  if (!status) status = cuda_driver_resolve(driver, driver_symbols, count, driver);
  if (status) return status;
  CUresult result = driver->Init(0);
  return result == CUDA_SUCCESS ? WEIR_OK : no_driver(driver, "cuInit", result);
}
