/* Times an allocator on whichever libcuda.so.1 the loader finds. It warms up and prints one JSON
 * object, then prints a sample, in nanoseconds an operation, for each line that it reads. That lets
 * the caller interleave allocators that are all warm. */
#include <cuda.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/subject.h"

static const char usage[] =
    "usage: timer LIBRARY trace FILE\n"
    "       timer LIBRARY pairs STREAMS               4 KiB, on each stream in turn\n"
    "       timer LIBRARY churn BLOCKS BYTES STREAMS  replace one of many blocks of up to BYTES\n"
    "       timer LIBRARY threads THREADS DEVICES     4 KiB, each thread on its own stream";

#define SAMPLE_NS 30e6
#define THREADS_SAMPLE_NS 100e6
enum { PAIR_BYTES = 4096, PAIRS = 10000, WARM_UP_PAIRS = 100000, LEAST_BYTES = 256 };

static struct subject subject;

/* The driver. */

static void *driver;

#define TEXT_OF(name) #name
#define CALL(function, ...)                                                        \
  do {                                                                             \
    const __typeof__(&(function)) found = bench_symbol(driver, TEXT_OF(function)); \
    const CUresult code = found(__VA_ARGS__);                                      \
    if (code) bench_fail(#function " failed with %d", code);                       \
  } while (0)

static CUresult (*synchronize)(void);

static void set_device(int device) {
  CUcontext context;
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
}

static void *new_stream(void) {
  CUstream stream;
  CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

/* The first is the default stream. */
static void **new_streams(size_t count) {
  void **streams = bench_zeroed(count, sizeof *streams);
  for (size_t i = 1; i < count; i++) streams[i] = new_stream();
  return streams;
}

/* Scripts: operations made ready, so that running them costs the timer next to nothing. */

struct operation {
  trace_op kind;
  uint32_t slot;
  size_t bytes;
  void *stream;
};

struct script {
  struct operation *operations;
  size_t count;
  size_t timed; /* allocations and frees */
  void **blocks;
  int device;
};

static struct script new_script(size_t room, size_t slots) {
  return (struct script){.operations = bench_zeroed(room, sizeof(struct operation)),
                         .blocks = bench_zeroed(slots, sizeof(void *))};
}

static void add(struct script *script, trace_op kind, size_t slot, size_t bytes, void *stream) {
  script->operations[script->count++] = (struct operation){kind, (uint32_t)slot, bytes, stream};
  script->timed += kind == TRACE_ALLOC || kind == TRACE_FREE;
}

__attribute__((noinline)) static void run(const struct script *script) {
  void **blocks = script->blocks;
  const int device = script->device;
  const struct operation *end = script->operations + script->count;
  for (const struct operation *each = script->operations; each < end; each++) {
    switch (each->kind) {
      case TRACE_ALLOC:
        blocks[each->slot] = subject.alloc(each->bytes, device, each->stream);
        if (!blocks[each->slot]) bench_fail("out of memory");
        break;
      case TRACE_FREE: subject.free(blocks[each->slot], each->bytes, device, each->stream); break;
      case TRACE_USE: subject.record_stream(blocks[each->slot], each->stream); break;
      case TRACE_STEP: synchronize(); break;
      default: break;
    }
  }
}

/* Sampling. */

static double now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static _Noreturn void serve(double (*sample)(void *), void *state, double host_bytes) {
  sample(state);
  printf("{\"host_bytes\": %f}\n", host_bytes);
  for (char line[64]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
    printf("%f\n", sample(state));
  }
  bench_exit();
}

/* A script, and what must be done, untimed, before each pass of it. */
struct passes {
  struct script script;
  void (*prepare)(struct passes *);
};

static double best_pass(void *state) {
  struct passes *passes = state;
  double best = INFINITY;
  for (int64_t spent = 0; spent < (int64_t)SAMPLE_NS;) {
    if (passes->prepare) passes->prepare(passes);
    const double start = now(CLOCK_PROCESS_CPUTIME_ID);
    run(&passes->script);
    const double took = now(CLOCK_PROCESS_CPUTIME_ID) - start;
    best = fmin(best, took);
    spent += (int64_t)took;
  }
  return best / (double)passes->script.timed;
}

/* Traces. */

struct trace_passes {
  struct passes passes;
  struct script cleanup; /* frees what the trace leaves live */
};

static void clean_up(struct passes *passes) { run(&((struct trace_passes *)passes)->cleanup); }

static _Noreturn void time_trace(const char *path) {
  const trace recording = bench_trace(path);
  void **streams = bench_zeroed(recording.stream_count, sizeof *streams);
  for (size_t i = 0; i < recording.stream_count; i++) {
    if (recording.streams[i].number) streams[i] = new_stream();
  }
  struct trace_passes state = {{new_script(recording.event_count, recording.slot_count), clean_up},
                               new_script(recording.slot_count + 1, 0)};
  trace_event *live = bench_zeroed(recording.slot_count, sizeof *live);
  for (size_t i = 0; i < recording.event_count; i++) {
    const trace_event event = recording.events[i];
    add(&state.passes.script, event.op, event.slot, event.bytes, streams[event.stream]);
    if (event.op == TRACE_ALLOC) live[event.slot] = event;
    if (event.op == TRACE_FREE) live[event.slot].bytes = 0;
  }
  for (size_t slot = 0; slot < recording.slot_count; slot++) {
    const trace_event event = live[slot];
    if (event.bytes) add(&state.cleanup, TRACE_FREE, slot, event.bytes, streams[event.stream]);
  }
  add(&state.cleanup, TRACE_STEP, 0, 0, NULL);
  state.cleanup.blocks = state.passes.script.blocks;
  run(&state.passes.script);
  serve(best_pass, &state, 0);
}

/* One size. */

static struct script pairs(size_t count, void *const *streams, size_t stream_count) {
  enum { SLOTS = 64 }; /* so that threads share no cache line */
  struct script script = new_script(2 * count, SLOTS);
  for (size_t i = 0; i < count; i++) {
    add(&script, TRACE_ALLOC, 0, PAIR_BYTES, streams[i % stream_count]);
    add(&script, TRACE_FREE, 0, PAIR_BYTES, streams[i % stream_count]);
  }
  return script;
}

static _Noreturn void time_pairs(size_t streams) {
  serve(best_pass, &(struct passes){pairs(PAIRS, new_streams(streams), streams), NULL}, 0);
}

/* Many live blocks, of log-uniform sizes. */

struct churn {
  struct passes passes;
  size_t block_count, stream_count;
  double most_bytes;
  size_t *sizes;
  void **streams;
  unsigned short random[3];
};

static void add_block(struct churn *churn, size_t slot) {
  const double scale = pow(churn->most_bytes / LEAST_BYTES, erand48(churn->random));
  churn->sizes[slot] = (size_t)(LEAST_BYTES * scale);
  add(&churn->passes.script, TRACE_ALLOC, slot, churn->sizes[slot],
      churn->streams[slot % churn->stream_count]);
}

static void plan_replacements(struct passes *passes) {
  struct churn *churn = (struct churn *)passes;
  passes->script.count = passes->script.timed = 0;
  for (int i = 0; i < PAIRS; i++) {
    const size_t slot = (size_t)nrand48(churn->random) % churn->block_count;
    add(&passes->script, TRACE_FREE, slot, churn->sizes[slot],
        churn->streams[slot % churn->stream_count]);
    add_block(churn, slot);
  }
}

/* Resident and private, so that it covers malloc and mmap alike. */
static double host_bytes(void) {
  static const char label[] = "RssAnon:";
  FILE *status = fopen("/proc/self/status", "r");
  for (char line[256]; status && fgets(line, sizeof line, status);) {
    if (strncmp(line, label, strlen(label)) != 0) continue;
    fclose(status);
    return 1024 * strtod(line + strlen(label), NULL);
  }
  bench_fail("cannot read /proc/self/status");
}

static _Noreturn void time_churn(size_t blocks, size_t most_bytes, size_t streams) {
  struct churn churn = {{new_script(blocks + 2 * PAIRS, blocks), plan_replacements},
                        blocks,
                        streams,
                        (double)most_bytes,
                        bench_zeroed(blocks, sizeof *churn.sizes),
                        new_streams(streams),
                        {1, 2, 3}};
  const double before = host_bytes();
  for (size_t slot = 0; slot < blocks; slot++) add_block(&churn, slot);
  run(&churn.passes.script);
  for (size_t done = 0; done < blocks || done < WARM_UP_PAIRS; done += PAIRS) {
    plan_replacements(&churn.passes);
    run(&churn.passes.script);
  }
  serve(best_pass, &churn, (host_bytes() - before) / (double)blocks);
}

/* Threads. A sample is wall time over the operations of all. */

struct worker {
  pthread_t thread;
  struct script script;
  double deadline;
  size_t done;
};

struct crew {
  struct worker *workers;
  size_t count;
};

static void *work(void *state) {
  struct worker *worker = state;
  size_t done = 0;
  set_device(worker->script.device);
  do {
    run(&worker->script);
    done += worker->script.timed;
  } while (now(CLOCK_MONOTONIC) < worker->deadline);
  worker->done = done;
  return NULL;
}

static double run_crew(void *state) {
  const struct crew *crew = state;
  const double start = now(CLOCK_MONOTONIC);
  size_t done = 0;
  for (struct worker *worker = crew->workers; worker < crew->workers + crew->count; worker++) {
    worker->deadline = start + THREADS_SAMPLE_NS;
    if (pthread_create(&worker->thread, NULL, work, worker)) bench_fail("cannot start a thread");
  }
  for (struct worker *worker = crew->workers; worker < crew->workers + crew->count; worker++) {
    pthread_join(worker->thread, NULL);
    done += worker->done;
  }
  return (now(CLOCK_MONOTONIC) - start) / (double)done;
}

static _Noreturn void time_threads(size_t threads, size_t devices) {
  struct crew crew = {bench_zeroed(threads, sizeof *crew.workers), threads};
  for (size_t i = 0; i < threads; i++) {
    set_device((int)(i % devices));
    void *stream = new_stream();
    crew.workers[i].script = pairs(PAIRS / 20, &stream, 1);
    crew.workers[i].script.device = (int)(i % devices);
  }
  serve(run_crew, &crew, 0);
}

static void *do_nothing(void *argument) { return argument; }

int main(int argc, char **argv) {
  if (argc < 4) bench_fail("%s", usage);

  /* glibc's mutex skips its atomic instructions until there has been a second thread. A CUDA
   * program always has one. */
  pthread_t second;
  if (pthread_create(&second, NULL, do_nothing, NULL) == 0) pthread_join(second, NULL);

  driver = bench_library("libcuda.so.1");
  synchronize = bench_symbol(driver, "cuCtxSynchronize");
  CALL(cuInit, 0);
  set_device(0);
  subject = subject_load(argv[1]);

  const char *workload = argv[2];
  if (argc == 4 && strcmp(workload, "trace") == 0) time_trace(argv[3]);
  if (argc == 4 && strcmp(workload, "pairs") == 0) time_pairs(bench_number(argv[3]));
  if (argc == 5 && strcmp(workload, "threads") == 0) {
    time_threads(bench_number(argv[3]), bench_number(argv[4]));
  }
  if (argc == 6 && strcmp(workload, "churn") == 0) {
    time_churn(bench_number(argv[3]), bench_number(argv[4]), bench_number(argv[5]));
  }
  bench_fail("%s", usage);
}
