/* The self-test's results, written as they come, for people or as one JSON object. */
#ifndef CLI_SELFTEST_REPORT_H
#define CLI_SELFTEST_REPORT_H

#include "stats/tree.h"

typedef enum outcome { PASSED, FAILED, SKIPPED, MEASURED, OUTCOME_COUNT } outcome;

typedef struct report {
  FILE *out;
  bool json;
  tree_writer_t tree;
  const char *section;
  int counts[OUTCOME_COUNT];
} report;

/* Microseconds. */
typedef struct timing {
  double median, worst;
} timing;

void report_begin(report *log, const char *device, const char *name);

/* `key` names it in JSON. */
void report_section(report *log, const char *key, const char *title);

/* `detail` may be empty. A result that was only measured is headed by it, as in "yes". */
void report_result(report *log, outcome result, const char *name, const char *detail);

/* `busy` may be null. */
void report_cost(report *log, const char *name, const timing *idle, const timing *busy);

/* Gives whether nothing failed. */
bool report_end(report *log);

#endif
