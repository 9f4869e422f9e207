/* Lists this machine's devices. */
#include "cli/commands.h"
#include "cli/console.h"

static void print_device(const weir_device_info *info, bool json, bool first) {
  if (!json) {
    printf("%-10s%11s  %s\n", info->label, console_size(info->capacity).text, info->name);
    return;
  }
  printf("%s{\"label\":\"%s\",\"capacity\":%zu,\"name\":", first ? "" : ",", info->label,
         info->capacity);
  console_json_string(stdout, info->name);
  putchar('}');
}

bool command_devices(const job *work) {
  static const int types[] = {WEIR_HOST, WEIR_CUDA, WEIR_PINNED};
  const bool json = work->arguments.json;
  weir_allocator *allocator;
  if (!console_check_status(weir_create(NULL, &allocator))) return false;
  if (json) fputs("{\"devices\":[", stdout);
  bool ok = true, first = true;
  for (size_t i = 0; ok && i < sizeof types / sizeof *types; i++) {
    int count = 0;
    if (weir_device_count(allocator, types[i], &count) != WEIR_OK) {
      /* A machine with no GPU is no error, and has no pinned memory either. */
      console_warn("no more devices: %s", weir_last_error());
      break;
    }
    for (int index = 0; ok && index < count; index++, first = false) {
      weir_device *device;
      ok = console_check_status(weir_device_get(allocator, types[i], index, &device));
      if (ok) print_device(weir_device_describe(device), json, first);
    }
  }
  if (json) puts("]}");
  weir_destroy(allocator);
  return ok;
}
