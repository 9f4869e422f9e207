#include "shims/aoti/storage.h"

#include <stdatomic.h>

#include "shims/aoti/device.h"
#include "shims/aoti/guard.h"
#include "shims/aoti/table.h"

typedef struct storage_owner {
  _Atomic size_t references;
  _Atomic uintptr_t exposed_under; /* the serial of a guard whose streams are recorded already */
  weir_allocator *allocator;
  void *block;
  struct storage_owner *next_unfreed;
} storage_owner;

_Static_assert(sizeof(storage_owner) <= TABLE_RECORD_SIZE, "an owner is a record of the table");

static weir_allocator *allocator_of(const storage *memory) {
  return weir_device_describe(memory->device)->allocator;
}

/* Inside a capture, weir_free can lack host memory. A delete must neither fail nor leak, so such
 * blocks wait here for the next allocation. */
static _Atomic(storage_owner *) unfreed;

static weir_status free_block(storage_owner *owner) {
  weir_status status = weir_free(owner->allocator, owner->block);
  if (status != WEIR_ERROR_HOST_MEMORY) {
    table_give(owner);
    return status;
  }
  owner->next_unfreed = unfreed;
  while (!atomic_compare_exchange_weak(&unfreed, &owner->next_unfreed, owner)) continue;
  return WEIR_OK;
}

__attribute__((cold)) static void retry_frees(void) {
  storage_owner *next = atomic_exchange(&unfreed, NULL);
  while (next) {
    storage_owner *owner = next;
    next = owner->next_unfreed;
    free_block(owner);
  }
}

weir_aoti_error storage_allocate(weir_device *device, int64_t bytes, storage *out) {
  if (atomic_load_explicit(&unfreed, memory_order_relaxed)) retry_frees();
  *out = (storage){.bytes = bytes, .device = device};
  if (bytes == 0) return WEIR_AOTI_OK;
  storage_owner *owner = table_take();
  if (!owner) return WEIR_AOTI_NO_MEMORY;
  void *base = NULL;
  weir_status status = weir_alloc(device, (size_t)bytes, guard_stream(device), &base);
  if (status != WEIR_OK) {
    table_give(owner);
    return error_from(status);
  }
  atomic_init(&owner->references, 1);
  atomic_init(&owner->exposed_under, 0);
  owner->allocator = allocator_of(out);
  owner->block = out->base = base;
  out->owner = owner;
  return WEIR_AOTI_OK;
}

void storage_retain(const storage *memory) {
  if (memory->owner) atomic_fetch_add_explicit(&memory->owner->references, 1, memory_order_relaxed);
}

weir_aoti_error storage_release(const storage *memory) {
  storage_owner *owner = memory->owner;
  if (!owner) return WEIR_AOTI_OK;
  /* Nobody can add to the only reference, which spares most tensors a locked instruction. */
  if (atomic_load_explicit(&owner->references, memory_order_acquire) > 1 &&
      atomic_fetch_sub_explicit(&owner->references, 1, memory_order_acq_rel) > 1) {
    return WEIR_AOTI_OK;
  }
  return error_from(free_block(owner));
}

weir_aoti_error storage_use(const storage *memory, weir_device *device, void *stream) {
  if (!memory->owner) return WEIR_AOTI_OK;
  int type = device_type_of(memory->device);
  if (type == WEIR_HOST || device_type_of(device) != (type == WEIR_PINNED ? WEIR_CUDA : type)) {
    return WEIR_AOTI_OK; /* that stream cannot reach it */
  }
  return error_from(weir_record_stream(device, memory->base, stream));
}

weir_aoti_error storage_expose(const storage *memory) {
  storage_owner *owner = memory->owner;
  const guard *inner = owner ? guard_innermost() : NULL;
  if (!inner || owner->exposed_under == inner->serial) return WEIR_AOTI_OK;

  TRY(storage_use(memory, inner->device, inner->stream));
  const guard *home = guard_for(memory->device);
  if (home && home != inner) TRY(storage_use(memory, home->device, home->stream));
  owner->exposed_under = inner->serial;
  return WEIR_AOTI_OK;
}

weir_aoti_error storage_locate(const storage *memory, const void *address, weir_device **out) {
  *out = memory->device;
  if (!storage_is_borrowed(memory)) return WEIR_AOTI_OK;
  weir_device *found = NULL;
  TRY(error_from(weir_locate(allocator_of(memory), address, &found)));
  /* "The host" is also the answer for a back end that cannot tell. The device that the caller named
   * can copy from the host too, so believing the caller is right either way. */
  if (!device_is_host(found) || device_is_host(memory->device)) *out = found;
  return WEIR_AOTI_OK;
}
