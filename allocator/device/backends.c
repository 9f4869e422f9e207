#include "allocator/device/backends.h"

#include <stdio.h>

#include "allocator/device/process.h"

backend_t *backend_find(const weir_allocator *allocator, int type) {
  backend_t *backend = allocator->backends;
  while (backend && backend->type != type) backend = backend->next;
  return backend;
}

weir_status backend_add(weir_allocator *allocator, int type, const weir_backend *table,
                        void *context, backend_traits_t traits) {
  TRY(backend_check_table(table));
  backend_t *backend = calloc(1, sizeof *backend);
  if (!backend) return no_host_memory();
  backend->type = type;
  snprintf(backend->name, sizeof backend->name, "%s", table->name);
  backend->table = *table;
  backend->context = context;
  backend->traits = traits;
  backend->count = -1;

  lock_acquire(&allocator->lock);
  const backend_t *present = backend_find(allocator, type);
  bool is_vacant = !present || (present->traits.replaceable && !present->probed);
  backend->next = allocator->backends;
  if (is_vacant) allocator->backends = backend;
  lock_release(&allocator->lock);
  if (is_vacant) return WEIR_OK;
  free(backend);
  return FAIL(WEIR_ERROR_BUSY, "device type %d has a back end already", type);
}

/* No lock is held while a driver loads, so two threads may both ask it. */
weir_status backend_load(weir_allocator *allocator, int type, int index, backend_t **out) {
  backend_t *backend = *out = backend_find(allocator, type);
  if (!backend) return FAIL(WEIR_ERROR_BAD_DEVICE, "device type %d has no back end", type);
  if (backend->count > MAX(index, -1) && !backend->forked) return WEIR_OK;
  TRY(backend_ready(backend));
  backend->probed = true;
  int count = 0;
  TRY(backend->table.count(backend->context, &count));
  if (!backend->traits.driverless && backend->count < 0) process_watch_exit();
  lock_acquire(&allocator->lock);
  backend->count = MAX(MAX(backend->count, 0), MIN(count, MAX_DEVICES));
  lock_release(&allocator->lock);
  return WEIR_OK;
}

/* One whose driver may not be called stays reachable, so that leak checkers pass over it. */
void backends_destroy(weir_allocator *allocator) {
  static backend_t *_Atomic abandoned;
  for (backend_t *backend = allocator->backends, *next; backend; backend = next) {
    next = backend->next;
    if ((backend->forked || backend->probed) && backend_ready(backend)) {
      backend->next = atomic_exchange(&abandoned, backend);
      continue;
    }
    if (backend->table.destroy) backend->table.destroy(backend->context);
    free(backend);
  }
}
