/* Uses each struct of 0.1.0 at the size that it had. The folder 0.1.0 holds that release's headers,
 * which are never edited. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "weir/aoti.h"
#include "weir/backend.h"
#include "weir/pool.h"
#include "weir/scratch.h"
#include "weir/sharing.h"
#include "weir/snapshot.h"

enum { OWN_TYPE = 13, SIZE = 1 << 22, CAPACITY = 1 << 28 };

static void expect(bool holds, const char *text) {
  if (holds) return;
  printf("failed: %s (%s)\n", text, weir_last_error());
  exit(1);
}
#define EXPECT(condition) expect(condition, #condition)
#define OK(call) EXPECT((call) == 0)

/* Gives a copy that ends where memory does, so that the library faults if it goes past the end. */
static void *at_edge(const void *value, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(size <= page && pages != MAP_FAILED && !mprotect(pages + page, page, PROT_NONE));
  return memcpy(pages + page - size, value, size);
}
#define AT_EDGE(type, ...) ((type *)at_edge(&(type)__VA_ARGS__, sizeof(type)))

/* ---- A back end whose streams finish their work at once ---- */

typedef struct tally {
  size_t held, mapped, pressures;
  bool destroyed;
} tally;

#pragma GCC diagnostic ignored "-Wunused-parameter"

static weir_status count(void *context, int *out) {
  *out = 1;
  return WEIR_OK;
}

static weir_status describe(void *context, int device, weir_device_traits *out) {
  /* It copies its padding too, as any assignment of a struct may. */
  memset(out, 0xff, sizeof *out);
  strcpy(out->name, "old card");
  out->capacity = CAPACITY;
  out->alignment = 256;
  out->granularity = 0;
  out->host_memory = false;
  return WEIR_OK;
}

static weir_status allocate(void *context, int device, size_t size, void **out) {
  tally *seen = context;
  if (size > CAPACITY - seen->held) return weir_fail(WEIR_ERROR_OUT_OF_MEMORY, "it is full");
  seen->held += size;
  OK(posix_memalign(out, 256, size));
  return WEIR_OK;
}

static weir_status deallocate(void *context, int device, void *pointer, size_t size) {
  ((tally *)context)->held -= size;
  free(pointer);
  return WEIR_OK;
}

static weir_status copy(void *context, int device, void *stream, void *dst, const void *src,
                        const weir_copy_shape *shape) {
  EXPECT(shape->height == 1 && shape->depth == 1);
  memcpy(dst, src, shape->width);
  return WEIR_OK;
}

static weir_status fill(void *context, int device, void *stream, void *dst, unsigned char value,
                        size_t size) {
  memset(dst, value, size);
  return WEIR_OK;
}

static void destroy(void *context) { ((tally *)context)->destroyed = true; }

static weir_status stream_describe(void *context, int device, void *stream,
                                   weir_stream_traits *out) {
  *out = (weir_stream_traits){.is_default = !stream};
  return WEIR_OK;
}

static weir_status stream_id(void *context, int device, void *stream, uint64_t *out) {
  *out = (uintptr_t)stream;
  return WEIR_OK;
}

static weir_status query(void *context, int device, void *handle, bool *finished) {
  *finished = true;
  return WEIR_OK;
}

static weir_status event_create(void *context, int device, void **out) {
  *out = malloc(1);
  return WEIR_OK;
}

static weir_status event_destroy(void *context, int device, void *event) {
  free(event);
  return WEIR_OK;
}

static weir_status order(void *context, int device, void *first, void *second) { return WEIR_OK; }
static weir_status wait_for(void *context, int device, void *handle) { return WEIR_OK; }
static weir_status wait_for_all(void *context, int device) { return WEIR_OK; }

static const weir_backend backend = {.struct_size = sizeof backend,
                                     .name = "old",
                                     .count = count,
                                     .describe = describe,
                                     .allocate = allocate,
                                     .deallocate = deallocate,
                                     .copy = copy,
                                     .fill = fill,
                                     .destroy = destroy,
                                     .stream_describe = stream_describe,
                                     .stream_id = stream_id,
                                     .stream_query = query,
                                     .stream_wait = order,
                                     .event_create = event_create,
                                     .event_record = order,
                                     .event_query = query,
                                     .event_destroy = event_destroy,
                                     .event_synchronize = wait_for,
                                     .stream_synchronize = wait_for,
                                     .device_synchronize = wait_for_all};

/* ---- The program ---- */

static weir_allocator *allocator;
static weir_device *card;
static char side_stream;

static bool on_pressure(void *user, weir_device *device, size_t bytes) {
  ((tally *)user)->pressures++;
  return false;
}

static void on_map(void *user, weir_device *device, uint64_t pool, void *address, size_t size) {
  ((tally *)user)->mapped += size;
}

static void on_unmap(void *user, weir_device *device, uint64_t pool, void *address, size_t size) {
  ((tally *)user)->mapped -= size;
}

static void start(tally *seen) {
  weir_options *options = AT_EDGE(weir_options, {0}), *read = AT_EDGE(weir_options, {0});
  OK(weir_options_init(options));
  OK(weir_options_parse(options, "history:50,handoff:all"));
  OK(weir_create(options, &allocator));
  OK(weir_options_init(read));
  OK(weir_get_options(allocator, read));
  EXPECT(read->history == 50 && read->handoff == WEIR_HANDOFF_ALL);
  EXPECT(weir_options_format(read, NULL, 0) > 0);

  OK(weir_backend_register(allocator, OWN_TYPE, at_edge(&backend, sizeof backend), seen));
  OK(weir_device_get(allocator, OWN_TYPE, 0, &card));
  const weir_device_info *info = weir_device_describe(card);
  EXPECT(!strcmp(info->label, "old:0") && !strcmp(info->name, "old card"));
  EXPECT(info->capacity == CAPACITY && !info->host_memory);
  OK(weir_callbacks_add(card, AT_EDGE(weir_callbacks, {sizeof(weir_callbacks), seen, on_pressure,
                                                       on_map, on_unmap})));
}

static void use_a_block(const tally *seen) {
  char *block = NULL, byte = 0;
  void *too_much = NULL;
  OK(weir_alloc(card, SIZE, &side_stream, (void **)&block));
  EXPECT(SIZE <= seen->mapped && seen->mapped <= seen->held);
  OK(weir_fill(card, &side_stream, block, 7, SIZE));
  OK(weir_copy(card, &side_stream, &byte, block,
               AT_EDGE(weir_copy_shape, WEIR_COPY_SHAPE_INIT(1))));
  EXPECT(byte == 7);

  weir_block_info *info = AT_EDGE(weir_block_info, WEIR_BLOCK_INFO_INIT);
  OK(weir_block_find(allocator, block + 1, info));
  EXPECT(info->base == block && info->requested == SIZE && info->stream == &side_stream);

  EXPECT(weir_alloc(card, CAPACITY, NULL, &too_much) == WEIR_ERROR_OUT_OF_MEMORY);
  weir_stats *stats = AT_EDGE(weir_stats, WEIR_STATS_INIT);
  OK(weir_memory_stats(card, stats));
  EXPECT(stats->allocated_bytes.all.current == SIZE && stats->num_ooms == 1 && seen->pressures);
  EXPECT(weir_stats_json(stats, NULL, 0) > 0 && weir_stats_summary(stats, NULL, 0) > 0);
  OK(weir_record_stream(card, block, NULL));
  OK(weir_free(allocator, block));
}

static void expect_snapshot_of(weir_pool *pool, const void *block) {
  weir_snapshot *snapshot = NULL;
  OK(weir_pool_save(pool, &snapshot));
  const weir_snapshot_segment *segment = weir_snapshot_segment_at(snapshot, 0);
  EXPECT(segment->device_type == OWN_TYPE && segment->pool_id == weir_pool_id(pool));
  const weir_snapshot_block *first = weir_snapshot_block_at(snapshot, segment->first_block);
  EXPECT(first->address == (uintptr_t)block && first->state == WEIR_BLOCK_LIVE);
  weir_snapshot_destroy(snapshot);

  OK(weir_snapshot_take(allocator, WEIR_SNAPSHOT_ALL, &snapshot));
  const weir_snapshot_pool *listed = weir_snapshot_pool_at(snapshot, 0);
  EXPECT(!strcmp(listed->name, "cache") && listed->stats->requested_bytes.all.current == SIZE);
  const weir_event *event = weir_snapshot_event_at(snapshot, 0);
  EXPECT(event->kind == WEIR_EVENT_SEGMENT_ALLOC && event->device_type == OWN_TYPE);
  weir_snapshot_destroy(snapshot);
}

static void use_a_pool(void) {
  weir_pool_options *options = AT_EDGE(weir_pool_options, WEIR_POOL_OPTIONS_INIT);
  weir_route *route = AT_EDGE(weir_route, WEIR_ROUTE_INIT);
  weir_pool *pool = NULL;
  void *block = NULL;
  options->name = "cache";
  options->unsplit = true;
  route->stream = &side_stream;
  OK(weir_pool_create(card, options, &pool));
  OK(weir_route_begin(pool, route));
  OK(weir_alloc(card, SIZE, &side_stream, &block));
  OK(weir_route_end(pool));
  expect_snapshot_of(pool, block);
  OK(weir_capture_begin(pool, route));
  OK(weir_capture_end(pool));
  OK(weir_capture_release(pool));
  OK(weir_free(allocator, block));
  OK(weir_pool_destroy(pool));
}

static void use_an_arena(void) {
  weir_scratch *arena = AT_EDGE(weir_scratch, {0});
  OK(weir_scratch_init_device(arena, card, NULL));
  weir_scratch_mark mark = weir_scratch_tell(arena);
  EXPECT(weir_scratch_alloc(arena, 64, 0) && weir_scratch_used(arena) == 64);
  OK(weir_scratch_rewind(arena, mark));
  weir_scratch_destroy(arena);
}

static void use_a_tensor(void) {
  weir_aoti_tensor tensor = NULL;
  float value = 0;
  OK(aoti_torch_scalar_to_tensor_float32(2.5F, &tensor));
  OK(aoti_torch_item_float32(tensor, &value));
  EXPECT(value == 2.5F);
  OK(aoti_torch_delete_tensor_object(tensor));
}

int main(void) {
  static tally seen;
  start(&seen);
  use_a_block(&seen);
  use_a_pool();
  use_an_arena();
  use_a_tensor();
  OK(weir_check(allocator));
  OK(weir_callbacks_remove(card, &seen));
  weir_destroy(allocator);
  EXPECT(seen.destroyed && !seen.held && !seen.mapped);
  puts("built with " WEIR_VERSION);
  return 0;
}
