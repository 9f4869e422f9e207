#include "shims/aoti/layout.h"

#include <string.h>

bool layout_is_contiguous(const layout *shape) {
  if (shape->numel == 0) return true;
  int64_t count = 1;
  for (int64_t dim = shape->ndim - 1; dim >= 0; dim--) {
    if (shape->sizes[dim] > 1 && shape->strides[dim] != count) return false;
    count *= shape->sizes[dim];
  }
  return true;
}

/* Do its elements fill a range, each once? Then some dimension steps over all that is covered. */
static bool is_dense(const layout *shape) {
  for (int64_t covered = 1; covered < shape->numel;) {
    int64_t dim = 0;
    while (dim < shape->ndim && (shape->sizes[dim] == 1 || shape->strides[dim] != covered)) dim++;
    if (dim == shape->ndim) return false;
    covered *= shape->sizes[dim];
  }
  return true;
}

/* Positive if dimension `a` belongs outside `b` in memory, negative if inside, else 0. */
static int compare_dims(const layout *shape, int a, int b) {
  if (shape->strides[a] == 0 || shape->strides[b] == 0) return 0;
  if (shape->strides[a] != shape->strides[b]) return shape->strides[a] > shape->strides[b] ? 1 : -1;
  return shape->sizes[a] > shape->sizes[b];
}

void layout_pack(const layout *shape, int64_t *strides) {
  int ndim = (int)shape->ndim;
  if (is_dense(shape)) {
    memcpy(strides, shape->strides, (size_t)ndim * sizeof *strides);
    return;
  }
  /* Innermost first. A dimension sinks past those that have no order to it, and they stay put. */
  int order[WEIR_AOTI_MAX_DIMS];
  for (int placed = 0; placed < ndim; placed++) {
    int dim = ndim - 1 - placed;
    int hole = placed;
    for (int other = placed - 1; other >= 0; other--) {
      int relation = compare_dims(shape, order[other], dim);
      if (relation < 0) break;
      if (relation > 0) {
        order[hole] = order[other];
        hole = other;
      }
    }
    order[hole] = dim;
  }
  int64_t count = 1;
  for (int i = 0; i < ndim; i++) {
    strides[order[i]] = count;
    count *= shape->sizes[order[i]];
  }
}
