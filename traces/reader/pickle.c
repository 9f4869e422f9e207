/* Python's pickle protocols 2 to 5, as far as plain data goes. Nothing here can import or call. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "traces/reader/limits.h"
#include "traces/reader/readers.h"

enum opcode {
  OP_MARK = '(',
  OP_EMPTY_TUPLE = ')',
  OP_STOP = '.',
  OP_BINBYTES = 'B',
  OP_SHORT_BINBYTES = 'C',
  OP_BINFLOAT = 'G',
  OP_BININT = 'J',
  OP_BININT1 = 'K',
  OP_BININT2 = 'M',
  OP_NONE = 'N',
  OP_BINUNICODE = 'X',
  OP_EMPTY_LIST = ']',
  OP_APPEND = 'a',
  OP_APPENDS = 'e',
  OP_BINGET = 'h',
  OP_LONG_BINGET = 'j',
  OP_BINPUT = 'q',
  OP_LONG_BINPUT = 'r',
  OP_SETITEM = 's',
  OP_TUPLE = 't',
  OP_SETITEMS = 'u',
  OP_EMPTY_DICT = '}',
  OP_PROTO = 0x80,
  OP_TUPLE1 = 0x85,
  OP_TUPLE2 = 0x86,
  OP_TUPLE3 = 0x87,
  OP_NEWTRUE = 0x88,
  OP_NEWFALSE = 0x89,
  OP_LONG1 = 0x8a,
  OP_SHORT_BINUNICODE = 0x8c,
  OP_BINUNICODE8 = 0x8d,
  OP_EMPTY_SET = 0x8f,
  OP_ADDITEMS = 0x90,
  OP_FROZENSET = 0x91,
  OP_MEMOIZE = 0x94,
  OP_FRAME = 0x95,
};

/* GLOBAL, INST, OBJ, REDUCE, BUILD, the persistent ids, NEWOBJ, the extensions and STACK_GLOBAL. */
static const char OBJECT_OPCODES[] = "cioRbPQ\x81\x82\x83\x84\x92\x93";

enum { HIGHEST_PROTOCOL = 5 };

typedef struct unpickler {
  parsed *data;
  input *in;
  size_t marks[LIMIT_NESTING];
  size_t mark_count;
} unpickler;

static bool fail_cut(input *in) {
  return input_fail(in, "the pickle ends early; a snapshot that was cut short cannot be read");
}

static bool fail_corrupt(input *in, const char *problem) {
  return input_fail(in, "the pickle is corrupt: %s", problem);
}

/* A little-endian number of at most 8 bytes. */
static bool read_number(input *in, size_t width, uint64_t *out) {
  *out = 0;
  for (size_t i = 0; i < width; i++) {
    const int byte = input_take(in);
    if (byte == INPUT_END) return fail_cut(in);
    *out |= (uint64_t)byte << 8 * i;
  }
  return true;
}

/* A two's complement number of any width. */
static bool push_signed(unpickler *u, size_t width) {
  uint64_t number, excess = 0, top = 0;
  const size_t low = width < sizeof number ? width : sizeof number;
  if (!read_number(u->in, low, &number)) return false;
  if (low) top = number >> 8 * (low - 1);
  for (size_t i = low; i < width; i++, excess |= top) {
    if (!read_number(u->in, 1, &top)) return false;
  }
  return excess || top >= 0x80 ? parsed_push(u->data, PARSED_OTHER)
                               : parsed_push_number(u->data, number);
}

static bool push_unsigned(unpickler *u, size_t width) {
  uint64_t number;
  return read_number(u->in, width, &number) && parsed_push_number(u->data, number);
}

static bool push_string(unpickler *u, size_t length_width) {
  input *in = u->in;
  uint64_t left;
  if (!read_number(in, length_width, &left)) return false;
  while (left) {
    if (input_peek(in) == INPUT_END) return fail_cut(in);
    const size_t buffered = (size_t)(in->end - in->next), part = left < buffered ? left : buffered;
    if (!parsed_add_text(u->data, in->next, part)) return false;
    in->next += part;
    left -= part;
  }
  return parsed_push_text(u->data);
}

/* ---- The stack ---- */

/* Finds where the top `count` values begin, none of which may lie under a mark. */
static bool find_top(unpickler *u, size_t count, size_t *first) {
  const size_t floor = u->mark_count ? u->marks[u->mark_count - 1] : 0;
  *first = u->data->stack.count - count;
  return u->data->stack.count - floor >= count || fail_corrupt(u->in, "a value is missing");
}

static bool push_mark(unpickler *u) {
  if (u->mark_count == LIMIT_NESTING) {
    return input_fail(u->in, "the data nests deeper than the limit of %d levels", LIMIT_NESTING);
  }
  u->marks[u->mark_count++] = u->data->stack.count;
  return true;
}

static bool pop_mark(unpickler *u, size_t *first) {
  *first = u->mark_count ? u->marks[u->mark_count - 1] : 0;
  if (!u->mark_count) return fail_corrupt(u->in, "a mark is missing");
  u->mark_count--;
  return true;
}

/* Moves the values from `first` on into the container under them. */
static bool fill(unpickler *u, parsed_kind kind, size_t first) {
  parsed *data = u->data;
  size_t under;
  if (!find_top(u, data->stack.count - first + 1, &under)) return false;
  const parsed_value container = data->stack.items[under];
  return parsed_kind_of(container) == kind ? parsed_fill(data, container, first)
                                           : fail_corrupt(u->in, "items have no container");
}

static bool make_tuple(unpickler *u, size_t first) {
  parsed *data = u->data;
  if (!parsed_push_empty(data, PARSED_LIST)) return false;
  const parsed_value tuple = data->stack.items[--data->stack.count];
  return parsed_fill(data, tuple, first) && parsed_push(data, tuple);
}

/* ---- The memo ---- */

/* Python numbers its entries in order, and puts each value there at most once. */
static bool memo_put(unpickler *u, uint64_t index) {
  parsed *data = u->data;
  size_t top;
  if (!find_top(u, 1, &top)) return false;
  if (index != data->memo.count || index >= data->pushes) {
    return fail_corrupt(u->in, "a memo entry is out of order");
  }
  return input_check_memory(u->in, ARRAY_APPEND(data->memo, data->stack.items[top]));
}

static bool memo_get(unpickler *u, size_t width) {
  uint64_t index;
  if (!read_number(u->in, width, &index)) return false;
  return index < u->data->memo.count ? parsed_push(u->data, u->data->memo.items[index])
                                     : fail_corrupt(u->in, "a memo entry is missing");
}

/* ---- Opcodes ---- */

static bool check_protocol(input *in) {
  uint64_t protocol;
  return read_number(in, 1, &protocol) &&
         (protocol <= HIGHEST_PROTOCOL ||
          input_fail(in, "the pickle has protocol %" PRIu64 ", and this weir reads up to %d",
                     protocol, HIGHEST_PROTOCOL));
}

static bool refuse(input *in, int opcode) {
  if (opcode == INPUT_END) return fail_cut(in);
  if (opcode && strchr(OBJECT_OPCODES, opcode)) {
    return input_fail(in,
                      "the pickle would import or call Python code (opcode 0x%02x); weir reads "
                      "plain data only, as torch.cuda.memory._dump_snapshot writes it",
                      (unsigned)opcode);
  }
  return input_fail(in, "the pickle is corrupt, or holds more than plain data (opcode 0x%02x)",
                    (unsigned)opcode);
}

static bool execute(unpickler *u, int opcode) {
  parsed *data = u->data;
  uint64_t number;
  size_t first;
  switch (opcode) {
    case OP_PROTO: return check_protocol(u->in);
    case OP_FRAME: return read_number(u->in, 8, &number);
    case OP_MARK: return push_mark(u);

    case OP_NONE:
    case OP_NEWTRUE:
    case OP_NEWFALSE: return parsed_push(data, PARSED_OTHER);
    case OP_BINFLOAT: return read_number(u->in, 8, &number) && parsed_push(data, PARSED_OTHER);
    case OP_BININT1: return push_unsigned(u, 1);
    case OP_BININT2: return push_unsigned(u, 2);
    case OP_BININT: return push_signed(u, 4);
    case OP_LONG1: return read_number(u->in, 1, &number) && push_signed(u, number);
    case OP_SHORT_BINBYTES:
    case OP_SHORT_BINUNICODE: return push_string(u, 1);
    case OP_BINBYTES:
    case OP_BINUNICODE: return push_string(u, 4);
    case OP_BINUNICODE8: return push_string(u, 8);

    case OP_EMPTY_DICT: return parsed_push_empty(data, PARSED_DICT);
    case OP_EMPTY_LIST:
    case OP_EMPTY_SET:
    case OP_EMPTY_TUPLE: return parsed_push_empty(data, PARSED_LIST);
    case OP_APPEND: return find_top(u, 1, &first) && fill(u, PARSED_LIST, first);
    case OP_APPENDS:
    case OP_ADDITEMS: return pop_mark(u, &first) && fill(u, PARSED_LIST, first);
    case OP_SETITEM: return find_top(u, 2, &first) && fill(u, PARSED_DICT, first);
    case OP_SETITEMS: return pop_mark(u, &first) && fill(u, PARSED_DICT, first);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
      return find_top(u, (size_t)opcode - OP_TUPLE1 + 1, &first) && make_tuple(u, first);
    case OP_TUPLE:
    case OP_FROZENSET: return pop_mark(u, &first) && make_tuple(u, first);

    case OP_MEMOIZE: return memo_put(u, data->memo.count);
    case OP_BINPUT: return read_number(u->in, 1, &number) && memo_put(u, number);
    case OP_LONG_BINPUT: return read_number(u->in, 4, &number) && memo_put(u, number);
    case OP_BINGET: return memo_get(u, 1);
    case OP_LONG_BINGET: return memo_get(u, 4);
    default: return refuse(u->in, opcode);
  }
}

bool pickle_parse(parsed *data, parsed_value *root) {
  unpickler u = {.data = data, .in = data->in};
  u.in->place = "byte";
  for (;;) {
    u.in->position = input_offset(u.in);
    const int opcode = input_take(u.in);
    if (opcode == OP_STOP) break;
    if (!execute(&u, opcode)) return false;
  }
  if (u.mark_count || data->stack.count != 1) return fail_corrupt(u.in, "it holds no single value");
  *root = data->stack.items[0];
  free(data->memo.items);
  memset(&data->memo, 0, sizeof data->memo);
  /* Reading on to the end also checks gzip's checksum. */
  return input_peek(u.in) == INPUT_END
             ? !u.in->failed
             : input_fail(u.in, "more data follows the pickle; give one snapshot to a file");
}
