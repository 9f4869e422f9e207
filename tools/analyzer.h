/* tools/lint puts this before each C file. The analyzer sees one file at a time, and would
 * otherwise follow paths on which weir_fail returned WEIR_OK. */
#include "weir/backend.h"

static inline weir_status analyzer_failure(weir_status status) {
  if (status == WEIR_OK) __builtin_unreachable();
  return status;
}

#define weir_fail(...) analyzer_failure(weir_fail(__VA_ARGS__))
