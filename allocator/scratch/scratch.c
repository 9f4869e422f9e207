/* Bump arenas, over a caller's buffer or over blocks from the allocator. */
#include "weir/scratch.h"

#include <stdalign.h>
#include <stdlib.h>

#include "weir/backend.h"

enum { SMALLEST_BLOCK = 4096 };

typedef struct weir_scratch_block {
  char *base;
  size_t size;
} block_t;

/* A caller's buffer counts as the arena's one block. */
static block_t block_at(const weir_scratch *arena, size_t index) {
  return arena->blocks ? arena->blocks[index] : (block_t){arena->buffer, arena->capacity};
}

/* Serves a request from one block, at or after `offset`, if it fits there. */
static void *bump(weir_scratch *arena, size_t index, size_t offset, size_t size, size_t alignment) {
  block_t from = block_at(arena, index);
  size_t padding = -((uintptr_t)from.base + offset) & (alignment - 1);
  size_t room = from.size - offset;
  if (padding > room || size > room - padding) return NULL;

  size_t used = arena->cursor.used + padding + size;
  arena->cursor = (weir_scratch_mark){index, offset + padding + size, used};
  if (used > arena->high_water) arena->high_water = used;
  return from.base + offset + padding;
}

/* Blocks are only ever appended, so a repeated series of requests finds the same ones again. */
static weir_status grow(weir_scratch *arena, size_t size, size_t alignment) {
  size_t needed = size < SMALLEST_BLOCK ? SMALLEST_BLOCK : size;
  /* Geometric growth bounds what ever larger requests leave behind. */
  size_t wanted = needed < arena->capacity / 2 ? arena->capacity / 2 : needed;
  void *base = NULL;
  weir_status status = weir_alloc_aligned(arena->device, wanted, alignment, arena->stream, &base);
  if (status == WEIR_ERROR_OUT_OF_MEMORY && wanted > needed) {
    wanted = needed;
    status = weir_alloc_aligned(arena->device, wanted, alignment, arena->stream, &base);
  }
  if (status != WEIR_OK) return status;

  block_t *blocks = realloc(arena->blocks, (arena->block_count + 1) * sizeof *blocks);
  if (!blocks) {
    weir_free(weir_device_describe(arena->device)->allocator, base);
    return weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory to list a scratch arena's blocks");
  }
  blocks[arena->block_count++] = (block_t){base, wanted};
  arena->blocks = blocks;
  arena->capacity += wanted;
  return WEIR_OK;
}

static weir_status no_arena(void) {
  return weir_fail(WEIR_ERROR_ARGUMENT, "the scratch arena is null");
}

weir_status weir_scratch_init(weir_scratch *arena, void *buffer, size_t size) {
  if (!arena) return no_arena();
  if (size > UINTPTR_MAX - (uintptr_t)buffer) {
    return weir_fail(WEIR_ERROR_SIZE_OVERFLOW, "a buffer at %p cannot hold %zu bytes", buffer,
                     size);
  }
  *arena = (weir_scratch){0};
  if (buffer) *arena = (weir_scratch){.buffer = buffer, .capacity = size, .block_count = 1};
  return WEIR_OK;
}

weir_status weir_scratch_init_device(weir_scratch *arena, weir_device *device, void *stream) {
  if (!arena) return no_arena();
  if (!device) return weir_fail(WEIR_ERROR_ARGUMENT, "the scratch arena's device is null");
  *arena = (weir_scratch){.device = device, .stream = stream};
  return WEIR_OK;
}

void weir_scratch_destroy(weir_scratch *arena) {
  if (!arena) return;
  for (size_t i = 0; arena->blocks && i < arena->block_count; i++) {
    weir_free(weir_device_describe(arena->device)->allocator, arena->blocks[i].base);
  }
  free(arena->blocks);
  *arena = (weir_scratch){0};
}

void *weir_scratch_alloc(weir_scratch *arena, size_t size, size_t alignment) {
  if (!arena) {
    no_arena();
    return NULL;
  }
  if (alignment == 0) alignment = alignof(void *);
  if (alignment & (alignment - 1)) {
    weir_fail(WEIR_ERROR_BAD_ALIGNMENT, "alignment %zu is not a power of two", alignment);
    return NULL;
  }

  size_t offset = arena->cursor.offset;
  for (size_t index = arena->cursor.block; index < arena->block_count; index++, offset = 0) {
    void *result = bump(arena, index, offset, size, alignment);
    if (result) return result;
  }
  if (!arena->device) {
    weir_fail(WEIR_ERROR_OUT_OF_MEMORY,
              "a scratch arena with %zu of %zu bytes used has no room for %zu aligned to %zu",
              arena->cursor.used, arena->capacity, size, alignment);
    return NULL;
  }
  if (grow(arena, size, alignment) != WEIR_OK) return NULL;
  return bump(arena, arena->block_count - 1, 0, size, alignment);
}

void *weir_scratch_alloc_array(weir_scratch *arena, size_t count, size_t size, size_t alignment) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) {
    weir_fail(WEIR_ERROR_SIZE_OVERFLOW, "%zu items of %zu bytes overflow", count, size);
    return NULL;
  }
  return weir_scratch_alloc(arena, bytes, alignment);
}

weir_scratch_mark weir_scratch_tell(const weir_scratch *arena) {
  return arena ? arena->cursor : (weir_scratch_mark){0};
}

weir_status weir_scratch_rewind(weir_scratch *arena, weir_scratch_mark mark) {
  if (!arena) return no_arena();
  weir_scratch_mark now = arena->cursor;
  bool behind = mark.block == now.block
                    ? mark.offset <= now.offset
                    : mark.block < now.block && mark.offset <= block_at(arena, mark.block).size;
  if (!behind || mark.used > now.used) {
    return weir_fail(WEIR_ERROR_ARGUMENT, "the mark is ahead of the scratch arena's cursor");
  }
  arena->cursor = mark;
  return WEIR_OK;
}

void weir_scratch_reset(weir_scratch *arena) {
  if (arena) arena->cursor = (weir_scratch_mark){0};
}

size_t weir_scratch_used(const weir_scratch *arena) { return arena ? arena->cursor.used : 0; }

size_t weir_scratch_high_water(const weir_scratch *arena) { return arena ? arena->high_water : 0; }

size_t weir_scratch_capacity(const weir_scratch *arena) { return arena ? arena->capacity : 0; }

weir_scratch *weir_scratch_choose(weir_scratch *temporary, weir_scratch *long_lived,
                                  size_t worst_case) {
  if (!temporary) return long_lived;
  if (temporary->device) return temporary;
  size_t room = temporary->capacity - temporary->cursor.offset;
  return temporary->capacity > 0 && room >= worst_case ? temporary : long_lived;
}
