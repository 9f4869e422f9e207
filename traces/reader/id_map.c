#include "traces/reader/id_map.h"

#include <stdlib.h>

/* Packed, since a log with millions of distinct pointers spends most of its memory here. */
typedef struct __attribute__((packed)) id_entry {
  uint64_t id;
  uint32_t value;
} id_entry;

static size_t home_of(const id_map *map, uint64_t id) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t mixed = id * golden_ratio;
  return ((mixed ^ mixed >> 32) * golden_ratio >> 32) & (map->capacity - 1);
}

/* The id's entry, or the empty one where it belongs. */
static id_entry *find(const id_map *map, uint64_t id) {
  size_t at = home_of(map, id);
  while (map->entries[at].value && map->entries[at].id != id) at = (at + 1) & (map->capacity - 1);
  return &map->entries[at];
}

static bool grow(id_map *map) {
  id_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 64};
  grown.entries = calloc(grown.capacity, sizeof(id_entry));
  if (!grown.entries) return false;
  for (size_t i = 0; i < map->capacity; i++) {
    if (map->entries[i].value) *find(&grown, map->entries[i].id) = map->entries[i];
  }
  free(map->entries);
  *map = grown;
  return true;
}

uint32_t id_map_get(const id_map *map, uint64_t id) {
  return map->capacity ? find(map, id)->value : 0;
}

bool id_map_put(id_map *map, uint64_t id, uint32_t value) {
  if (3 * map->count >= 2 * map->capacity && !grow(map)) return false;
  id_entry *entry = find(map, id);
  map->count += !entry->value;
  *entry = (id_entry){id, value};
  return true;
}

void id_map_remove(id_map *map, uint64_t id) {
  const size_t mask = map->capacity - 1;
  size_t hole = (size_t)(find(map, id) - map->entries);
  /* Pull back each later entry whose search would otherwise stop at the hole. */
  for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
    if (((at - home_of(map, map->entries[at].id)) & mask) >= ((at - hole) & mask)) {
      map->entries[hole] = map->entries[at];
      hole = at;
    }
  }
  map->entries[hole].value = 0;
  map->count--;
}

void id_map_clear(id_map *map) {
  free(map->entries);
  *map = (id_map){0};
}
