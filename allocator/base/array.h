/* Growth for plain arrays. */
#ifndef ALLOCATOR_BASE_ARRAY_H
#define ALLOCATOR_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_OF(type)      \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

/* Makes room for `more` items. False, with nothing changed, if there is no memory. */
#define ARRAY_RESERVE(array, more)                                         \
  array_reserve(&(array).items, &(array).capacity, (array).count + (more), \
                sizeof(__typeof__(*(array).items)))

/* False, with nothing changed, if there is no memory. */
#define ARRAY_APPEND(array, item) \
  (ARRAY_RESERVE(array, 1) && ((array).items[(array).count++] = (item), true))

static inline bool array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size) {
  if (wanted <= *capacity) return true;
  size_t grown = wanted < 2 * *capacity ? 2 * *capacity : wanted + 7, bytes;
  if (__builtin_mul_overflow(grown, item_size, &bytes)) return false;
  void *memory;
  memcpy(&memory, items, sizeof memory);
  if (!(memory = realloc(memory, bytes))) return false;
  memcpy(items, &memory, sizeof memory);
  *capacity = grown;
  return true;
}

#endif
