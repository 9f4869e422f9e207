/* weir at work on any device, through its public API. Each check holds a stream up with reads of a
 * block still queued, and then gives weir every chance to hand that memory to a writer too soon. */
#include "cli/selftest/rig.h"
#include "weir/device.h"

static weir_stats stats_of(rig *r) {
  weir_stats stats = WEIR_STATS_INIT;
  WEIR(r, weir_memory_stats(r->device, &stats));
  return stats;
}

/* ---- Reuse ---- */

static void reuse_on_one_stream(rig *r) {
  void *old = rig_painted(r, r->first, BLOCK, 0x11);
  rig_hold(r, r->first);
  rig_free_after_reading(r, r->first, old, BLOCK, 0x11, "the freed block");
  void *reused = rig_painted(r, r->first, BLOCK, 0x12);
  if (reused != old) rig_fail(r, "a stream did not get its own freed block back");
  rig_free_after_reading(r, r->first, reused, BLOCK, 0x12, "the reused block");
}

/* Frees `old`, which the held first stream has yet to read, and has the second stream write new
 * blocks. Once the first is done, the second must get that memory if the device is full. */
static void tempt_second_stream(rig *r, void *old) {
  rig_free_after_reading(r, r->first, old, BLOCK, 0x21, "a freed block that was still being read");
  void *early = rig_painted(r, r->second, BLOCK, 0x22);
  WEIR(r, weir_stream_synchronize(r->device, r->second));
  r->inconclusive = rig_settle(r);
  if (early != old) WEIR(r, weir_set_memory_limit(r->device, weir_memory_reserved(r->device)));
  int64_t growths = stats_of(r).num_device_alloc;
  void *late = rig_painted(r, r->second, BLOCK, 0x23);
  if (early != old && stats_of(r).num_device_alloc > growths)
    rig_fail(r, "finished memory was not reused");
  rig_free_after_reading(r, r->second, early, BLOCK, 0x22,
                         "the block taken while a stream was busy");
  rig_free_after_reading(r, r->second, late, BLOCK, 0x23, "the block taken from another stream");
}

static void reuse_across_attached_streams(rig *r) {
  void *old = rig_painted(r, r->first, BLOCK, 0x21);
  rig_settle(r);
  rig_hold(r, r->first);
  tempt_second_stream(r, old);
}

static void reuse_across_borrowed_streams(rig *r) {
  WEIR(r, weir_stream_retire(r->device, r->first));
  WEIR(r, weir_stream_retire(r->device, r->second));
  reuse_across_attached_streams(r);
}

static void reuse_after_record_stream(rig *r) {
  void *old = rig_painted(r, r->second, BLOCK, 0x21);
  rig_settle(r);
  rig_hold(r, r->first);
  WEIR(r, weir_record_stream(r->device, old, r->first));
  tempt_second_stream(r, old);
}

/* ---- Moves ---- */

/* Frees every other block and forbids growth, so that a larger block needs their chunks. */
static weir_stats fill_from_holes(rig *r, void *taker) {
  void *blocks[8] = {0};
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = rig_painted(r, r->first, BLOCK, 0x50 + i);
  rig_settle(r);
  WEIR(r, weir_set_memory_limit(r->device, weir_memory_reserved(r->device)));
  rig_hold(r, r->first);
  for (size_t i = 0; i < COUNT(blocks); i += 2) {
    rig_free_after_reading(r, r->first, blocks[i], BLOCK, 0x50 + i, "a block whose chunks moved");
  }
  void *large = rig_painted(r, taker, 2 * BLOCK, 0x5f);
  if (taker != r->first) WEIR(r, weir_stream_synchronize(r->device, taker));
  rig_free_after_reading(r, taker, large, 2 * BLOCK, 0x5f, "the block made of moved chunks");
  for (size_t i = 1; i < COUNT(blocks); i += 2) {
    rig_free_after_reading(r, r->first, blocks[i], BLOCK, 0x50 + i, "a block beside moved chunks");
  }
  return stats_of(r);
}

static void move_under_queued_work(rig *r) {
  weir_stats stats = fill_from_holes(r, r->first);
  if (!stats.num_moves) rig_fail(r, "no chunk moved");
  if (stats.num_host_waits) rig_fail(r, "weir waited for the stream instead");
  r->inconclusive = rig_settle(r);
}

static void trade_chunks(rig *r) {
  if (!fill_from_holes(r, r->first).num_device_free) rig_fail(r, "no chunk went back");
}

static void move_across_streams(rig *r) {
  if (!fill_from_holes(r, r->second).num_moves) rig_fail(r, "no chunk moved");
}

/* ---- Copies ---- */

/* Scatters rows at pitches that the driver would never choose. */
static void strided_copies(rig *r) {
  enum { WIDTH = 5, HEIGHT = 6, DEPTH = 3, PITCH = 13, SLICE = 7 * PITCH };
  char *packed = rig_painted(r, r->first, WIDTH * HEIGHT * DEPTH, 0x73);
  char *spread = rig_painted(r, r->first, SLICE * DEPTH, 0x74);
  weir_copy_shape shape = {sizeof shape, WIDTH, HEIGHT, DEPTH, PITCH, SLICE, WIDTH, WIDTH * HEIGHT};
  WEIR(r, weir_copy(r->device, r->first, spread, packed, &shape));
  for (size_t z = 0; z < DEPTH && rig_ok(r); z++) {
    for (size_t y = 0; y < HEIGHT; y++) {
      char *row = spread + z * SLICE + y * PITCH;
      rig_expect(r, r->first, row, WIDTH, 0x73, "a copied row");
      rig_expect(r, r->first, row + WIDTH, PITCH - WIDTH, 0x74, "the gap after a row");
    }
  }
  WEIR(r, weir_free(r->allocator, packed));
  WEIR(r, weir_free(r->allocator, spread));
}

/* ---- A full device ---- */

/* Under a limit, since filling the GPU itself could fail other programs. */
static void out_of_memory(rig *r) {
  void *kept = rig_painted(r, r->first, BLOCK, 0x81);
  void *old = rig_painted(r, r->first, 4 * BLOCK, 0x82);
  rig_settle(r);
  WEIR(r, weir_set_memory_limit(r->device, weir_memory_reserved(r->device)));
  rig_expect_out_of_memory(r, r->second, 4 * BLOCK);
  rig_hold(r, r->first);
  rig_free_after_reading(r, r->first, old, 4 * BLOCK, 0x82, "a block freed on a full device");
  void *taken = rig_painted(r, r->second, 4 * BLOCK, 0x83);
  WEIR(r, weir_stream_synchronize(r->device, r->second));
  rig_free_after_reading(r, r->second, taken, 4 * BLOCK, 0x83, "the block that had to wait");
  rig_free_after_reading(r, r->first, kept, BLOCK, 0x81, "a block that stayed live");
}

const rig_case general_checks[] = {
    {"reuse on one stream", reuse_on_one_stream, "", 0},
    {"reuse across attached streams", reuse_across_attached_streams, "", 0},
    {"reuse across borrowed streams", reuse_across_borrowed_streams, "", 0},
    {"reuse with plain backing", reuse_across_attached_streams, "backing:plain", 0},
    {"reuse after record_stream", reuse_after_record_stream, "", 0},
    {"chunk moves under queued work", move_under_queued_work, "", NEEDS_STITCHING},
    {"chunks traded for new ones", trade_chunks, "moves:never", NEEDS_STITCHING},
    {"chunk moves across streams", move_across_streams, "", NEEDS_STITCHING},
    {"strided copies", strided_copies, "", NEEDS_BYTES},
    {"out of memory, with a stream wait", out_of_memory, "", 0},
    {"out of memory, with a host wait", out_of_memory, "stream_wait:never", 0},
    {0},
};
