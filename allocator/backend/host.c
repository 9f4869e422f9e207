/* Host memory, from a jemalloc whose names are prefixed so that it leaves malloc alone. */
#include <jemalloc/jemalloclocal.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/types.h>

#include "allocator/backend/builtin.h"
#include "allocator/backend/cpu.h"

enum { ALIGNMENT = 4096 };

static pthread_once_t arena_once = PTHREAD_ONCE_INIT;
static int arena_flag; /* 0, which is jemalloc's default arena, if ours could not be made */

/* The caching is weir's, so its arena returns freed pages to the system at once. */
static void create_arena(void) {
  unsigned arena = 0;
  size_t size = sizeof arena;
  if (localmallctl("arenas.create", &arena, &size, NULL, 0) != 0) return;
  char name[48];
  ssize_t milliseconds = 0;
  snprintf(name, sizeof name, "arena.%u.dirty_decay_ms", arena);
  localmallctl(name, NULL, NULL, &milliseconds, sizeof milliseconds);
  arena_flag = MALLOCX_ARENA(arena);
}

static int flags(void) {
  pthread_once(&arena_once, create_arena);
  return arena_flag | MALLOCX_ALIGN(ALIGNMENT) | MALLOCX_TCACHE_NONE;
}

static weir_status host_count(void *context, int *out) {
  (void)context;
  *out = 1;
  return WEIR_OK;
}

static weir_status host_describe(void *context, int device, weir_device_traits *out) {
  (void)context, (void)device;
  cpu_describe("host memory", ALIGNMENT, out);
  return WEIR_OK;
}

static weir_status host_allocate(void *context, int device, size_t size, void **out) {
  (void)context, (void)device;
  /* Linux would promise more than the machine has, and kill the process for using it. */
  *out = size <= cpu_capacity() ? localmallocx(size, flags()) : NULL;
  if (*out) return WEIR_OK;
  return weir_fail(WEIR_ERROR_OUT_OF_MEMORY, "the host has no room for %zu bytes", size);
}

static weir_status host_deallocate(void *context, int device, void *pointer, size_t size) {
  (void)context, (void)device;
  localsdallocx(pointer, size, flags());
  return WEIR_OK;
}

const weir_backend host_backend = {
    .struct_size = sizeof(weir_backend),
    .name = "host",
    .count = host_count,
    .describe = host_describe,
    .allocate = host_allocate,
    .deallocate = host_deallocate,
    .copy = cpu_copy,
    .fill = cpu_fill,
    .available = cpu_available,
};
