#include "cli/selftest/report.h"

#include "cli/console.h"

static void print_member(FILE *out, char before, const char *key, const char *text) {
  fprintf(out, "%c\"%s\":", before, key);
  console_json_string(out, text);
}

void report_begin(report *log, const char *device, const char *name) {
  if (!log->json) {
    fprintf(log->out, "weir %s on %s%s%s\n", weir_version(), device, *name ? ", " : "", name);
    return;
  }
  print_member(log->out, '{', "device", device);
  print_member(log->out, ',', "name", name);
  fputs(",\"results\":[", log->out);
}

void report_section(report *log, const char *key, const char *title) {
  log->section = key;
  if (!log->json) fprintf(log->out, "\n%s\n", title);
}

/* Leaves the object open. */
static void begin_object(report *log, outcome result, const char *name, const char *detail) {
  static const char *const words[] = {"passed", "failed", "skipped", "measured"};
  const int *counts = log->counts;
  if (counts[PASSED] + counts[FAILED] + counts[SKIPPED] + counts[MEASURED]) fputc(',', log->out);
  print_member(log->out, '{', "section", log->section);
  print_member(log->out, ',', "name", name);
  print_member(log->out, ',', "outcome", words[result]);
  print_member(log->out, ',', "detail", detail);
}

void report_result(report *log, outcome result, const char *name, const char *detail) {
  if (log->json) {
    begin_object(log, result, name, detail);
    fputc('}', log->out);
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
    fprintf(out, ",\"median_us\":%.3f,\"worst_us\":%.3f", idle->median, idle->worst);
    if (busy)
      fprintf(out, ",\"busy_median_us\":%.3f,\"busy_worst_us\":%.3f", busy->median, busy->worst);
    fputc('}', out);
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
    fprintf(log->out, "],\"passed\":%d,\"failed\":%d,\"skipped\":%d}\n", counts[PASSED],
            counts[FAILED], counts[SKIPPED]);
  } else {
    fprintf(log->out, "\n%d passed, %d failed\n", counts[PASSED], counts[FAILED]);
  }
  return !counts[FAILED];
}
