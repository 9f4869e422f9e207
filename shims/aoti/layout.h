/* Where a tensor's elements lie in its storage. */
#ifndef WEIR_SHIMS_AOTI_LAYOUT_H
#define WEIR_SHIMS_AOTI_LAYOUT_H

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
weir_aoti_error layout_measure(layout *shape);

/* The rest take a measured layout. */

/* Copies out its sizes and strides. */
void layout_write(const layout *shape, int64_t *sizes, int64_t *strides);

/* These need strides. */
bool layout_is_contiguous(const layout *shape);

/* Writes the strides that libtorch gives a clone: no gaps, and the same order in memory. */
void layout_pack(const layout *shape, int64_t *strides);

#endif
