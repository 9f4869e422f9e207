/* What the host and pinned back ends share: memory that the CPU reads and writes itself. */
#ifndef WEIR_ALLOCATOR_BACKEND_CPU_H
#define WEIR_ALLOCATOR_BACKEND_CPU_H

#include "weir/backend.h"

void cpu_describe(const char *name, size_t alignment, weir_device_traits *out);

/* Entries for a weir_backend. */
weir_status cpu_available(void *context, int device, size_t *out);
weir_status cpu_copy(void *context, int device, void *stream, void *dst, const void *src,
                     const weir_copy_shape *shape);
weir_status cpu_fill(void *context, int device, void *stream, void *dst, unsigned char value,
                     size_t size);

#endif
