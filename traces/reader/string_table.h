/* Keeps one copy of each string, and numbers them from 0. All zeros is an empty table. */
#ifndef TRACES_READER_STRING_TABLE_H
#define TRACES_READER_STRING_TABLE_H

#include "allocator/base/array.h"
#include "traces/reader/id_map.h"

enum { STRING_TABLE_RECENT = 256 };

typedef struct string_table {
  ARRAY_OF(char) text;
  ARRAY_OF(size_t) starts;
  id_map by_hash;
  uint32_t recent[STRING_TABLE_RECENT]; /* guesses */
} string_table;

/* False if memory ran out. */
bool string_table_add(string_table *table, const char *text, size_t length, uint32_t *index);

/* Valid until the next add. */
const char *string_table_at(const string_table *table, uint32_t index);

void string_table_destroy(string_table *table);

#endif
