/* Lists every back end with its devices, or with the reason that it has none. */
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "stats/tree.h"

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
    if (look_up(allocator, type)) console_print("%-10s%11s  %s", name, "absent", weir_last_error());
    for (weir_device *each = NULL; (each = weir_device_next(allocator, each));) {
      const weir_device_info *info = weir_device_describe(each);
      if (info->type == type)
        console_print("%-10s%11s  %s", info->label, console_size(info->capacity).text, info->name);
    }
  }
}

static void print_json(weir_allocator *allocator) {
  tree_writer_t json = tree_begin(stdout, TREE_JSON);
  tree_open(&json, NULL, TREE_MAP);
  tree_open(&json, "back_ends", TREE_LIST);
  int type = -1;
  for (const char *name; (name = weir_type_next(allocator, &type));) {
    tree_open(&json, NULL, TREE_MAP);
    tree_string(&json, "name", name);
    if (look_up(allocator, type)) tree_string(&json, "absent", weir_last_error());
    tree_close(&json, TREE_MAP);
  }
  tree_close(&json, TREE_LIST);
  tree_open(&json, "devices", TREE_LIST);
  for (weir_device *each = NULL; (each = weir_device_next(allocator, each));) {
    const weir_device_info *info = weir_device_describe(each);
    tree_open(&json, NULL, TREE_MAP);
    tree_string(&json, "label", info->label);
    tree_number(&json, "capacity", info->capacity);
    tree_number(&json, "largest_block", info->largest_block);
    tree_string(&json, "name", info->name);
    tree_close(&json, TREE_MAP);
  }
  tree_close(&json, TREE_LIST);
  tree_close(&json, TREE_MAP);
  tree_end(&json);
}

int devices_main(const command_t *self, int argc, char **argv) {
  bool json = false;
  flags_parse(self, (const flag_t[]){FLAG_JSON(&json), {0}}, argc, argv, NULL);
  weir_allocator *allocator;
  if (!console_check_status(weir_create(NULL, &allocator))) return EXIT_FAILURE;
  (json ? print_json : print_text)(allocator);
  weir_destroy(allocator);
  return EXIT_SUCCESS;
}
