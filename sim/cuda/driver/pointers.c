/* Pointer queries. */
#include "sim/cuda/driver/memory.h"

CUresult on_cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  const struct mapping *mapping = drv_mapping_at(address);
  if (!mapping) return CUDA_ERROR_NOT_FOUND;
  if (start) *start = mapping->range.start;
  if (size) *size = drv_size_of(mapping->range);
  return CUDA_SUCCESS;
}

/* All zero for a foreign pointer. */
struct facts {
  CUcontext context;
  unsigned type;
  int device;
  CUdeviceptr device_pointer;
  void *host_pointer;
  struct range range;
  uint64_t id;
  unsigned handle_types;
  bool mapped, shareable, rdma;
};

static struct facts facts_of(uint64_t address) {
  const struct mapping *mapping = drv_mapping_at(address);
  if (!mapping) return (struct facts){0};
  const struct chunk *chunk = mapping->chunk;
  const bool on_host = drv_chunk_on_host(chunk);
  return (struct facts){
      .context = chunk->context,
      .type = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
      .device = chunk->device,
      .device_pointer = address,
      .host_pointer = on_host ? drv_pointer(address) : NULL,
      .range = chunk->kind == CHUNK_VMM ? drv_reservation_at(address)->range : mapping->range,
      .id = mapping->id,
      .handle_types = chunk->properties.requestedHandleTypes,
      .mapped = true,
      .shareable = chunk->kind == CHUNK_PLAIN,
      .rdma = chunk->kind == CHUNK_PLAIN ? drv.config.rdma != SIM_RDMA_ABSENT
                                         : chunk->properties.allocFlags.gpuDirectRDMACapable};
}

static CUresult answer(const struct facts *facts, CUpointer_attribute attribute, void *out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)out = facts->context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)out = facts->type; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)out = facts->device; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)out = facts->device_pointer; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(void **)out = facts->host_pointer; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)out = facts->range.start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)out = drv_size_of(facts->range); break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)out = facts->id; break;
    case CU_POINTER_ATTRIBUTE_MAPPED: *(unsigned *)out = facts->mapped; break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      *(unsigned *)out = facts->shareable;
      break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE: *(unsigned *)out = facts->rdma; break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: *(unsigned *)out = facts->handle_types; break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)out = false; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult on_cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
  const struct facts facts = facts_of(address);
  if (!facts.mapped || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !facts.host_pointer)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return answer(&facts, attribute, out);
}

CUresult on_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                   CUdeviceptr address) {
  const struct facts facts = facts_of(address);
  for (unsigned i = 0; i < count; i++) TRY(answer(&facts, attributes[i], out[i]));
  return CUDA_SUCCESS;
}
