/* JSON, by way of yajl, which takes a file piece by piece. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "traces/reader/limits.h"
#include "traces/reader/readers.h"

/* yajl makes under ten in all. */
enum { MOST_ALLOCATIONS = 16 };

typedef struct json_parser {
  parsed *data;
  yajl_handle yajl;
  size_t open[LIMIT_NESTING]; /* where each unfinished container is on the stack */
  size_t depth;
  jmp_buf no_memory;             /* yajl would go on with a null pointer */
  void *owned[MOST_ALLOCATIONS]; /* after that jump, yajl_free would miss some */
} json_parser_t;

static void *resize(void *user, void *memory, size_t size) {
  json_parser_t *parser = user;
  for (void **slot = parser->owned; slot < parser->owned + MOST_ALLOCATIONS; slot++) {
    if (*slot != memory) continue;
    if ((memory = realloc(memory, size))) return *slot = memory;
    break;
  }
  longjmp(parser->no_memory, 1);
}

static void *allocate(void *user, size_t size) { return resize(user, NULL, size); }
static void release(void *user, void *memory) { (void)user, (void)memory; }

static parsed *data_of(void *user) { return ((json_parser_t *)user)->data; }
static int on_null(void *user) { return parsed_push(data_of(user), PARSED_OTHER); }
static int on_boolean(void *user, int value) { return (void)value, on_null(user); }

/* Tools that hold numbers as doubles write 4096 as 4096.0. */
static int on_number(void *user, const char *text, size_t length) {
  if (length > 2 && memcmp(text + length - 2, ".0", 2) == 0) length -= 2;
  uint64_t number = 0;
  for (size_t i = 0; i < length; i++) {
    const unsigned digit = (unsigned)(text[i] - '0');
    if (digit > 9 || __builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, digit, &number)) {
      return on_null(user);
    }
  }
  return parsed_push_number(data_of(user), number);
}

static int on_string(void *user, const unsigned char *text, size_t length) {
  return parsed_push_string(data_of(user), text, length);
}

/* Takes the bytes that yajl has read, and counts their lines. */
static void advance(const json_parser_t *parser) {
  input *in = parser->data->in;
  if (in->failed) return;
  const unsigned char *end = in->next + yajl_get_bytes_consumed(parser->yajl);
  for (const unsigned char *at = in->next; (at = memchr(at, '\n', (size_t)(end - at))); at++)
    in->line++;
  in->next = end;
}

static int open_container(json_parser_t *parser, parsed_kind kind) {
  if (parser->depth == LIMIT_NESTING) {
    advance(parser);
    return input_fail(parser->data->in, "the data nests deeper than the limit of %d levels",
                      LIMIT_NESTING);
  }
  parser->open[parser->depth++] = parser->data->stack.count;
  return parsed_push_empty(parser->data, kind);
}

static int on_object(void *user) { return open_container(user, PARSED_DICT); }
static int on_array(void *user) { return open_container(user, PARSED_LIST); }

static int on_close(void *user) {
  json_parser_t *parser = user;
  const size_t container = parser->open[--parser->depth];
  return parsed_fill(parser->data, parser->data->stack.items[container], container + 1);
}

/* Quotes the place, since the whole file may be one line. */
static bool fail_for_syntax(const json_parser_t *parser, const unsigned char *start) {
  enum { AROUND = 16 };
  input *in = parser->data->in;
  const unsigned char *from = in->next, *to = from;
  while (from > start && in->next - from < AROUND && from[-1] >= ' ' && from[-1] <= '~') from--;
  while (to < in->end && to - in->next < AROUND && *to >= ' ' && *to <= '~') to++;
  const char *message = (const char *)yajl_get_error(parser->yajl, 0, NULL, 0);
  return input_fail(in, "the JSON has a %.*s, near '%.*s'", (int)strcspn(message, ".\n"), message,
                    (int)(to - from), from);
}

static bool parse_all(json_parser_t *parser) {
  static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,      NULL,
                                           on_number, on_string,  on_object, on_string,
                                           on_close,  on_array,   on_close};
  input *in = parser->data->in;
  if (setjmp(parser->no_memory)) return input_check_memory(in, false);
  parser->yajl =
      yajl_alloc(&callbacks, &(yajl_alloc_funcs){allocate, resize, release, parser}, parser);
  yajl_config(parser->yajl, yajl_dont_validate_strings, 1);
  for (size_t stalled = 0; input_peek(in) != INPUT_END;) {
    const unsigned char *start = in->next;
    const size_t length = (size_t)(in->end - start), pushes = parser->data->pushes;
    const yajl_status status = yajl_parse(parser->yajl, start, length);
    advance(parser);
    if (status != yajl_status_ok) return fail_for_syntax(parser, start);
    in->next = in->end;
    stalled = parser->data->pushes == pushes ? stalled + length : 0;
    if (stalled > LIMIT_TEXT_BYTES)
      return input_fail(in, "a string or a run of white space is longer than the limit of 1 MiB");
  }
  return !in->failed &&
         (yajl_complete_parse(parser->yajl) == yajl_status_ok ||
          input_fail(in, "the JSON ends early; a snapshot that was cut short cannot be read"));
}

bool json_parse(parsed *data, parsed_value *root) {
  json_parser_t parser = {.data = data};
  data->in->line = 1;
  const bool ok = parse_all(&parser);
  for (size_t i = 0; i < MOST_ALLOCATIONS; i++) free(parser.owned[i]);
  if (ok) *root = data->stack.items[0];
  return ok;
}
