/* Writes one snapshot in both formats, for test_viewer.py.
 *   usage: write_snapshots JSON PICKLE */
#include <stdio.h>
#include <stdlib.h>

#include "sim/sim.h"
#include "weir/pool.h"
#include "weir/snapshot.h"

static void check(weir_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", weir_last_error());
  exit(EXIT_FAILURE);
}

static void *tagged(weir_device *device, size_t size, const char *tag) {
  void *block = NULL;
  check(weir_tag_set(tag));
  check(weir_alloc(device, size, NULL, &block));
  return block;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  sim_config config = sim_defaults();
  config.devices = 2;
  sim_reset(&config);
  weir_options options;
  weir_options_init(&options);
  options.cuda_entry = sim_entry();
  options.history = 1000;
  weir_allocator *allocator = NULL;
  weir_device *gpu = NULL;
  weir_device *host = NULL;
  check(weir_create(&options, &allocator));
  check(weir_device_get(allocator, WEIR_CUDA, 1, &gpu));
  check(weir_device_get(allocator, WEIR_HOST, 0, &host));

  tagged(host, 100, "tokens");
  tagged(gpu, 30 << 20, "attention \"é\"\nlayer 0");
  check(weir_free(allocator, tagged(gpu, 5 << 20, "temporary")));
  void *pending = tagged(gpu, 1000, "bad byte \xff");
  void *side = sim_stream_create(1);
  check(weir_record_stream(gpu, pending, side));

  weir_pool_options pool_options = WEIR_POOL_OPTIONS_INIT;
  pool_options.name = "plain";
  pool_options.backing = WEIR_BACKING_PLAIN;
  weir_pool *pool = NULL;
  void *block = NULL;
  check(weir_tag_set(NULL));
  check(weir_pool_create(gpu, &pool_options, &pool));
  if (weir_alloc(gpu, 2 * config.capacity, NULL, &block) != WEIR_ERROR_OUT_OF_MEMORY) return 1;
  check(weir_pool_alloc(pool, 3 << 20, 0, NULL, &block));
  sim_busy(1, side);
  check(weir_free(allocator, pending));

  weir_snapshot *snapshot = NULL;
  check(weir_snapshot_take(allocator, WEIR_SNAPSHOT_ALL, &snapshot));
  check(weir_snapshot_write(snapshot, WEIR_FORMAT_JSON, argv[1]));
  check(weir_snapshot_write(snapshot, WEIR_FORMAT_PYTORCH, argv[2]));
  printf("%zu\n", weir_memory_reserved(gpu));
  weir_snapshot_destroy(snapshot);
  weir_destroy(allocator);
  return 0;
}
