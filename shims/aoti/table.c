#include "shims/aoti/table.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "weir/backend.h"

/* A slot's state, from the lowest bit: LIVE, VISITED, its index, and how often it was published.
 * Its handle is its state when live and not being visited. */
enum { LIVE = 1, VISITED = 2, INDEX_SHIFT = 2, INDEX_BITS = 24 };
enum { NEXT_USE = 1 << (INDEX_SHIFT + INDEX_BITS) };
enum { MAX_SLOTS = 1 << INDEX_BITS, PAGE_SLOTS = 512 };
enum { MAX_SPARES = 64 };

typedef struct slot {
  _Atomic uintptr_t state;
  union {
    unsigned char record[TABLE_RECORD_SIZE];
    struct slot *next; /* while it is free */
  };
} slot;

_Static_assert(sizeof(uintptr_t) == 8, "a handle needs room to count uses");

typedef struct spares {
  slot *first;
  int count;
  int limit; /* 0 until the thread is sure to hand them back when it exits */
} spares;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(slot *) pages[MAX_SLOTS / PAGE_SLOTS];
static _Atomic size_t slot_count; /* changes under the lock */
static slot *shared;              /* free slots, under the lock */

static _Thread_local spares own;
static pthread_key_t exit_key;
static bool has_exit_key;

void table_lock(void) { pthread_mutex_lock(&lock); }

void table_unlock(void) { pthread_mutex_unlock(&lock); }

/* ---- Free slots ---- */

static void push(slot **list, slot *entry) {
  entry->next = *list;
  *list = entry;
}

static slot *pop(slot **list) {
  slot *entry = *list;
  *list = entry->next;
  return entry;
}

static void share_all_but(spares *mine, int keep) {
  table_lock();
  for (; mine->count > keep; mine->count--) push(&shared, pop(&mine->first));
  table_unlock();
}

static void on_thread_exit(void *value) {
  spares *mine = value;
  mine->limit = 0;
  share_all_but(mine, 0);
}

__attribute__((constructor)) static void set_up(void) {
  has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
  pthread_atfork(table_lock, table_unlock, table_unlock);
}

/* How many spares to hold after a trip to the shared list. */
static int spares_wanted(spares *mine) {
  if (mine->limit == 0 && has_exit_key && pthread_setspecific(exit_key, mine) == 0) {
    mine->limit = MAX_SPARES;
  }
  return mine->limit / 2;
}

static void add_page(void) {
  size_t first = slot_count;
  if (first == MAX_SLOTS) {
    weir_fail(WEIR_ERROR_HOST_MEMORY, "all %d handles are in use", MAX_SLOTS);
    return;
  }
  slot *page = malloc(PAGE_SLOTS * sizeof *page);
  if (!page) {
    weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory for more handles");
    return;
  }
  for (size_t i = PAGE_SLOTS; i-- > 0;) {
    atomic_init(&page[i].state, (first + i) << INDEX_SHIFT);
    push(&shared, &page[i]);
  }
  pages[first / PAGE_SLOTS] = page;
  slot_count = first + PAGE_SLOTS;
}

__attribute__((noinline)) static void refill(spares *mine) {
  int wanted = 1 + spares_wanted(mine);
  table_lock();
  if (!shared) add_page();
  for (; shared && mine->count < wanted; mine->count++) push(&mine->first, pop(&shared));
  table_unlock();
}

static slot *slot_of(void *record) { return (slot *)((char *)record - offsetof(slot, record)); }

void *table_take(void) {
  spares *mine = &own;
  if (!mine->first) refill(mine);
  if (!mine->first) return NULL;
  mine->count--;
  return pop(&mine->first)->record;
}

void table_give(void *record) {
  spares *mine = &own;
  push(&mine->first, slot_of(record));
  if (++mine->count > mine->limit) share_all_but(mine, spares_wanted(mine));
}

/* ---- Handles ---- */

static weir_aoti_tensor handle_from(uintptr_t state) { return (weir_aoti_tensor)state; }

static slot *slot_at(size_t index) {
  slot *page = atomic_load_explicit(&pages[index / PAGE_SLOTS], memory_order_acquire);
  return page ? &page[index % PAGE_SLOTS] : NULL;
}

weir_aoti_tensor table_publish(void *record) {
  slot *entry = slot_of(record);
  uintptr_t state = atomic_load_explicit(&entry->state, memory_order_relaxed) + NEXT_USE + LIVE;
  atomic_store_explicit(&entry->state, state, memory_order_release);
  return handle_from(state);
}

void *table_find(weir_aoti_tensor handle) {
  uintptr_t live = (uintptr_t)handle;
  slot *entry = slot_at((live >> INDEX_SHIFT) % MAX_SLOTS);
  if (!entry || !(live & LIVE)) return NULL;
  uintptr_t state = atomic_load_explicit(&entry->state, memory_order_acquire);
  return (state & ~(uintptr_t)VISITED) == live ? entry->record : NULL;
}

static bool try_withdraw(slot *entry, uintptr_t live) {
  return atomic_compare_exchange_strong(&entry->state, &live, live - LIVE);
}

void *table_withdraw(weir_aoti_tensor handle) {
  void *record = table_find(handle);
  if (!record || try_withdraw(slot_of(record), (uintptr_t)handle)) return record;
  table_lock(); /* a visitor may have it, and holds the lock until it is done */
  bool withdrawn = try_withdraw(slot_of(record), (uintptr_t)handle);
  table_unlock();
  return withdrawn ? record : NULL;
}

void table_visit(table_visitor *visit, void *context) {
  for (size_t index = 0; index < slot_count; index++) {
    slot *entry = slot_at(index);
    uintptr_t live = entry->state & ~(uintptr_t)VISITED;
    if (!(live & LIVE)) continue;
    table_lock();
    if (atomic_compare_exchange_strong(&entry->state, &live, live | VISITED)) {
      visit(context, handle_from(live), entry->record);
      entry->state = live;
    }
    table_unlock();
  }
}
