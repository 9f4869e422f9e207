/* The driver's side of views: making them, and dropping them again.
 *
 * The device's backing mutex and lock are held on entry and on return, and the lock is let go
 * around each driver call. */
#ifndef ALLOCATOR_VIEW_H
#define ALLOCATOR_VIEW_H

#include "allocator/state.h"

/* Maps the chunks side by side in a new view. They stay mapped at home as well. */
weir_status view_create(weir_pool *pool, chunk *const *chunks, size_t count);

/* Drops the views that are doomed or have no chunk left, and the least recently used if
 * there are many. */
weir_status views_sweep(weir_pool *pool);

/* Drops every view's mapping of a chunk whose work is all finished. */
weir_status views_forget(chunk *memory);

weir_status views_grant(weir_pool *pool, uint64_t peers);

/* Drops them all, in use or not. No lock is held, and no other thread is about. */
void views_destroy(weir_pool *pool);

#endif
