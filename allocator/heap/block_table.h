/* Where blocks' records come from, and the hash table that finds a live one by its address. */
#ifndef ALLOCATOR_HEAP_BLOCK_TABLE_H
#define ALLOCATOR_HEAP_BLOCK_TABLE_H

#include "allocator/heap/block.h"

/* Records never move or go back to the host, so an old pointer to one can still be read. */
typedef struct block_table {
  block_t *spare;
  block_t **buckets; /* of live blocks, chained through `next` */
  unsigned hash_shift;
  size_t records;
  struct slab *slabs;
} block_table_t;

bool block_table_init(block_table_t *table);
void block_table_destroy(block_table_t *table);

/* ---- Spare records ---- */

/* Makes sure that `count` records are spare. */
bool block_table_reserve(block_table_t *table, size_t count);

WARM block_t *block_table_take(block_table_t *table) {
  block_t *record = table->spare;
  assert(record && record->state == BLOCK_SPARE);
  table->spare = record->next;
  return record;
}

WARM void block_table_give(block_table_t *table, block_t *record) {
  record->state = BLOCK_SPARE;
  record->next = table->spare;
  table->spare = record;
}

/* Cuts `block` at `address` and returns the right part, a copy. Takes a spare record. */
WARM block_t *block_split(block_table_t *table, block_t *block, uintptr_t address) {
  assert(block->address < address && address < block_end(block) && address % UNIT == 0);
  block_t *right = block_table_take(table);
  *right = *block;
  block->units = units_of(address - block->address);
  right->units -= block->units;
  right->address = address;
  right->left = block;
  right->right->left = right;
  block->right = right;
  return right;
}

/* Lengthens `block` by its right neighbour, which is in no list. */
WARM void block_join(block_table_t *table, block_t *block) {
  block_t *right = block->right;
  assert(right->state != BLOCK_SENTINEL && !block_is_active(right));
  block->units += right->units;
  block->right = right->right;
  block->right->left = block;
  block_table_give(table, right);
}

/* ---- Live blocks ---- */

static inline size_t block_table_bucket_count(const block_table_t *table) {
  return (size_t)1 << (64 - table->hash_shift);
}

WARM block_t **block_table_bucket(const block_table_t *table, uintptr_t address) {
  return &table->buckets[hash_of(address / UNIT) >> table->hash_shift];
}

WARM void block_table_insert(block_table_t *table, block_t *block) {
  block_t **bucket = block_table_bucket(table, block->address);
  block->next = *bucket;
  *bucket = block;
}

/* The link to the live block that starts at `address`, which holds null if there is none. */
WARM block_t **block_table_find(const block_table_t *table, uintptr_t address) {
  block_t **link = block_table_bucket(table, address);
  while (*link && (*link)->address != address) link = &(*link)->next;
  return link;
}

/* Steps through the live blocks, from null to null. */
block_t *block_table_next(const block_table_t *table, const block_t *previous);

#endif
