#include "allocator/heap/block_table.h"

#include <stdlib.h>

/* A slab is 16 KiB with its link, and the first table has room for two of them. */
enum { SLAB_RECORDS = 255, FIRST_BUCKET_BITS = 10 };

typedef struct slab {
  block_t records[SLAB_RECORDS];
  _Alignas(sizeof(block_t)) struct slab *next;
} slab_t;

bool block_table_init(block_table_t *table) {
  *table = (block_table_t){.hash_shift = 64 - FIRST_BUCKET_BITS};
  table->buckets = calloc(block_table_bucket_count(table), sizeof(block_t *));
  return table->buckets != NULL;
}

void block_table_destroy(block_table_t *table) {
  for (slab_t *next; table->slabs; table->slabs = next) {
    next = table->slabs->next;
    free(table->slabs);
  }
  free(table->buckets);
}

/* Without memory for this, the chains only get longer. */
static void double_buckets(block_table_t *table) {
  size_t old_count = block_table_bucket_count(table);
  block_t **old = table->buckets, **fresh = calloc(2 * old_count, sizeof(block_t *));
  if (!fresh) return;
  table->buckets = fresh;
  table->hash_shift--;
  for (size_t i = 0; i < old_count; i++) {
    for (block_t *block = old[i], *next; block; block = next) {
      next = block->next;
      block_table_insert(table, block);
    }
  }
  free(old);
}

static bool add_slab(block_table_t *table) {
  slab_t *slab = aligned_alloc(_Alignof(slab_t), sizeof(slab_t));
  if (!slab) return false;
  slab->next = table->slabs;
  table->slabs = slab;
  for (int i = SLAB_RECORDS; i--;) block_table_give(table, &slab->records[i]);
  table->records += SLAB_RECORDS;
  /* Sizing the table by records rather than by live blocks keeps this off the warm path. */
  if (2 * table->records > block_table_bucket_count(table)) double_buckets(table);
  return true;
}

bool block_table_reserve(block_table_t *table, size_t count) {
  size_t spare = 0;
  for (const block_t *record = table->spare; record && spare < count; record = record->next)
    spare++;
  for (; spare < count; spare += SLAB_RECORDS) {
    if (!add_slab(table)) return false;
  }
  return true;
}

block_t *block_table_next(const block_table_t *table, const block_t *previous) {
  if (previous && previous->next) return previous->next;
  block_t **bucket = previous ? block_table_bucket(table, previous->address) + 1 : table->buckets;
  for (; bucket < table->buckets + block_table_bucket_count(table); bucket++) {
    if (*bucket) return *bucket;
  }
  return NULL;
}
