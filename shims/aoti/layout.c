#include "shims/aoti/layout.h"

#include <inttypes.h>
#include <string.h>

static int64_t at_least_one(int64_t size) { return size > 1 ? size : 1; }

weir_aoti_error layout_measure(layout *shape) {
  int64_t item = (int64_t)dtype_size(shape->dtype);
  CHECK(item, "unknown dtype %" PRId32, shape->dtype);
  CHECK(shape->ndim >= 0 && shape->ndim <= WEIR_AOTI_MAX_DIMS,
        "rank %" PRId64 " is not between 0 and %d", shape->ndim, WEIR_AOTI_MAX_DIMS);
  CHECK(shape->sizes || shape->ndim == 0, "sizes is null");
  CHECK(shape->offset >= 0, "the storage offset %" PRId64 " is negative", shape->offset);

  bool empty = false;
  bool overflow = false;
  int64_t count = 1;            /* of elements, were no size zero */
  int64_t last = shape->offset; /* the index in the storage of the last element */
  for (int64_t dim = shape->ndim - 1; dim >= 0; dim--) {
    int64_t size = shape->sizes[dim];
    int64_t stride = shape->strides ? shape->strides[dim] : count;
    CHECK(size >= 0, "dimension %" PRId64 " has the negative size %" PRId64, dim, size);
    CHECK(stride >= 0, "dimension %" PRId64 " has the negative stride %" PRId64, dim, stride);
    empty |= size == 0;
    int64_t reach = 0;
    overflow |= __builtin_mul_overflow(at_least_one(size) - 1, stride, &reach);
    overflow |= __builtin_add_overflow(last, reach, &last);
    CHECK(!__builtin_mul_overflow(count, at_least_one(size), &count), "the sizes overflow");
  }
  int64_t bytes = 0;
  CHECK(!__builtin_mul_overflow(count, item, &bytes), "the sizes overflow");
  overflow |= __builtin_mul_overflow(last, item, &bytes);
  overflow |= __builtin_add_overflow(bytes, item, &bytes);
  CHECK(empty || !overflow, "the strides and offset overflow");

  shape->numel = empty ? 0 : count;
  shape->bytes = empty ? 0 : bytes;
  return WEIR_AOTI_OK;
}

void layout_write(const layout *shape, int64_t *sizes, int64_t *strides) {
  int64_t count = 1;
  for (int64_t dim = shape->ndim - 1; dim >= 0; dim--) {
    sizes[dim] = shape->sizes[dim];
    strides[dim] = shape->strides ? shape->strides[dim] : count;
    count *= at_least_one(sizes[dim]);
  }
}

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
