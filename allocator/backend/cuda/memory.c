/* Device memory: plain, virtual, and shared with other devices and processes. */
#include "allocator/backend/cuda/memory.h"

#include <string.h>

#include "allocator/backend/cuda/entries.h"
#include "allocator/base/status.h"

/* The driver takes a device address as an integer of a pointer's size. */
_Static_assert(sizeof(CUdeviceptr) == sizeof(void *), "weir needs a 64-bit process");

static weir_status attribute(cuda_state_t *cuda, int device, CUdevice_attribute name, int *out) {
  return CUDA_CALL(&cuda->driver, DeviceGetAttribute, out, name, cuda->devices[device].handle);
}

static CUmemLocation location_of(const cuda_state_t *cuda, int device) {
  return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = cuda->devices[device].handle};
}

static CUmemAllocationProp chunk_properties(const cuda_state_t *cuda, int device) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = location_of(cuda, device)};
}

/* Ends a scope whose call gave `address`. */
static weir_status leave_with(cuda_state_t *cuda, const cuda_scope_t *scope, weir_status status,
                              CUdeviceptr address, void **out) {
  *out = status ? NULL : (void *)address;
  return cuda_leave(cuda, scope, status);
}

/* ---- Questions ---- */

static weir_status granularity_of(cuda_state_t *cuda, int device, size_t *out) {
  int supported = 0;
  weir_status status =
      attribute(cuda, device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &supported);
  if (status || !supported) return status;
  CUmemAllocationProp properties = chunk_properties(cuda, device);
  CUresult result =
      cuda->driver.MemGetAllocationGranularity(out, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  switch (result) {
    case CUDA_ERROR_NOT_SUPPORTED: *out = 0; return WEIR_OK;
    /* Describing a device may not create a context. If the usual value is wrong, creating a chunk
     * fails, which does no harm. */
    case CUDA_ERROR_INVALID_CONTEXT: *out = (size_t)2 << 20; return WEIR_OK;
    default: return cuda_check(&cuda->driver, "cuMemGetAllocationGranularity", result);
  }
}

static weir_status exports_chunks(cuda_state_t *cuda, int device, bool *out) {
  int supported = 0;
  TRY(attribute(cuda, device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                &supported));
  *out = supported && cuda->driver.MemExportToShareableHandle &&
         cuda->driver.MemImportFromShareableHandle;
  return WEIR_OK;
}

weir_status cuda_describe(void *context, int device, weir_device_traits *out) {
  cuda_state_t *cuda = context;
  CUdevice handle = cuda->devices[device].handle;
  out->alignment = CUDA_ALIGNMENT;
  weir_status status =
      CUDA_CALL(&cuda->driver, DeviceGetName, out->name, (int)sizeof out->name - 1, handle);
  if (!status) status = CUDA_CALL(&cuda->driver, DeviceTotalMem, &out->capacity, handle);
  if (!status) status = granularity_of(cuda, device, &out->granularity);
  cuda->devices[device].granularity = out->granularity;
  return status ? status : exports_chunks(cuda, device, &out->exports_chunks);
}

weir_status cuda_available(void *context, int device, size_t *out) {
  size_t total = 0;
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemGetInfo, out, &total);
}

weir_status cuda_place_of(cuda_state_t *cuda, const void *pointer, cuda_place_t *out) {
  unsigned type = 0;
  int ordinal = -1;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void *values[] = {&type, &ordinal};
  weir_status status =
      CUDA_CALL(&cuda->driver, PointerGetAttributes, 2, names, values, (CUdeviceptr)pointer);
  bool on_device = type == CU_MEMORYTYPE_DEVICE && ordinal >= 0 && ordinal < cuda->device_count;
  *out = (cuda_place_t){.device = on_device ? ordinal : -1, .pinned = type == CU_MEMORYTYPE_HOST};
  return status;
}

weir_status cuda_locate(void *context, const void *pointer, int *device) {
  cuda_place_t place;
  weir_status status = cuda_place_of(context, pointer, &place);
  *device = place.device;
  return status;
}

/* ---- Plain memory ---- */

weir_status cuda_allocate(void *context, int device, size_t size, void **out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUdeviceptr address = 0;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  status = CUDA_CALL(&cuda->driver, MemAlloc, &address, size);
  return leave_with(cuda, &scope, status, address, out);
}

weir_status cuda_deallocate(void *context, int device, void *pointer, size_t size) {
  (void)size;
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemFree, (CUdeviceptr)pointer);
}

weir_status cuda_check_peer(void *context, int device, int peer) {
  cuda_state_t *cuda = context;
  int possible = 0;
  TRY(CUDA_CALL(&cuda->driver, DeviceCanAccessPeer, &possible, cuda->devices[peer].handle,
                cuda->devices[device].handle));
  if (possible) return WEIR_OK;
  return FAIL(WEIR_ERROR_UNSUPPORTED, "cuda:%d cannot reach the memory of cuda:%d", peer, device);
}

weir_status cuda_enable_peer(void *context, int device, int peer) {
  cuda_state_t *cuda = context;
  CUcontext owner = NULL;
  cuda_scope_t scope;
  TRY(cuda_check_peer(cuda, device, peer));
  TRY(cuda_primary(cuda, device, &owner));
  TRY(cuda_enter(cuda, peer, CUDA_RELAXED, &scope));
  CUresult result = cuda->driver.CtxEnablePeerAccess(owner, 0);
  if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) result = CUDA_SUCCESS;
  return cuda_leave(cuda, &scope, cuda_check(&cuda->driver, "cuCtxEnablePeerAccess", result));
}

/* ---- Virtual memory ---- */

weir_status cuda_reserve(void *context, int device, size_t size, void **out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUdeviceptr address = 0;
  weir_status status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  size_t alignment = cuda->devices[device].granularity;
  status = CUDA_CALL(&cuda->driver, MemAddressReserve, &address, size, alignment, 0, 0);
  return leave_with(cuda, &scope, status, address, out);
}

weir_status cuda_unreserve(void *context, int device, void *address, size_t size) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemAddressFree, (CUdeviceptr)address, size);
}

weir_status cuda_chunk_create(void *context, int device, size_t size, unsigned flags,
                              uint64_t *out) {
  cuda_state_t *cuda = context;
  int rdma = 0;
  weir_status status = WEIR_OK;
  if (flags & WEIR_CHUNK_RDMA) {
    status =
        attribute(cuda, device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, &rdma);
  }
  cuda_scope_t scope;
  if (!status) status = cuda_enter(cuda, device, CUDA_RELAXED, &scope);
  if (status) return status;
  CUmemAllocationProp properties = chunk_properties(cuda, device);
  properties.allocFlags.gpuDirectRDMACapable = rdma != 0;
  if (flags & WEIR_CHUNK_EXPORTABLE) {
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  CUmemGenericAllocationHandle handle = 0;
  status = CUDA_CALL(&cuda->driver, MemCreate, &handle, size, &properties, 0);
  *out = handle;
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_chunk_release(void *context, int device, uint64_t chunk) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemRelease, chunk);
}

weir_status cuda_map(void *context, int device, void *address, size_t size, uint64_t chunk) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemMap, (CUdeviceptr)address, size, 0, chunk, 0);
}

weir_status cuda_grant(void *context, int device, void *address, size_t size, uint64_t peers) {
  cuda_state_t *cuda = context;
  CUmemAccessDesc access[CUDA_MAX_DEVICES];
  size_t count = 0;
  for (int i = 0; i < cuda->device_count; i++) {
    if (i != device && !(peers >> i & 1)) continue;
    access[count++] = (CUmemAccessDesc){location_of(cuda, i), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  }
  cuda_scope_t scope;
  TRY(cuda_enter(cuda, device, CUDA_RELAXED, &scope));
  CUresult result = cuda->driver.MemSetAccess((CUdeviceptr)address, size, access, count);
  weir_status status = cuda_check(&cuda->driver, "cuMemSetAccess", result);
  /* Windows and WSL answer so on a busy card that is nearly full. */
  if (result == CUDA_ERROR_NOT_READY) status = WEIR_ERROR_OUT_OF_MEMORY;
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_unmap(void *context, int device, void *address, size_t size) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemUnmap, (CUdeviceptr)address, size);
}

/* ---- Other processes ---- */

_Static_assert(sizeof(CUipcMemHandle) == 64, "the table's handles are CUDA's");

static weir_status enter_for_ipc(cuda_state_t *cuda, int device, cuda_scope_t *scope) {
  const cuda_driver_t *driver = &cuda->driver;
  if (driver->IpcGetMemHandle && driver->IpcOpenMemHandle && driver->IpcCloseMemHandle) {
    return cuda_enter(cuda, device, CUDA_RELAXED, scope);
  }
  return weir_fail(WEIR_ERROR_UNSUPPORTED, "the driver cannot share memory between processes");
}

weir_status cuda_ipc_export(void *context, int device, void *pointer, unsigned char out[64]) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUipcMemHandle handle;
  weir_status status = enter_for_ipc(cuda, device, &scope);
  if (status) return status;
  status = CUDA_CALL(&cuda->driver, IpcGetMemHandle, &handle, (CUdeviceptr)pointer);
  if (!status) memcpy(out, &handle, sizeof handle);
  return cuda_leave(cuda, &scope, status);
}

weir_status cuda_ipc_open(void *context, int device, const unsigned char handle[64], void **out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUipcMemHandle copy;
  CUdeviceptr address = 0;
  memcpy(&copy, handle, sizeof copy);
  weir_status status = enter_for_ipc(cuda, device, &scope);
  if (status) return status;
  status = CUDA_CALL(&cuda->driver, IpcOpenMemHandle, &address, copy,
                     CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  return leave_with(cuda, &scope, status, address, out);
}

weir_status cuda_ipc_close(void *context, int device, void *pointer) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  weir_status status = enter_for_ipc(cuda, device, &scope);
  if (status) return status;
  return cuda_leave(cuda, &scope,
                    CUDA_CALL(&cuda->driver, IpcCloseMemHandle, (CUdeviceptr)pointer));
}

weir_status cuda_chunk_export(void *context, int device, uint64_t chunk, int *file) {
  CUDA_RETURN_CALL(context, device, CUDA_RELAXED, MemExportToShareableHandle, file, chunk,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

weir_status cuda_chunk_import(void *context, int device, int file, uint64_t *out) {
  cuda_state_t *cuda = context;
  cuda_scope_t scope;
  CUmemGenericAllocationHandle handle = 0;
  TRY(cuda_enter(cuda, device, CUDA_RELAXED, &scope));
  weir_status status = CUDA_CALL(&cuda->driver, MemImportFromShareableHandle, &handle,
                                 (void *)(intptr_t)file, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  *out = handle;
  return cuda_leave(cuda, &scope, status);
}
