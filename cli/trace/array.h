/* Growable arrays of any type. All zeros is an empty one; free(array.items) ends it. */
#ifndef CLI_TRACE_ARRAY_H
#define CLI_TRACE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define ARRAY_OF(type)      \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

/* Makes room for `extra` more items. False if memory ran out, which changes nothing. */
#define ARRAY_RESERVE(array, extra)               \
  ((extra) <= (array).capacity - (array).count || \
   array_grow(&(array).items, &(array).capacity, (array).count + (extra), sizeof *(array).items))

#define ARRAY_APPEND(array, item) \
  (ARRAY_RESERVE(array, 1) && ((array).items[(array).count++] = (item), true))

/* `items` is the address of the array's pointer. */
bool array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

#endif
