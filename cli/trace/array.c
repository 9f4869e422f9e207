#include "cli/trace/array.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

bool array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
  if (needed > SIZE_MAX / 2 / item_size) return false;
  size_t grown = needed + needed / 2;
  void *memory;
  memcpy(&memory, items, sizeof memory);
  memory = realloc(memory, grown * item_size);
  if (!memory) return false;
  memcpy(items, &memory, sizeof memory);
  *capacity = grown;
  return true;
}
