#include "stats/history.h"

#include <time.h>

void history_set_limit(history_t *log, size_t limit) {
  if (limit == log->limit) return;
  for (size_t i = 0; i < log->ring.count; i++) tag_release(log->ring.items[i].label);
  free(log->ring.items);
  *log = (history_t){.limit = limit};
}

void history_add(history_t *log, weir_event event) {
  if (!log->limit) return;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  event.time_us = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;

  bool may_grow = log->ring.count < log->limit && log->oldest == 0;
  if (may_grow && ARRAY_APPEND(log->ring, ((history_entry_t){event, tag_retain(tag_current())}))) {
    return;
  }
  if (!log->ring.count) return;
  history_entry_t *entry = &log->ring.items[log->oldest];
  tag_release(entry->label);
  *entry = (history_entry_t){event, tag_retain(tag_current())};
  log->oldest = (log->oldest + 1) % log->ring.count;
}

void history_copy(const history_t *log, weir_snapshot *snapshot) {
  for (size_t i = 0; i < log->ring.count; i++) {
    const history_entry_t *entry = &log->ring.items[(log->oldest + i) % log->ring.count];
    snapshot_add_event(snapshot, entry->event, entry->label);
  }
}
