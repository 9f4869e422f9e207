#include "shims/aoti/transfer.h"

#include <stdalign.h>
#include <string.h>

#include "shims/aoti/convert.h"
#include "shims/aoti/device.h"
#include "shims/aoti/guard.h"
#include "shims/aoti/walk.h"
#include "weir/scratch.h"

enum {
  CALL_BYTES = 64 << 10, /* about what could be moved in the time of one driver call */
  FEW_CALLS = 4,         /* as many as staging takes, with its waits */
  STACK_BYTES = 2048
};

/* One side of a copy. */
typedef struct place {
  weir_device *device; /* null for host memory */
  void *stream;
  int32_t dtype;
} place;

typedef struct job {
  place sides[2];
  walk loops;
  walk leg;       /* of the detour in hand */
  bool may_leave; /* may the call return while a device still reads the host's side? */
  /* Metadata and small stagings go on the stack, and the rest in cached blocks. */
  weir_scratch stack, host, device;
  char stack_bytes[STACK_BYTES];
} job;

static size_t item_of(const job *work, side which) { return dtype_size(work->sides[which].dtype); }

/* ---- Temporary memory ---- */

static weir_aoti_error take_from(weir_scratch *arena, size_t bytes, char **out) {
  *out = weir_scratch_alloc(arena, bytes, alignof(axis));
  return *out ? WEIR_AOTI_OK : WEIR_AOTI_NO_MEMORY;
}

static weir_aoti_error take_host(job *work, size_t bytes, char **out) {
  return take_from(weir_scratch_choose(&work->stack, &work->host, bytes + alignof(axis)), bytes,
                   out);
}

/* A job does this once at most. */
static weir_aoti_error take_beside(job *work, side which, size_t bytes, char **out) {
  const place *there = &work->sides[which];
  if (!there->device) return take_host(work, bytes, out);
  weir_scratch_init_device(&work->device, there->device, there->stream);
  return take_from(&work->device, bytes, out);
}

/* ---- Single steps ---- */

static weir_status wait_on(const place *there) {
  return there->device ? weir_stream_synchronize(there->device, there->stream) : WEIR_OK;
}

/* Makes later work at `later` follow the work that is queued at `earlier`. */
static weir_aoti_error follow(const place *later, const place *earlier) {
  return error_from(
      weir_stream_wait_for(later->device, later->stream, earlier->device, earlier->stream));
}

static void copy_on_host(walk *loops, int32_t to, int32_t from) {
  walk_simplify(loops);
  axis row = loops->rank > 0 ? loops->axes[0] : (axis){.size = 1};
  do {
    convert_run(loops->at[DST], row.step[DST], to, loops->at[SRC], row.step[SRC], from, row.size);
  } while (walk_next(loops, 1));
}

static weir_aoti_error queue_copy(const place *there, walk *loops) {
  pitched copy = walk_pitch(loops, dtype_size(there->dtype));
  do {
    TRY(error_from(
        weir_copy(there->device, there->stream, loops->at[DST], loops->at[SRC], &copy.shape)));
  } while (walk_next(loops, copy.rank));
  return WEIR_AOTI_OK;
}

static weir_aoti_error copy_within(const place *there, walk *loops) {
  if (there->device) return queue_copy(there, loops);
  copy_on_host(loops, there->dtype, there->dtype);
  return WEIR_AOTI_OK;
}

static weir_aoti_error fill_with_zeros(const place *there, char *start, size_t bytes) {
  if (there->device) return error_from(weir_fill(there->device, there->stream, start, 0, bytes));
  memset(start, 0, bytes);
  return WEIR_AOTI_OK;
}

/* A copy to or from the host. The first wait lets a capturing stream refuse it before the graph
 * gains a node. The second comes even after a failure, as the host's side is about to be reused. */
static weir_aoti_error copy_and_wait(const place *there, walk *loops) {
  TRY(error_from(wait_on(there)));
  weir_aoti_error error = queue_copy(there, loops);
  TRY(error_from(wait_on(there)));
  return error;
}

/* ---- Whole copies ---- */

static weir_aoti_error copy_directly(job *work) {
  const place *dst = &work->sides[DST];
  const place *src = &work->sides[SRC];
  if (dst->device == src->device || work->may_leave) return queue_copy(dst, &work->loops);
  if (dst->device && src->device) {
    TRY(follow(src, dst));
    weir_aoti_error error = queue_copy(src, &work->loops);
    TRY(follow(dst, src));
    return error;
  }
  return copy_and_wait(dst->device ? dst : src, &work->loops);
}

/* Brings the source to the host: just its elements, or all that they span if that is cheaper. */
static weir_aoti_error fetch_source(job *work) {
  size_t item = item_of(work, SRC);
  size_t packed = walk_plan_detour(&work->loops, SRC, item, &work->leg);
  size_t span = walk_span(&work->loops, SRC, item);
  size_t calls = walk_pitch(&work->leg, item).calls;
  char *buffer = NULL;
  if (span > packed && (span - packed) / CALL_BYTES >= calls - 1) {
    TRY(take_host(work, packed, &buffer));
    walk_take_detour(&work->loops, SRC, item, &work->leg, buffer);
  } else {
    TRY(take_host(work, span, &buffer));
    work->leg.at[DST] = work->loops.at[SRC] = buffer;
    work->leg.axes[0] = (axis){.size = span / item, .step = {item, item}};
    work->leg.rank = 1;
  }
  return copy_and_wait(&work->sides[SRC], &work->leg);
}

/* Gaps in the destination are never read and written back: other streams may be using them. */
static weir_aoti_error copy_through_host(job *work) {
  const place *dst = &work->sides[DST];
  if (work->sides[SRC].device) TRY(fetch_source(work));
  if (dst->device) {
    size_t item = item_of(work, DST);
    char *buffer = NULL;
    TRY(take_host(work, walk_plan_detour(&work->loops, DST, item, &work->leg), &buffer));
    walk_take_detour(&work->loops, DST, item, &work->leg, buffer);
  }
  copy_on_host(&work->loops, dst->dtype, work->sides[SRC].dtype);
  return dst->device ? copy_and_wait(dst, &work->leg) : WEIR_AOTI_OK;
}

/* How many driver calls it takes to write the destination from a packed buffer. */
static size_t calls_to_scatter(job *work) {
  if (!work->sides[DST].device) return 1;
  walk_plan_detour(&work->loops, DST, item_of(work, DST), &work->leg);
  return walk_pitch(&work->leg, item_of(work, DST)).calls;
}

/* Staging needs the host to wait, which a stream that is capturing refuses. */
static bool cannot_stage(const job *work) { return wait_on(&work->sides[DST]) == WEIR_ERROR_BUSY; }

static weir_aoti_error copy_apart(job *work) {
  const place *dst = &work->sides[DST];
  const place *src = &work->sides[SRC];
  bool one_driver = dst->device && src->device
                        ? device_type_of(dst->device) == device_type_of(src->device)
                        : dst->device != src->device;
  if (!one_driver || dst->dtype != src->dtype) return copy_through_host(work);

  pitched copy = walk_pitch(&work->loops, item_of(work, DST));
  bool by_element = copy.rank == 0 && copy.calls > 1;
  bool direct = !by_element && (copy.calls <= FEW_CALLS || copy.shape.width >= CALL_BYTES ||
                                copy.calls <= calls_to_scatter(work) || cannot_stage(work));
  return direct ? copy_directly(work) : copy_through_host(work);
}

static bool sides_overlap(const job *work) {
  uintptr_t dst = (uintptr_t)work->loops.at[DST];
  uintptr_t src = (uintptr_t)work->loops.at[SRC];
  return dst < src ? src - dst < walk_span(&work->loops, DST, item_of(work, DST))
                   : dst - src < walk_span(&work->loops, SRC, item_of(work, SRC));
}

static bool sides_are_one(const job *work) {
  const walk *loops = &work->loops;
  bool same = loops->at[DST] == loops->at[SRC] && work->sides[DST].dtype == work->sides[SRC].dtype;
  for (size_t i = 0; i < loops->rank; i++) {
    same &= loops->axes[i].step[DST] == loops->axes[i].step[SRC];
  }
  return same;
}

/* Copies the source to a buffer on its own device, which then stands in for it. */
static weir_aoti_error set_source_aside(job *work) {
  const place *src = &work->sides[SRC];
  size_t item = item_of(work, SRC);
  char *buffer = NULL;
  TRY(take_beside(work, SRC, walk_plan_detour(&work->loops, SRC, item, &work->leg), &buffer));
  walk_take_detour(&work->loops, SRC, item, &work->leg, buffer);
  work->may_leave = false;
  return copy_within(src, &work->leg);
}

static weir_aoti_error run_copy(job *work) {
  if (sides_are_one(work)) return WEIR_AOTI_OK;
  if (sides_overlap(work)) TRY(set_source_aside(work));
  return copy_apart(work);
}

static weir_aoti_error run_zero(job *work) {
  const place *dst = &work->sides[DST];
  walk *leg = &work->leg;
  size_t packed = walk_plan_detour(&work->loops, DST, item_of(work, DST), leg);
  bool dense = walk_pitch(leg, item_of(work, DST)).shape.width == packed;
  if (dense) return fill_with_zeros(dst, leg->at[DST], packed);

  TRY(take_beside(work, DST, packed, &leg->at[SRC]));
  TRY(fill_with_zeros(dst, leg->at[SRC], packed));
  return copy_within(dst, leg);
}

/* ---- From tensors to jobs ---- */

static weir_aoti_error find_place(const tensor *self, place *out) {
  weir_device *device = NULL;
  TRY(storage_locate(&self->memory, tensor_data(self), &device));
  *out = (place){.dtype = self->shape.dtype};
  if (device_is_host(device)) return WEIR_AOTI_OK;
  out->device = device;
  out->stream = guard_stream(device);
  return storage_use(&self->memory, device, out->stream);
}

static size_t step_of(const tensor *self, int64_t from_end) {
  int64_t dim = self->shape.ndim - 1 - from_end;
  if (dim < 0 || self->shape.sizes[dim] == 1) return 0;
  return (size_t)self->shape.strides[dim] * dtype_size(self->shape.dtype);
}

static weir_aoti_error prepare(job *work, const tensor *dst, const tensor *src) {
  weir_device *host = NULL;
  TRY(device_find(WEIR_HOST, 0, &host));
  weir_scratch_init_device(&work->host, host, NULL);
  weir_scratch_init(&work->stack, work->stack_bytes, sizeof work->stack_bytes);

  TRY(find_place(dst, &work->sides[DST]));
  work->sides[SRC] = work->sides[DST];
  if (src != dst) TRY(find_place(src, &work->sides[SRC]));
  const place *from = &work->sides[SRC];
  if (from->device && from->device != work->sides[DST].device) {
    TRY(storage_use(&dst->memory, from->device, from->stream));
  }

  size_t room = (size_t)dst->shape.ndim + 1;
  char *axes = NULL;
  TRY(take_host(work, 2 * room * sizeof(axis), &axes));
  work->loops = (walk){.at = {tensor_data(dst), tensor_data(src)}, .axes = (axis *)axes};
  work->leg = (walk){.axes = work->loops.axes + room};
  for (int64_t from_end = 0; from_end < dst->shape.ndim; from_end++) {
    size_t size = (size_t)dst->shape.sizes[dst->shape.ndim - 1 - from_end];
    if (size == 1) continue;
    work->loops.axes[work->loops.rank++] =
        (axis){.size = size, .step = {step_of(dst, from_end), step_of(src, from_end)}};
  }
  return WEIR_AOTI_OK;
}

static weir_aoti_error perform(weir_aoti_error (*run)(job *), const tensor *dst, const tensor *src,
                               bool non_blocking) {
  if (dst->shape.numel == 0) return WEIR_AOTI_OK;
  job work;
  work.host = work.device = (weir_scratch){0};
  weir_aoti_error error = prepare(&work, dst, src);
  if (!error) {
    const place *there = &work.sides[DST];
    /* Only weir's own pinned blocks are held back until the device has read them. */
    work.may_leave = non_blocking && src->memory.owner && there->device &&
                     device_type_of(there->device) == WEIR_CUDA &&
                     device_type_of(src->memory.device) == WEIR_PINNED;
    error = run(&work);
    /* A model clones before it opens its guard, and then reads on a stream that is not ordered
     * after the default one. */
    bool unguarded = there->device && work.sides[SRC].device && !guard_for(there->device);
    if (!error && unguarded && !non_blocking) error = error_from(wait_on(there));
  }
  weir_scratch_destroy(&work.device);
  weir_scratch_destroy(&work.host);
  return error;
}

weir_aoti_error transfer_copy(const tensor *dst, const tensor *src, bool non_blocking) {
  return perform(run_copy, dst, src, non_blocking);
}

weir_aoti_error transfer_zero(const tensor *dst) { return perform(run_zero, dst, dst, false); }

/* Waits for the stream whose kernels may be writing pinned memory. */
static weir_aoti_error wait_for_pinned(void) {
  weir_device *current = NULL;
  TRY(device_find(WEIR_CUDA, -1, &current));
  return error_from(weir_stream_synchronize(current, guard_stream(current)));
}

weir_aoti_error transfer_read(const tensor *src, void *value) {
  weir_device *named = src->memory.device;
  weir_device *actual = NULL;
  TRY(storage_locate(&src->memory, tensor_data(src), &actual));
  if (device_is_host(actual)) {
    if (device_type_of(actual) == WEIR_PINNED) TRY(wait_for_pinned());
    memcpy(value, tensor_data(src), dtype_size(src->shape.dtype));
    return WEIR_AOTI_OK;
  }
  if (named != actual && !device_is_host(named)) {
    TRY(error_from(weir_stream_synchronize(named, guard_stream(named))));
  }
  place there = {actual, guard_stream(actual), src->shape.dtype};
  TRY(storage_use(&src->memory, there.device, there.stream));
  return copy_and_wait(&there, &(walk){.at = {value, tensor_data(src)}});
}
