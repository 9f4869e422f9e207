/* Counting and listing the live handles. */
#include <inttypes.h>

#include "allocator/base/text.h"
#include "shims/aoti/table.h"
#include "shims/aoti/tensor.h"

static void count_one(void *context, weir_aoti_tensor handle, const void *record) {
  (void)handle, (void)record;
  ++*(size_t *)context;
}

size_t weir_aoti_count_handles(void) {
  size_t count = 0;
  table_visit(count_one, &count);
  return count;
}

static void list_one(void *context, weir_aoti_tensor handle, const void *record) {
  const tensor *self = record;
  text_append(context, "%p from %s: ", (void *)handle, self->origin);
  if (!self->memory.device) {
    text_append(context, "undefined\n");
    return;
  }
  text_append(context, "%s[", dtype_name(self->shape.dtype));
  for (int64_t dim = 0; dim < self->shape.ndim; dim++) {
    text_append(context, "%s%" PRId64, dim ? ", " : "", self->shape.sizes[dim]);
  }
  text_append(context, "] on %s, %s %" PRId64 " bytes at %p\n",
              weir_device_describe(self->memory.device)->label,
              storage_is_borrowed(&self->memory) ? "borrows" : "holds", self->memory.bytes,
              (void *)self->memory.base);
}

size_t weir_aoti_list_handles(char *buffer, size_t size) {
  text_buffer_t text = text_begin(buffer, size);
  table_visit(list_one, &text);
  return text.length;
}
