#include "cli/selftest/report.h"

#include "weir/weir.h"

void report_begin(report *log, const char *device, const char *name) {
  if (!log->json) {
    fprintf(log->out, "weir %s on %s%s%s\n", weir_version(), device, *name ? ", " : "", name);
    return;
  }
  log->tree = tree_begin(log->out, TREE_JSON);
  tree_open(&log->tree, NULL, TREE_MAP);
  tree_string(&log->tree, "device", device);
  tree_string(&log->tree, "name", name);
  tree_open(&log->tree, "results", TREE_LIST);
}

void report_section(report *log, const char *key, const char *title) {
  log->section = key;
  if (!log->json) fprintf(log->out, "\n%s\n", title);
}

/* Leaves the object open. */
static void begin_object(report *log, outcome result, const char *name, const char *detail) {
  static const char *const words[] = {"passed", "failed", "skipped", "measured"};
  tree_open(&log->tree, NULL, TREE_MAP);
  tree_string(&log->tree, "section", log->section);
  tree_string(&log->tree, "name", name);
  tree_string(&log->tree, "outcome", words[result]);
  tree_string(&log->tree, "detail", detail);
}

void report_result(report *log, outcome result, const char *name, const char *detail) {
  if (log->json) {
    begin_object(log, result, name, detail);
    tree_close(&log->tree, TREE_MAP);
  } else if (result == FAILED || result == SKIPPED) {
    fprintf(log->out, "  %-7s %s: %s\n", result == FAILED ? "FAILED" : "skipped", name, detail);
  } else {
    fprintf(log->out, "  %-7s %s\n", *detail ? detail : "ok", name);
  }
  log->counts[result]++;
  fflush(log->out);
}

void report_cost(report *log, const char *name, const timing *idle, const timing *busy) {
  FILE *out = log->out;
  if (log->json) {
    begin_object(log, MEASURED, name, "");
    tree_json(&log->tree, "median_us", "%.3f", idle->median);
    tree_json(&log->tree, "worst_us", "%.3f", idle->worst);
    if (busy) tree_json(&log->tree, "busy_median_us", "%.3f", busy->median);
    if (busy) tree_json(&log->tree, "busy_worst_us", "%.3f", busy->worst);
    tree_close(&log->tree, TREE_MAP);
  } else {
    fprintf(out, "  %10.3f %10.3f", idle->median, idle->worst);
    if (busy) fprintf(out, " %10.3f %10.3f", busy->median, busy->worst);
    fprintf(out, "  %s\n", name);
  }
  log->counts[MEASURED]++;
}

bool report_end(report *log) {
  const int *counts = log->counts;
  if (log->json) {
    tree_close(&log->tree, TREE_LIST);
    tree_number(&log->tree, "passed", (uint64_t)counts[PASSED]);
    tree_number(&log->tree, "failed", (uint64_t)counts[FAILED]);
    tree_number(&log->tree, "skipped", (uint64_t)counts[SKIPPED]);
    tree_close(&log->tree, TREE_MAP);
    tree_end(&log->tree);
  } else {
    fprintf(log->out, "\n%d passed, %d failed\n", counts[PASSED], counts[FAILED]);
  }
  return !counts[FAILED];
}
