/* How the allocator's records hang together.
 *
 *   allocator - device - pool - zone - region - block - chunk - view
 *                  |             |               |
 *                stream ------- lane ------------+
 *
 * A device has two locks. `lock` guards everything here unless a field says otherwise, and is never
 * held across a slow driver call or a callback. `backing_mutex` is taken before it by whoever
 * changes what is mapped, and is held across those calls: chunks, regions, gaps, stale blocks
 * and what views map change only under both. */
#ifndef ALLOCATOR_STATE_H
#define ALLOCATOR_STATE_H

#include <pthread.h>

#include "allocator/base/array.h"
#include "allocator/bins.h"
#include "allocator/lock.h"
#include "stats/history.h"
#include "stats/ledger.h"
#include "stats/recorder.h"
#include "weir/backend.h"
#include "weir/pool.h"
#include "weir/sharing.h"

#define SMALL_LIMIT MIB

enum { MAX_DEVICES = 64, STREAM_BUCKET_BITS = 9, HINT_COUNT = 1 << 17, POOL_NAME_SIZE = 64 };

typedef struct zone zone;
typedef struct lane lane;
typedef struct stream stream;

/* ---- Streams ---- */

/* An event on a stream. When it completes, so has the stream's use of every block stamped up to
 * `epoch`. */
typedef struct fence {
  struct fence *next;
  weir_device *home;
  void *event;
  uint64_t epoch;
} fence;

typedef enum stream_mode {
  STREAM_ATTACHED, /* the handle may be used at any time */
  STREAM_BORROWED, /* only while one of its blocks is being allocated or freed */
  STREAM_RETIRED,  /* never */
  STREAM_GRAPH     /* no stream, but the replays of a pool's graphs */
} stream_mode;

/* What one device knows of a stream. One stream may have several records, which is as safe as
 * having several streams. */
struct stream {
  void *handle;
  stream *next_in_bucket;
  lane *lanes[2]; /* in the default pool, once it has them */
  stream_mode mode;
  weir_device *home; /* the device that it runs on; null if work never outlasts its call */
  stream *next;
  lane *all_lanes;
  weir_pool *graph_pool; /* for STREAM_GRAPH */

  uint64_t id;     /* the back end's or, if `nameless`, that of the capture it was first seen in */
  uint64_t serial; /* unique on the device, unlike the record's address */
  bool nameless;   /* never seen outside a capture, where its id cannot be asked */
  bool capturing;  /* attached, and found in a capture that nobody declared */
  bool thread_bound;
  pthread_t thread; /* the last to pass the handle */
  bool vouched;     /* it did so after the latest capture was declared */
  size_t attachments;
  size_t pins; /* requests in progress, and uses */

  uint64_t finished; /* its use of blocks stamped up to this epoch is over */
  uint64_t horizon;  /* it uses no block after this epoch */
  fence *oldest, *newest;
  size_t fence_count;
  uint64_t polled;                 /* the last round in which the driver was asked */
  uint64_t waiter, waiter_is_past; /* the stream with this serial has waited up to this epoch */
  int fences_wanted;               /* unasked fences left to record, while others want its memory */
};

/* What only some live or pending blocks need. */
typedef struct annex {
  uint64_t stamp; /* if pending */
  tag *label;
  ARRAY_OF(stream *) uses;
} annex;

/* ---- Memory ---- */

/* The free blocks of a zone that one stream may reuse at once. Those of the zone's idle lane, whose
 * `owner` is null, are finished and open to every stream. */
struct lane {
  int64_t until_fence; /* bytes to free before the owner is considered for a fence */
  size_t holders;      /* blocks that point here but are not free */
  zone *zone;
  stream *owner;
  size_kind kind;
  bins bins;
  lane *next_in_zone, *next_in_stream;
};

/* Addresses that blocks tile: a reservation, or one plain segment. */
typedef struct region {
  block first, last; /* edges */
  block *finger;     /* where the last search ended; may be stale */
  zone *zone;
  struct region *next, **link;
  bool plain;
} region;

/* Memory from the driver. Only whole chunks can be mapped or given back. */
typedef struct chunk {
  uintptr_t address;
  size_t size;
  size_t footprint; /* as the driver counts it: a plain segment may lose some to alignment */
  uint64_t handle;  /* for a plain segment, the driver's pointer */
  zone *zone;
  region *region;
  bool plain;
  size_t view_mappings;
  struct chunk *next_leaving;

  /* What one stream could take of it, as of a survey (see stitch.c). */
  uint64_t surveyed;
  size_t free_head, free_tail;
  block *near_head, *near_tail;
} chunk;

/* A second address range for chunks that are not neighbours at home. */
typedef struct view {
  struct view *next; /* older */
  uintptr_t address;
  size_t size;
  block *occupant;    /* live or pending */
  uint64_t stamp;     /* the epoch at which the last one left */
  uint64_t last_used; /* by the count of surveys */
  bool usable;        /* for new blocks: every chunk is mapped */
  bool doomed;        /* to be dropped once its work is finished */
  size_t mapped, count;
  struct view_slot {
    chunk *memory; /* null where nothing is mapped */
    size_t offset;
    bool announced;
  } slots[];
} view;

/* A pool's small or large blocks. */
struct zone {
  weir_pool *pool;
  lane *lanes; /* those of streams */
  region *regions;
  block *gaps;
  size_t footprint, address_space;
  lane idle;
};

struct weir_pool {
  weir_device *device;
  weir_pool *next;
  uint64_t id;
  char name[POOL_NAME_SIZE];
  weir_pool_options options;
  bool ownerless; /* goes once it is empty */
  size_t pins;
  size_t declared_holds, watched_holds;
  size_t open_captures;   /* that may still be running */
  uint64_t replays_until; /* the epoch at which the last declared hold was dropped */
  stream graph;
  view *views;
  ledger book; /* unused in a default pool, which the device's covers */
  zone zones[2];
};

/* ---- Devices ---- */

/* Reasons for which every request on a device leaves the warm path. */
typedef enum detour {
  DETOUR_ROUTES = 1,
  DETOUR_CAPTURE = 2,
  DETOUR_HISTORY = 4,
  DETOUR_TRACE = 8,
  DETOUR_DEBUG = 16,
  DETOUR_UNORDERED = 32, /* streams are uses, not owners */
  DETOUR_LOST = 64,
  DETOUR_FORKED = 128 /* the parent's device: its records may be torn, so nothing reads them */
} detour;

/* The options that a device consults, kept under its lock. */
typedef struct settings {
  weir_backing backing;
  weir_stream_wait stream_wait;
  weir_moves moves;
  weir_handoff handoff;
  double slack;
  size_t pending_bound;
  bool rdma;
} settings;

/* A back end, and the devices of its type that have been looked up. */
typedef struct family {
  struct family *_Atomic next;
  int type;
  char name[32];
  weir_backend table;
  void *context;
  atomic_bool probed; /* its driver may be loaded */
  atomic_int count;   /* -1 until known */
  bool forked;
  bool replaceable; /* until it is probed */
  weir_device *_Atomic devices[MAX_DEVICES];
} family;

typedef struct callbacks {
  struct callbacks *next;
  weir_callbacks user;
  size_t running;
  bool removed;
} callbacks;

typedef struct import {
  void *pointer, *segment;
} import;

struct weir_device {
  /* What the warm path touches comes first. */
  _Alignas(64) short_lock lock;
  atomic_uint detours;
  uint64_t epoch; /* rises whenever a stream is fenced or found idle */
  block_store store;
  block *pending, **pending_end; /* oldest first */
  int splits_until_look;         /* at pending blocks */
  stream null_stream;
  ledger book;
  stream *stream_buckets[1 << STREAM_BUCKET_BITS];

  /* Fixed at creation. */
  weir_device_info info;
  char label[48];
  weir_device_traits traits;
  family *family;
  bool ordered; /* a block's own stream may reuse it at once */
  weir_device *_Atomic next;

  settings settings;
  size_t limit;
  history log;

  stream *streams;
  size_t stream_count, collect_streams_at;
  uint64_t last_serial, poll_round;
  uint64_t synchronized; /* the epoch of the last wait for the whole device */
  void *null_alias;      /* another handle for the null stream */
  fence *spare_fences;
  atomic_bool lends_streams; /* other devices have records of its streams */

  weir_pool pool; /* the default one, and the head of the list */
  struct route *routes;
  struct watch *watches;
  atomic_size_t declared_captures, detected_captures; /* the gate is shut unless both are 0 */
  atomic_size_t open_watches;                         /* captures that may still be running */

  size_t debuggers; /* threads whose checks a capture must wait for */

  pthread_mutex_t backing_mutex;
  ARRAY_OF(chunk *) chunks; /* by address */
  block *stale;
  chunk *leaving;
  uint64_t peers;
  size_t full_at;   /* the reserved bytes at which the driver was last seen to be full */
  size_t peak_held; /* unlike the ledger's, not for users to reset */
  uint64_t surveys;
  bool virtual_works, virtual_broken, rdma_broken, pad_segments;

  callbacks *callbacks;
  ARRAY_OF(import) imports; /* under backing_mutex */
  char lost_reason[256];    /* written once, before DETOUR_LOST */
  atomic_flag losing;
};

struct weir_allocator {
  /* Which device last had a block in each stretch of addresses; only ever a guess. */
  weir_device *_Atomic hints[HINT_COUNT];

  /* Both lists only grow, so they are read with no lock. */
  family *_Atomic families;
  weir_device *_Atomic devices;

  pthread_mutex_t mutex; /* guards the options, and additions to the lists; taken first of all */
  weir_options options;
  bool tracing;
  recorder trace;
  atomic_uint_least64_t last_pool_id;
  atomic_bool dumping;
  bool is_default;
  weir_allocator *next_in_process;
};

static inline size_kind kind_of(size_t bytes) {
  return bytes > SMALL_LIMIT ? KIND_LARGE : KIND_SMALL;
}

static inline bool pool_is_private(const weir_pool *pool) { return pool->id != 0; }

static inline size_t pool_footprint(const weir_pool *pool) {
  return pool->zones[KIND_SMALL].footprint + pool->zones[KIND_LARGE].footprint;
}

/* Whether a graph may still replay on the pool's addresses. */
static inline bool pool_is_held(const weir_pool *pool) {
  return pool->declared_holds || pool->watched_holds ||
         pool->replays_until > pool->device->synchronized;
}

static inline unsigned device_detours(const weir_device *device) {
  return atomic_load_explicit(&device->detours, memory_order_acquire);
}

static inline void device_set_detour(weir_device *device, detour reason, bool on) {
  if (on) {
    atomic_fetch_or(&device->detours, reason);
  } else {
    atomic_fetch_and(&device->detours, ~(unsigned)reason);
  }
}

/* Removes `member` from the singly linked list at `head`, which holds it. */
#define UNLINK(head, member, next)                      \
  do {                                                  \
    __typeof__(head) link_ = (head);                    \
    while (*link_ != (member)) link_ = &(*link_)->next; \
    *link_ = (member)->next;                            \
  } while (0)

/* Applies a ledger function to the device's ledger, and to the pool's if it has one. */
#define BOOK(pool, function, ...)                                    \
  do {                                                               \
    function(&(pool)->device->book, __VA_ARGS__);                    \
    if (pool_is_private(pool)) function(&(pool)->book, __VA_ARGS__); \
  } while (0)

#define COUNT(pool, counter)                                    \
  do {                                                          \
    (pool)->device->book.counters.counter++;                    \
    if (pool_is_private(pool)) (pool)->book.counters.counter++; \
  } while (0)

#endif
