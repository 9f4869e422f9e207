/* Any text either changes nothing and says why, or gives valid options that survive formatting. */
#include <stdlib.h>
#include <string.h>

#include "allocator/options/options.h"

enum { TEXT_MAX = 5 * WEIR_PATH_MAX };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  weir_options options;
  char before[TEXT_MAX];
  char after[TEXT_MAX];
  weir_options_init(&options);
  weir_options_format(&options, before, sizeof before);

  char *text = strndup((const char *)data, size);
  weir_status status = weir_options_parse(&options, text);
  free(text);
  if (weir_options_format(&options, after, sizeof after) >= sizeof after) abort();
  if (status) {
    if (status != WEIR_ERROR_BAD_OPTION || strcmp(before, after) != 0) abort();
    return 0;
  }

  weir_options back;
  weir_options_init(&back);
  if (weir_options_parse(&back, after) || options_copy(&back, &back)) abort();
  if (back.slack != options.slack || back.memory_limit != options.memory_limit ||
      strcmp(back.trace_file, options.trace_file) != 0) {
    abort();
  }
  weir_options_format(&back, before, sizeof before);
  if (strcmp(before, after) != 0) abort();
  return 0;
}
