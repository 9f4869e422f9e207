#include "allocator/stream/registry.h"

#include "allocator/base/list.h"
#include "allocator/stream/captures.h"
#include "allocator/stream/events.h"
#include "allocator/stream/routes.h"

enum { BUCKETS_PER_STREAM = 4 }; /* at least, so that few share one */

static void add_to_bucket(stream_t *stream) {
  stream_t **bucket = stream_bucket(stream->keeper, stream->handle);
  stream->next_in_bucket = *bucket;
  *bucket = stream;
}

/* Makes room for one more stream. */
static bool grow_buckets(streams_t *streams) {
  unsigned bits = streams->buckets ? 64 - streams->hash_shift : 5;
  if (streams->buckets && streams->count < ((size_t)1 << bits) / BUCKETS_PER_STREAM) return true;
  stream_t **buckets = calloc((size_t)2 << bits, sizeof(stream_t *));
  if (!buckets) return false;
  free(streams->buckets);
  streams->buckets = buckets;
  streams->hash_shift = 63 - bits;
  for (stream_t *stream = streams->all; stream != &streams->null_stream; stream = stream->next) {
    add_to_bucket(stream);
  }
  return true;
}

bool streams_init(streams_t *streams, driver_t *driver, bool ordered) {
  streams->driver = driver;
  streams->epoch = 1;
  streams->ordered = ordered;
  streams->all = &streams->null_stream;
  streams->null_stream = (stream_t){.mode = STREAM_ATTACHED,
                                    .home = ordered ? streams : NULL,
                                    .keeper = streams,
                                    .serial = ++streams->last_serial,
                                    .generation = 1,
                                    .last_use_epoch = ordered ? UINT64_MAX : 0};
  return grow_buckets(streams);
}

void stream_destroy(stream_t **link) {
  stream_t *stream = *link;
  streams_t *streams = stream->keeper;
  assert(!stream->lists);
  *link = stream->next;
  stream_drop_events(stream);
  if (stream == &streams->null_stream) return;
  UNLINK(stream_bucket(streams, stream->handle), stream, next_in_bucket);
  streams->count--;
  free(stream);
}

void streams_destroy(streams_t *streams) {
  routes_destroy(streams);
  while (streams->all) stream_destroy(&streams->all);
  streams_destroy_spare_events(streams);
  free(streams->buckets);
}

weir_status stream_check_device(driver_t *driver, void *handle) {
  const backend_t *backend = driver->backend;
  int index = -1;
  if (backend->count > 1 && backend->table.stream_device) {
    TRY(driver_result(driver, backend->table.stream_device(backend->context, handle, &index)));
  }
  if (index < 0 || index == driver->index) return WEIR_OK;
  return FAIL(WEIR_ERROR_ARGUMENT, "stream %p belongs to %s:%d, not to %s", handle, backend->name,
              index, driver->label);
}

/* ---- Finding and making records ---- */

static bool is_same_stream(const stream_t *known, const stream_t *wanted) {
  return known->id == wanted->id && known->id_is_capture == wanted->id_is_capture &&
         (!known->thread_bound || pthread_equal(known->thread, wanted->thread));
}

/* A retired record can be attached again, and keeps its cache. It is never borrowed again, and a
 * borrowed one is never attached: each block must keep the promise that it was allocated under. */
static bool can_stand_for(const stream_t *known, const stream_t *wanted) {
  if (known->mode == STREAM_ATTACHED) return wanted->mode == STREAM_ATTACHED;
  return is_same_stream(known, wanted) &&
         known->mode == (wanted->mode == STREAM_ATTACHED ? STREAM_RETIRED : STREAM_BORROWED);
}

/* The stream has outlived its retire, so what was freed since can have an event after all. */
static void borrow_again(stream_t *stream, bool capturing) {
  stream->mode = STREAM_BORROWED;
  if (capturing || stream_has_finished(stream, UINT64_MAX)) return;
  if (!stream_has_event_for(stream, UINT64_MAX)) stream_record_event(stream);
}

static stream_t *find_record(const stream_t *wanted, bool capturing) {
  stream_t *found = NULL;
  for (stream_t *known = *stream_bucket(wanted->keeper, wanted->handle); known;
       known = known->next_in_bucket) {
    if (known->handle != wanted->handle || known->home != wanted->home) continue;
    if (known->mode == STREAM_DETACHED && is_same_stream(known, wanted)) {
      borrow_again(known, capturing);
    }
    if (can_stand_for(known, wanted) && (!found || known->mode == STREAM_ATTACHED)) found = known;
  }
  return found;
}

static weir_status add_record(const stream_t *wanted, stream_t **out) {
  streams_t *keeper = wanted->keeper;
  driver_t *driver = wanted->home->driver;
  bool foreign = false;
  if (wanted->handle && !wanted->thread_bound) {
    TRY(stream_check_device(driver, wanted->handle));
    if (DRIVER_HAS(driver, stream_is_foreign)) {
      TRY(DRIVER_CALL(driver, stream_is_foreign, wanted->handle, &foreign));
    }
  }
  stream_t *stream = *out = grow_buckets(keeper) ? malloc(sizeof *stream) : NULL;
  if (!stream) return no_host_memory();
  *stream = *wanted;
  stream->foreign = foreign;
  stream->serial = ++keeper->last_serial;
  stream->next = keeper->all;
  keeper->all = stream;
  add_to_bucket(stream);
  keeper->count++;
  return WEIR_OK;
}

/* The record is attached unless `generation` is 0. */
static weir_status get_record(streams_t *keeper, streams_t *home, void *handle, uint64_t generation,
                              const weir_stream_traits *traits, stream_t **out) {
  stream_t wanted = {.handle = traits->is_default ? NULL : handle,
                     .mode = generation ? STREAM_ATTACHED : STREAM_BORROWED,
                     .home = home,
                     .keeper = keeper,
                     .id = traits->capture,
                     .id_is_capture = traits->capturing,
                     .thread_bound = traits->thread_bound,
                     .thread = pthread_self()};
  if (traits->capturing) {
    if (home == keeper && routes_stream_id(keeper, handle, &wanted.id))
      wanted.id_is_capture = false;
  } else if (wanted.handle) {
    TRY(DRIVER_CALL(home->driver, stream_id, handle, &wanted.id));
  }
  stream_t *stream = find_record(&wanted, traits->capturing);
  if (!stream) TRY(add_record(&wanted, &stream));
  if (stream->mode != STREAM_ATTACHED || stream->generation < generation) {
    stream->generation = generation;
  }
  stream->mode = wanted.mode;
  stream->thread = wanted.thread;
  stream->seen_since_capture = true;
  if (generation) stream->last_use_epoch = UINT64_MAX;
  *out = stream;
  return WEIR_OK;
}

/* ---- Streams that the caller passes ---- */

static weir_status describe(streams_t *keeper, streams_t *home, void *handle,
                            weir_stream_traits *traits) {
  assert(atomic_load(&home->driver->started));
  TRY(DRIVER_CALL(home->driver, stream_describe, handle, traits));
  if (!handle) traits->is_default = true;
  if (home != keeper) return WEIR_OK;
  if (traits->is_default && handle) keeper->null_handle = handle;
  captures_note(keeper, handle, traits);
  return WEIR_OK;
}

static stream_ref_t make_ref(stream_t *stream, const weir_stream_traits *traits) {
  stream->refs++;
  return (stream_ref_t){
      .stream = stream, .capturing = traits->capturing, .capture = traits->capture};
}

weir_status stream_ref_user(streams_t *keeper, streams_t *home, void *handle, uint64_t generation,
                            stream_ref_t *out) {
  assert(lock_is_mine(&keeper->driver->lock));
  bool owns_blocks = home == keeper && keeper->ordered;
  stream_t *stream = owns_blocks ? stream_attached(keeper, handle) : NULL;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  if (!stream || (stream->handle && capture_is_open(keeper))) {
    TRY(describe(keeper, home, handle, &traits));
    if (owns_blocks && traits.is_default) stream = &keeper->null_stream;
  }
  if (traits.is_default) generation = home->null_stream.generation;
  if (!stream) TRY(get_record(keeper, home, handle, generation, &traits, &stream));
  *out = make_ref(stream, &traits);
  return WEIR_OK;
}

weir_status stream_ref_owner(streams_t *streams, void *handle, stream_ref_t *out) {
  if (streams->ordered) return stream_ref_user(streams, streams, handle, 0, out);
  *out = make_ref(&streams->null_stream, &(weir_stream_traits)WEIR_STREAM_TRAITS_INIT);
  return WEIR_OK;
}

static bool may_ask_at_free(const stream_t *owner) {
  switch (owner->mode) {
    case STREAM_ATTACHED: return owner->handle && capture_is_open(owner->keeper);
    case STREAM_BORROWED:
      return !owner->thread_bound || pthread_equal(owner->thread, pthread_self());
    case STREAM_DETACHED: return stream_attached(owner->keeper, owner->handle) != NULL;
    default: return false;
  }
}

stream_ref_t stream_ref_at_free(stream_t *owner) {
  streams_t *streams = owner->keeper;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  bool unknown = owner->mode == STREAM_DETACHED;
  if (may_ask_at_free(owner)) {
    /* A capture that the free missed would lose its block, so ask twice. */
    unknown = describe(streams, streams, owner->handle, &traits);
    if (unknown) unknown = describe(streams, streams, owner->handle, &traits);
  }
  stream_ref_t ref = make_ref(owner, unknown ? &(weir_stream_traits){0} : &traits);
  ref.unknown = unknown;
  return ref;
}

/* ---- Attaching and retiring ---- */

uint64_t stream_generation(streams_t *streams, void *handle) {
  const stream_t *stream = streams->ordered ? stream_attached(streams, handle) : NULL;
  return stream ? stream->generation : 0;
}

weir_status stream_attach(streams_t *streams, void *handle) {
  assert(lock_is_mine(&streams->driver->lock));
  if (!handle || !streams->ordered) return WEIR_OK;
  weir_stream_traits traits = WEIR_STREAM_TRAITS_INIT;
  TRY(describe(streams, streams, handle, &traits));
  if (traits.is_default || traits.thread_bound) return WEIR_OK;
  stream_t *stream = stream_attached(streams, handle);
  if (!stream) TRY(get_record(streams, streams, handle, ++streams->last_serial, &traits, &stream));
  stream->attachments++;
  capture_set_detected(stream, traits.capturing);
  return WEIR_OK;
}

bool stream_undo_attach(streams_t *streams, void *handle, uint64_t *generation) {
  stream_t *stream = streams->ordered ? stream_attached(streams, handle) : NULL;
  *generation = stream ? stream->generation : 0;
  return !stream || (stream->handle && --stream->attachments == 0);
}

void streams_let_go(streams_t *keeper, const streams_t *home, void *handle, uint64_t generation) {
  assert(lock_is_mine(&keeper->driver->lock));
  for (stream_t *stream = *stream_bucket(keeper, handle); stream; stream = stream->next_in_bucket) {
    /* A thread-bound handle is never destroyed, so there is nothing to let go of. */
    if (stream->handle != handle || stream->home != home || stream->thread_bound) continue;
    if (stream->mode == STREAM_ATTACHED) {
      if (stream->generation > generation) continue;
      stream_retire(stream);
      capture_set_detected(stream, false);
    } else if (stream->mode != STREAM_RETIRED) {
      /* The blocks that it has as a borrowed stream may yet get more work, which a wait for the
       * device can cover without the handle. */
      if (generation && !stream->foreign) {
        stream->mode = STREAM_DETACHED;
      } else {
        stream_retire(stream);
      }
    }
  }
}
