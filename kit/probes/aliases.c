/* Whether bytes can change owner and address together under kernels, as in a stitched block. */
#include "kit/probes/probe.h"

enum { WORDS = 2 * TILE_WORDS }; /* 32 KiB, which fits any L1 cache */

typedef struct aliases {
  CUdeviceptr home, view, bad_words;
  CUfunction write, check;
  CUstream old_stream, new_stream;
  CUevent event;
  CUgraphExec graph;
} aliases;

static aliases new_aliases(const char *write, const char *check) {
  const CUmemGenericAllocationHandle chunk = new_chunk(granularity());
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  return (aliases){.home = map_chunks(&chunk, 1, granularity()),
                   .view = map_chunks(&chunk, 1, granularity()),
                   .bad_words = new_counter(),
                   .write = kernel(write),
                   .check = kernel(check),
                   .old_stream = stream,
                   .new_stream = stream,
                   .event = new_event()};
}

static job job_at(const aliases *pair, CUdeviceptr address, uint32_t seed) {
  return (job){
      .to = address, .from = address, .bad_words = pair->bad_words, .words = WORDS, .seed = seed};
}

#define BATCH (gpu.brief ? 10U : 100U)

/* Runs batches of rounds until there have been enough, or the time is up. Gives the bad words. */
static uint64_t repeat(aliases *pair, void (*batch)(aliases *, uint32_t first)) {
  const uint32_t wanted = gpu.brief ? 2 * BATCH : 100000;
  uint32_t done = 0;
  for (const double start = now_us(); done < wanted && now_us() - start < 5e6; done += BATCH) {
    batch(pair, done);
    MUST(cuCtxSynchronize);
  }
  figure("rounds", done);
  return take_count(pair->bad_words);
}

/* ---- In stream order ---- */

static void hand_over(const aliases *pair, CUstream from, CUstream to) {
  if (from == to) return;
  MUST(cuEventRecord, pair->event, from);
  MUST(cuStreamWaitEvent, to, pair->event, 0);
}

static void trade(const aliases *pair, uint32_t round, bool with_late_write) {
  const job old_owner = job_at(pair, pair->home, 2 * round);
  const job new_owner = job_at(pair, pair->view, 2 * round + 1);
  launch(pair->write, pair->old_stream, old_owner);
  launch(pair->check, pair->old_stream, old_owner);
  hand_over(pair, pair->old_stream, pair->new_stream);
  launch(pair->write, pair->new_stream, new_owner);
  if (with_late_write) launch(pair->write, pair->new_stream, old_owner);
  launch(pair->check, pair->new_stream, new_owner);
  hand_over(pair, pair->new_stream, pair->old_stream);
}

static void ordered_batch(aliases *pair, uint32_t first) {
  for (uint32_t i = 0; i < BATCH; i++) trade(pair, first + i, false);
}

void probe_aliases(int variant) {
  static const char *const checks[] = {"check_plain", "check_read_only", "check_bulk"};
  if (variant == LOAD_BULK) require_capability_90();
  aliases pair = new_aliases(variant == LOAD_BULK ? "write_bulk" : "write_plain", checks[variant]);
  for (int streams = 1; streams <= 2; streams++) {
    begin(NEEDS_KERNELS, streams == 1 ? "on one stream" : "across an event");
    if (streams == 2) pair.new_stream = new_stream(CU_STREAM_NON_BLOCKING);
    trade(&pair, 0, true);
    const uint64_t control = take_count(pair.bad_words);
    report_words(repeat(&pair, ordered_batch), control);
  }
}

/* ---- Under programmatic dependent launch, where the next kernel starts before the last ends ----
 */

static void launch_early(CUfunction function, CUstream stream, job work) {
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                             .value.programmaticStreamSerializationAllowed = 1};
  const CUlaunchConfig config = {gpu.multiprocessors, 1, 1, THREADS, 1, 1, 0, stream, &early, 1};
  void *arguments[] = {&work};
  MUST(cuLaunchKernelEx, &config, function, arguments, NULL);
}

static void write_late_then_early(const aliases *pair, uint32_t round, uint64_t delay_ns,
                                  uint32_t new_options) {
  job old_owner = job_at(pair, pair->home, 2 * round);
  job new_owner = job_at(pair, pair->view, 2 * round + 1);
  old_owner.options = LETS_NEXT_START;
  old_owner.delay_ns = delay_ns;
  new_owner.options = new_options;
  launch(pair->write, pair->old_stream, old_owner);
  launch_early(pair->write, pair->old_stream, new_owner);
}

static void dependent_batch(aliases *pair, uint32_t first) {
  for (uint32_t round = first; round < first + BATCH; round++) {
    write_late_then_early(pair, round, 20000, LETS_NEXT_START | WAITS_FOR_LAST);
    job check = job_at(pair, pair->view, 2 * round + 1);
    check.options = WAITS_FOR_LAST;
    launch_early(pair->check, pair->old_stream, check);
  }
}

/* The new owner does not wait, so it loses its data if the two kernels really overlap. */
static void impatient_round(aliases *pair, uint32_t round) {
  write_late_then_early(pair, round, 2000000, 0);
}

static CUgraphExec capture(aliases *pair, void (*queue)(aliases *, uint32_t)) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  MUST(cuStreamBeginCapture, pair->old_stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  queue(pair, 0);
  MUST(cuStreamEndCapture, pair->old_stream, &graph);
  MUST(cuGraphInstantiate, &executable, graph, 0);
  return executable;
}

static void replay(aliases *pair, uint32_t first) {
  (void)first;
  MUST(cuGraphLaunch, pair->graph, pair->old_stream);
}

void probe_dependent_launch(int variant) {
  begin(NEEDS_KERNELS, "the old owner writes late");
  require_capability_90();
  int version = 0;
  MUST(cuDriverGetVersion, &version);
  const bool in_graph = variant == IN_A_GRAPH;
  if (in_graph && version < 12030) stop(SKIPPED, "a graph needs the driver of CUDA 12.3 for this");
  aliases pair = new_aliases("write_plain", "check_plain");

  if (in_graph) pair.graph = capture(&pair, impatient_round);
  for (int attempt = 0; attempt < 10; attempt++) {
    (in_graph ? replay : impatient_round)(&pair, 0);
    MUST(cuCtxSynchronize);
    launch(pair.check, pair.old_stream, job_at(&pair, pair.view, 1));
    MUST(cuCtxSynchronize);
  }
  const uint64_t control = take_count(pair.bad_words);

  if (in_graph) pair.graph = capture(&pair, dependent_batch);
  const uint64_t bad = repeat(&pair, in_graph ? replay : dependent_batch);
  if (bad || control) {
    report_words(bad, control);
  } else {
    report(SKIPPED, "no word was wrong, but the control shows that the kernels never overlapped");
  }
}
