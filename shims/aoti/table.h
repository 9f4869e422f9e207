/* The table behind the handles: fixed-size records that are never given back to the system.
 *
 * A handle is a record's index and a count of the record's uses, so a deleted or made-up one is
 * told from a live one without following it. Each thread keeps some spare records, and takes no
 * lock while they last.
 */
#ifndef WEIR_SHIMS_AOTI_TABLE_H
#define WEIR_SHIMS_AOTI_TABLE_H

#include <stdatomic.h>

#include "shims/aoti/warm.h"
#include "weir/aoti.h"

/* A slot's state, from the lowest bit: LIVE, VISITED, its index, and how often it was published.
 * Its handle is its state when live and not being visited. */
enum { SLOT_LIVE = 1, SLOT_VISITED = 2, SLOT_INDEX_SHIFT = 2, SLOT_INDEX_BITS = 24 };
enum { SLOT_NEXT_USE = 1 << (SLOT_INDEX_SHIFT + SLOT_INDEX_BITS) };
enum { TABLE_MAX_SLOTS = 1 << SLOT_INDEX_BITS, TABLE_PAGE_SLOTS = 512, TABLE_RECORD_SIZE = 184 };

typedef struct slot {
  union {
    unsigned char record[TABLE_RECORD_SIZE];
    struct slot *next; /* while it is free */
  };
  _Atomic uintptr_t state;
} slot;

/* A thread's free slots. */
typedef struct spares {
  slot *first;
  int count;
  int limit; /* 0 until the thread is sure to hand them back when it exits */
} spares;

SHARED _Atomic(slot *) table_pages[TABLE_MAX_SLOTS / TABLE_PAGE_SLOTS];
SHARED _Thread_local spares table_own_spares;

/* ---- Free slots ---- */

/* Finding a thread's variable is a call in a shared library, so a shim does it once. The empty
 * statement keeps the compiler from repeating it. */
WARM spares *table_spares(void) {
  spares *mine = &table_own_spares;
  __asm__("" : "+r"(mine));
  return mine;
}

WARM void slot_push(slot **list, slot *entry) {
  entry->next = *list;
  *list = entry;
}

WARM slot *slot_pop(slot **list) {
  slot *entry = *list;
  *list = entry->next;
  return entry;
}

COLD bool table_refill(spares *mine);
COLD void table_shed(spares *mine);

/* An uninitialised record that has no handle, or null and a message. */
WARM void *table_take(spares *mine) {
  if (RARELY(!mine->first) && !table_refill(mine)) return NULL;
  mine->count--;
  return slot_pop(&mine->first);
}

WARM void table_give(spares *mine, void *record) {
  slot_push(&mine->first, record);
  if (RARELY(++mine->count > mine->limit)) table_shed(mine);
}

/* ---- Handles ---- */

/* Gives a record a handle, from which any thread can find it. */
WARM weir_aoti_tensor table_publish(void *record) {
  slot *entry = record;
  uintptr_t state = atomic_load_explicit(&entry->state, memory_order_relaxed);
  state += SLOT_NEXT_USE + SLOT_LIVE;
  atomic_store_explicit(&entry->state, state, memory_order_release);
  return (weir_aoti_tensor)state;
}

WARM slot *table_slot(size_t index) {
  slot *page = atomic_load_explicit(&table_pages[index / TABLE_PAGE_SLOTS], memory_order_acquire);
  return page ? &page[index % TABLE_PAGE_SLOTS] : NULL;
}

/* Null unless the handle is live. */
WARM void *table_find(weir_aoti_tensor handle) {
  uintptr_t live = (uintptr_t)handle;
  slot *entry = table_slot((live >> SLOT_INDEX_SHIFT) % TABLE_MAX_SLOTS);
  if (RARELY(!entry || !(live & SLOT_LIVE))) return NULL;
  uintptr_t state = atomic_load_explicit(&entry->state, memory_order_acquire);
  return (state & ~(uintptr_t)SLOT_VISITED) == live ? entry : NULL;
}

WARM bool slot_withdraw(slot *entry, weir_aoti_tensor handle) {
  uintptr_t live = (uintptr_t)handle;
  return atomic_compare_exchange_strong(&entry->state, &live, live - SLOT_LIVE);
}

COLD void *table_withdraw_after_visitor(slot *entry, weir_aoti_tensor handle);

/* As table_find, and ends the handle. Of threads that race to do so, one gets the record. */
WARM void *table_withdraw(weir_aoti_tensor handle) {
  slot *entry = table_find(handle);
  if (RARELY(!entry)) return NULL;
  if (RARELY(!slot_withdraw(entry, handle))) return table_withdraw_after_visitor(entry, handle);
  return entry;
}

/* Calls `visit` for each live handle, which stays live meanwhile. It must be brief, and must not
 * use the table. */
typedef void table_visitor(void *context, weir_aoti_tensor handle, const void *record);
void table_visit(table_visitor *visit, void *context);

/* Keep visitors away while a published record changes. */
void table_lock(void);
void table_unlock(void);

#endif
