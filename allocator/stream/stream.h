/* What a device knows of streams. This layer never sees a block: free lists and pools are only
 * pointers that it keeps. The device's lock is held throughout.
 *
 * A freed block notes its device's epoch, a counter. Recording an event or finding a stream idle
 * ends the epoch, so one comparison later tells whether the stream has finished with the block. */
#ifndef ALLOCATOR_STREAM_STREAM_H
#define ALLOCATOR_STREAM_STREAM_H

#include <pthread.h>

#include "allocator/driver/driver.h"
#include "weir/pool.h"

typedef struct stream stream_t;
typedef struct streams streams_t;

/* When it completes, so has its stream's use of every block that was freed up to `epoch`. */
typedef struct event {
  struct event *next;
  driver_t *driver;
  void *handle;
  uint64_t epoch;
} event_t;

/* Freed blocks that wait for something (see cache/pending.h). */
typedef struct pending_queue {
  struct block *first, **end;
  struct pending_queue *next, **link;
} pending_queue_t;

typedef enum stream_mode {
  STREAM_ATTACHED, /* the handle may be used at any time */
  STREAM_BORROWED, /* only while one of its blocks is being allocated or freed */
  STREAM_DETACHED, /* borrowed, but a retire has let it die: not until it is passed again */
  STREAM_RETIRED,  /* never, and its use of blocks has ended */
  STREAM_GRAPH,    /* no stream, but the replays of a pool's graphs */
  STREAM_IMPORTERS /* no stream, but the processes that have one block open */
} stream_mode_t;

/* One stream may have several records, which is as safe as having several streams. */
struct stream {
  void *handle;
  stream_t *next_in_bucket;
  struct stream_lists *default_lists; /* in the default pool, once it has them */
  stream_mode_t mode;
  streams_t *home;   /* the device that it runs on; null if work never outlasts its call */
  streams_t *keeper; /* the device whose blocks it uses, and whose epochs it counts */
  stream_t *next;
  struct stream_lists *lists;
  pending_queue_t pending;
  struct graph_refs *graphs; /* for STREAM_GRAPH */
  size_t opens;              /* for STREAM_IMPORTERS */

  uint64_t id;
  uint64_t serial;    /* unique on the device, unlike the record's address */
  bool id_is_capture; /* it was never seen outside a capture, where its own id cannot be asked */
  bool capturing;     /* attached, and found in a capture that nobody declared */
  bool foreign;       /* a wait for its device does not cover it */
  bool thread_bound;
  pthread_t thread;        /* the last to pass the handle */
  bool seen_since_capture; /* it did so after the latest capture was declared */
  size_t attachments;
  uint64_t generation; /* rises with each attach that follows a last retire */
  size_t refs;         /* requests in progress, and blocks' uses */

  uint64_t finished_epoch; /* its use of blocks that were freed up to this one is over */
  uint64_t last_use_epoch; /* it uses no block after this one */
  event_t *oldest, *newest;
  size_t event_count;
  size_t bytes_without_event;     /* in pending blocks, since its newest */
  uint64_t poll_round;            /* the last in which the driver was asked */
  uint64_t waiter, awaited_epoch; /* the stream with this serial has waited up to this epoch */
};

/* It stands for work that no event can follow. */
static inline bool stream_is_stand_in(const stream_t *stream) {
  return stream->mode == STREAM_GRAPH || stream->mode == STREAM_IMPORTERS;
}

struct streams {
  /* What the warm path touches comes first. */
  uint64_t epoch;
  bool ordered;      /* a block's own stream may reuse it at once */
  void *null_handle; /* another name for the null stream */
  stream_t **buckets;
  unsigned hash_shift;
  stream_t null_stream;

  driver_t *driver;
  stream_t *all;
  size_t count;
  uint64_t last_serial, poll_round;
  uint64_t synchronized_epoch; /* of the last wait for the whole device */
  size_t event_calls;          /* made to the driver so far */
  event_t *spare_events;
  struct route *routes;
  struct watcher *watchers;

  /* Other devices read these without the lock. */
  atomic_bool used_remotely; /* another device has a record of one of its streams */
  atomic_size_t declared_captures, detected_captures;
  atomic_size_t open_watchers; /* undeclared captures that may still be running */
};

/* The graphs that may replay on one pool's addresses. */
typedef struct graph_refs {
  weir_pool *pool;
  uint64_t pool_id;
  size_t declared;         /* until weir_capture_release */
  size_t watched;          /* undeclared, until the driver says that the graph is gone */
  size_t unconfirmed;      /* declared, and the driver has not said so */
  uint64_t released_epoch; /* at which a declared one was last released */
  size_t open_captures;    /* that may still be running */
  stream_t replays;        /* stands for them all among a block's uses */
} graph_refs_t;

/* A released graph's replays are over once the whole device has been waited for. Where that wait is
 * barred or would not cover them, it is enough that the graph is gone. */
static inline bool graphs_may_replay(const graph_refs_t *graphs) {
  const streams_t *streams = graphs->replays.keeper;
  if (graphs->declared || graphs->watched) return true;
  if (graphs->replays.foreign) return graphs->unconfirmed;
  return graphs->released_epoch > streams->synchronized_epoch &&
         (graphs->unconfirmed || !atomic_load(&streams->open_watchers));
}

/* While it is, weir records only on the caller's own stream, waits for nothing and unmaps nothing.
 */
static inline bool capture_is_open(const streams_t *streams) {
  return atomic_load(&streams->declared_captures) || atomic_load(&streams->detected_captures);
}

/* Work on the null stream, or a wait for the whole device, would invalidate even a capture that
 * has only been glimpsed. */
static inline bool capture_may_be_open(const streams_t *streams) {
  return capture_is_open(streams) || atomic_load(&streams->open_watchers);
}

/* A stream that the caller has just passed. */
typedef struct stream_ref {
  stream_t *stream; /* stays until stream_ref_drop */
  bool capturing;
  bool unknown;     /* the driver could not be asked whether it is */
  uint64_t capture; /* 0 if the capture has been invalidated */
} stream_ref_t;

static inline void stream_ref_drop(const stream_ref_t *ref) {
  if (ref->stream) ref->stream->refs--;
}

WARM stream_t **stream_bucket(streams_t *streams, const void *handle) {
  return &streams->buckets[hash_of((uintptr_t)handle) >> streams->hash_shift];
}

/* The record of one of the device's own streams, if it is attached. */
WARM stream_t *stream_attached(streams_t *streams, const void *handle) {
  if (!handle || !streams->ordered) return &streams->null_stream;
  for (stream_t *stream = *stream_bucket(streams, handle); stream;
       stream = stream->next_in_bucket) {
    if (stream->handle == handle && stream->mode == STREAM_ATTACHED && stream->home == streams) {
      return stream;
    }
  }
  return handle == streams->null_handle ? &streams->null_stream : NULL;
}

#endif
