#include "shims/aoti/table.h"

#include <pthread.h>
#include <stdlib.h>

#include "weir/backend.h"

enum { MAX_SPARES = 64 };

_Static_assert(sizeof(uintptr_t) == 8, "a handle needs room to count uses");

_Atomic(slot *) table_pages[TABLE_MAX_SLOTS / TABLE_PAGE_SLOTS];
_Thread_local spares table_own_spares;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic size_t slot_count; /* changes under the lock */
static slot *shared;              /* free slots, under the lock */

static pthread_key_t exit_key;
static bool has_exit_key;

void table_lock(void) { pthread_mutex_lock(&lock); }

void table_unlock(void) { pthread_mutex_unlock(&lock); }

static void share_all_but(spares *mine, int keep) {
  table_lock();
  for (; mine->count > keep; mine->count--) slot_push(&shared, slot_pop(&mine->first));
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
  slot *page = first < TABLE_MAX_SLOTS ? malloc(TABLE_PAGE_SLOTS * sizeof *page) : NULL;
  if (!page) {
    weir_fail(WEIR_ERROR_HOST_MEMORY, "no room for more than %zu handles and storages", first);
    return;
  }
  for (size_t i = TABLE_PAGE_SLOTS; i-- > 0;) {
    atomic_init(&page[i].state, (first + i) << SLOT_INDEX_SHIFT);
    slot_push(&shared, &page[i]);
  }
  table_pages[first / TABLE_PAGE_SLOTS] = page;
  slot_count = first + TABLE_PAGE_SLOTS;
}

bool table_refill(spares *mine) {
  int wanted = 1 + spares_wanted(mine);
  table_lock();
  if (!shared) add_page();
  for (; shared && mine->count < wanted; mine->count++) slot_push(&mine->first, slot_pop(&shared));
  table_unlock();
  return mine->first != NULL;
}

void table_shed(spares *mine) { share_all_but(mine, spares_wanted(mine)); }

/* A visitor holds the lock for as long as it marks a slot. */
void *table_withdraw_after_visitor(slot *entry, weir_aoti_tensor handle) {
  table_lock();
  bool ended = slot_withdraw(entry, handle);
  table_unlock();
  return ended ? entry : NULL;
}

void table_visit(table_visitor *visit, void *context) {
  for (size_t index = 0; index < slot_count; index++) {
    slot *entry = table_slot(index);
    uintptr_t live = entry->state & ~(uintptr_t)SLOT_VISITED;
    if (!(live & SLOT_LIVE)) continue;
    table_lock();
    if (atomic_compare_exchange_strong(&entry->state, &live, live | SLOT_VISITED)) {
      visit(context, (weir_aoti_tensor)live, entry);
      entry->state = live;
    }
    table_unlock();
  }
}
