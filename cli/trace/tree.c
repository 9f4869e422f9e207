#include "cli/trace/tree.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/trace/limits.h"

/* The limit on memory keeps every index within a value's 29 bits. */
_Static_assert(LIMIT_TREE_BYTES / sizeof(uint64_t) < UINT32_MAX >> TREE_KIND_BITS, "index bits");
_Static_assert(KEY_COUNT <= 32, "a dict's keys are bits of its shape");

typedef struct tree_node {
  uint32_t first; /* in `values` */
  /* Of a list, its length. Of a dict, a bit for each key that it has, whose values are in order. */
  uint32_t shape;
} tree_node;

/* These are the first strings, so that a key's string has the key's number. */
static const char *const KEY_NAMES[KEY_COUNT] = {
    [KEY_ACTION] = "action",
    [KEY_ADDR] = "addr",
    [KEY_ADDRESS] = "address",
    [KEY_BLOCKS] = "blocks",
    [KEY_DEVICE] = "device",
    [KEY_DEVICE_TRACES] = "device_traces",
    [KEY_DEVICE_TYPE] = "device_type",
    [KEY_FILENAME] = "filename",
    [KEY_FRAMES] = "frames",
    [KEY_LINE] = "line",
    [KEY_NAME] = "name",
    [KEY_REQUESTED_SIZE] = "requested_size",
    [KEY_SEGMENT_POOL_ID] = "segment_pool_id",
    [KEY_SEGMENTS] = "segments",
    [KEY_SIZE] = "size",
    [KEY_STATE] = "state",
    [KEY_STREAM] = "stream",
    [KEY_TOTAL_SIZE] = "total_size",
    [KEY_WEIR_SNAPSHOT] = "weir_snapshot",
};

const char *tree_key_name(tree_key key) { return KEY_NAMES[key]; }

bool tree_init(tree *data, input *in) {
  *data = (tree){.in = in};
  bool ok = ARRAY_RESERVE(data->values, 1);
  for (uint32_t key = 0, index; ok && key < KEY_COUNT; key++) {
    ok = string_table_add(&data->strings, KEY_NAMES[key], strlen(KEY_NAMES[key]), &index);
  }
  return input_check_memory(in, ok);
}

void tree_destroy(tree *data) {
  free(data->stack.items);
  free(data->memo.items);
  free(data->values.items);
  free(data->nodes.items);
  free(data->numbers.items);
  free(data->text.items);
  string_table_destroy(&data->strings);
}

/* ---- Building ---- */

static bool check_size(tree *data) {
  enum { STRING_OVERHEAD = 32 };
  const size_t bytes =
      sizeof(tree_value) * (data->stack.count + data->memo.count + data->values.count) +
      sizeof(tree_node) * data->nodes.count + sizeof(uint64_t) * data->numbers.count +
      STRING_OVERHEAD * data->strings.starts.count + data->strings.text.count;
  return bytes <= LIMIT_TREE_BYTES ||
         input_fail(data->in, "the snapshot takes more memory than the limit of %" PRIu64 " GiB",
                    LIMIT_TREE_BYTES >> 30);
}

static tree_value value_of(tree_kind kind, size_t index) {
  return (tree_value)index << TREE_KIND_BITS | kind;
}

bool tree_push(tree *data, tree_value value) {
  enum { PUSHES_PER_CHECK = 64 };
  return (++data->pushes % PUSHES_PER_CHECK || check_size(data)) &&
         input_check_memory(data->in, ARRAY_APPEND(data->stack, value));
}

bool tree_push_number(tree *data, uint64_t number) {
  if (number <= UINT32_MAX >> TREE_KIND_BITS) {
    return tree_push(data, value_of(TREE_SMALL_NUMBER, number));
  }
  return input_check_memory(data->in, ARRAY_APPEND(data->numbers, number)) &&
         tree_push(data, value_of(TREE_LARGE_NUMBER, data->numbers.count - 1));
}

bool tree_push_empty(tree *data, tree_kind kind) {
  return input_check_memory(data->in, ARRAY_APPEND(data->nodes, (tree_node){0})) &&
         tree_push(data, value_of(kind, data->nodes.count - 1));
}

bool tree_add_text(tree *data, const void *bytes, size_t length) {
  if (length > LIMIT_TEXT_BYTES - data->text.count) {
    return input_fail(data->in, "a string is longer than the limit of 1 MiB");
  }
  if (!input_check_memory(data->in, ARRAY_RESERVE(data->text, length + 1))) return false;
  memcpy(data->text.items + data->text.count, bytes, length);
  data->text.count += length;
  return true;
}

bool tree_push_text(tree *data) {
  const size_t length = data->text.count;
  data->text.count = 0;
  uint32_t index = 0;
  return input_check_memory(
             data->in,
             string_table_add(&data->strings, (const char *)data->text.items, length, &index)) &&
         tree_push(data, value_of(TREE_STRING, index));
}

/* A pickle fills a long list a thousand items at a time, so lists keep some room to grow. */
static size_t room_for(size_t count) {
  enum { EXACT_UP_TO = 256 };
  size_t room = count <= EXACT_UP_TO ? count : EXACT_UP_TO;
  while (room < count) room += room / 2;
  return room;
}

static bool take_values(tree *data, size_t count, uint32_t *first) {
  if (!input_check_memory(data->in, ARRAY_RESERVE(data->values, count))) return false;
  *first = (uint32_t)data->values.count;
  data->values.count += count;
  return check_size(data);
}

static bool fill_list(tree *data, tree_node *list, tree_list added) {
  const size_t count = list->shape + added.count;
  if (count > room_for(list->shape)) {
    const uint32_t old = list->first;
    if (!take_values(data, room_for(count), &list->first)) return false;
    memcpy(data->values.items + list->first, data->values.items + old,
           list->shape * sizeof(tree_value));
  }
  memcpy(data->values.items + list->first + list->shape, added.at,
         added.count * sizeof(tree_value));
  list->shape = (uint32_t)count;
  return true;
}

static bool fill_dict(tree *data, tree_node *dict, tree_list pairs) {
  if (pairs.count % 2) return input_fail(data->in, "a key has no value");
  tree_value values[KEY_COUNT] = {0};
  uint32_t shape = dict->shape, at = dict->first;
  for (uint32_t left = shape; left; left &= left - 1) {
    values[__builtin_ctz(left)] = data->values.items[at++];
  }
  for (size_t i = 0; i < pairs.count; i += 2) {
    const uint32_t key = tree_index_of(pairs.at[i]);
    if (tree_kind_of(pairs.at[i]) != TREE_STRING || key >= KEY_COUNT) continue;
    values[key] = pairs.at[i + 1];
    shape |= 1U << key;
  }
  if (shape != dict->shape && !take_values(data, (size_t)__builtin_popcount(shape), &dict->first)) {
    return false;
  }
  dict->shape = shape;
  at = dict->first;
  for (uint32_t left = shape; left; left &= left - 1) {
    data->values.items[at++] = values[__builtin_ctz(left)];
  }
  return true;
}

bool tree_fill(tree *data, tree_value container, size_t first) {
  const tree_list added = {data->stack.items + first, data->stack.count - first};
  tree_node *node = &data->nodes.items[tree_index_of(container)];
  data->stack.count = first;
  return tree_kind_of(container) == TREE_LIST ? fill_list(data, node, added)
                                              : fill_dict(data, node, added);
}

/* ---- Reading ---- */

tree_value tree_get(const tree *data, tree_value dict, tree_key key) {
  if (tree_kind_of(dict) != TREE_DICT) return TREE_ABSENT;
  const tree_node node = data->nodes.items[tree_index_of(dict)];
  if (!(node.shape >> key & 1)) return TREE_ABSENT;
  return data->values
      .items[node.first + (uint32_t)__builtin_popcount(node.shape & ((1U << key) - 1))];
}

tree_list tree_items(const tree *data, tree_value list) {
  if (tree_kind_of(list) != TREE_LIST) return (tree_list){0};
  const tree_node node = data->nodes.items[tree_index_of(list)];
  return (tree_list){data->values.items + node.first, node.shape};
}

bool tree_number(const tree *data, tree_value value, uint64_t *out) {
  switch (tree_kind_of(value)) {
    case TREE_SMALL_NUMBER: *out = tree_index_of(value); return true;
    case TREE_LARGE_NUMBER: *out = data->numbers.items[tree_index_of(value)]; return true;
    default: return false;
  }
}

const char *tree_string(const tree *data, tree_value value) {
  if (tree_kind_of(value) != TREE_STRING) return NULL;
  return string_table_at(&data->strings, tree_index_of(value));
}
