/* Chunks and mappings, and the plain and pinned allocations made of them. */
#include "sim/cuda/driver/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/cuda/driver/access.h"
#include "sim/cuda/driver/costs.h"
#include "sim/cuda/driver/work.h"

enum { SMALL_ALIGNMENT = 512 };
#define LARGEST_SIZE ((size_t)1 << 46)

static void *chunks, *mappings;
static struct mapping *mapping_list;

/* Physical memory. Allocations of up to half a page pack perfectly; the rest take whole pages. */

static size_t physical_bytes(const struct device *device) {
  return device->page_bytes + drv_round_up(device->small_bytes, GRANULARITY) +
         device->counters.mappings * drv.config.mapping_bytes;
}

static void account(const struct chunk *chunk, bool taken) {
  struct device *device = &drv.devices[chunk->device];
  const size_t sign = taken ? 1 : (size_t)-1;
  if (drv_chunk_on_host(chunk)) {
    device->counters.pinned_allocations += sign;
    device->counters.pinned_bytes += sign * chunk->size;
    return;
  }
  if (chunk->kind == CHUNK_PLAIN) device->counters.allocations += sign;
  if (chunk->kind == CHUNK_VMM) device->counters.handles += sign;
  if (chunk->exporter) return;
  if (chunk->size <= GRANULARITY / 2) {
    device->small_bytes += sign * drv_round_up(chunk->size, SMALL_ALIGNMENT);
  } else {
    device->page_bytes += sign * drv_round_up(chunk->size, GRANULARITY);
  }
  device->counters.physical_bytes = physical_bytes(device);
}

static size_t room_on(const struct device *device) {
  return drv.config.capacity - drv_min(device->held, drv.config.capacity);
}

size_t drv_room_left(int index) {
  const struct device *device = &drv.devices[index];
  return room_on(device) - drv_min(physical_bytes(device), room_on(device));
}

/* Chunks. */

struct chunk *drv_chunk_create(struct chunk model) {
  struct device *device = &drv.devices[model.device];
  const bool takes_room = !drv_chunk_on_host(&model) && !model.exporter;
  if (model.size > LARGEST_SIZE) return NULL;
  account(&model, true);
  if (takes_room && physical_bytes(device) > room_on(device) && !drv.config.oversubscribe) {
    account(&model, false);
    return NULL;
  }
  sim_counters *counters = &device->counters;
  counters->peak_physical_bytes = drv_max(counters->peak_physical_bytes, counters->physical_bytes);

  struct chunk *chunk = drv_new(sizeof *chunk);
  *chunk = model;
  chunk->handle = drv_new_handle();
  chunk->references = 1;
  if (takes_room) chunk->store = drv_store_create(chunk->size);
  drv_tree_add(&chunks, &chunk->handle);
  return chunk;
}

struct chunk *drv_chunk_find(uint64_t handle) {
  return drv_tree_at(&chunks, handle);
}

static void free_chunk(void *memory) {
  struct chunk *chunk = memory;
  if (chunk->exporter && chunk->store.file >= 0) close(chunk->store.file);
  drv_history_free(chunk->history);
  free(chunk);
}

static void destroy_if_unused(struct chunk *chunk) {
  if (chunk->references || chunk->mappings) return;
  account(chunk, false);
  if (!drv_chunk_on_host(chunk) && !chunk->exporter && !chunk->exported) {
    drv_store_discard(chunk->store, chunk->size);
  }
  drv_tree_remove(&chunks, &chunk->handle);
  free_chunk(chunk);
}

void drv_chunk_release(struct chunk *chunk) {
  chunk->references--;
  destroy_if_unused(chunk);
}

/* Mappings. */

struct mapping *drv_mappings(void) {
  return mapping_list;
}
struct mapping *drv_mapping_at(uint64_t address) {
  return drv_tree_at(&mappings, address);
}

struct mapping *drv_mapping_within(uint64_t start, uint64_t end) {
  return drv_tree_overlap(&mappings, start, end);
}

struct mapping *drv_mapping_create(struct chunk *chunk, uint64_t address) {
  if (!drv_chunk_on_host(chunk) && !drv_store_map(chunk->store, address, chunk->size)) return NULL;
  struct mapping *mapping = drv_new(sizeof *mapping);
  *mapping = (struct mapping){
      .range = {address, address + chunk->size}, .next = mapping_list, .chunk = chunk};
  mapping->id = ++drv.last_id;
  if (mapping_list) mapping_list->previous = mapping;
  mapping_list = mapping;
  drv_tree_add(&mappings, &mapping->range);
  chunk->mappings++;
  drv.devices[chunk->device].counters.mappings += chunk->kind == CHUNK_VMM;
  return mapping;
}

/* All but what concerns its chunk. */
static void free_mapping(struct mapping *mapping) {
  const uint64_t address = mapping->range.start;
  const size_t size = drv_size_of(mapping->range);
  switch (mapping->chunk->kind) {
    case CHUNK_VMM: drv_store_unmap(address, size); break;
    case CHUNK_PLAIN: drv_space_give(address, size); break;
    case CHUNK_PINNED: munmap(drv_pointer(address), size); break;
    case CHUNK_REGISTERED: break;
  }
  *(mapping->previous ? &mapping->previous->next : &mapping_list) = mapping->next;
  if (mapping->next) mapping->next->previous = mapping->previous;
  drv_tree_remove(&mappings, &mapping->range);
  drv_marks_drop(mapping->users);
  free(mapping);
}

void drv_mapping_destroy(struct mapping *mapping) {
  struct chunk *chunk = mapping->chunk;
  free_mapping(mapping);
  drv.devices[chunk->device].counters.mappings -= chunk->kind == CHUNK_VMM;
  if (chunk->kind != CHUNK_VMM) chunk->references = 0;
  chunk->mappings--;
  destroy_if_unused(chunk);
}

bool drv_is_host_memory(uint64_t address) {
  const struct mapping *mapping = drv_mapping_at(address);
  return mapping && drv_chunk_on_host(mapping->chunk);
}

bool drv_is_device_address(uint64_t address) {
  const struct mapping *mapping = drv_mapping_at(address);
  if (mapping) return !drv_chunk_on_host(mapping->chunk);
  return drv_space_is_fake(address) || drv_reservation_at(address);
}

size_t drv_memory_end_context(CUcontext context) {
  size_t count = 0;
  for (struct mapping *mapping = mapping_list, *next; mapping; mapping = next) {
    next = mapping->next;
    if (mapping->chunk->context != context) continue;
    drv_mapping_destroy(mapping);
    count++;
  }
  return count;
}

void drv_memory_reset(void) {
  while (mapping_list) free_mapping(mapping_list);
  drv_tree_clear(&chunks, free_chunk);
  drv_reservations_reset();
  drv_space_reset();
}

/* Plain and pinned allocations. */

static struct chunk *create_here(enum chunk_kind kind, size_t size) {
  CUcontext context = drv_context_top();
  return drv_chunk_create(
      (struct chunk){.kind = kind, .device = context->device, .context = context, .size = size});
}

CUresult drv_plain_place(struct chunk *chunk, CUdeviceptr *out) {
  const uint64_t address = drv_space_take(chunk->size, 0);
  if (!address || !drv_mapping_create(chunk, address)) {
    if (address) drv_space_give(address, chunk->size);
    drv_chunk_release(chunk);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  drv_store_protect(address, chunk->size, true, true);
  *out = address;
  return CUDA_SUCCESS;
}

void drv_plain_free(struct mapping *mapping) {
  CUcontext context = mapping->chunk->context;
  drv.devices[context->device].host_waits++;
  if (drv.config.free_synchronizes) drv_finish_device(context->device, context, true);
  if (!drv_check_unmap(mapping)) drv_finish_users(mapping);
  drv_mapping_destroy(mapping);
}

static CUresult free_at(uint64_t address, enum chunk_kind kind, CUresult refusal) {
  struct mapping *mapping = drv_mapping_at(address);
  if (!mapping || mapping->range.start != address || mapping->chunk->kind != kind ||
      mapping->chunk->exporter) {
    return drv_refuse(refusal, "%p did not come from the matching call", drv_pointer(address));
  }
  if (kind == CHUNK_PLAIN) drv.memory_us += COST_RETURN_PER_BYTE * (double)mapping->chunk->size;
  drv_plain_free(mapping);
  return CUDA_SUCCESS;
}

CUresult on_cuMemGetInfo_v2(size_t *available, size_t *total) {
  if (available) *available = drv_room_left(drv_context_top()->device);
  if (total) *total = drv.config.capacity;
  return CUDA_SUCCESS;
}

CUresult on_cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
  if (size == 0) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0");
  struct chunk *chunk = create_here(CHUNK_PLAIN, size);
  if (!chunk) return CUDA_ERROR_OUT_OF_MEMORY;
  drv.memory_us += COST_ALLOC_PER_BYTE * (double)size;
  return drv_plain_place(chunk, out);
}

CUresult on_cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                               unsigned element) {
  if ((element != 4 && element != 8 && element != 16) || width > MAX_PITCH || height > INT32_MAX) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "a bad element size, width or height");
  }
  *pitch = drv_round_up(width, PITCH_ALIGNMENT);
  return on_cuMemAlloc_v2(out, *pitch * height);
}

CUresult on_cuMemFree_v2(CUdeviceptr address) {
  return address ? free_at(address, CHUNK_PLAIN, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

CUresult on_cuMemHostAlloc(void **out, size_t size, unsigned flags) {
  if (size == 0 || flags > (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                            CU_MEMHOSTALLOC_WRITECOMBINED)) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0, or the flags are unknown");
  }
  if (size > LARGEST_SIZE) return CUDA_ERROR_OUT_OF_MEMORY;
  void *memory =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  drv_mapping_create(create_here(CHUNK_PINNED, size), (uintptr_t)memory);
  *out = memory;
  return CUDA_SUCCESS;
}

CUresult on_cuMemAllocHost_v2(void **out, size_t size) { return on_cuMemHostAlloc(out, size, 0); }

CUresult on_cuMemFreeHost(void *pointer) {
  return free_at((uintptr_t)pointer, CHUNK_PINNED, CUDA_ERROR_INVALID_VALUE);
}

CUresult on_cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
  const uint64_t address = (uintptr_t)pointer;
  if (!pointer || size == 0 || size > LARGEST_SIZE || flags >= 2 * CU_MEMHOSTREGISTER_READ_ONLY ||
      drv_is_device_address(address)) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "not host memory, or the flags are unknown");
  }
  if (drv_mapping_within(address, address + size)) {
    return drv_refuse(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "%p is pinned already", pointer);
  }
  drv_mapping_create(create_here(CHUNK_REGISTERED, size), address);
  return CUDA_SUCCESS;
}

CUresult on_cuMemHostUnregister(void *pointer) {
  return free_at((uintptr_t)pointer, CHUNK_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult on_cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *pointer, unsigned flags) {
  if (flags || !drv_is_host_memory((uintptr_t)pointer)) return CUDA_ERROR_INVALID_VALUE;
  *out = (uintptr_t)pointer;
  return CUDA_SUCCESS;
}
