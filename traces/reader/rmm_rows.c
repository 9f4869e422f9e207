/* The rows that RMM's logging_resource_adaptor writes. */
#include <inttypes.h>

#include "traces/reader/readers.h"

enum { ACTION, POINTER, SIZE, STREAM, THREAD };
enum { ROW_ALLOCATE, ROW_FREE, ROW_FAILURE };

/* CUDA's two reserved handles. */
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };

const table_layout rmm_rows_layout = {
    .fields = {"action", "pointer", "size", "stream", "thread"},
    .required = STREAM,
    .free_text = THREAD + 1,
    .actions = (const char *const[]){"allocate", "free", "allocate failure", NULL},
    .actions_text = "allocate, free and allocate failure",
};

static bool read_stream(builder *build, table *rows, uint16_t *stream) {
  uint64_t handle = 0;
  if (rows->field[STREAM].length && !table_hexadecimal(rows, STREAM, &handle)) return false;
  if (handle == STREAM_LEGACY) handle = 0;
  if (handle == STREAM_PER_THREAD && rows->field[THREAD].length) {
    if (!table_decimal(rows, THREAD, &handle)) return false;
    handle |= UINT64_C(1) << 63; /* apart from every real handle */
  }
  uint32_t device = 0;
  return (build->out->device_count || builder_device(build, "cuda:0", 6, &device)) &&
         builder_stream(build, device, handle, stream);
}

static bool read_free(builder *build, uint64_t pointer, block_request freed) {
  if (!builder_assume_live(build, pointer, freed)) return false;
  const block_request *block = builder_find(build, pointer);
  if (!block) return false;
  if (block->bytes != freed.bytes) {
    return input_fail(build->in,
                      "block 0x%" PRIx64 " is freed with size %" PRIu64
                      ", and was allocated with size %" PRIu64,
                      pointer, freed.bytes, block->bytes);
  }
  /* RMM orders a free on the stream that it names, so work there may still use the block. */
  return (block->stream == freed.stream || builder_use(build, pointer, freed.stream)) &&
         builder_free(build, pointer);
}

bool rmm_rows_read(builder *build, table *rows) {
  block_request request = {0};
  if (!table_decimal(rows, SIZE, &request.bytes) || !read_stream(build, rows, &request.stream)) {
    return false;
  }
  if (rows->action == ROW_FAILURE) return builder_failed_request(build, request);
  uint64_t pointer;
  if (!table_hexadecimal(rows, POINTER, &pointer)) return false;
  /* Empty blocks have no address of their own, and freeing null does nothing. */
  if (!request.bytes || (!pointer && rows->action == ROW_FREE)) return true;
  if (!pointer) return builder_failed_request(build, request);
  return rows->action == ROW_ALLOCATE ? builder_alloc(build, pointer, request)
                                      : read_free(build, pointer, request);
}
