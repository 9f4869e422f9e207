#include "cli/summary.h"

#include <inttypes.h>

#include "cli/console.h"

const char *summary_target_name(const target_settings *settings) {
  if (settings->device) return settings->on_host ? "the host" : settings->device;
  return settings->finish_at_steps ? "the simulated driver, with work finishing at steps"
                                   : "the simulated driver";
}

static uint64_t peak_reserved(const replay_device *device) {
  return (uint64_t)device->stats.reserved_bytes.all.peak;
}

static double share(uint64_t part, uint64_t whole) {
  return whole ? (double)part / (double)whole : 0;
}

static double nanoseconds_per_operation(const replay_result *result) {
  return result->operations ? result->seconds * 1e9 / (double)result->operations : 0;
}

/* ---- Text ---- */

static void print_size(const char *name, uint64_t bytes) {
  printf("  %-20s%11s  (%s bytes)\n", name, console_size(bytes).text, console_count(bytes).text);
}

static void print_device(const job *work, const replay_device *device) {
  printf("\n%s\n", device->label);
  print_size("peak live", device->peak_live);
  print_size("peak reserved", peak_reserved(device));
  printf("  %-20s%11.3f\n", "live / reserved", share(device->peak_live, peak_reserved(device)));
  if (device->recorded_reserved) {
    const bool pytorch = work->recording.format == TRACE_PYTORCH_SNAPSHOT;
    print_size(pytorch ? "PyTorch reserved" : "recorded reserved", device->recorded_reserved);
  }
  if (work->arguments.stats) {
    char table[8192];
    weir_stats_summary(&device->stats, table, sizeof table);
    printf("\n%s", table);
  }
}

static void print_costs(const target_settings *settings, const replay_result *result) {
  int64_t moves = 0, host_waits = 0, stream_waits = 0;
  for (size_t i = 0; i < result->device_count; i++) {
    moves += result->devices[i].stats.num_moves;
    host_waits += result->devices[i].stats.num_host_waits;
    stream_waits += result->devices[i].stats.num_stream_waits;
  }
  printf("\n%-22s%11s  (for memory", "driver calls", console_count(result->memory_calls).text);
  if (target_is_simulated(settings)) {
    printf("; %s in all, modelled at %.1f ms", console_count(result->all_calls).text,
           result->driver_seconds * 1e3);
  }
  printf(")\n%-22s%11s\n", "chunk moves", console_count((uint64_t)moves).text);
  printf("%-22s%11s  (%" PRId64 " of the host, %" PRId64 " of streams)\n", "waits",
         console_count((uint64_t)(host_waits + stream_waits)).text, host_waits, stream_waits);
  printf("%-22s%8.0f ns\n", "time per operation", nanoseconds_per_operation(result));
  if (target_runs_kernels(settings)) {
    printf("%-22s%11s  (of %s checked)\n", "bad words", console_count(result->bad_words).text,
           console_count(result->checked_words).text);
  } else if (settings->check) {
    printf("%-22s%11" PRIu64 "\n", "safety violations", result->violations);
  }
}

void summary_print_text(const job *work, const replay_result *result, size_t capacity) {
  const trace *recording = &work->recording;
  printf("%s: %s, %s events", work->name, trace_format_name(recording->format),
         console_count(recording->event_count).text);
  if (recording->earlier_blocks) {
    printf(", %s blocks live from the start", console_count(recording->earlier_blocks).text);
  }
  printf("\nReplayed on %s", summary_target_name(&work->arguments.target));
  if (work->arguments.scale_down) printf(", with sizes divided by %zu", work->arguments.scale_down);
  if (capacity) printf(", with a capacity of %s", console_size(capacity).text);
  puts(result->events < recording->event_count ? ", up to the failure" : "");
  for (size_t i = 0; i < result->device_count; i++) print_device(work, &result->devices[i]);
  print_costs(&work->arguments.target, result);
}

/* ---- JSON ---- */

static void print_device_members(const replay_device *device) {
  fputs("\"label\":", stdout);
  console_json_string(stdout, device->label);
  printf(",\"peak_live\":%" PRIu64 ",\"peak_reserved\":%" PRIu64 ",\"efficiency\":%.6f",
         device->peak_live, peak_reserved(device), share(device->peak_live, peak_reserved(device)));
  if (device->recorded_reserved) {
    printf(",\"recorded_peak_reserved\":%" PRIu64, device->recorded_reserved);
  }
  char stats[16384];
  weir_stats_json(&device->stats, stats, sizeof stats);
  printf(",\"memory_stats\":%s", stats);
}

static const char *boolean(bool value) { return value ? "true" : "false"; }

void summary_print_json(const job *work, const replay_result *result, size_t capacity) {
  const trace *recording = &work->recording;
  const target_settings *settings = &work->arguments.target;
  fputs("{\"file\":", stdout);
  console_json_string(stdout, work->name);
  printf(
      ",\"format\":\"%s\",\"events\":%zu,\"cut_short\":%s,\"earlier_blocks\":%zu"
      ",\"failed_requests\":%zu",
      trace_format_name(recording->format), recording->event_count, boolean(recording->cut_short),
      recording->earlier_blocks, recording->failed_requests);
  if (work->arguments.scale_down) printf(",\"scale_down\":%zu", work->arguments.scale_down);
  if (capacity) printf(",\"capacity\":%zu", capacity);
  printf(",\"completed\":%s,\"out_of_memory\":%s", boolean(!*result->failure),
         boolean(result->out_of_memory));
  if (*result->failure) {
    fputs(",\"error\":", stdout);
    console_json_string(stdout, result->failure);
  }
  printf(",\"operations\":%zu,\"ns_per_op\":%.1f,\"driver_calls\":%" PRIu64, result->operations,
         nanoseconds_per_operation(result), result->memory_calls);
  if (target_is_simulated(settings)) {
    printf(",\"all_driver_calls\":%" PRIu64 ",\"driver_ms\":%.3f", result->all_calls,
           result->driver_seconds * 1e3);
  }
  if (target_runs_kernels(settings)) {
    printf(",\"checked_words\":%" PRIu64 ",\"bad_words\":%" PRIu64, result->checked_words,
           result->bad_words);
  } else if (settings->check) {
    printf(",\"violations\":%" PRIu64, result->violations);
  }
  putchar(',');
  print_device_members(replay_busiest(result));
  fputs(",\"devices\":[", stdout);
  for (size_t i = 0; i < result->device_count; i++) {
    fputs(i ? ",{" : "{", stdout);
    print_device_members(&result->devices[i]);
    putchar('}');
  }
  puts("]}");
}
