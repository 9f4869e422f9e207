/* One cold pass of a trace on the simulated driver, which WEIR_SIM configures. The driver checks
 * every block and counts the memory. Prints one JSON object. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/subject.h"
#include "sim/sim.h"

enum { ALIGNMENT = 256 };

struct replay {
  struct subject subject;
  trace recording;
  void **streams, **blocks;
  bool *uses; /* by slot, then stream */
  uint64_t allocations, misaligned, steps, live;
  sim_counters at_half;
  bool has_uses;
  bool trims; /* stops after half of the steps, and empties the cache */
};

static bool *uses_of(const struct replay *replay, const trace_event *event) {
  return replay->uses + event->slot * replay->recording.stream_count;
}

static bool allocate(struct replay *replay, const trace_event *event) {
  void *stream = replay->streams[event->stream];
  void *block = replay->subject.alloc(event->bytes, 0, stream);
  if (!block) return false;
  replay->blocks[event->slot] = block;
  replay->allocations++;
  replay->live += event->bytes;
  replay->misaligned += (uintptr_t)block % ALIGNMENT != 0;
  uses_of(replay, event)[event->stream] = true;
  sim_claim(0, stream, block, event->bytes);
  return true;
}

/* Each stream that may use the block does so at the last moment. */
static void release(struct replay *replay, const trace_event *event) {
  void *block = replay->blocks[event->slot];
  bool *uses = uses_of(replay, event);
  for (size_t i = 0; i < replay->recording.stream_count; i++) {
    if (uses[i]) sim_use(0, replay->streams[i], block, event->bytes);
    uses[i] = false;
  }
  sim_disclaim(block, event->bytes);
  replay->live -= event->bytes;
  replay->subject.free(block, event->bytes, 0, replay->streams[event->stream]);
}

/* False if the allocator ran out of memory. */
static bool run(struct replay *replay) {
  for (size_t i = 0; i < replay->recording.event_count; i++) {
    const trace_event *event = &replay->recording.events[i];
    switch ((trace_op)event->op) {
      case TRACE_ALLOC:
        if (!allocate(replay, event)) return false;
        break;
      case TRACE_USE:
        replay->has_uses = uses_of(replay, event)[event->stream] = true;
        replay->subject.record_stream(replay->blocks[event->slot], replay->streams[event->stream]);
        break;
      case TRACE_FREE: release(replay, event); break;
      case TRACE_HOLD:
      case TRACE_RELEASE: break;
      case TRACE_STEP:
        sim_synchronize(0);
        if (++replay->steps == replay->recording.step_count / 2) {
          replay->at_half = sim_count(0);
          if (replay->trims) return true;
        }
        break;
    }
  }
  return true;
}

static int is_wrong(const struct replay *replay, const char *key, uint64_t expected, bool or_more) {
  int64_t value = -1;
  if (replay->subject.stat(0, key, &value) == 0 &&
      (value == (int64_t)expected || (or_more && value > (int64_t)expected))) {
    return 0;
  }
  fprintf(stderr, "%s is %" PRId64 ", not %" PRIu64 "\n", key, value, expected);
  return 1;
}

/* A freed block that waits for another stream still counts as requested. */
static int wrong_stats(const struct replay *replay, const sim_counters *counters) {
  const uint64_t peak_live = replay->recording.devices[0].peak_live;
  return is_wrong(replay, "requested_bytes.all.peak", peak_live, replay->has_uses) +
         is_wrong(replay, "reserved_bytes.all.peak", counters->peak_physical_bytes, false) +
         is_wrong(replay, "allocation.all.allocated", replay->allocations, false);
}

static void print_figure(const char *name, double value) { printf(", \"%s\": %.17g", name, value); }

static void report(const struct replay *replay, bool completed) {
  const sim_counters counters = sim_count(0);
  const uint64_t peak_live = replay->recording.devices[0].peak_live;
  printf("{\"completed\": %d", completed);
  print_figure("violations", (double)(sim_violations() + replay->misaligned));
  if (sim_violations()) fprintf(stderr, "%s\n", sim_first_violation());
  if (replay->misaligned) fprintf(stderr, "a block is not aligned to %d bytes\n", ALIGNMENT);
  print_figure("capacity", (double)sim_configuration().capacity);
  print_figure("peak_live", (double)peak_live);
  if (completed && replay->trims) {
    print_figure("final_live", (double)replay->live);
    print_figure("final_physical", (double)counters.physical_bytes);
  } else if (completed) { /* part of a trace must not pass for a cheap run */
    print_figure("peak_physical", (double)counters.peak_physical_bytes);
    print_figure("efficiency", (double)peak_live / (double)counters.peak_physical_bytes);
    print_figure("driver_ms", counters.driver_us / 1000);
    print_figure("host_waits", (double)counters.host_waits);
    print_figure("stream_waits", (double)counters.stream_waits);
    print_figure("late_calls", (double)(counters.memory_calls - replay->at_half.memory_calls));
    print_figure("late_ms", (counters.driver_us - replay->at_half.driver_us) / 1000);
    if (replay->subject.stat) print_figure("wrong_stats", wrong_stats(replay, &counters));
  }
  puts("}");
}

int main(int argc, char **argv) {
  const bool tight = argc == 4 && strcmp(argv[3], "tight") == 0;
  const bool trims = argc == 4 && strcmp(argv[3], "trim") == 0;
  if (argc != 3 && !tight && !trims) bench_fail("usage: replay LIBRARY TRACE [tight|trim]");
  struct replay replay = {.recording = bench_trace(argv[2]), .trims = trims};
  const trace *recording = &replay.recording;
  if (tight) {
    sim_config config = sim_configuration();
    const uint64_t peak_live = recording->devices[0].peak_live;
    config.capacity = peak_live + peak_live / 50 + ((size_t)64 << 20);
    sim_reset(&config);
  }
  sim_set_device(0);

  replay.blocks = bench_zeroed(recording->slot_count, sizeof *replay.blocks);
  replay.uses = bench_zeroed(recording->slot_count, recording->stream_count * sizeof *replay.uses);
  replay.streams = bench_zeroed(recording->stream_count, sizeof *replay.streams);
  for (size_t i = 0; i < recording->stream_count; i++) {
    if (recording->streams[i].number) replay.streams[i] = sim_stream_create(0);
  }
  replay.subject = subject_load(argv[1]);
  if (trims && !replay.subject.empty_cache) bench_fail("%s cannot empty its cache", argv[1]);
  const bool completed = run(&replay);
  if (completed && trims) replay.subject.empty_cache();
  report(&replay, completed);
  bench_exit();
}
