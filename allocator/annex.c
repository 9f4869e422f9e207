#include "allocator/annex.h"

#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"

annex *annex_create(tag *label) {
  annex *extra = calloc(1, sizeof *extra);
  if (extra) extra->label = tag_retain(label);
  return extra;
}

void annex_destroy(annex *extra) {
  if (!extra) return;
  for (size_t i = 0; i < extra->uses.count; i++) extra->uses.items[i]->pins--;
  tag_release(extra->label);
  free(extra->uses.items);
  free(extra);
}

/* A block that outlives many streams and graphs, as weights do, must not remember them all. */
static void drop_ended_uses(weir_device *device, annex *extra) {
  fence_next_round(device);
  size_t kept = 0;
  for (size_t i = 0; i < extra->uses.count; i++) {
    stream *user = extra->uses.items[i];
    bool can_end = user->mode == STREAM_RETIRED || user->mode == STREAM_GRAPH;
    if (can_end && stream_settle(device, user, UINT64_MAX)) {
      user->pins--;
    } else {
      extra->uses.items[kept++] = user;
    }
  }
  extra->uses.count = kept;
}

static weir_status add_user(weir_device *device, block *live, stream *user) {
  if (!live->annex && !(live->annex = annex_create(NULL))) return no_host_memory();
  live->flags |= BLOCK_DETOUR;
  annex *extra = live->annex;
  for (size_t i = 0; i < extra->uses.count; i++) {
    if (extra->uses.items[i] == user) return WEIR_OK;
  }
  if (extra->uses.count == extra->uses.capacity) drop_ended_uses(device, extra);
  if (!ARRAY_APPEND(extra->uses, user)) return no_host_memory();
  user->pins++;
  return WEIR_OK;
}

weir_status annex_add_use(weir_device *device, block *live, const sighting *user) {
  if (user->capturing && !capture_holds(device, user, live->lane->zone->pool)) {
    weir_pool *graph_pool = NULL;
    TRY(capture_hold_pool(device, user, &graph_pool));
    if (graph_pool) TRY(add_user(device, live, &graph_pool->graph));
  }
  return user->record == live->lane->owner ? WEIR_OK : add_user(device, live, user->record);
}
