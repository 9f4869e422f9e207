/* A hash table from 64-bit ids to nonzero 32-bit values. All zeros is an empty one. */
#ifndef TRACES_READER_ID_MAP_H
#define TRACES_READER_ID_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct id_map {
  struct id_entry *entries;
  size_t count, capacity;
} id_map;

/* 0 if absent. */
uint32_t id_map_get(const id_map *map, uint64_t id);

/* False if memory ran out. */
bool id_map_put(id_map *map, uint64_t id, uint32_t value);

/* The id must be present. */
void id_map_remove(id_map *map, uint64_t id);

/* Frees the table, and leaves it empty. */
void id_map_clear(id_map *map);

#endif
