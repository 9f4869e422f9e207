/* The stats in Prometheus's text format. */
#ifndef WEIR_STATS_PROMETHEUS_H
#define WEIR_STATS_PROMETHEUS_H

#include "weir/stats.h"

typedef struct prometheus_row {
  const char *device;    /* "cuda:0" */
  const char *pool_name; /* may be null */
  uint64_t pool_id;      /* 0 for the whole device */
  const weir_stats *stats;
} prometheus_row_t;

/* The rows may come in any order. The caller frees `*out` with free. */
weir_status prometheus_render(const prometheus_row_t *rows, size_t count, char **out);

#endif
