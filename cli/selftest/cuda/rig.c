#include "cli/selftest/cuda/rig.h"

#define RIG_SYMBOL(name, version, need) CUDA_SYMBOL(rig_functions, name, version, need)
static const cuda_symbol_t symbols[] = {RIG_FUNCTIONS(RIG_SYMBOL)};

void cuda_rig_open(rig *r, cuda_rig *cuda, int index) {
  *(r->cuda = cuda) = (cuda_rig){0};
  int virtual_memory = 0;
  WEIR(r, cuda_driver_load(&cuda->driver, r->cuda_entry));
  WEIR(r, cuda_driver_resolve(&cuda->driver, symbols, COUNT(symbols), &cuda->more));
  DRIVER_MORE(r, DriverGetVersion, &cuda->driver_version);
  DRIVER(r, DeviceGet, &cuda->handle, index);
  DRIVER(r, DeviceGetAttribute, &virtual_memory,
         CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, cuda->handle);
  DRIVER(r, DevicePrimaryCtxRetain, &cuda->context, cuda->handle);
  DRIVER(r, CtxPushCurrent, cuda->context);
  CUmemAllocationProp properties = rig_chunk_properties(r);
  if (virtual_memory) {
    DRIVER(r, MemGetAllocationGranularity, &cuda->granularity, &properties,
           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  }
}

void cuda_rig_close(const cuda_rig *cuda) {
  if (!cuda || !cuda->context) return;
  CUcontext current = NULL;
  cuda->driver.CtxGetCurrent(&current);
  if (current == cuda->context) cuda->driver.CtxPopCurrent(&current);
  cuda->driver.DevicePrimaryCtxRelease(cuda->handle);
}

/* ---- Virtual memory ---- */

CUmemAllocationProp rig_chunk_properties(const rig *r) {
  return (CUmemAllocationProp){
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = r->cuda->handle}};
}

CUresult rig_grant(const rig *r, CUdeviceptr address, size_t size) {
  CUmemAccessDesc access = {rig_chunk_properties(r).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return r->cuda->driver.MemSetAccess(address, size, &access, 1);
}

rig_range rig_range_create(rig *r, size_t chunk_size) {
  rig_range range = {.chunk_size = chunk_size};
  CUmemAllocationProp properties = rig_chunk_properties(r);
  DRIVER(r, MemAddressReserve, &range.address, 2 * chunk_size, 0, 0, 0);
  DRIVER(r, MemCreate, &range.chunks[0], chunk_size, &properties, 0);
  DRIVER(r, MemCreate, &range.chunks[1], chunk_size, &properties, 0);
  return range;
}

void rig_range_map(rig *r, const rig_range *range, int place, int chunk) {
  CUdeviceptr address = range->address + (size_t)place * range->chunk_size;
  DRIVER(r, MemMap, address, range->chunk_size, 0, range->chunks[chunk], 0);
  WEIR(r, cuda_check(&r->cuda->driver, "cuMemSetAccess", rig_grant(r, address, range->chunk_size)));
}

void rig_range_destroy(rig *r, const rig_range *range) {
  DRIVER(r, MemRelease, range->chunks[0]);
  DRIVER(r, MemRelease, range->chunks[1]);
  DRIVER(r, MemAddressFree, range->address, 2 * range->chunk_size);
}
