/* Free blocks by size, found in constant time: two-level size classes with bitmaps (TLSF).
 * Each power of two is a row, cut into 32 classes. Zeroed bins are empty. */
#ifndef ALLOCATOR_HEAP_BINS_H
#define ALLOCATOR_HEAP_BINS_H

#include <string.h>

#include "allocator/heap/block.h"

enum {
  COLUMN_BITS = 5,
  COLUMNS = 1 << COLUMN_BITS,
  ROWS = 32,
  BIN_COUNT = ROWS * COLUMNS,
  /* How many blocks of a request's own class the warm path looks at. Any bound keeps it constant
   * time, and a miss looks further. */
  OWN_CLASS_LOOKS = 4
};

typedef struct bins {
  uint32_t rows;          /* a bit for each row that has a block */
  uint32_t columns[ROWS]; /* likewise for each row's classes */
  block_t *heads[BIN_COUNT];
} bins_t;

/* The exponent of a double is the row, and the top of its mantissa is the column. */
WARM unsigned bin_of(uint32_t units) {
  assert(units);
  double size = units;
  uint64_t bits;
  memcpy(&bits, &size, sizeof bits);
  return (unsigned)(bits >> (52 - COLUMN_BITS)) - 1023 * COLUMNS;
}

WARM void bins_insert_at(bins_t *bins, block_t *block, unsigned bin) {
  block->bin = (uint16_t)bin;
  block_link(&bins->heads[bin], block);
  bins->columns[bin / COLUMNS] |= 1U << bin % COLUMNS;
  bins->rows |= 1U << bin / COLUMNS;
}

WARM void bins_insert(bins_t *bins, block_t *block) {
  bins_insert_at(bins, block, bin_of(block->units));
}

WARM void bins_remove(bins_t *bins, block_t *block) {
  unsigned bin = block->bin, row = bin / COLUMNS;
  block_unlink(block);
  /* Without branches, which no predictor would get right. */
  bins->columns[row] ^= (uint32_t)(bins->heads[bin] == NULL) << bin % COLUMNS;
  bins->rows ^= (uint32_t)(bins->columns[row] == 0) << row;
}

WARM void bins_resize(bins_t *bins, block_t *block, uint32_t units) {
  unsigned bin = bin_of(units);
  block->units = units;
  if (bin == block->bin) return;
  bins_remove(bins, block);
  bins_insert_at(bins, block, bin);
}

static inline bool bins_are_empty(const bins_t *bins) { return !bins->rows; }

/* The first block of the smallest class from `bin` up that has one. */
WARM block_t *bins_from(const bins_t *bins, unsigned bin) {
  unsigned row = bin / COLUMNS;
  uint32_t columns = bins->columns[row] & (~0U << bin % COLUMNS);
  if (!columns) {
    uint32_t rows = bins->rows & (~1U << row);
    if (!rows) return NULL;
    row = (unsigned)__builtin_ctz(rows);
    columns = bins->columns[row];
  }
  return bins->heads[row * COLUMNS + (unsigned)__builtin_ctz(columns)];
}

/* A block of at least `units`. The request's own class comes first, which classic TLSF skips:
 * models repeat their sizes, so that is where an exact fit is. */
WARM block_t *bins_find(const bins_t *bins, uint32_t units) {
  size_t looks = OWN_CLASS_LOOKS;
  unsigned bin = bin_of(units);
  for (block_t *block = bins->heads[bin]; block && looks--; block = block->next) {
    if (block->units >= units) return block;
  }
  return bins_from(bins, bin + 1);
}

/* The first block of the largest class below `bin` that has one. */
static inline block_t *bins_below(const bins_t *bins, unsigned bin) {
  unsigned row = bin / COLUMNS;
  uint32_t columns = row < ROWS ? bins->columns[row] & ((1U << bin % COLUMNS) - 1) : 0;
  if (!columns) {
    uint32_t rows = bins->rows & (uint32_t)(((uint64_t)1 << row) - 1);
    if (!rows) return NULL;
    row = 31 - (unsigned)__builtin_clz(rows);
    columns = bins->columns[row];
  }
  return bins->heads[row * COLUMNS + 31 - (unsigned)__builtin_clz(columns)];
}

/* These two step through the blocks by falling class. */

static inline block_t *bins_last(const bins_t *bins) { return bins_below(bins, BIN_COUNT); }

static inline block_t *bins_previous(const bins_t *bins, const block_t *block) {
  return block->next ? block->next : bins_below(bins, block->bin);
}

static inline size_t bins_largest(const bins_t *bins) {
  size_t largest = 0;
  for (const block_t *block = bins_last(bins); block; block = block->next) {
    largest = MAX(largest, block_size(block));
  }
  return largest;
}

/* Steps through the blocks by rising class. */
static inline block_t *bins_next(const bins_t *bins, const block_t *block) {
  return block->next ? block->next : bins_from(bins, block->bin + 1U);
}

#endif
