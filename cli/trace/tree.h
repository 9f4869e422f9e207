/* The plain data of a pickle or a JSON file, kept small enough for millions of events: a value is
 * 32 bits, and a dict holds only the keys below. A call that returns false has recorded why. */
#ifndef CLI_TRACE_TREE_H
#define CLI_TRACE_TREE_H

#include "cli/trace/input.h"
#include "cli/trace/string_table.h"

typedef enum tree_key {
  KEY_ACTION,
  KEY_ADDR,
  KEY_ADDRESS,
  KEY_BLOCKS,
  KEY_DEVICE,
  KEY_DEVICE_TRACES,
  KEY_DEVICE_TYPE,
  KEY_FILENAME,
  KEY_FRAMES,
  KEY_LINE,
  KEY_NAME,
  KEY_REQUESTED_SIZE,
  KEY_SEGMENT_POOL_ID,
  KEY_SEGMENTS,
  KEY_SIZE,
  KEY_STATE,
  KEY_STREAM,
  KEY_TOTAL_SIZE,
  KEY_WEIR_SNAPSHOT,
  KEY_COUNT
} tree_key;

typedef enum tree_kind {
  TREE_ABSENT,
  TREE_OTHER, /* null, a boolean, a fraction, or an integer that is not a uint64_t */
  TREE_SMALL_NUMBER,
  TREE_LARGE_NUMBER,
  TREE_STRING,
  TREE_LIST, /* or a tuple */
  TREE_DICT
} tree_kind;

/* A kind in the low bits and an index above them. The first two kinds are values by themselves. */
typedef uint32_t tree_value;

enum { TREE_KIND_BITS = 3 };

static inline tree_kind tree_kind_of(tree_value value) {
  return (tree_kind)(value & ((1U << TREE_KIND_BITS) - 1));
}

static inline uint32_t tree_index_of(tree_value value) { return value >> TREE_KIND_BITS; }

typedef struct tree {
  input *in;
  ARRAY_OF(tree_value) stack;  /* values that are in no container yet */
  ARRAY_OF(tree_value) memo;   /* a pickle's */
  ARRAY_OF(tree_value) values; /* of lists and dicts */
  ARRAY_OF(struct tree_node) nodes;
  ARRAY_OF(uint64_t) numbers;
  ARRAY_OF(unsigned char) text; /* the string that is being parsed */
  string_table strings;
  size_t pushes;
} tree;

/* Call tree_destroy whether or not it works. */
bool tree_init(tree *data, input *in);
void tree_destroy(tree *data);

/* ---- Building ---- */

bool tree_push(tree *data, tree_value value);
bool tree_push_number(tree *data, uint64_t number);
bool tree_push_empty(tree *data, tree_kind kind);

/* Adds to `text`, which tree_push_text makes a string of and empties. */
bool tree_add_text(tree *data, const void *bytes, size_t length);
bool tree_push_text(tree *data);

/* Moves the stack's values from `first` on into a list, or pair by pair into a dict. */
bool tree_fill(tree *data, tree_value container, size_t first);

/* ---- Reading. A value of another kind gives TREE_ABSENT, nothing, false or null. ---- */

typedef struct tree_list {
  const tree_value *at;
  size_t count;
} tree_list;

tree_value tree_get(const tree *data, tree_value dict, tree_key key);
tree_list tree_items(const tree *data, tree_value list);
bool tree_number(const tree *data, tree_value value, uint64_t *out);
const char *tree_string(const tree *data, tree_value value);

const char *tree_key_name(tree_key key);

#endif
