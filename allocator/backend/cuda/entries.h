/* The entries of the CUDA table, by the file that defines them. weir/backend.h describes each. */
#ifndef WEIR_ALLOCATOR_BACKEND_CUDA_ENTRIES_H
#define WEIR_ALLOCATOR_BACKEND_CUDA_ENTRIES_H

#include "weir/backend.h"

/* Takes the signature from the table, so that the two cannot drift apart. */
#define CUDA_DECLARE_ENTRY(name) __typeof__(*((weir_backend *)0)->name) cuda_##name;

/* clang-format off */
#define CUDA_ENTRIES(X)                                                              \
  /* context.c */                                                                    \
  X(count) X(destroy) X(current) X(push) X(pop)                                      \
  /* memory.c */                                                                     \
  X(describe) X(available) X(allocate) X(deallocate) X(locate) X(enable_peer)        \
  X(reserve) X(unreserve) X(chunk_create) X(chunk_release) X(map) X(grant) X(unmap)  \
  X(check_peer) X(ipc_export) X(ipc_open) X(ipc_close)                               \
  X(chunk_export) X(chunk_import)                                                    \
  /* copy.c */                                                                       \
  X(copy) X(fill)                                                                    \
  /* streams.c */                                                                    \
  X(stream_create) X(stream_destroy) X(stream_is_foreign)                            \
  X(stream_describe) X(stream_id) X(stream_query) X(stream_wait)                     \
  X(stream_synchronize) X(stream_device) X(device_synchronize) X(capture_watch)      \
  X(event_create) X(event_record) X(event_query) X(event_destroy) X(event_synchronize)
/* clang-format on */

CUDA_ENTRIES(CUDA_DECLARE_ENTRY)

#endif
