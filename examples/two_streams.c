/* Allocates on two CUDA streams and prints the stats.
 *
 *   ./bazelw run //examples:two_streams              on a GPU
 *   ./bazelw run //examples:two_streams_simulated    on the simulated driver
 */
#include <stdio.h>
#include <stdlib.h>

#include "weir/device.h"
#include "weir/stats.h"

#define MIB ((size_t)1 << 20)

static void check(weir_status status) {
  if (status == WEIR_OK) return;
  fprintf(stderr, "%s: %s\n", weir_status_name(status), weir_last_error());
  exit(1);
}

int main(void) {
  weir_allocator *allocator;
  weir_device *gpu;
  check(weir_create(NULL, &allocator));
  check(weir_device_get(allocator, WEIR_CUDA, 0, &gpu));
  void *producer, *consumer; /* each is a CUstream */
  check(weir_stream_create(gpu, &producer));
  check(weir_stream_create(gpu, &consumer));

  for (int step = 0; step < 10; step++) {
    void *input, *output;
    check(weir_alloc(gpu, 64 * MIB, producer, &input));
    check(weir_fill(gpu, producer, input, (unsigned char)step, 64 * MIB));

    check(weir_alloc(gpu, 16 * MIB, consumer, &output));
    check(weir_stream_wait_for(gpu, consumer, gpu, producer));
    check(weir_record_stream(gpu, input, consumer)); /* a second stream reads it */
    check(
        weir_copy(gpu, consumer, output, input, &(weir_copy_shape)WEIR_COPY_SHAPE_INIT(16 * MIB)));

    /* The work is still queued, and weir will not reuse either block too early. */
    check(weir_free(allocator, input));
    check(weir_free(allocator, output));
    check(weir_stream_synchronize(gpu, consumer));
  }

  weir_stats stats = WEIR_STATS_INIT;
  char table[8192];
  check(weir_memory_stats(gpu, &stats));
  weir_stats_summary(&stats, table, sizeof table);
  fputs(table, stdout);

  check(weir_stream_destroy(gpu, producer));
  check(weir_stream_destroy(gpu, consumer));
  weir_destroy(allocator);
  return 0;
}
