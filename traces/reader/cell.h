/* One cell of a table, and the ways in which people and spreadsheets spell its value. */
#ifndef TRACES_READER_CELL_H
#define TRACES_READER_CELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct cell {
  const char *text;
  size_t length;
  bool quoted; /* so each quote in `text` is doubled */
} cell;

/* Without the spaces, tabs, no-break spaces and byte-order marks at either end. */
cell cell_trim_blanks(cell value);

/* The same, and quick for the many cells that have none. */
static inline cell cell_trim(cell value) {
  const bool bare = !value.length || ((signed char)value.text[0] > ' ' &&
                                      (signed char)value.text[value.length - 1] > ' ');
  return bare ? value : cell_trim_blanks(value);
}

/* Compares with a lower-case word, in any letter case. */
bool cell_is(cell value, const char *word);

/* Each gives null, or else what is wrong, such as "is negative". */
const char *cell_decimal(cell value, bool comma_may_be_point, uint64_t *out);
const char *cell_hexadecimal(cell value, uint64_t *out);

#endif
