/* weir at work on real memory. Each check holds a stream up with reads of a block still queued, and
 * then gives weir every chance to hand that memory to a writer too soon. */
#include <string.h>

#include "cli/selftest/rig.h"
#include "weir/pool.h"

#define BLOCK MIB(8)

/* A fresh allocator for one check. */
typedef struct subject {
  rig *rig;
  weir_allocator *allocator;
  weir_device *device;
} subject;

static void *painted(subject *s, const rig_lane *lane, size_t size, unsigned char value) {
  void *block = NULL;
  WEIR(s->rig, weir_alloc(s->device, size, lane->stream, &block));
  rig_paint(s->rig, lane, block, size, value);
  return block;
}

static void free_after_reading(subject *s, const rig_lane *lane, void *block, size_t size,
                               unsigned char value, const char *what) {
  rig_expect(s->rig, lane, block, size, value, what);
  WEIR(s->rig, weir_free(s->allocator, block));
}

static void attach_lanes(subject *s) {
  WEIR(s->rig, weir_stream_attach(s->device, s->rig->first.stream));
  WEIR(s->rig, weir_stream_attach(s->device, s->rig->second.stream));
}

/* ---- Reuse ---- */

static void reuse_on_one_stream(subject *s) {
  rig *r = s->rig;
  attach_lanes(s);
  void *old = painted(s, &r->first, BLOCK, 0x11);
  rig_hold(r, &r->first);
  free_after_reading(s, &r->first, old, BLOCK, 0x11, "the freed block");
  void *reused = painted(s, &r->first, BLOCK, 0x12);
  if (reused != old) rig_fail(r, "a stream did not get its own freed block back");
  free_after_reading(s, &r->first, reused, BLOCK, 0x12, "the reused block");
}

/* Frees `old`, which the held first lane has yet to read, and has the second lane write new blocks.
 * Once the first is done, the second must get that memory. */
static void tempt_second_lane(subject *s, void *old) {
  rig *r = s->rig;
  free_after_reading(s, &r->first, old, BLOCK, 0x21, "a freed block that was still being read");
  void *early = painted(s, &r->second, BLOCK, 0x22);
  DRIVER(r, StreamSynchronize, r->second.stream);
  rig_settle(r);
  size_t reserved = weir_memory_reserved(s->device);
  void *late = painted(s, &r->second, BLOCK, 0x23);
  if (weir_memory_reserved(s->device) > reserved) rig_fail(r, "finished memory was not reused");
  free_after_reading(s, &r->second, early, BLOCK, 0x22, "the block taken while a stream was busy");
  free_after_reading(s, &r->second, late, BLOCK, 0x23, "the block taken from another stream");
}

static void reuse_across_borrowed_streams(subject *s) {
  void *old = painted(s, &s->rig->first, BLOCK, 0x21);
  rig_settle(s->rig);
  rig_hold(s->rig, &s->rig->first);
  tempt_second_lane(s, old);
}

static void reuse_across_attached_streams(subject *s) {
  attach_lanes(s);
  reuse_across_borrowed_streams(s);
}

static void reuse_after_record_stream(subject *s) {
  rig *r = s->rig;
  attach_lanes(s);
  void *old = painted(s, &r->second, BLOCK, 0x21);
  rig_settle(r);
  rig_hold(r, &r->first);
  WEIR(r, weir_record_stream(s->device, old, r->first.stream));
  tempt_second_lane(s, old);
}

/* ---- Moves ---- */

/* The rule behind moves:ordered, without weir: stream order holds between two addresses of one
 * chunk, even if the second is mapped while work on the first is queued. */
static void two_addresses_keep_stream_order(subject *s) {
  rig *r = s->rig;
  size_t size = 4 * r->granularity;
  rig_range range = rig_range_create(r, size);
  char *old = (char *)range.address;
  char *new = (char *)(range.address + size);
  rig_range_map(r, &range, 0, 0);
  rig_hold(r, &r->first);
  rig_paint(r, &r->first, old, size, 0x31);
  rig_expect(r, &r->first, old, size, 0x31, "the chunk at its first address");
  rig_range_map(r, &range, 1, 0);
  rig_expect(r, &r->first, new, size, 0x31, "the chunk at its second address");
  for (unsigned char value = 0x40; value < 0x50; value += 2) {
    rig_paint(r, &r->first, old, size, value);
    rig_paint(r, &r->first, new, size, value + 1);
    rig_expect(r, &r->first, new, size, value + 1, "the chunk, written at both addresses,");
  }
  rig_settle(r);
  DRIVER(r, MemUnmap, range.address, size);
  rig_expect(r, &r->first, new, size, 0x4f, "the chunk, having lost its first address,");
  rig_settle(r);
  DRIVER(r, MemUnmap, range.address + size, size);
  rig_range_destroy(r, &range);
}

/* Frees every other block and forbids growth, so that a larger block needs their chunks. */
static weir_stats fill_from_holes(subject *s, const rig_lane *taker) {
  rig *r = s->rig;
  void *blocks[8] = {0};
  attach_lanes(s);
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = painted(s, &r->first, BLOCK, 0x50 + i);
  rig_settle(r);
  WEIR(r, weir_set_memory_limit(s->device, weir_memory_reserved(s->device)));
  rig_hold(r, &r->first);
  for (size_t i = 0; i < COUNT(blocks); i += 2) {
    free_after_reading(s, &r->first, blocks[i], BLOCK, 0x50 + i, "a block whose chunks moved");
  }
  void *large = painted(s, taker, 2 * BLOCK, 0x5f);
  if (taker != &r->first) DRIVER(r, StreamSynchronize, taker->stream);
  free_after_reading(s, taker, large, 2 * BLOCK, 0x5f, "the block made of moved chunks");
  for (size_t i = 1; i < COUNT(blocks); i += 2) {
    free_after_reading(s, &r->first, blocks[i], BLOCK, 0x50 + i, "a block beside moved chunks");
  }
  weir_stats stats = WEIR_STATS_INIT;
  WEIR(r, weir_memory_stats(s->device, &stats));
  return stats;
}

static void move_under_queued_work(subject *s) {
  weir_stats stats = fill_from_holes(s, &s->rig->first);
  if (!stats.num_moves) rig_fail(s->rig, "no chunk moved");
  if (stats.num_host_waits) rig_fail(s->rig, "weir waited for the stream instead");
}

static void trade_chunks(subject *s) {
  if (!fill_from_holes(s, &s->rig->first).num_device_free) rig_fail(s->rig, "no chunk went back");
}

static void move_across_streams(subject *s) {
  if (!fill_from_holes(s, &s->rig->second).num_moves) rig_fail(s->rig, "no chunk moved");
}

/* ---- Graphs ---- */

static void expect_out_of_memory(subject *s, const rig_lane *lane, size_t size) {
  if (!rig_ok(s->rig)) return;
  void *block = NULL;
  weir_status status = weir_alloc(s->device, size, lane->stream, &block);
  if (status == WEIR_ERROR_OUT_OF_MEMORY) return;
  rig_check(s->rig, status);
  rig_fail(s->rig, "a request for %zu bytes should have run out of memory", size);
}

/* Captures a copy from `input` to `output` by way of a temporary block. */
static CUgraph capture_copy(subject *s, weir_pool *pool, void *output, const void *input) {
  rig *r = s->rig;
  CUstream stream = r->first.stream;
  weir_route route = WEIR_ROUTE_INIT;
  route.stream = stream;
  WEIR(r, weir_capture_begin(pool, &route));
  if (!rig_ok(r)) return NULL;
  DRIVER_MORE(r, StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  bool began = rig_ok(r);

  void *temporary = painted(s, &r->first, BLOCK, 0x60);
  DRIVER(r, MemcpyAsync, (CUdeviceptr)temporary, (CUdeviceptr)input, BLOCK, stream);
  DRIVER(r, MemcpyAsync, (CUdeviceptr)output, (CUdeviceptr)temporary, BLOCK, stream);
  WEIR(r, weir_free(s->allocator, temporary));
  WEIR(r, weir_set_memory_limit(s->device, weir_memory_reserved(s->device)));
  expect_out_of_memory(s, &r->first, 16 * BLOCK); /* which the capture must survive */
  WEIR(r, weir_set_memory_limit(s->device, 0));

  CUgraph graph = NULL;
  if (began) {
    rig_check(
        r, cuda_check(&r->driver, "cuStreamEndCapture", r->more.StreamEndCapture(stream, &graph)));
  }
  rig_check(r, weir_capture_end(pool));
  return graph;
}

static void graph_replay(subject *s) {
  rig *r = s->rig;
  attach_lanes(s);
  void *input = painted(s, &r->first, BLOCK, 0);
  void *output = painted(s, &r->first, BLOCK, 0);
  weir_pool *pool = NULL;
  WEIR(r, weir_pool_create(s->device, NULL, &pool));
  CUgraph graph = capture_copy(s, pool, output, input);
  CUgraphExec executable = NULL;
  DRIVER_MORE(r, GraphInstantiateWithFlags, &executable, graph, 0);
  for (unsigned char value = 0x61; value < 0x64; value++) {
    WEIR(r, weir_empty_cache(s->device));
    void *bystander = painted(s, &r->first, BLOCK, 0x6f);
    rig_paint(r, &r->first, input, BLOCK, value);
    DRIVER_MORE(r, GraphLaunch, executable, r->first.stream);
    rig_expect(r, &r->first, output, BLOCK, value, "the graph's output");
    free_after_reading(s, &r->first, bystander, BLOCK, 0x6f, "a block taken between replays");
  }
  rig_settle(r);
  if (executable) r->more.GraphExecDestroy(executable);
  if (graph) r->more.GraphDestroy(graph);
  WEIR(r, weir_free(s->allocator, input));
  WEIR(r, weir_free(s->allocator, output));
  WEIR(r, weir_capture_release(pool));
  WEIR(r, weir_pool_destroy(pool));
}

/* ---- Copies ---- */

static void *pinned_block(subject *s, unsigned char value) {
  weir_device *pinned = NULL;
  void *block = NULL;
  WEIR(s->rig, weir_device_get(s->allocator, WEIR_PINNED, 0, &pinned));
  WEIR(s->rig, weir_alloc(pinned, BLOCK, NULL, &block));
  return block ? memset(block, value, BLOCK) : NULL;
}

static void pinned_copies(subject *s) {
  rig *r = s->rig;
  void *target = painted(s, &r->first, BLOCK, 0);
  void *source = pinned_block(s, 0x71);
  rig_hold(r, &r->first);
  weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(BLOCK);
  WEIR(r, weir_copy(s->device, r->first.stream, target, source, &shape));
  WEIR(r, weir_free(s->allocator, source));
  void *next = pinned_block(s, 0x72);
  free_after_reading(s, &r->first, target, BLOCK, 0x71, "the copy of a freed pinned block");
  WEIR(r, weir_free(s->allocator, next));
}

/* Scatters rows at pitches that the driver would never choose. */
static void strided_copies(subject *s) {
  enum { WIDTH = 5, HEIGHT = 6, DEPTH = 3, PITCH = 13, SLICE = 7 * PITCH };
  rig *r = s->rig;
  char *packed = painted(s, &r->first, WIDTH * HEIGHT * DEPTH, 0x73);
  char *spread = painted(s, &r->first, SLICE * DEPTH, 0x74);
  weir_copy_shape shape = {sizeof shape, WIDTH, HEIGHT, DEPTH, PITCH, SLICE, WIDTH, WIDTH * HEIGHT};
  WEIR(r, weir_copy(s->device, r->first.stream, spread, packed, &shape));
  for (size_t z = 0; z < DEPTH && rig_ok(r); z++) {
    for (size_t y = 0; y < HEIGHT; y++) {
      const char *row = spread + z * SLICE + y * PITCH;
      rig_expect(r, &r->first, row, WIDTH, 0x73, "a copied row");
      rig_expect(r, &r->first, row + WIDTH, PITCH - WIDTH, 0x74, "the gap after a row");
    }
  }
  WEIR(r, weir_free(s->allocator, packed));
  WEIR(r, weir_free(s->allocator, spread));
}

/* ---- A full device ---- */

/* Under a limit, since filling the GPU itself could fail other programs. */
static void out_of_memory(subject *s) {
  rig *r = s->rig;
  attach_lanes(s);
  void *kept = painted(s, &r->first, BLOCK, 0x81);
  void *old = painted(s, &r->first, 4 * BLOCK, 0x82);
  rig_settle(r);
  WEIR(r, weir_set_memory_limit(s->device, weir_memory_reserved(s->device)));
  expect_out_of_memory(s, &r->second, 4 * BLOCK);
  rig_hold(r, &r->first);
  free_after_reading(s, &r->first, old, 4 * BLOCK, 0x82, "a block freed on a full device");
  void *taken = painted(s, &r->second, 4 * BLOCK, 0x83);
  DRIVER(r, StreamSynchronize, r->second.stream);
  free_after_reading(s, &r->second, taken, 4 * BLOCK, 0x83, "the block that had to wait");
  free_after_reading(s, &r->first, kept, BLOCK, 0x81, "a block that stayed live");
}

/* ---- Running them ---- */

typedef struct check {
  const char *name;
  void (*run)(subject *s);
  const char *settings;
  bool needs_virtual_memory;
  const char *advice;
} check;

static const char avoid_ordered_moves[] = "set WEIR_CONF=moves:never on this machine";

static const check checks[] = {
    {"reuse on one stream", reuse_on_one_stream, "", false, NULL},
    {"reuse across attached streams", reuse_across_attached_streams, "", false, NULL},
    {"reuse across borrowed streams", reuse_across_borrowed_streams, "", false, NULL},
    {"reuse with plain backing", reuse_across_attached_streams, "backing:plain", false, NULL},
    {"reuse after record_stream", reuse_after_record_stream, "", false, NULL},
    {"one chunk at two addresses", two_addresses_keep_stream_order, "", true, avoid_ordered_moves},
    {"chunk moves under queued work", move_under_queued_work, "", true, avoid_ordered_moves},
    {"chunks traded for new ones", trade_chunks, "moves:never", true, NULL},
    {"chunk moves across streams", move_across_streams, "", true, NULL},
    {"graph replay", graph_replay, "", false, NULL},
    {"pinned copies", pinned_copies, "", false, NULL},
    {"strided copies", strided_copies, "", false, NULL},
    {"out of memory, with a stream wait", out_of_memory, "", false, NULL},
    {"out of memory, with a host wait", out_of_memory, "stream_wait:never", false, NULL},
};

static void run_check(rig *r, const check *which) {
  subject s = {.rig = r};
  rig_create_allocator(r, which->settings, &s.allocator, &s.device);
  if (rig_ok(r)) which->run(&s);
  rig_settle(r);
  WEIR(r, weir_check(s.allocator));
  WEIR(r, weir_empty_cache(s.device));
  size_t left = weir_memory_reserved(s.device);
  if (left) rig_fail(r, "%zu bytes are still reserved after empty_cache", left);
  weir_destroy(s.allocator);
}

void selftest_checks(rig *r, FILE *out, rig_tally *tally) {
  fprintf(out, "\nChecks\n");
  for (const check *which = checks; which < checks + COUNT(checks); which++) {
    if (which->needs_virtual_memory && !r->granularity) {
      fprintf(out, "  skipped %s: the device has no virtual memory management\n", which->name);
      continue;
    }
    run_check(r, which);
    bool passed = rig_report(r, out, which->name, tally);
    if (passed) fprintf(out, "  ok      %s\n", which->name);
    if (!passed && which->advice)
      fprintf(out, "          If the other checks pass, %s.\n", which->advice);
    fflush(out);
  }
}
