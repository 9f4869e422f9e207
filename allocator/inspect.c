#include "allocator/inspect.h"

#include "allocator/driver.h"

static bool is_mapped(const block *range) {
  return range->state == BLOCK_LIVE || range->state == BLOCK_PENDING ||
         range->state == BLOCK_FREE || range->state == BLOCK_CLAIMED;
}

static void add_block(weir_snapshot *snapshot, const block *range) {
  weir_snapshot_block copy = {.address = range->address,
                              .size = block_size(range),
                              .state = WEIR_BLOCK_FREE,
                              .stream = range->lane->owner ? range->lane->owner->handle : NULL};
  tag *label = NULL;
  if (range->state == BLOCK_LIVE || range->state == BLOCK_PENDING) {
    copy.state = range->state == BLOCK_LIVE ? WEIR_BLOCK_LIVE : WEIR_BLOCK_PENDING;
    copy.requested = range->requested;
    if (range->annex) label = range->annex->label;
  }
  snapshot_add_block(snapshot, copy, label);
}

static void add_segment(weir_snapshot *snapshot, const block *first) {
  const weir_pool *pool = first->lane->zone->pool;
  snapshot_add_segment(snapshot, (weir_snapshot_segment){
                                     .device_type = pool->device->info.type,
                                     .device_index = pool->device->info.index,
                                     .pool_id = pool->id,
                                     .address = first->address,
                                     .small = first->lane->kind == KIND_SMALL,
                                     .is_virtual = !(first->flags & BLOCK_PLAIN),
                                 });
}

static void add_region(weir_snapshot *snapshot, const region *span) {
  for (const block *range = span->first.right; range != &span->last; range = range->right) {
    if (!is_mapped(range)) continue;
    if (!is_mapped(range->left)) add_segment(snapshot, range);
    add_block(snapshot, range);
  }
}

static void add_pool(weir_snapshot *snapshot, const weir_pool *pool, unsigned parts) {
  if (parts & WEIR_SNAPSHOT_POOLS && pool_is_private(pool)) {
    weir_stats stats;
    ledger_read(&pool->book, &stats);
    const weir_device_info *info = &pool->device->info;
    snapshot_add_pool(snapshot,
                      (weir_snapshot_pool){info->type, info->index, pool->id, pool->name, &stats});
  }
  for (const zone *area = pool->zones; parts & WEIR_SNAPSHOT_BLOCKS && area < pool->zones + 2;
       area++) {
    for (const region *span = area->regions; span; span = span->next) add_region(snapshot, span);
  }
  /* A stitched block is shown where its caller sees it, and its parts as holes at home. */
  for (const view *range = pool->views; parts & WEIR_SNAPSHOT_BLOCKS && range;
       range = range->next) {
    if (!range->occupant) continue;
    add_segment(snapshot, range->occupant);
    add_block(snapshot, range->occupant);
  }
}

weir_status weir_snapshot_take(weir_allocator *allocator, unsigned parts, weir_snapshot **out) {
  REQUIRE(allocator && out && !(parts & ~(unsigned)WEIR_SNAPSHOT_ALL));
  weir_snapshot *snapshot = snapshot_create();
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (device_enter(device)) continue;
    for (const weir_pool *pool = &device->pool; pool; pool = pool->next) {
      add_pool(snapshot, pool, parts);
    }
    if (parts & WEIR_SNAPSHOT_HISTORY) history_copy(&device->log, snapshot);
    device_leave(device);
  }
  return snapshot_finish(snapshot, out);
}

weir_status weir_pool_save(weir_pool *pool, weir_snapshot **out) {
  REQUIRE(pool && out);
  TRY(device_enter(pool->device));
  weir_snapshot *snapshot = snapshot_create();
  add_pool(snapshot, pool, WEIR_SNAPSHOT_POOLS | WEIR_SNAPSHOT_BLOCKS);
  device_leave(pool->device);
  return snapshot_finish(snapshot, out);
}

static weir_status dump(weir_allocator *allocator, const char *pattern) {
  char path[WEIR_PATH_MAX];
  TRY(recorder_expand_path(pattern, path));
  const char *suffix = strrchr(path, '.');
  bool pickle = suffix && (!strcmp(suffix, ".pickle") || !strcmp(suffix, ".pkl"));
  weir_snapshot *snapshot = NULL;
  TRY(weir_snapshot_take(allocator, WEIR_SNAPSHOT_ALL, &snapshot));
  weir_status status =
      weir_snapshot_write(snapshot, pickle ? WEIR_FORMAT_PYTORCH : WEIR_FORMAT_JSON, path);
  weir_snapshot_destroy(snapshot);
  return status;
}

void inspect_dump_at_oom(weir_allocator *allocator) {
  char pattern[WEIR_PATH_MAX];
  pthread_mutex_lock(&allocator->mutex);
  memcpy(pattern, allocator->options.oom_snapshot_file, sizeof pattern);
  pthread_mutex_unlock(&allocator->mutex);
  /* When several threads run out together, one writer is enough. */
  if (!*pattern || atomic_exchange(&allocator->dumping, true)) return;
  saved_error error = error_save(WEIR_ERROR_OUT_OF_MEMORY);
  if (dump(allocator, pattern)) {
    weir_fail(error.status, "%s The snapshot was not written: %s", error.message,
              weir_last_error());
  } else {
    error_restore(&error);
  }
  atomic_store(&allocator->dumping, false);
}
