/* The record of a range of addresses, the store that records come from, and the table that finds a
 * live one by its address. Device memory is never read: all of this is on the host. */
#ifndef ALLOCATOR_BLOCK_H
#define ALLOCATOR_BLOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define WARM static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define UNIT ((size_t)512)
/* No range is longer, so that a count of units fits 32 bits. */
#define LONGEST_RANGE ((size_t)1 << 40)

typedef enum block_state {
  BLOCK_SPARE,   /* the record is not in use */
  BLOCK_LIVE,    /* a caller holds it */
  BLOCK_FREE,    /* in its lane's bins */
  BLOCK_PENDING, /* freed, and waiting for its recorded streams */
  BLOCK_CLAIMED, /* free, but set aside by a thread that is calling the driver */
  BLOCK_PART,    /* lent to a stitched block, which is at another address */
  BLOCK_GAP,     /* addresses with nothing mapped */
  BLOCK_SITE,    /* a gap that a thread is filling */
  BLOCK_STALE,   /* a finished mapping that is yet to be dropped */
  BLOCK_EDGE     /* marks either end of a region */
} block_state;

typedef enum block_flag {
  BLOCK_PLAIN = 1,      /* part of a plain segment */
  BLOCK_DETOUR = 2,     /* live, and its free has more to do than the warm path does */
  BLOCK_GUARDED = 4,    /* live, with guard bytes after the requested ones */
  BLOCK_CHECKING = 8,   /* guarded, and a thread is freeing it with the lock let go */
  BLOCK_KEPT = 16,      /* live, and to stay so while its pool is restored */
  BLOCK_ANNOUNCED = 32, /* stale, and callbacks know of the mapping */
  BLOCK_STITCHED = 64,  /* in a view rather than a region, and made of parts */
} block_flag;

typedef struct block block;
struct block {
  uintptr_t address;
  uint32_t units;
  uint16_t bin; /* if free */
  uint8_t state, flags;
  union {
    struct {
      block *left, *right; /* by address: blocks tile their region */
    };
    struct { /* if stitched */
      block *parts;
      struct view *view;
    };
  };
  block *next; /* in the one list or table that its state puts it in */
  union {
    block **link;        /* free or gap: what points to it in that list */
    size_t requested;    /* live or pending */
    struct chunk *chunk; /* stale */
  };
  struct lane *lane;
  union {
    uint64_t stamp;      /* free or claimed: the epoch of its last use; 0 if none matters */
    struct annex *annex; /* live, where it may be null, or pending */
  };
};

_Static_assert(sizeof(block) == 64, "a record is one cache line");

static inline size_t round_up(size_t size, size_t power_of_two) {
  return (size + power_of_two - 1) & ~(power_of_two - 1);
}

/* Never below zero. */
static inline size_t difference(size_t a, size_t b) { return a > b ? a - b : 0; }

static inline uint32_t units_of(size_t bytes) { return (uint32_t)((bytes + UNIT - 1) / UNIT); }
static inline size_t block_size(const block *range) { return range->units * UNIT; }
static inline uintptr_t block_end(const block *range) { return range->address + block_size(range); }
static inline void *as_pointer(uintptr_t address) {
  return (void *)address; /* NOLINT(performance-no-int-to-ptr): device addresses are numbers */
}

/* ---- Lists that a member can leave in constant time ---- */

WARM void list_push(block **head, block *member) {
  member->next = *head;
  member->link = head;
  if (*head) (*head)->link = &member->next;
  *head = member;
}

WARM void list_remove(block *member) {
  *member->link = member->next;
  if (member->next) member->next->link = member->link;
}

/* ---- The store ---- */

/* Records never move or go back to the host, so a stale pointer to one can still be read. */
typedef struct block_store {
  block *spare;
  block **buckets; /* of live blocks, chained through `next` */
  unsigned hash_shift;
  size_t records;
  struct slab *slabs;
} block_store;

bool store_init(block_store *store);
void store_destroy(block_store *store);

/* Makes sure that `count` records are spare. */
bool store_reserve(block_store *store, size_t count);

WARM block *store_take(block_store *store) {
  block *record = store->spare;
  store->spare = record->next;
  return record;
}

WARM void store_give(block_store *store, block *record) {
  record->state = BLOCK_SPARE;
  record->next = store->spare;
  store->spare = record;
}

static inline size_t store_bucket_count(const block_store *store) {
  return (size_t)1 << (64 - store->hash_shift);
}

WARM block **store_bucket(const block_store *store, uintptr_t address) {
  return &store->buckets[(address / UNIT * 0x9E3779B97F4A7C15U) >> store->hash_shift];
}

WARM void store_index(block_store *store, block *live) {
  block **bucket = store_bucket(store, live->address);
  live->next = *bucket;
  *bucket = live;
}

/* The link to the live block that starts at `address`, which holds null if there is none. */
WARM block **store_find(const block_store *store, uintptr_t address) {
  block **link = store_bucket(store, address);
  while (*link && (*link)->address != address) link = &(*link)->next;
  return link;
}

/* ---- Cutting and joining, with no regard for lists ---- */

/* Cuts `range` at `address` and returns the right part, a copy. Takes a spare record. */
WARM block *block_split(block_store *store, block *range, uintptr_t address) {
  block *right = store_take(store);
  *right = *range;
  range->units = units_of(address - range->address);
  right->units -= range->units;
  right->address = address;
  right->left = range;
  right->right->left = right;
  range->right = right;
  return right;
}

/* Lengthens `range` by its right neighbour. */
WARM void block_join(block_store *store, block *range) {
  block *right = range->right;
  range->units += right->units;
  range->right = right->right;
  range->right->left = range;
  store_give(store, right);
}

/* Walks from `near` to the block of the same region that holds `address`. */
static inline block *block_seek(block *near, uintptr_t address) {
  while (address < near->address) near = near->left;
  while (address >= block_end(near)) near = near->right;
  return near;
}

#endif
