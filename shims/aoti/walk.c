#include "shims/aoti/walk.h"

static side opposite(side which) { return which == DST ? SRC : DST; }

/* Stable, since a detour sorts twice and needs one order. */
static void sort(walk *loops, side by) {
  axis *axes = loops->axes;
  for (size_t sorted = 1; sorted < loops->rank; sorted++) {
    axis next = axes[sorted];
    size_t hole = sorted;
    for (; hole > 0 && axes[hole - 1].step[by] > next.step[by]; hole--) axes[hole] = axes[hole - 1];
    axes[hole] = next;
  }
}

static bool runs_into(const axis *inner, const axis *outer) {
  return outer->step[DST] == inner->step[DST] * inner->size &&
         outer->step[SRC] == inner->step[SRC] * inner->size;
}

void walk_simplify(walk *loops) {
  sort(loops, DST);
  size_t kept = 0;
  for (size_t i = 0; i < loops->rank; i++) {
    if (kept > 0 && runs_into(&loops->axes[kept - 1], &loops->axes[i])) {
      loops->axes[kept - 1].size *= loops->axes[i].size;
    } else {
      loops->axes[kept++] = loops->axes[i];
    }
  }
  loops->rank = kept;
}

bool walk_next(walk *loops, size_t first) {
  for (size_t i = first; i < loops->rank; i++) {
    axis *each = &loops->axes[i];
    if (++each->index < each->size) {
      loops->at[DST] += each->step[DST];
      loops->at[SRC] += each->step[SRC];
      return true;
    }
    each->index = 0;
    loops->at[DST] -= each->step[DST] * (each->size - 1);
    loops->at[SRC] -= each->step[SRC] * (each->size - 1);
  }
  return false;
}

size_t walk_span(const walk *loops, side which, size_t item) {
  size_t span = item;
  for (size_t i = 0; i < loops->rank; i++) {
    span += loops->axes[i].step[which] * (loops->axes[i].size - 1);
  }
  return span;
}

/* ---- Detours. An axis that a side is broadcast along takes no room in the buffer. ---- */

size_t walk_plan_detour(walk *loops, side which, size_t item, walk *leg) {
  sort(loops, which);
  leg->at[which] = loops->at[which];
  leg->rank = 0;
  size_t packed = item;
  for (size_t i = 0; i < loops->rank; i++) {
    axis each = loops->axes[i];
    if (each.step[which] == 0) continue;
    each.step[opposite(which)] = packed;
    packed *= each.size;
    leg->axes[leg->rank++] = each;
  }
  walk_simplify(leg);
  return packed;
}

void walk_take_detour(walk *loops, side which, size_t item, walk *leg, char *buffer) {
  sort(loops, which);
  leg->at[opposite(which)] = loops->at[which] = buffer;
  size_t packed = item;
  for (size_t i = 0; i < loops->rank; i++) {
    axis *each = &loops->axes[i];
    if (each->step[which] == 0) continue;
    each->step[which] = packed;
    packed *= each->size;
  }
  walk_simplify(loops);
}

/* ---- Pitched copies ---- */

static void swap(axis *a, axis *b) {
  axis held = *a;
  *a = *b;
  *b = held;
}

static bool can_be_rows(const axis *rows, size_t width) {
  return rows->step[DST] >= width && rows->step[SRC] >= width;
}

/* Drivers count the distance between slices in rows. */
static bool can_be_slices(const axis *slices, const axis *rows) {
  for (int which = DST; which <= SRC; which++) {
    size_t pitch = rows->step[which];
    if (slices->step[which] % pitch || slices->step[which] / pitch < rows->size) return false;
  }
  return true;
}

/* Appends to the copy the best rows and slices among the axes that it does not cover yet. */
static void add_rows_and_slices(walk *loops, pitched *copy) {
  axis *axes = loops->axes;
  size_t most = 1;
  size_t rows = 0;
  size_t slices = 0; /* the same as `rows` for none */
  for (size_t r = copy->rank; r < loops->rank; r++) {
    if (!can_be_rows(&axes[r], copy->shape.width)) continue;
    for (size_t s = copy->rank; s < loops->rank; s++) {
      if (s != r && !can_be_slices(&axes[s], &axes[r])) continue;
      size_t runs = s == r ? axes[r].size : axes[r].size * axes[s].size;
      if (runs > most) most = runs, rows = r, slices = s;
    }
  }
  if (most == 1) return;

  copy->shape.height = axes[rows].size;
  copy->shape.dst_pitch = axes[rows].step[DST];
  copy->shape.src_pitch = axes[rows].step[SRC];
  size_t front = copy->rank++;
  swap(&axes[front], &axes[rows]);
  if (slices == rows) return;

  if (slices == front) slices = rows; /* it has just been moved there */
  copy->shape.depth = axes[slices].size;
  copy->shape.dst_slice_pitch = axes[slices].step[DST];
  copy->shape.src_slice_pitch = axes[slices].step[SRC];
  swap(&axes[copy->rank++], &axes[slices]);
}

pitched walk_pitch(walk *loops, size_t item) {
  walk_simplify(loops);
  pitched copy = {.shape = WEIR_COPY_SHAPE_INIT(item), .calls = 1};
  const axis *inner = loops->axes;
  if (loops->rank > 0 && inner->step[DST] == item && inner->step[SRC] == item) {
    copy.shape.width *= inner->size;
    copy.rank = 1;
  }
  add_rows_and_slices(loops, &copy);
  for (size_t i = copy.rank; i < loops->rank; i++) copy.calls *= loops->axes[i].size;
  return copy;
}
