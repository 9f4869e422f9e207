#include "allocator/block.h"

#include <stdlib.h>

enum { SLAB_RECORDS = 255, FIRST_BUCKET_BITS = 10 };

typedef struct slab {
  block records[SLAB_RECORDS];
  _Alignas(sizeof(block)) struct slab *next;
} slab;

bool store_init(block_store *store) {
  *store = (block_store){.hash_shift = 64 - FIRST_BUCKET_BITS};
  store->buckets = calloc(store_bucket_count(store), sizeof(block *));
  return store->buckets != NULL;
}

void store_destroy(block_store *store) {
  for (slab *next; store->slabs; store->slabs = next) {
    next = store->slabs->next;
    free(store->slabs);
  }
  free(store->buckets);
}

/* Without memory for this, the chains only get longer. */
static void double_buckets(block_store *store) {
  size_t old_count = store_bucket_count(store);
  block **old = store->buckets, **fresh = calloc(2 * old_count, sizeof(block *));
  if (!fresh) return;
  store->buckets = fresh;
  store->hash_shift--;
  for (size_t i = 0; i < old_count; i++) {
    for (block *live = old[i], *next; live; live = next) {
      next = live->next;
      store_index(store, live);
    }
  }
  free(old);
}

static bool add_slab(block_store *store) {
  slab *fresh = aligned_alloc(_Alignof(slab), sizeof(slab));
  if (!fresh) return false;
  fresh->next = store->slabs;
  store->slabs = fresh;
  for (int i = SLAB_RECORDS; i--;) store_give(store, &fresh->records[i]);
  store->records += SLAB_RECORDS;
  /* Sizing the table by records rather than by live blocks keeps this off the warm path. */
  if (2 * store->records > store_bucket_count(store)) double_buckets(store);
  return true;
}

bool store_reserve(block_store *store, size_t count) {
  size_t spare = 0;
  for (const block *record = store->spare; record && spare < count; record = record->next) spare++;
  for (; spare < count; spare += SLAB_RECORDS) {
    if (!add_slab(store)) return false;
  }
  return true;
}
