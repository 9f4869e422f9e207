#include "allocator/stream.h"

#include "allocator/capture.h"
#include "allocator/driver.h"
#include "allocator/fence.h"
#include "allocator/handoff.h"
#include "allocator/lane.h"

enum { FEWEST_STREAMS_TO_COLLECT = 64 };

void streams_init(weir_device *device) {
  device->null_stream = (stream){
      .mode = STREAM_ATTACHED,
      .home = device->ordered ? device : NULL,
      .horizon = device->ordered ? UINT64_MAX : 0,
      .serial = ++device->last_serial,
  };
  device->streams = &device->null_stream;
  device->collect_streams_at = FEWEST_STREAMS_TO_COLLECT;
}

static void destroy_record(weir_device *device, stream *record) {
  while (record->all_lanes) lane_destroy(record->all_lanes);
  stream_drop_fences(device, record);
  if (record == &device->null_stream) return;
  UNLINK(stream_bucket(device, record->handle), record, next_in_bucket);
  device->stream_count--;
  free(record);
}

void streams_destroy(weir_device *device) {
  while (device->streams) {
    stream *record = device->streams;
    device->streams = record->next;
    destroy_record(device, record);
  }
  fence_destroy_spares(device);
}

static bool is_needed(weir_device *device, stream *record) {
  if (record->mode == STREAM_ATTACHED || record->pins) return true;
  for (const lane *own = record->all_lanes; own; own = own->next_in_stream) {
    if (own->holders || own->bins.rows) return true;
  }
  /* Its work may be on a view, or under handoff:all on other streams' blocks. */
  return !stream_settle(device, record, UINT64_MAX);
}

/* Programs that make a stream for each task would otherwise pile up records. */
static void collect_records(weir_device *device) {
  handoff_collect_all(device);
  for (stream **link = &device->streams; *link;) {
    stream *record = *link;
    if (is_needed(device, record)) {
      link = &record->next;
    } else {
      *link = record->next;
      destroy_record(device, record);
    }
  }
  device->collect_streams_at = MAX(FEWEST_STREAMS_TO_COLLECT, 2 * device->stream_count);
}

/* A retired record can be attached again, and keeps its cache. It is never borrowed again, and a
 * borrowed one is never attached: each block must keep the promise that it was allocated under. */
static bool can_stand_for(const stream *known, const stream *wanted) {
  if (known->handle != wanted->handle || known->home != wanted->home) return false;
  if (known->mode == STREAM_ATTACHED) return wanted->mode == STREAM_ATTACHED;
  if (known->id != wanted->id || known->nameless != wanted->nameless) return false;
  if (known->thread_bound && !pthread_equal(known->thread, wanted->thread)) return false;
  return (known->mode == STREAM_BORROWED) == (wanted->mode == STREAM_BORROWED);
}

static stream *find_record(weir_device *device, const stream *wanted) {
  stream *found = NULL;
  for (stream *known = *stream_bucket(device, wanted->handle); known;
       known = known->next_in_bucket) {
    if (can_stand_for(known, wanted) && (!found || known->mode == STREAM_ATTACHED)) found = known;
  }
  return found;
}

/* No fence or wait on `home` would cover another device's stream. */
static weir_status check_home(weir_device *home, void *handle) {
  const family *kind = home->family;
  int index = -1;
  if (kind->count > 1 && kind->table.stream_device) {
    TRY(driver_result(home, kind->table.stream_device(kind->context, handle, &index)));
  }
  if (index < 0 || index == home->info.index) return WEIR_OK;
  return weir_fail(WEIR_ERROR_ARGUMENT, "stream %p belongs to %s:%d, not to %s", handle, kind->name,
                   index, home->label);
}

static weir_status get_record(weir_device *device, weir_device *home, void *handle,
                              stream_mode mode, const weir_stream_traits *traits, stream **out) {
  stream wanted = {
      .handle = traits->is_default ? NULL : handle,
      .mode = mode,
      .home = home,
      .id = traits->capture,
      .nameless = traits->capturing,
      .thread_bound = traits->thread_bound,
      .thread = pthread_self(),
  };
  if (wanted.handle && !wanted.nameless) TRY(DRIVER(home, stream_id, handle, &wanted.id));
  if (wanted.nameless && home == device) {
    wanted.nameless = !capture_stream_id(device, handle, &wanted.id);
  }

  stream *record = find_record(device, &wanted);
  if (!record) {
    if (wanted.handle && !wanted.thread_bound) TRY(check_home(home, handle));
    if (device->stream_count >= device->collect_streams_at) collect_records(device);
    if (!(record = malloc(sizeof *record))) return no_host_memory();
    *record = wanted;
    record->serial = ++device->last_serial;
    record->next = device->streams;
    record->next_in_bucket = *stream_bucket(device, wanted.handle);
    device->streams = *stream_bucket(device, wanted.handle) = record;
    device->stream_count++;
  }
  record->mode = mode;
  record->thread = wanted.thread;
  record->vouched = true;
  if (mode == STREAM_ATTACHED) record->horizon = UINT64_MAX;
  *out = record;
  return WEIR_OK;
}

static weir_status describe(weir_device *device, weir_device *home, void *handle,
                            weir_stream_traits *traits) {
  TRY(DRIVER(home, stream_describe, handle, traits));
  if (!handle) traits->is_default = true;
  if (home != device) return WEIR_OK;
  if (traits->is_default && handle) device->null_alias = handle;
  capture_observe(device, handle, traits);
  return WEIR_OK;
}

weir_status stream_sight_user(weir_device *device, weir_device *home, void *handle, bool attached,
                              sighting *out) {
  bool owns_blocks = home == device && device->ordered;
  stream *record = owns_blocks ? stream_attached(device, handle) : NULL;
  weir_stream_traits traits = {0};
  if (!record || (record->handle && !gate_is_open(device))) {
    TRY(describe(device, home, handle, &traits));
    if (owns_blocks && traits.is_default) record = &device->null_stream;
  }
  if (!record) {
    stream_mode mode = attached || traits.is_default ? STREAM_ATTACHED : STREAM_BORROWED;
    TRY(get_record(device, home, handle, mode, &traits, &record));
  }
  record->pins++;
  *out = (sighting){record, traits.capturing, traits.capture};
  return WEIR_OK;
}

weir_status stream_sight_owner(weir_device *device, void *handle, sighting *out) {
  if (device->ordered) return stream_sight_user(device, device, handle, false, out);
  device->null_stream.pins++;
  *out = (sighting){.record = &device->null_stream};
  return WEIR_OK;
}

sighting stream_sight_at_free(weir_device *device, stream *owner) {
  bool may_ask = owner->mode == STREAM_ATTACHED
                     ? owner->handle && !gate_is_open(device)
                     : owner->mode == STREAM_BORROWED &&
                           (!owner->thread_bound || pthread_equal(owner->thread, pthread_self()));
  weir_stream_traits traits = {0};
  /* A free does not fail for this, and a capture that it missed would lose its block. */
  if (may_ask && describe(device, device, owner->handle, &traits) &&
      describe(device, device, owner->handle, &traits)) {
    traits = (weir_stream_traits){.capturing = !gate_is_open(device)};
  }
  owner->pins++;
  return (sighting){owner, traits.capturing, traits.capture};
}

/* ---- Attaching and retiring ---- */

static weir_status attach(weir_device *device, void *handle) {
  if (!handle || !device->ordered) return WEIR_OK;
  weir_stream_traits traits = {0};
  TRY(describe(device, device, handle, &traits));
  if (traits.is_default || traits.thread_bound) return WEIR_OK;
  stream *record = stream_attached(device, handle);
  if (!record) TRY(get_record(device, device, handle, STREAM_ATTACHED, &traits, &record));
  record->attachments++;
  capture_set_detected(device, record, traits.capturing);
  return WEIR_OK;
}

/* A thread-bound handle is never destroyed, so there is nothing to let go of. */
static void retire_records(weir_device *device, weir_device *home, void *handle, stream_mode mode) {
  for (stream *known = *stream_bucket(device, handle); known; known = known->next_in_bucket) {
    if (known->handle != handle || known->home != home) continue;
    if (known->mode != mode || known->thread_bound) continue;
    stream_fence_last(device, known);
    capture_set_detected(device, known, false);
  }
}

weir_status stream_home(weir_device *device, void *handle, weir_device **out) {
  *out = BACKEND(device)->stream_describe ? device : NULL;
  if (device->info.type != WEIR_PINNED) return WEIR_OK;
  weir_allocator *allocator = device->info.allocator;
  weir_device *any = NULL;
  TRY(weir_device_get(allocator, WEIR_CUDA, 0, &any));
  TRY(driver_ready(any));
  int index = -1;
  TRY(BACKEND(any)->stream_device(any->family->context, handle, &index));
  return index < 0 ? WEIR_OK : weir_device_get(allocator, WEIR_CUDA, index, out);
}

bool stream_lend(weir_device *home, void *handle) {
  atomic_store(&home->lends_streams, true);
  if (!home->ordered || device_enter(home)) return false;
  bool attached = stream_attached(home, handle) != NULL;
  device_leave(home);
  return attached;
}

void stream_confirm_loan(weir_device *device, weir_device *home, void *handle) {
  if (stream_lend(home, handle) || device_enter(device)) return;
  retire_records(device, home, handle, STREAM_ATTACHED);
  device_leave(device);
}

weir_status weir_stream_attach(weir_device *device, void *stream_handle) {
  REQUIRE(device);
  weir_device *home = NULL;
  if (stream_handle) TRY(stream_home(device, stream_handle, &home));
  if (!home) return WEIR_OK;
  TRY(device_enter(home));
  weir_status status = attach(home, stream_handle);
  device_leave(home);
  return status;
}

weir_status weir_stream_retire(weir_device *device, void *stream_handle) {
  REQUIRE(device);
  weir_device *home = NULL;
  if (stream_handle) TRY(stream_home(device, stream_handle, &home));
  if (!home || device_enter(home)) return WEIR_OK;
  stream *record = home->ordered ? stream_attached(home, stream_handle) : NULL;
  bool lets_go = !record || (record->handle && --record->attachments == 0);
  stream_mode mode = record ? STREAM_ATTACHED : STREAM_BORROWED;
  if (lets_go) retire_records(home, home, stream_handle, mode);
  device_leave(home);
  if (!lets_go || !atomic_load(&home->lends_streams)) return WEIR_OK;

  for (weir_device *other = home->info.allocator->devices; other; other = other->next) {
    if (other == home || device_enter(other)) continue;
    retire_records(other, home, stream_handle, mode);
    device_leave(other);
  }
  return WEIR_OK;
}

/* ---- Creating and destroying ---- */

weir_status weir_stream_create(weir_device *device, void **out) {
  REQUIRE(device && out);
  *out = NULL;
  if (!BACKEND(device)->stream_describe) return WEIR_OK;
  if (!BACKEND(device)->stream_create) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED, "%s cannot create streams", device->label);
  }
  void *handle = NULL;
  TRY(DRIVER(device, stream_create, &handle));
  saved_error error = error_save(weir_stream_attach(device, handle));
  if (!error.status) {
    *out = handle;
    return WEIR_OK;
  }
  INSIST(DRIVER(device, stream_destroy, handle));
  return error_restore(&error);
}

weir_status weir_stream_destroy(weir_device *device, void *stream_handle) {
  REQUIRE(device && (!stream_handle || BACKEND(device)->stream_destroy));
  if (!stream_handle) return WEIR_OK;
  weir_stream_traits traits = {0};
  TRY(DRIVER(device, stream_describe, stream_handle, &traits));
  REQUIRE(!traits.is_default && !traits.thread_bound);
  TRY(check_home(device, stream_handle));
  TRY(device_enter(device));
  const stream *record = device->ordered ? stream_attached(device, stream_handle) : NULL;
  size_t attachments = record ? record->attachments : 0;
  device_leave(device);
  /* One more retire than attaches covers the blocks for which it was only borrowed. */
  for (size_t i = 0; i <= attachments; i++) TRY(weir_stream_retire(device, stream_handle));
  return DRIVER(device, stream_destroy, stream_handle);
}
