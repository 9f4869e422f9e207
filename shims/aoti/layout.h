/* Where a tensor's elements lie in its storage. */
#ifndef WEIR_SHIMS_AOTI_LAYOUT_H
#define WEIR_SHIMS_AOTI_LAYOUT_H

#include <inttypes.h>

#include "shims/aoti/dtype.h"
#include "shims/aoti/error.h"

typedef struct layout {
  int64_t ndim;
  const int64_t *sizes, *strides; /* null strides are contiguous */
  int64_t offset;
  int32_t dtype;
  /* Set by layout_measure. */
  int64_t numel;
  int64_t bytes; /* of storage that it needs */
} layout;

/* Checks a caller's layout. In one that passes, no size in bytes overflows. */
WARM weir_aoti_error layout_measure(layout *shape) {
  int64_t item = (int64_t)dtype_size(shape->dtype);
  CHECK(item, "unknown dtype %" PRId32, shape->dtype);
  CHECK(shape->ndim >= 0 && shape->ndim <= WEIR_AOTI_MAX_DIMS,
        "rank %" PRId64 " is not between 0 and %d", shape->ndim, WEIR_AOTI_MAX_DIMS);
  CHECK(shape->sizes || shape->ndim == 0, "sizes is null");
  CHECK(shape->offset >= 0, "the storage offset %" PRId64 " is negative", shape->offset);

  bool empty = false;
  int64_t count = 1;            /* of elements, were no size zero */
  int64_t last = shape->offset; /* the index in the storage of the last element */
  for (int64_t dim = shape->ndim - 1; dim >= 0; dim--) {
    int64_t size = shape->sizes[dim];
    int64_t stride = shape->strides ? shape->strides[dim] : count;
    CHECK(stride >= 0, "dimension %" PRId64 " has the negative stride %" PRId64, dim, stride);
    if (RARELY(size <= 0)) {
      CHECK(size == 0, "dimension %" PRId64 " has the negative size %" PRId64, dim, size);
      empty = true;
      continue;
    }
    int64_t reach = 0;
    CHECK(!__builtin_mul_overflow(count, size, &count) &&
              !__builtin_mul_overflow(size - 1, stride, &reach) &&
              !__builtin_add_overflow(last, reach, &last),
          "dimension %" PRId64 " overflows", dim);
  }
  int64_t bytes = 0;
  CHECK(!__builtin_mul_overflow(count, item, &bytes) &&
            !__builtin_mul_overflow(last, item, &bytes) &&
            !__builtin_add_overflow(bytes, item, &bytes),
        "the size in bytes overflows");

  shape->numel = empty ? 0 : count;
  shape->bytes = empty ? 0 : bytes;
  return WEIR_AOTI_OK;
}

/* The rest take a measured layout. */

/* Copies out its sizes and strides. */
WARM void layout_write(const layout *shape, int64_t *sizes, int64_t *strides) {
  int64_t count = 1;
  for (int64_t dim = shape->ndim - 1; dim >= 0; dim--) {
    int64_t size = sizes[dim] = shape->sizes[dim];
    strides[dim] = shape->strides ? shape->strides[dim] : count;
    if (size > 0) count *= size;
  }
}

/* These need strides. */
bool layout_is_contiguous(const layout *shape);

/* Writes the strides that libtorch gives a clone: no gaps, and the same order in memory. */
void layout_pack(const layout *shape, int64_t *strides);

#endif
