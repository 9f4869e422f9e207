/* Moving values between tensors on any devices, in few driver calls and in stream order. */
#ifndef WEIR_SHIMS_AOTI_TRANSFER_H
#define WEIR_SHIMS_AOTI_TRANSFER_H

#include "shims/aoti/tensor.h"

/* `src` must broadcast to `dst`, and its dtype convert. `dst` must have no broadcast dimension. */
weir_aoti_error transfer_copy(const tensor *dst, const tensor *src, bool non_blocking);

weir_aoti_error transfer_zero(const tensor *dst);

/* Fetches the first element, after the current stream's work. */
weir_aoti_error transfer_read(const tensor *src, void *value);

#endif
