// weir's default allocator, and its failures in PyTorch's terms. Needs no CUDA header.
#ifndef WEIR_SHIMS_TORCH_COMMON_STATUS_H
#define WEIR_SHIMS_TORCH_COMMON_STATUS_H

#include <c10/util/Exception.h>

#include "weir/weir.h"

namespace torch_shim {

// Turns a failure into the exception that Python sees as a RuntimeError.
inline void Check(weir_status status) {
  TORCH_CHECK(status == WEIR_OK, "weir: ", weir_last_error());
}

// For calls that destructors make. A device is lost for good, as at exit, so that is no news.
inline void WarnOnFailure(weir_status status) {
  if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST) {
    TORCH_WARN("weir: ", weir_last_error());
  }
}

inline weir_allocator *Weir() {
  static weir_allocator *const allocator = [] {
    weir_allocator *found = nullptr;
    Check(weir_default(&found));
    return found;
  }();
  return allocator;
}

}  // namespace torch_shim

#endif
