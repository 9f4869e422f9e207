/* The rows of a weir trace. */
#include "traces/reader/readers.h"

enum { OP, ID, BYTES, STREAM, DEVICE, POOL, TAG };
enum { ROW_ALLOC, ROW_FREE, ROW_USE, ROW_STEP, ROW_OOM, ROW_HOLD, ROW_RELEASE };

const table_layout trace_rows_layout = {
    .fields = {"op", "id", "bytes", "stream", "device", "pool_id", "tag"},
    .required = STREAM,
    .free_text = TAG,
    .actions =
        (const char *const[]){"alloc", "free", "use", "step", "oom", "hold", "release", NULL},
    .actions_text = "alloc, free, use, step, oom, hold and release",
};

static bool read_device(builder *build, const table *rows, uint32_t *device) {
  const cell label = rows->field[DEVICE].length ? rows->field[DEVICE] : (cell){"cuda:0", 6, false};
  return builder_device(build, label.text, label.length, device);
}

static bool read_request(builder *build, table *rows, block_request *request) {
  const cell tag = table_text(rows, TAG);
  uint64_t stream = 0, pool = 0;
  uint32_t device;
  /* In version 1, a column of that name is the user's own. */
  const bool has_pool = rows->field[POOL].length && rows->version != 1;
  return table_decimal(rows, BYTES, &request->bytes) &&
         (!rows->field[STREAM].length || table_decimal(rows, STREAM, &stream)) &&
         (!has_pool || table_decimal(rows, POOL, &pool)) && read_device(build, rows, &device) &&
         builder_stream(build, device, stream, &request->stream) &&
         builder_pool(build, device, pool, &request->pool) &&
         builder_tag(build, tag.text, tag.length, &request->tag);
}

static bool read_use(builder *build, table *rows, uint64_t id) {
  const block_request *block = builder_find(build, id);
  if (!block) return false;
  const cell label = rows->field[DEVICE];
  uint32_t device = build->streams.items[block->stream].device;
  uint64_t number;
  uint16_t stream;
  return table_decimal(rows, STREAM, &number) &&
         (!label.length || builder_device(build, label.text, label.length, &device)) &&
         builder_stream(build, device, number, &stream) && builder_use(build, id, stream);
}

bool trace_rows_read(builder *build, table *rows) {
  uint64_t id;
  uint32_t device;
  block_request request;
  switch (rows->action) {
    case ROW_ALLOC:
      return table_decimal(rows, ID, &id) && read_request(build, rows, &request) &&
             builder_alloc(build, id, request);
    case ROW_FREE: return table_decimal(rows, ID, &id) && builder_free(build, id);
    case ROW_USE: return table_decimal(rows, ID, &id) && read_use(build, rows, id);
    case ROW_STEP: return builder_step(build);
    case ROW_OOM:
      return read_request(build, rows, &request) && builder_failed_request(build, request);
    default:
      return table_decimal(rows, POOL, &id) && read_device(build, rows, &device) &&
             builder_hold(build, rows->action == ROW_HOLD ? TRACE_HOLD : TRACE_RELEASE, device, id);
  }
}
