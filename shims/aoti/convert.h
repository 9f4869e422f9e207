/* Converting values in host memory from one dtype to another, with libtorch's results. */
#ifndef WEIR_SHIMS_AOTI_CONVERT_H
#define WEIR_SHIMS_AOTI_CONVERT_H

#include "shims/aoti/dtype.h"
#include "shims/aoti/error.h"

/* Fails unless the two are the same, or each is bool, an integer or a float of 16 bits or more. */
weir_aoti_error convert_check(int32_t to, int32_t from);

/* Converts `count` values that are `step` bytes apart on each side, at any alignment. Integers wrap
 * around, and floats become integers by way of 64 bits. The sides must not overlap. */
void convert_run(char *dst, size_t dst_step, int32_t to, const char *src, size_t src_step,
                 int32_t from, size_t count);

/* Converts one value, or fails if it does not fit. Either side may also be complex. */
weir_aoti_error convert_scalar(void *dst, int32_t to, const void *src, int32_t from);

#endif
