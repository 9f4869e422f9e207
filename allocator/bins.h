/* Free blocks by size, found in constant time: two-level size classes with bitmaps (TLSF).
 * Each power of two is a row, cut into 32 classes. Zeroed bins are empty. */
#ifndef ALLOCATOR_BINS_H
#define ALLOCATOR_BINS_H

#include <string.h>

#include "allocator/block.h"

enum {
  COLUMN_BITS = 5,
  COLUMNS = 1 << COLUMN_BITS,
  ROWS = 32,
  BIN_COUNT = ROWS * COLUMNS,
  /* How many blocks of a request's own class the warm path looks at. */
  OWN_CLASS_LOOKS = 4
};

typedef struct bins {
  uint32_t rows;          /* a bit for each row that has a block */
  uint32_t columns[ROWS]; /* likewise for each row's classes */
  block *heads[BIN_COUNT];
} bins;

/* The exponent of a double is the row, and the top of its mantissa is the column. */
WARM unsigned bin_of(uint32_t units) {
  double size = units;
  uint64_t bits;
  memcpy(&bits, &size, sizeof bits);
  return (unsigned)(bits >> (52 - COLUMN_BITS)) - 1023 * COLUMNS;
}

WARM void bins_insert_at(bins *set, block *hole, unsigned bin) {
  hole->bin = (uint16_t)bin;
  list_push(&set->heads[bin], hole);
  set->columns[bin / COLUMNS] |= 1U << bin % COLUMNS;
  set->rows |= 1U << bin / COLUMNS;
}

WARM void bins_insert(bins *set, block *hole) { bins_insert_at(set, hole, bin_of(hole->units)); }

WARM void bins_remove(bins *set, block *hole) {
  unsigned bin = hole->bin, row = bin / COLUMNS;
  list_remove(hole);
  /* Without branches, which no predictor would get right. */
  set->columns[row] ^= (uint32_t)(set->heads[bin] == NULL) << bin % COLUMNS;
  set->rows ^= (uint32_t)(set->columns[row] == 0) << row;
}

WARM void bins_resize(bins *set, block *hole, uint32_t units) {
  unsigned bin = bin_of(units);
  hole->units = units;
  if (bin == hole->bin) return;
  bins_remove(set, hole);
  bins_insert_at(set, hole, bin);
}

/* The first block of the smallest class from `bin` up that has one. */
WARM block *bins_from(const bins *set, unsigned bin) {
  unsigned row = bin / COLUMNS;
  uint32_t columns = set->columns[row] & (~0U << bin % COLUMNS);
  if (!columns) {
    uint32_t rows = set->rows & (~1U << row);
    if (!rows) return NULL;
    row = (unsigned)__builtin_ctz(rows);
    columns = set->columns[row];
  }
  return set->heads[row * COLUMNS + (unsigned)__builtin_ctz(columns)];
}

/* A block of at least `units`. The request's own class comes first, which classic TLSF skips:
 * models repeat their sizes, so that is where an exact fit is. */
WARM block *bins_find(const bins *set, uint32_t units, size_t looks) {
  unsigned bin = bin_of(units);
  for (block *hole = set->heads[bin]; hole && looks--; hole = hole->next) {
    if (hole->units >= units) return hole;
  }
  return bins_from(set, bin + 1);
}

static inline size_t bins_largest(const bins *set) {
  if (!set->rows) return 0;
  unsigned row = 31 - (unsigned)__builtin_clz(set->rows);
  unsigned column = 31 - (unsigned)__builtin_clz(set->columns[row]);
  size_t largest = 0;
  for (const block *hole = set->heads[row * COLUMNS + column]; hole; hole = hole->next) {
    largest = MAX(largest, block_size(hole));
  }
  return largest;
}

/* Steps through the blocks by rising class. */
static inline block *bins_next(const bins *set, const block *hole) {
  return hole->next ? hole->next : bins_from(set, hole->bin + 1U);
}

#endif
