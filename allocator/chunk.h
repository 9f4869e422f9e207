/* The records of regions and chunks. No driver call. The device's lock is held throughout, and its
 * backing mutex too for a change. */
#ifndef ALLOCATOR_CHUNK_H
#define ALLOCATOR_CHUNK_H

#include "allocator/state.h"

/* Adds a region and returns the one block that fills it, claimed. Takes a spare record. */
block *region_init(region *fresh, zone *area, uintptr_t address, size_t size, bool plain);

/* Removes a region that one block fills, which is in no list. */
void region_destroy(region *empty);

static inline uintptr_t region_start(const region *span) { return span->first.address; }
static inline size_t region_size(const region *span) {
  return span->last.address - span->first.address;
}

/* Turns a block that is in no list into a gap, merged with the gaps beside it. */
void gap_add(zone *area, block *range);

/* The place in the device's chunks of the first that ends after `address`. */
size_t chunk_index(const weir_device *device, uintptr_t address);

/* Null if nothing usable is mapped there. */
chunk *chunk_at(const weir_device *device, uintptr_t address);

/* The block that holds `address`, or null if no chunk or view does. The vacant addresses of views
 * all give one dummy, of which only the state may be read. */
block *block_at(const weir_device *device, uintptr_t address);

/* The list must have room. */
void chunk_list(weir_device *device, chunk *memory);
void chunk_unlist(weir_device *device, const chunk *memory);

/* Turns the finished block of an unlisted chunk into a mapping for the next sweep to drop. */
void stale_add(weir_device *device, block *claimed, chunk *memory, bool announced);

/* Queues an unlisted chunk to be given back once its stale mappings are gone. */
void chunk_dismiss(weir_device *device, chunk *memory);

/* The chunks that lie wholly in a free block, as a range of the list. */
typedef struct chunk_range {
  chunk *const *begin, *const *end;
} chunk_range;

chunk_range chunks_inside(const weir_device *device, const block *hole);

#endif
