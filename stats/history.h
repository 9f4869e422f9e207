/* The latest events, up to a limit. A zeroed history keeps none. The owner does the locking. */
#ifndef STATS_HISTORY_H
#define STATS_HISTORY_H

#include "allocator/base/array.h"
#include "stats/snapshot.h"

typedef struct history_entry {
  weir_event event;
  tag_t *label;
} history_entry_t;

/* It grows as events come, so a generous limit costs nothing up front. */
typedef struct history {
  ARRAY_OF(history_entry_t) ring;
  size_t oldest, limit;
} history_t;

/* Drops the events so far, unless the limit stays as it is. */
void history_set_limit(history_t *log, size_t limit);

/* Stamps the event with the time and this thread's tag. */
void history_add(history_t *log, weir_event event);

void history_copy(const history_t *log, weir_snapshot *snapshot);

#endif
