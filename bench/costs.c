/* What a request costs as weir's records grow, on its other paths, and among many threads. Each
 * case runs twice on the simulated driver, as a baseline and under load, and prints one line. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bench/subject.h"
#include "sim/sim.h"
#include "weir/pool.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { ROUNDS = 7, MISSES = 128, THREADS = 64, SLOTS = 4096, QUICK_COUNT = 300 };

struct world {
  weir_allocator *weir;
  weir_device *device, *target; /* the GPU, and where requests go */
  weir_pool *pool;
  void *stream, *other, **streams;
  size_t size, stream_count, turn;
};

static bool quick;

static void must(weir_status status) {
  if (status) bench_fail("%s", weir_last_error());
}

static double now_ns(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void *new_stream(const struct world *world) {
  void *stream = sim_stream_create(0);
  must(weir_stream_attach(world->device, stream));
  return stream;
}

static struct world open_world(bool work_lags) {
  sim_config config = sim_defaults();
  config.capacity = MIB * MIB;
  config.unchecked = !work_lags;
  config.pace = SIM_WHEN_TOLD;
  sim_reset(&config);
  sim_set_device(0);
  weir_options options;
  must(weir_options_init(&options));
  must(weir_options_parse(&options, "handoff:all")); /* as under PyTorch */
  must(weir_options_parse(&options, getenv("WEIR_CONF")));
  options.cuda_entry = sim_entry();
  struct world world = {0};
  must(weir_create(&options, &world.weir));
  must(weir_device_get(world.weir, WEIR_CUDA, 0, &world.device));
  world.target = world.device;
  world.stream = new_stream(&world);
  world.other = new_stream(&world);
  return world;
}

static void close_world(struct world *world) {
  weir_destroy(world->weir);
  free(world->streams);
}

static void *take(const struct world *world, size_t size, void *stream) {
  void *block;
  must(weir_alloc(world->target, size, stream, &block));
  return block;
}

static void **take_many(const struct world *world, size_t count, size_t size, void *stream) {
  void **blocks = bench_zeroed(count, sizeof *blocks);
  for (size_t i = 0; i < count; i++) blocks[i] = take(world, size, stream);
  return blocks;
}

/* ---- What is timed ---- */

static void pair(struct world *world) {
  must(weir_free(world->weir, take(world, world->size, world->stream)));
}

static void miss(struct world *world) { take(world, world->size, world->stream); }

static void pair_in_turn(struct world *world) {
  if (++world->turn == world->stream_count) world->turn = 0;
  must(weir_free(world->weir, take(world, world->size, world->streams[world->turn])));
}

static void pool_pair(struct world *world) {
  void *block;
  must(weir_pool_alloc(world->pool, world->size, 0, world->stream, &block));
  must(weir_free(world->weir, block));
}

static void recorded_pair(struct world *world) {
  void *block = take(world, world->size, world->stream);
  must(weir_record_stream(world->device, block, world->other));
  must(weir_free(world->weir, block));
}

/* ---- The loads ---- */

/* Freed blocks that wait for a busy stream, and one hole for hits to split. */
static void add_pending(struct world *world, size_t count) {
  void **blocks = take_many(world, count, MIB + KIB, world->stream);
  void *hole = take(world, 16 * MIB, world->stream);
  sim_busy(0, world->other);
  for (size_t i = 0; i < count; i++) {
    must(weir_record_stream(world->device, blocks[i], world->other));
    must(weir_free(world->weir, blocks[i]));
  }
  must(weir_free(world->weir, hole));
  free(blocks);
}

static void comb(struct world *world, size_t holes, size_t size, void *stream) {
  void **blocks = take_many(world, 2 * holes, size, stream);
  for (size_t i = 0; i < holes; i++) must(weir_free(world->weir, blocks[2 * i]));
  free(blocks);
}

static void add_holes(struct world *world, size_t count) {
  comb(world, count, 4 * KIB, world->other);
}

/* At its limit, the device can serve a longer request only from several holes. */
static void add_large_holes(struct world *world, size_t count) {
  comb(world, count, 16 * MIB, world->stream);
  must(weir_set_memory_limit(world->device, weir_memory_reserved(world->device)));
}

static void add_aliases(struct world *world, size_t count) {
  add_large_holes(world, 2 * count + 64);
  free(take_many(world, count, 32 * MIB, world->stream));
}

static void add_pools(struct world *world, size_t count) {
  must(weir_pool_create(world->device, NULL, &world->pool));
  weir_pool *unused;
  for (size_t i = 1; i < count; i++) must(weir_pool_create(world->device, NULL, &unused));
}

/* Each stream has a block in its cache. */
static void add_streams(struct world *world, size_t count) {
  world->streams = bench_zeroed(count, sizeof *world->streams);
  world->stream_count = count;
  void **blocks = bench_zeroed(count, sizeof *blocks);
  for (size_t i = 0; i < count; i++) {
    world->streams[i] = new_stream(world);
    blocks[i] = take(world, 4 * KIB, world->streams[i]);
  }
  for (size_t i = 0; i < count; i++) must(weir_free(world->weir, blocks[i]));
  free(blocks);
}

static void route(struct world *world, size_t pools, void *stream) {
  add_pools(world, pools);
  weir_route rule = WEIR_ROUTE_INIT;
  rule.stream = stream;
  must(weir_route_begin(world->pool, &rule));
}

static void route_this(struct world *world, size_t pools) { route(world, pools, world->stream); }
static void route_other(struct world *world, size_t pools) { route(world, pools, world->other); }

static void use_pinned(struct world *world, size_t count) {
  (void)count;
  must(weir_device_get(world->weir, WEIR_PINNED, 0, &world->target));
}

static void use_pinned_alone(struct world *world, size_t count) {
  use_pinned(world, count);
  world->stream = WEIR_NO_STREAM;
}

static const struct cost {
  const char *name;
  void (*load)(struct world *world, size_t count);
  void (*request)(struct world *world);
  size_t size;
  size_t few, many; /* with `few` at 0, the baseline is a plain pair */
} costs[] = {
    {"pending_hit", add_pending, pair, 2 * MIB, 100, 100000},
    {"pending_miss", add_pending, miss, 32 * MIB, 100, 100000},
    {"holes_hit", add_holes, pair, 4 * KIB, 100, 100000},
    {"holes_miss", add_holes, miss, MIB, 100, 100000},
    {"holes_stitch", add_large_holes, pair, 64 * MIB, 100, 20000},
    {"aliases_stitch", add_aliases, pair, 64 * MIB, 100, 10000},
    {"pools_hit", add_pools, pool_pair, 4 * KIB, 100, 10000},
    {"pools_miss", add_pools, miss, 32 * MIB, 100, 10000},
    {"streams_hit", add_streams, pair_in_turn, 4 * KIB, 1, 200},
    {"many_streams_hit", add_streams, pair_in_turn, 4 * KIB, 100, 10000},
    {"many_streams_miss", add_streams, miss, 32 * MIB, 100, 10000},
    {"private_pool", add_pools, pool_pair, 4 * KIB, 0, 1},
    {"routed", route_this, pair, 4 * KIB, 0, 1},
    {"not_routed", route_other, pair, 4 * KIB, 0, 1},
    {"record_stream", NULL, recorded_pair, 4 * KIB, 0, 1},
    {"pinned", use_pinned, pair, 4 * KIB, 0, 1},
    {"pinned_no_stream", use_pinned_alone, pair, 4 * KIB, 0, 1},
};

/* The CPU time of one request in the best round. A round of misses is short: they keep memory. */
static double measure(const struct cost *cost, size_t count) {
  struct world world = open_world(cost->load == add_pending);
  world.size = cost->size;
  if (count && cost->load) cost->load(&world, count);
  void (*const request)(struct world *) = count ? cost->request : pair;
  const size_t most = request == miss ? MISSES : SIZE_MAX;
  double best = INFINITY;
  for (int round = 0; round < ROUNDS; round++) {
    const double start = now_ns(CLOCK_THREAD_CPUTIME_ID);
    double took = 0;
    size_t done = 0;
    for (size_t goal = 32; done < most && took < (quick ? 1e5 : 1e7); goal *= 2) {
      for (; done < goal; done++) request(&world);
      took = now_ns(CLOCK_THREAD_CPUTIME_ID) - start;
    }
    best = fmin(best, took / (double)done);
  }
  close_world(&world);
  return best;
}

/* ---- Threads, each with a stream, that allocate mixed sizes and free blocks of any ---- */

struct crowd {
  struct world world;
  pthread_barrier_t start;
  atomic_bool stop;
  _Atomic(void *) slots[SLOTS];
};

struct worker {
  _Alignas(64) pthread_t thread;
  struct crowd *crowd;
  void *stream;
  uint64_t dice, pairs;
  double slowest_ns;
};

static void *work(void *argument) {
  struct worker *self = argument;
  struct crowd *crowd = self->crowd;
  pthread_barrier_wait(&crowd->start);
  do {
    uint64_t dice = self->dice;
    dice ^= dice << 13, dice ^= dice >> 7, dice ^= dice << 17;
    self->dice = dice;
    const bool large = (dice >> 8) % 16 == 0;
    const size_t size = large ? MIB + (dice >> 20) % (32 * MIB) : 16 + (dice >> 20) % (64 * KIB);
    const double start = now_ns(CLOCK_MONOTONIC);
    void *block = take(&crowd->world, size, self->stream);
    const double middle = now_ns(CLOCK_MONOTONIC);
    block = atomic_exchange(&crowd->slots[(dice >> 32) % SLOTS], block);
    if (block && (dice >> 44) % 4 == 0) {
      must(weir_record_stream(crowd->world.device, block, self->stream));
    }
    must(weir_free(crowd->world.weir, block));
    const double slower = fmax(middle - start, now_ns(CLOCK_MONOTONIC) - middle);
    self->slowest_ns = fmax(self->slowest_ns, slower);
    self->pairs++;
  } while (!crowd->stop);
  return NULL;
}

struct contention {
  double pairs_per_ms, slowest_ms;
};

static struct contention contend(unsigned count) {
  struct crowd crowd = {.world = open_world(false)};
  struct worker workers[THREADS];
  pthread_barrier_init(&crowd.start, NULL, count + 1);
  for (unsigned i = 0; i < count; i++) {
    workers[i] = (struct worker){
        .crowd = &crowd, .stream = new_stream(&crowd.world), .dice = (i + 1) * 0x9e3779b97f4a7c15};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) bench_fail("no thread");
  }
  const double start = now_ns(CLOCK_MONOTONIC);
  pthread_barrier_wait(&crowd.start);
  usleep(quick ? 20000 : 2000000);
  crowd.stop = true;
  double pairs = 0, slowest_ns = 0;
  for (unsigned i = 0; i < count; i++) {
    pthread_join(workers[i].thread, NULL);
    pairs += (double)workers[i].pairs;
    slowest_ns = fmax(slowest_ns, workers[i].slowest_ns);
  }
  const double took_ms = (now_ns(CLOCK_MONOTONIC) - start) / 1e6;
  pthread_barrier_destroy(&crowd.start);
  close_world(&crowd.world);
  return (struct contention){pairs / took_ms, slowest_ns / 1e6};
}

static void print_line(const char *name, const char *unit, size_t few, double baseline, size_t many,
                       double loaded) {
  printf("%-18s %-8s %4zu %12.2f %7zu %12.2f %9.2f\n", name, unit, few, baseline, many, loaded,
         loaded / baseline);
  fflush(stdout);
}

static void *idle(void *argument) { return argument; }

int main(int argc, char **argv) {
  quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
  const char *only = argc > 1 + quick ? argv[1 + quick] : "";
  if (argc > 2 + quick || *only == '-') bench_fail("usage: costs [--quick] [PART OF A NAME]");
  /* glibc's locks skip their atomic instructions until a second thread has existed. */
  pthread_t thread;
  if (pthread_create(&thread, NULL, idle, NULL) == 0) pthread_join(thread, NULL);

  printf("%-18s %-8s %4s %12s %7s %12s %9s\n", "case", "unit", "few", "baseline", "many", "loaded",
         "ratio");
  bool found = false;
  for (const struct cost *cost = costs; cost < costs + COUNT_OF(costs); cost++) {
    if (!strstr(cost->name, only)) continue;
    const size_t many = quick && cost->many > QUICK_COUNT ? QUICK_COUNT : cost->many;
    const double baseline = measure(cost, cost->few);
    print_line(cost->name, "ns", cost->few, baseline, many, measure(cost, many));
    found = true;
  }
  if (strstr("threads", only)) {
    const struct contention one = contend(1), all = contend(THREADS);
    print_line("threads_rate", "pairs/ms", 1, one.pairs_per_ms, THREADS, all.pairs_per_ms);
    print_line("threads_slowest", "ms", 1, one.slowest_ms, THREADS, all.slowest_ms);
  } else if (!found) {
    bench_fail("no case has %s in its name", only);
  }
  bench_exit();
}
