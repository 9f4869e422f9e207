/* Physical memory comes in chunks, and mappings give chunks addresses. A plain or pinned allocation
 * is a chunk with one mapping. */
#ifndef WEIR_SIM_CUDA_DRIVER_MEMORY_H
#define WEIR_SIM_CUDA_DRIVER_MEMORY_H

#include "sim/cuda/driver/contexts.h"
#include "sim/cuda/driver/order.h"
#include "sim/cuda/driver/space.h"

enum chunk_kind { CHUNK_VMM, CHUNK_PLAIN, CHUNK_PINNED, CHUNK_REGISTERED };

struct chunk {
  struct range handle;
  enum chunk_kind kind;
  int device;
  CUcontext context; /* that it dies with; NULL for CHUNK_VMM */
  size_t size;
  size_t references, mappings;
  CUmemAllocationProp properties;
  struct store store;
  bool exported;
  int exporter; /* the process that it was imported from, or 0 */
  uint64_t foreign_handle;
  struct history *history;
};

struct mapping {
  struct range range;
  struct mapping *previous, *next; /* all of them */
  struct chunk *chunk;
  uint64_t id;
  uint32_t readers, writers; /* a bit for each device */
  size_t claims;
  struct marks *users; /* the work that came through these addresses */
};

struct reservation {
  struct range range;
  size_t lead; /* addresses before it, which were taken so that it is not aligned */
  int device;
};

static inline size_t drv_size_of(struct range range) { return range.end - range.start; }
static inline bool drv_chunk_on_host(const struct chunk *chunk) {
  return chunk->kind == CHUNK_PINNED || chunk->kind == CHUNK_REGISTERED;
}

size_t drv_room_left(int index); /* on that device */

/* Gives a chunk like `model` with one reference, or NULL if the device is full. */
struct chunk *drv_chunk_create(struct chunk model);
struct chunk *drv_chunk_find(uint64_t handle); /* NULL if there is none */
void drv_chunk_release(struct chunk *chunk);
/* The chunk behind a handle from cuMemCreate. If there is none, counts a misuse and gives NULL. */
struct chunk *drv_handle_find(CUmemGenericAllocationHandle handle);

struct mapping *drv_mapping_create(struct chunk *chunk, uint64_t address); /* NULL on failure */
struct mapping *drv_mapping_at(uint64_t address);
struct mapping *drv_mapping_within(uint64_t start, uint64_t end);
void drv_mapping_destroy(struct mapping *mapping);

/* Gives a plain chunk its address, and takes over the reference. */
CUresult drv_plain_place(struct chunk *chunk, CUdeviceptr *out);
/* Frees a plain or pinned allocation, as the application asked. */
void drv_plain_free(struct mapping *mapping);

struct reservation *drv_reservation_at(uint64_t address);
bool drv_is_host_memory(uint64_t address); /* pinned or registered */
bool drv_is_device_address(uint64_t address);

size_t drv_memory_end_context(CUcontext context); /* returns how many were left behind */
void drv_memory_reset(void);
void drv_reservations_reset(void);
struct mapping *drv_mappings(void);

#endif
