/* What the devices say about themselves, and the names of errors. */
#include <stdio.h>

#include "sim/cuda/driver/contexts.h"
#include "sim/cuda/driver/work.h"

CUresult drv_device_check(CUdevice device) {
  return device >= 0 && device < drv.config.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult on_cuDeviceGetCount(int *out) {
  *out = drv.config.devices;
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceGet(CUdevice *out, int ordinal) {
  TRY(drv_device_check(ordinal));
  *out = ordinal;
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceGetName(char *out, int room, CUdevice device) {
  TRY(drv_device_check(device));
  if (room <= 0) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "no room for the name");
  (void)snprintf(out, (size_t)room, "Simulated GPU");
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceGetPCIBusId(char *out, int room, CUdevice device) {
  TRY(drv_device_check(device));
  if (room <= 0) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "no room for the name");
  (void)snprintf(out, (size_t)room, "0000:%02x:00.0", device + 1);
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceGetUuid_v2(CUuuid *out, CUdevice device) {
  TRY(drv_device_check(device));
  *out = (CUuuid){{'w', 'e', 'i', 'r', [15] = (char)device}};
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceGetUuid(CUuuid *out, CUdevice device) {
  return on_cuDeviceGetUuid_v2(out, device);
}

CUresult on_cuDeviceTotalMem_v2(size_t *out, CUdevice device) {
  TRY(drv_device_check(device));
  *out = drv.config.capacity;
  return CUDA_SUCCESS;
}

CUresult on_cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
  TRY(drv_device_check(device));
  TRY(drv_device_check(peer));
  *out = device != peer && drv.config.peers;
  return CUDA_SUCCESS;
}

#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name

/* Roughly an H100. */
static const int fixed_attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [ATTRIBUTE(MAX_THREADS_PER_BLOCK)] = 1024,
    [ATTRIBUTE(MAX_BLOCK_DIM_X)] = 1024,
    [ATTRIBUTE(MAX_BLOCK_DIM_Y)] = 1024,
    [ATTRIBUTE(MAX_BLOCK_DIM_Z)] = 64,
    [ATTRIBUTE(MAX_GRID_DIM_X)] = INT32_MAX,
    [ATTRIBUTE(MAX_GRID_DIM_Y)] = 65535,
    [ATTRIBUTE(MAX_GRID_DIM_Z)] = 65535,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK)] = 48 << 10,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)] = 227 << 10,
    [ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)] = 228 << 10,
    [ATTRIBUTE(MAX_REGISTERS_PER_BLOCK)] = 65536,
    [ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR)] = 65536,
    [ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR)] = 2048,
    [ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR)] = 32,
    [ATTRIBUTE(MULTIPROCESSOR_COUNT)] = 132,
    [ATTRIBUTE(WARP_SIZE)] = 32,
    [ATTRIBUTE(L2_CACHE_SIZE)] = 50 << 20,
    [ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR)] = 9,
    [ATTRIBUTE(MAX_PITCH)] = MAX_PITCH,
    [ATTRIBUTE(TEXTURE_ALIGNMENT)] = PITCH_ALIGNMENT,
    [ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT)] = 32,
    [ATTRIBUTE(UNIFIED_ADDRESSING)] = 1,
    [ATTRIBUTE(CAN_MAP_HOST_MEMORY)] = 1,
    [ATTRIBUTE(HOST_REGISTER_SUPPORTED)] = 1,
    [ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)] = 1,
    [ATTRIBUTE(IPC_EVENT_SUPPORTED)] = 1,
    [ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED)] = 1,
};

static int attribute_of(CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case ATTRIBUTE(PCI_BUS_ID): return device + 1;
    case ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
    case ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED): return drv.config.vmm;
    case ATTRIBUTE(DMA_BUF_SUPPORTED):
    case ATTRIBUTE(GPU_DIRECT_RDMA_SUPPORTED): return drv.config.rdma != SIM_RDMA_ABSENT;
    case ATTRIBUTE(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED):
      return drv.config.vmm && drv.config.rdma != SIM_RDMA_ABSENT;
    default: return fixed_attributes[attribute];
  }
}

CUresult on_cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
  TRY(drv_device_check(device));
  if (attribute == 0 || (unsigned)attribute >= CU_DEVICE_ATTRIBUTE_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *out = attribute_of(attribute, device);
  return CUDA_SUCCESS;
}

#define ERROR(name, text) \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name, text }

static const struct error {
  CUresult code;
  const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialized"),
    ERROR(DEINITIALIZED, "the driver is shutting down"),
    ERROR(STUB_LIBRARY, "the driver is a stub library"),
    ERROR(NO_DEVICE, "there is no device"),
    ERROR(INVALID_DEVICE, "no such device"),
    ERROR(INVALID_CONTEXT, "no valid context"),
    ERROR(ECC_UNCORRECTABLE, "an uncorrectable memory error"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "the devices cannot be peers"),
    ERROR(CONTAINED, "a contained device error"),
    ERROR(OPERATING_SYSTEM, "a system call failed"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "not allowed in this state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "not finished yet"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access"),
    ERROR(LAUNCH_TIMEOUT, "a launch timed out"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(ASSERT, "an assertion failed on the device"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the host memory is already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the host memory is not registered"),
    ERROR(HARDWARE_STACK_ERROR, "a stack error on the device"),
    ERROR(ILLEGAL_INSTRUCTION, "an illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "a misaligned address"),
    ERROR(INVALID_ADDRESS_SPACE, "an address in the wrong space"),
    ERROR(INVALID_PC, "an invalid program counter"),
    ERROR(LAUNCH_FAILED, "a launch failed"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the driver does not match the kernel module"),
    ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE, "the device does not support forward compatibility"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "it would merge two captures"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin on this stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "a forked stream did not rejoin the capture"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture would depend on uncaptured work"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static const struct error *find_error(CUresult code) {
  static const struct error none;
  for (size_t i = 0; i < COUNT_OF(errors); i++) {
    if (errors[i].code == code) return &errors[i];
  }
  return &none;
}

CUresult on_cuGetErrorName(CUresult code, const char **out) {
  *out = find_error(code)->name;
  return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult on_cuGetErrorString(CUresult code, const char **out) {
  *out = find_error(code)->text;
  return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
