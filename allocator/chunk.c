#include "allocator/chunk.h"

block *region_init(region *fresh, zone *area, uintptr_t address, size_t size, bool plain) {
  block *whole = store_take(&area->pool->device->store);
  *whole = (block){.address = address,
                   .units = units_of(size),
                   .state = BLOCK_CLAIMED,
                   .flags = plain ? BLOCK_PLAIN : 0,
                   .left = &fresh->first,
                   .right = &fresh->last,
                   .lane = &area->idle};
  *fresh = (region){.first = {.address = address, .state = BLOCK_EDGE, .right = whole},
                    .last = {.address = address + size, .state = BLOCK_EDGE, .left = whole},
                    .finger = whole,
                    .zone = area,
                    .next = area->regions,
                    .link = &area->regions,
                    .plain = plain};
  if (fresh->next) fresh->next->link = &fresh->next;
  area->regions = fresh;
  if (!plain) area->address_space += size;
  return whole;
}

void region_destroy(region *empty) {
  store_give(&empty->zone->pool->device->store, empty->first.right);
  if (!empty->plain) empty->zone->address_space -= region_size(empty);
  *empty->link = empty->next;
  if (empty->next) empty->next->link = empty->link;
  free(empty);
}

void gap_add(zone *area, block *range) {
  block_store *store = &area->pool->device->store;
  range->state = BLOCK_GAP;
  range->flags = 0;
  range->lane = NULL;
  if (range->right->state == BLOCK_GAP) {
    list_remove(range->right);
    block_join(store, range);
  }
  if (range->left->state == BLOCK_GAP) {
    block_join(store, range->left);
  } else {
    list_push(&area->gaps, range);
  }
}

size_t chunk_index(const weir_device *device, uintptr_t address) {
  size_t low = 0, high = device->chunks.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    const chunk *memory = device->chunks.items[middle];
    if (memory->address + memory->size <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

chunk *chunk_at(const weir_device *device, uintptr_t address) {
  size_t index = chunk_index(device, address);
  chunk *memory = index < device->chunks.count ? device->chunks.items[index] : NULL;
  return memory && memory->address <= address ? memory : NULL;
}

static block *block_in_view(const weir_device *device, uintptr_t address) {
  static block vacancy = {.state = BLOCK_FREE};
  for (const weir_pool *pool = &device->pool; pool; pool = pool->next) {
    for (const view *range = pool->views; range; range = range->next) {
      if (address - range->address >= range->size) continue;
      block *whole = range->occupant;
      return whole && address - whole->address < block_size(whole) ? whole : &vacancy;
    }
  }
  return NULL;
}

block *block_at(const weir_device *device, uintptr_t address) {
  const chunk *memory = chunk_at(device, address);
  if (!memory) return block_in_view(device, address);
  region *span = memory->region;
  /* The finger's record may have been reused, but if its address is in here then so is it. */
  block *near = span->finger;
  bool usable =
      near->state != BLOCK_SPARE && near->address - region_start(span) < region_size(span);
  return span->finger = block_seek(usable ? near : span->first.right, address);
}

void chunk_list(weir_device *device, chunk *memory) {
  size_t index = chunk_index(device, memory->address);
  chunk **place = &device->chunks.items[index];
  memmove(place + 1, place, (device->chunks.count++ - index) * sizeof(chunk *));
  *place = memory;
}

void chunk_unlist(weir_device *device, const chunk *memory) {
  size_t index = chunk_index(device, memory->address);
  chunk **place = &device->chunks.items[index];
  memmove(place, place + 1, (--device->chunks.count - index) * sizeof(chunk *));
}

void stale_add(weir_device *device, block *claimed, chunk *memory, bool announced) {
  claimed->state = BLOCK_STALE;
  if (announced) claimed->flags |= BLOCK_ANNOUNCED;
  claimed->chunk = memory;
  claimed->next = device->stale;
  claimed->lane->holders++;
  device->stale = claimed;
}

void chunk_dismiss(weir_device *device, chunk *memory) {
  memory->next_leaving = device->leaving;
  device->leaving = memory;
}

chunk_range chunks_inside(const weir_device *device, const block *hole) {
  chunk *const *all = device->chunks.items;
  size_t first = chunk_index(device, hole->address), last = first;
  if (all[first]->address < hole->address) last = ++first;
  while (last < device->chunks.count && all[last]->address + all[last]->size <= block_end(hole)) {
    last++;
  }
  return (chunk_range){all + first, all + last};
}
