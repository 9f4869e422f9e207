/* libnvidia-ml.so.1. PyTorch uses it to count devices without starting the driver, and to list
 * processes when memory runs out. */
#include "sim/cuda/layers/inert.h"
#include "sim/sim.h"

enum { NVML_SUCCESS = 0, NVML_NOT_SUPPORTED = 3 };

ENTRY_POINT(list_processes, "nvmlDeviceGetComputeRunningProcesses",
            (void *device, unsigned *count)) {
  (void)device;
  *count = 0;
  return NVML_SUCCESS;
}

ENTRY_POINT(find_device, "nvmlDeviceGetHandleByPciBusId_v2", (const char *bus, void **out)) {
  static char any_device;
  (void)bus;
  *out = &any_device;
  return NVML_SUCCESS;
}

// clang-format off
RETURNS(nvmlInit, NVML_SUCCESS)
RETURNS(nvmlInit_v2, NVML_SUCCESS)
RETURNS(nvmlShutdown, NVML_SUCCESS)
GIVES(nvmlDeviceGetCount_v2, int, sim_configuration().devices)
GIVES(nvmlSystemGetCudaDriverVersion_v2, int, sim_configuration().driver_version)
RETURNS(nvmlDeviceGetNvLinkRemoteDeviceType, NVML_NOT_SUPPORTED)
RETURNS(nvmlDeviceGetNvLinkRemotePciInfo_v2, NVML_NOT_SUPPORTED)
RETURNS(nvmlDeviceGetGpuFabricInfoV, NVML_NOT_SUPPORTED)
// clang-format on
