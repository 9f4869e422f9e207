/* Lists every back end with its devices, or with the reason that it has none. */
#include "cli/commands.h"
#include "cli/console.h"

static void print_device(const weir_device_info *info, bool json, bool first) {
  if (!json) {
    printf("%-10s%11s  %s\n", info->label, console_size(info->capacity).text, info->name);
    return;
  }
  printf("%s{\"label\":\"%s\",\"capacity\":%zu,\"largest_block\":%zu,\"name\":", first ? "" : ",",
         info->label, info->capacity, info->largest_block);
  console_json_string(stdout, info->name);
  putchar('}');
}

/* Looks up the type's devices. One that fails must not hide the others, so this gives the last
 * failure, with its message in weir_last_error. */
static weir_status look_up(weir_allocator *allocator, int type) {
  int count = 0;
  weir_status status = weir_device_count(allocator, type, &count);
  for (int index = 0; index < count; index++) {
    weir_device *device;
    const weir_status found = weir_device_get(allocator, type, index, &device);
    if (found) status = found;
  }
  return status;
}

static void print_text(weir_allocator *allocator) {
  int type = -1;
  for (const char *name; (name = weir_type_next(allocator, &type));) {
    if (look_up(allocator, type)) printf("%-10s%11s  %s\n", name, "absent", weir_last_error());
    for (weir_device *each = NULL; (each = weir_device_next(allocator, each));) {
      const weir_device_info *info = weir_device_describe(each);
      if (info->type == type) print_device(info, false, false);
    }
  }
}

static void print_json(weir_allocator *allocator) {
  fputs("{\"back_ends\":[", stdout);
  int type = -1, listed = 0;
  for (const char *name; (name = weir_type_next(allocator, &type));) {
    printf("%s{\"name\":\"%s\"", listed++ ? "," : "", name);
    if (look_up(allocator, type)) {
      fputs(",\"absent\":", stdout);
      console_json_string(stdout, weir_last_error());
    }
    putchar('}');
  }
  fputs("],\"devices\":[", stdout);
  listed = 0;
  for (weir_device *each = NULL; (each = weir_device_next(allocator, each));) {
    print_device(weir_device_describe(each), true, !listed++);
  }
  puts("]}");
}

bool command_devices(const job *work) {
  weir_allocator *allocator;
  if (!console_check_status(weir_create(NULL, &allocator))) return false;
  (work->arguments.json ? print_json : print_text)(allocator);
  weir_destroy(allocator);
  return true;
}
