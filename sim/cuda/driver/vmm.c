/* Virtual memory management. */
#include <stdlib.h>

#include "sim/cuda/driver/access.h"
#include "sim/cuda/driver/costs.h"
#include "sim/cuda/driver/memory.h"

static void *reservations;

static CUresult bad(const char *reason) {
  return drv_refuse(CUDA_ERROR_INVALID_VALUE, "%s", reason);
}

static CUresult check_support(void) {
  return drv.config.vmm ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

/* Address space. */

struct reservation *drv_reservation_at(uint64_t address) {
  return drv_tree_at(&reservations, address);
}

static void free_reservation(void *memory) {
  struct reservation *reservation = memory;
  sim_counters *counters = &drv.devices[reservation->device].counters;
  counters->reservations--;
  counters->reserved_address_bytes -= drv_size_of(reservation->range);
  drv_space_give(reservation->range.start - reservation->lead,
                 reservation->lead + drv_size_of(reservation->range));
  free(reservation);
}

void drv_reservations_reset(void) { drv_tree_clear(&reservations, free_reservation); }

CUresult on_cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                                unsigned long long flags) {
  TRY(check_support());
  if (size == 0 || (size | hint) % drv_host_page()) {
    return bad("the size or hint is not whole pages");
  }
  if (alignment & (alignment - 1) || flags) return bad("a bad alignment, or flags");
  const size_t lead = alignment || drv.config.aligned_reservations ? 0 : drv_host_page();
  if (size > SIZE_MAX - lead) return CUDA_ERROR_OUT_OF_MEMORY;
  const uint64_t taken = drv_space_take(lead + size, alignment); /* the hint is always ignored */
  if (!taken) return CUDA_ERROR_OUT_OF_MEMORY;

  const uint64_t address = taken + lead;
  struct reservation *reservation = drv_new(sizeof *reservation);
  *reservation = (struct reservation){{address, address + size}, lead, drv_context_top()->device};
  drv_tree_add(&reservations, &reservation->range);
  sim_counters *counters = &drv.devices[reservation->device].counters;
  counters->reservations++;
  counters->reserved_address_bytes += size;
  *out = address;
  return CUDA_SUCCESS;
}

CUresult on_cuMemAddressFree(CUdeviceptr address, size_t size) {
  struct reservation *reservation = drv_reservation_at(address);
  if (!reservation || reservation->range.start != address ||
      drv_size_of(reservation->range) != size) {
    return bad("it is not exactly a reservation");
  }
  if (drv_mapping_within(address, address + size)) return bad("part of it is still mapped");
  drv_tree_remove(&reservations, &reservation->range);
  free_reservation(reservation);
  return CUDA_SUCCESS;
}

/* Handles. */

static CUresult check_location(const CUmemLocation *location) {
  if (location->type != CU_MEM_LOCATION_TYPE_DEVICE) return bad("the location is not a device");
  return drv_device_check(location->id);
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
  TRY(check_support());
  if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return bad("the allocation type is not PINNED");
  }
  return check_location(&properties->location);
}

struct chunk *drv_handle_find(CUmemGenericAllocationHandle handle) {
  struct chunk *chunk = drv_chunk_find(handle);
  if (chunk && chunk->kind == CHUNK_VMM && chunk->references) return chunk;
  drv_refuse(CUDA_ERROR_INVALID_VALUE, "%#llx is not a live handle", handle);
  return NULL;
}

CUresult on_cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                          CUmemAllocationGranularity_flags option) {
  TRY(check_properties(properties));
  if ((unsigned)option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) return bad("no such option");
  *out = GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult on_cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                        const CUmemAllocationProp *properties, unsigned long long flags) {
  TRY(check_properties(properties));
  if (size == 0 || size % GRANULARITY || flags) return bad("not whole granules, or flags");
  if (properties->requestedHandleTypes & ~(unsigned)CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    return CUDA_ERROR_NOT_PERMITTED; /* there is no IMEX channel */
  }
  if (properties->allocFlags.gpuDirectRDMACapable && drv.config.rdma == SIM_RDMA_ABSENT) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  const struct chunk *chunk = drv_chunk_create((struct chunk){.kind = CHUNK_VMM,
                                                              .device = properties->location.id,
                                                              .size = size,
                                                              .properties = *properties});
  if (!chunk) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = chunk->handle.start;
  return CUDA_SUCCESS;
}

CUresult on_cuMemRelease(CUmemGenericAllocationHandle handle) {
  struct chunk *chunk = drv_handle_find(handle);
  if (!chunk) return CUDA_ERROR_INVALID_VALUE;
  drv.memory_us += COST_RETURN_PER_BYTE * (double)chunk->size;
  drv_chunk_release(chunk);
  return CUDA_SUCCESS;
}

CUresult on_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
  const struct mapping *mapping = drv_mapping_at((uintptr_t)address);
  if (!mapping || mapping->chunk->kind != CHUNK_VMM) return CUDA_ERROR_INVALID_VALUE;
  mapping->chunk->references++;
  *out = mapping->chunk->handle.start;
  return CUDA_SUCCESS;
}

CUresult on_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out,
                                                   CUmemGenericAllocationHandle handle) {
  const struct chunk *chunk = drv_handle_find(handle);
  if (!chunk) return CUDA_ERROR_INVALID_VALUE;
  *out = chunk->properties;
  return CUDA_SUCCESS;
}

/* Mappings. */

CUresult on_cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags) {
  struct chunk *chunk = drv_handle_find(handle);
  if (!chunk) return CUDA_ERROR_INVALID_VALUE;
  if (offset || flags) return bad("the offset and flags must be 0");
  if (size != chunk->size) return bad("the size is not that of the handle");
  if (address % GRANULARITY) return bad("the address is not on a granule");
  const struct reservation *reservation = drv_reservation_at(address);
  if (!reservation || size > reservation->range.end - address) return bad("it is not reserved");
  if (drv_mapping_within(address, address + size)) return bad("it is already mapped");
  if (drv.config.mapping_bytes > drv_room_left(chunk->device)) return CUDA_ERROR_OUT_OF_MEMORY;
  return drv_mapping_create(chunk, address) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Checks that a range is whole, adjacent mappings, and counts them. */
static CUresult check_mapped(uint64_t start, size_t size, size_t *count) {
  size_t done = 0;
  for (*count = 0; done < size; ++*count) {
    const struct mapping *mapping = drv_mapping_at(start + done);
    if (!mapping || mapping->chunk->kind != CHUNK_VMM || mapping->range.start != start + done)
      break;
    done += drv_size_of(mapping->range);
  }
  return size && done == size ? CUDA_SUCCESS : bad("the range is not made of whole mappings");
}

/* The host does not learn from this that anything has finished, since CUDA promises nothing. */
static void stall(void) {
  const int device = drv_context_top()->device;
  if (!drv.config.mapping_waits || !drv_device_is_busy(device)) return;
  drv.devices[device].host_waits++;
  drv_finish_device(device, NULL, false);
}

static struct mapping *next_before(const struct mapping *mapping, uint64_t end) {
  return mapping->range.end < end ? drv_mapping_at(mapping->range.end) : NULL;
}

/* One that comes too early succeeds, and the work that loses its memory faults. */
CUresult on_cuMemUnmap(CUdeviceptr address, size_t size) {
  size_t mappings = 0;
  stall();
  TRY(check_mapped(address, size, &mappings));
  drv.memory_us += COST_UNMAP * (double)(mappings - 1);
  while (mappings--) {
    struct mapping *mapping = drv_mapping_at(address);
    if (!drv_check_unmap(mapping)) {
      drv.devices[mapping->chunk->device].sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
      drv_finish_users(mapping);
    }
    address = mapping->range.end;
    drv_mapping_destroy(mapping);
  }
  return CUDA_SUCCESS;
}

static CUresult check_grant(const struct mapping *mapping, const CUmemAccessDesc *grant) {
  const struct chunk *chunk = mapping->chunk;
  TRY(check_location(&grant->location));
  if (grant->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE &&
      (unsigned)grant->flags > CU_MEM_ACCESS_FLAGS_PROT_READ) {
    return bad("unknown access flags");
  }
  if (grant->location.id != chunk->device && !drv.config.peers) return CUDA_ERROR_INVALID_DEVICE;
  if (chunk->properties.allocFlags.gpuDirectRDMACapable && drv.config.rdma == SIM_RDMA_BROKEN) {
    return CUDA_ERROR_UNKNOWN;
  }
  const uint32_t bit = 1U << grant->location.id;
  const uint32_t losers = grant->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE   ? mapping->readers
                          : grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? mapping->writers
                                                                          : 0;
  return losers & bit && !drv_check_unmap(mapping) ? CUDA_ERROR_ILLEGAL_STATE : CUDA_SUCCESS;
}

static void apply_grant(struct mapping *mapping, const CUmemAccessDesc *grant) {
  const uint32_t bit = 1U << grant->location.id;
  mapping->readers &= ~bit;
  mapping->writers &= ~bit;
  if (grant->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) mapping->readers |= bit;
  if (grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) mapping->writers |= bit;
}

CUresult on_cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                           size_t count) {
  if (!grants || count == 0) return bad("no device is named");
  size_t mappings = 0;
  stall();
  TRY(check_mapped(address, size, &mappings));
  if (drv.config.grant_needs_idle && drv_device_is_busy(drv_context_top()->device)) {
    return CUDA_ERROR_NOT_READY;
  }
  drv.memory_us += COST_SET_ACCESS * (double)(mappings * count - 1);
  struct mapping *first = drv_mapping_at(address);
  for (const struct mapping *each = first; each; each = next_before(each, address + size)) {
    for (size_t i = 0; i < count; i++) TRY(check_grant(each, &grants[i]));
  }
  for (struct mapping *each = first; each; each = next_before(each, address + size)) {
    for (size_t i = 0; i < count; i++) apply_grant(each, &grants[i]);
    drv_store_protect(each->range.start, drv_size_of(each->range), each->readers, each->writers);
  }
  return CUDA_SUCCESS;
}

CUresult on_cuMemGetAccess(unsigned long long *out, const CUmemLocation *location,
                           CUdeviceptr address) {
  TRY(check_location(location));
  const struct mapping *mapping = drv_mapping_at(address);
  if (!mapping || mapping->chunk->kind != CHUNK_VMM) return CUDA_ERROR_INVALID_VALUE;
  *out = mapping->writers >> location->id & 1   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
         : mapping->readers >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  return CUDA_SUCCESS;
}
