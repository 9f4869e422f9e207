/* Bump arenas for short-lived data. Nothing is freed singly, and nothing is zeroed.
 *
 * One thread at a time may use an arena. It never reads or writes its memory and never waits for a
 * device: work on the arena's stream is ordered by that stream, and any other use must be finished
 * before a rewind, a reset or the destroy.
 */
#ifndef WEIR_SCRATCH_H
#define WEIR_SCRATCH_H

#include "weir/weir.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A place to rewind to. Its fields are private. */
typedef struct weir_scratch_mark {
  size_t block, offset, used;
} weir_scratch_mark;

/* The caller provides the struct, so that an arena over a buffer needs no heap. Its size is fixed
 * and its fields are private. */
typedef struct weir_scratch {
  weir_scratch_mark cursor;
  size_t high_water, capacity;
  void *buffer;
  weir_device *device;
  void *stream;
  struct weir_scratch_block *blocks;
  size_t block_count;
  void *reserved[6];
} weir_scratch;

/* An arena over `size` bytes that the caller keeps. It never grows. Over a null buffer it has no
 * capacity and refuses every request. */
weir_status weir_scratch_init(weir_scratch *arena, void *buffer, size_t size);

/* An arena that takes blocks from `device`, on `stream`, as it needs them, and keeps them: requests
 * that it has served since a reset need no new block when they come again. The stream must exist,
 * or have been retired, when the arena is destroyed. */
weir_status weir_scratch_init_device(weir_scratch *arena, weir_device *device, void *stream);

/* Frees the arena's blocks, and leaves it as one over a null buffer. Null is ignored. */
void weir_scratch_destroy(weir_scratch *arena);

/* `size` bytes at a multiple of `alignment`: a power of two, or 0 for that of a pointer. Zero bytes
 * gives the aligned cursor. Failure gives null and sets weir_last_error. An arena that must grow
 * may wait, as weir_alloc does. */
void *weir_scratch_alloc(weir_scratch *arena, size_t size, size_t alignment);

/* The same for `count` items of `size` bytes, with the product checked. */
void *weir_scratch_alloc_array(weir_scratch *arena, size_t count, size_t size, size_t alignment);

/* Marks the cursor. */
weir_scratch_mark weir_scratch_tell(const weir_scratch *arena);

/* Takes back what was handed out after `mark`, and ends all later marks. Refuses a mark that is
 * ahead of the cursor. */
weir_status weir_scratch_rewind(weir_scratch *arena, weir_scratch_mark mark);

/* Takes back everything. The blocks and the high-water mark stay. Null is ignored. */
void weir_scratch_reset(weir_scratch *arena);

/* Bytes handed out, padding included; the most that this has been; and bytes held. 0 for null. */
size_t weir_scratch_used(const weir_scratch *arena);
size_t weir_scratch_high_water(const weir_scratch *arena);
size_t weir_scratch_capacity(const weir_scratch *arena);

/* The arena for a job that needs at most `worst_case` bytes, padding included: `temporary`, unless
 * it is null or lacks the room and cannot grow, and then `long_lived`. Rewind or reset `temporary`
 * after the job, whether or not it worked; `long_lived` keeps what the job took. */
weir_scratch *weir_scratch_choose(weir_scratch *temporary, weir_scratch *long_lived,
                                  size_t worst_case);

#ifdef __cplusplus
}
#endif
#endif
