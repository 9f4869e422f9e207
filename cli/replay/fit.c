/* Searches for the smallest simulated device on which a recording completes. */
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/replay/summary.h"

/* Sizes are tried in units of the driver's smallest chunk. */
enum { UNIT = 2 << 20 };

typedef struct search {
  const job *work;
  size_t too_small, enough; /* in units; `enough` is 0 until a replay completes */
  replay_result best, latest;
} search;

/* Narrows the search. False, once it has said why, on any failure but a full device. */
static bool try_size(search *state, size_t units) {
  target_settings settings = state->work->target;
  settings.capacity = units * UNIT;
  /* Each attempt would overwrite these files. */
  *settings.options.trace_file = *settings.options.oom_snapshot_file = '\0';
  char label[64];
  snprintf(label, sizeof label, "trying %s MiB", console_count(settings.capacity >> 20).text);
  replay_result *result = &state->latest;
  if (!replay_run(&state->work->recording, &settings, &(replay_hooks){.progress_label = label},
                  result)) {
    return false;
  }
  if (result->out_of_memory) {
    state->too_small = units;
    return true;
  }
  state->enough = units;
  state->best = *result;
  return !*result->failure || console_fail("%s: %s", state->work->name, result->failure);
}

/* In units. Pools do not share what they free, so each of their blocks may need room of its own. */
static size_t hopeless_size(const trace *recording, uint64_t peak_live) {
  enum { RATIO = 16, MARGIN = 512, MOST = 1 << 29 };
  size_t units = peak_live / UNIT;
  for (size_t i = 0; i < recording->event_count && units < MOST; i++) {
    const trace_event *event = &recording->events[i];
    if (event->op == TRACE_ALLOC && event->pool) units += event->bytes / UNIT + 1;
  }
  return RATIO * units + MARGIN;
}

/* The answer is seldom far above the peak of live bytes, so stride away from that, then bisect. */
static bool find_size(search *state, uint64_t peak_live) {
  state->too_small = (peak_live - 1) / UNIT;
  const size_t hopeless = hopeless_size(&state->work->recording, peak_live);
  for (size_t stride = 1; !state->enough; stride *= 2) {
    if (state->too_small > hopeless) {
      return console_fail("%s does not complete on any device up to %s: %s", state->work->name,
                          console_size(state->too_small * UNIT).text, state->latest.failure);
    }
    if (!try_size(state, state->too_small + stride)) return false;
  }
  while (state->enough - state->too_small > 1) {
    if (!try_size(state, (state->too_small + state->enough) / 2)) return false;
  }
  return true;
}

static bool fit(const job *work) {
  uint64_t peak_live = 0;
  for (size_t i = 0; i < work->recording.device_count; i++) {
    const trace_device *device = &work->recording.devices[i];
    if (device->memory == TRACE_GPU && device->peak_live > peak_live) peak_live = device->peak_live;
  }
  if (!peak_live) return console_fail("%s allocates nothing on a GPU", work->name);

  search state = {.work = work};
  if (!find_size(&state, peak_live)) return false;
  const size_t capacity = state.enough * UNIT;
  if (work->json) {
    summary_print_json(work, &state.best, capacity);
    return true;
  }
  summary_print_text(work, &state.best, capacity);
  printf("\nIt fits in %s (--capacity %zuMiB), %s above its peak of live bytes.\n",
         console_size(capacity).text, capacity >> 20, console_size(capacity - peak_live).text);
  puts("A real GPU needs room for its CUDA context and libraries as well.");
  return true;
}

int fit_main(const command_t *self, int argc, char **argv) {
  job work = {0};
  const flag_t flags[] = {FLAGS_OF_RECORDING(work), FLAGS_OF_SUMMARY(work), {0}};
  flags_parse(self, flags, argc, argv, &work.file);
  return job_run(self, &work, fit);
}
