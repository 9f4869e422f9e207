/* The checks that need CUDA's own calls. */
#include <string.h>

#include "cli/selftest/cuda/rig.h"
#include "weir/sharing.h"

/* The rule behind moves:ordered, without weir: stream order holds between two addresses of one
 * chunk, even if the second is mapped while work on the first is queued. */
static void two_addresses_keep_stream_order(rig *r) {
  size_t size = 4 * r->cuda->granularity;
  rig_range range = rig_range_create(r, size);
  char *old = (char *)range.address;
  char *new = (char *)(range.address + size);
  rig_range_map(r, &range, 0, 0);
  rig_hold(r, r->first);
  rig_paint(r, r->first, old, size, 0x31);
  rig_expect(r, r->first, old, size, 0x31, "the chunk at its first address");
  rig_range_map(r, &range, 1, 0);
  rig_expect(r, r->first, new, size, 0x31, "the chunk at its second address");
  for (unsigned char value = 0x40; value < 0x50; value += 2) {
    rig_paint(r, r->first, old, size, value);
    rig_paint(r, r->first, new, size, value + 1);
    rig_expect(r, r->first, new, size, value + 1, "the chunk, written at both addresses,");
  }
  rig_settle(r);
  DRIVER(r, MemUnmap, range.address, size);
  rig_expect(r, r->first, new, size, 0x4f, "the chunk, having lost its first address,");
  rig_settle(r);
  DRIVER(r, MemUnmap, range.address + size, size);
  rig_range_destroy(r, &range);
}

/* ---- Graphs ---- */

/* Captures a copy from `input` to `output` by way of a temporary block. */
static CUgraph capture_copy(rig *r, weir_pool *pool, void *output, const void *input) {
  CUstream stream = r->first;
  weir_route route = WEIR_ROUTE_INIT;
  route.stream = stream;
  WEIR(r, weir_capture_begin(pool, &route));
  if (!rig_ok(r)) return NULL;
  DRIVER_MORE(r, StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  bool began = rig_ok(r);

  void *temporary = rig_painted(r, r->first, BLOCK, 0x60);
  DRIVER(r, MemcpyAsync, (CUdeviceptr)temporary, (CUdeviceptr)input, BLOCK, stream);
  DRIVER(r, MemcpyAsync, (CUdeviceptr)output, (CUdeviceptr)temporary, BLOCK, stream);
  WEIR(r, weir_free(r->allocator, temporary));
  WEIR(r, weir_set_memory_limit(r->device, weir_memory_reserved(r->device)));
  rig_expect_out_of_memory(r, r->first, 16 * BLOCK); /* which the capture must survive */
  WEIR(r, weir_set_memory_limit(r->device, 0));

  CUgraph graph = NULL;
  if (began) {
    rig_check(r, cuda_check(&r->cuda->driver, "cuStreamEndCapture",
                            r->cuda->more.StreamEndCapture(stream, &graph)));
  }
  rig_check(r, weir_capture_end(pool));
  return graph;
}

static void graph_replay(rig *r) {
  void *input = rig_painted(r, r->first, BLOCK, 0);
  void *output = rig_painted(r, r->first, BLOCK, 0);
  weir_pool *pool = NULL;
  WEIR(r, weir_pool_create(r->device, NULL, &pool));
  CUgraph graph = capture_copy(r, pool, output, input);
  CUgraphExec executable = NULL;
  DRIVER_MORE(r, GraphInstantiateWithFlags, &executable, graph, 0);
  for (unsigned char value = 0x61; value < 0x64; value++) {
    WEIR(r, weir_empty_cache(r->device));
    void *bystander = rig_painted(r, r->first, BLOCK, 0x6f);
    rig_paint(r, r->first, input, BLOCK, value);
    DRIVER_MORE(r, GraphLaunch, executable, r->first);
    rig_expect(r, r->first, output, BLOCK, value, "the graph's output");
    rig_free_after_reading(r, r->first, bystander, BLOCK, 0x6f, "a block taken between replays");
  }
  rig_settle(r);
  if (executable) r->cuda->more.GraphExecDestroy(executable);
  if (graph) r->cuda->more.GraphDestroy(graph);
  WEIR(r, weir_free(r->allocator, input));
  WEIR(r, weir_free(r->allocator, output));
  WEIR(r, weir_capture_release(pool));
  WEIR(r, weir_pool_destroy(pool));
}

/* ---- Pinned memory ---- */

static void *pinned_block(rig *r, unsigned char value) {
  weir_device *pinned = NULL;
  void *block = NULL;
  WEIR(r, weir_device_get(r->allocator, WEIR_PINNED, 0, &pinned));
  WEIR(r, weir_alloc(pinned, BLOCK, NULL, &block));
  return block ? memset(block, value, BLOCK) : NULL;
}

static void pinned_copies(rig *r) {
  void *target = rig_painted(r, r->first, BLOCK, 0);
  void *source = pinned_block(r, 0x71);
  rig_hold(r, r->first);
  weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(BLOCK);
  WEIR(r, weir_copy(r->device, r->first, target, source, &shape));
  WEIR(r, weir_free(r->allocator, source));
  void *next = pinned_block(r, 0x72);
  rig_free_after_reading(r, r->first, target, BLOCK, 0x71, "the copy of a freed pinned block");
  WEIR(r, weir_free(r->allocator, next));
}

/* The process opens its own handle, which takes the same way as another's. */
static void shared_block(rig *r) {
  void *block = rig_painted(r, r->first, 3 * BLOCK, 0x61), *opened = NULL;
  weir_share_handle handle = WEIR_SHARE_HANDLE_INIT;
  rig_settle(r);
  WEIR(r, weir_share(r->allocator, block, &handle));
  WEIR(r, weir_share_open(r->device, &handle, &opened));
  WEIR(r, weir_free(r->allocator, block));
  void *next = rig_painted(r, r->first, 3 * BLOCK, 0x62);
  rig_expect(r, r->first, opened, 3 * BLOCK, 0x61, "a shared block that its owner had freed");
  rig_settle(r);
  WEIR(r, weir_import_close(r->device, opened));
  WEIR(r, weir_free(r->allocator, next));
}

const rig_case cuda_checks[] = {
    {"one chunk at two addresses", two_addresses_keep_stream_order, "", NEEDS_STITCHING},
    {"graph replay", graph_replay, "", 0},
    {"pinned copies", pinned_copies, "", NEEDS_BYTES},
    {"a shared block", shared_block, "exportable:true", NEEDS_STITCHING},
    {0},
};
