/* Another project's program, which prints weir's version and the bytes of one block. */
#include <stdio.h>
#include <weir/stats.h>
#include <weir/weir.h>

int main(void) {
  weir_allocator *allocator = NULL;
  weir_device *host = NULL;
  void *block = NULL;
  if (weir_default(&allocator) || weir_device_get(allocator, WEIR_HOST, 0, &host) ||
      weir_alloc(host, 4096, NULL, &block)) {
    fprintf(stderr, "%s\n", weir_last_error());
    return 1;
  }
  printf("%s %zu\n", weir_version(), weir_memory_allocated(host));
  return weir_free(allocator, block);
}
