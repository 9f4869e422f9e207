/* JSON, as RFC 8259 has it. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "traces/reader/limits.h"
#include "traces/reader/readers.h"

static bool fail_expected(input *in, const char *wanted) {
  const int found = input_peek(in);
  if (found == INPUT_END) {
    return input_fail(in, "the JSON ends early; a snapshot that was cut short cannot be read");
  }
  return input_fail(in, "the JSON has '%c' where it needs %s", found ? found : '?', wanted);
}

static int skip_space(input *in) {
  for (size_t skipped = 0; skipped <= LIMIT_TEXT_BYTES; skipped++, in->next++) {
    const int c = input_peek(in);
    if (c != ' ' && c != '\n' && c != '\r' && c != '\t') return c;
    in->line += c == '\n';
  }
  input_fail(in, "a run of white space is longer than the limit of 1 MiB");
  return INPUT_END;
}

/* Skips white space, and gives the next byte without taking it. */
static inline int peek_token(input *in) {
  return in->next<in->end && * in->next> ' ' ? *in->next : skip_space(in);
}

static bool take_if(input *in, int wanted) {
  const bool found = input_peek(in) == wanted;
  in->next += found;
  return found;
}

static bool take_token(input *in, int wanted) {
  return peek_token(in) == wanted && take_if(in, wanted);
}

/* ---- Scalars ---- */

static bool read_unit(input *in, uint32_t *unit) {
  char digits[5] = "";
  for (size_t i = 0; i < 4; i++) {
    if (!isxdigit(input_peek(in))) return fail_expected(in, "a hexadecimal digit");
    digits[i] = (char)input_take(in);
  }
  *unit = (uint32_t)strtoul(digits, NULL, 16);
  return true;
}

static bool parse_escape(parsed *data, uint32_t *high_surrogate) {
  static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  input *in = data->in;
  uint32_t unit = 0;
  if (take_if(in, 'u')) {
    if (!read_unit(in, &unit)) return false;
  } else {
    const char *name = memchr(names, input_peek(in), sizeof names - 1);
    if (!name) return fail_expected(in, "an escape");
    in->next++;
    unit = (uint32_t)meanings[name - names];
  }
  unsigned char bytes[4];
  return parsed_add_text(data, bytes, input_decode_utf16(high_surrogate, unit, bytes));
}

/* From after the opening quote. */
static bool parse_string(parsed *data) {
  input *in = data->in;
  for (uint32_t high_surrogate = 0; !take_if(in, '"');) {
    if (take_if(in, '\\')) {
      if (!parse_escape(data, &high_surrogate)) return false;
      continue;
    }
    if (input_peek(in) < ' ') return fail_expected(in, "a closing quote");
    const unsigned char *start = in->next, *stop = start;
    while (stop < in->end && *stop >= ' ' && *stop != '"' && *stop != '\\') stop++;
    const bool whole = !data->text.count && stop < in->end && *stop == '"';
    in->next = stop + whole;
    if (whole) return parsed_push_string(data, start, (size_t)(stop - start));
    if (!parsed_add_text(data, start, (size_t)(stop - start))) return false;
  }
  return parsed_push_text(data);
}

/* Most words are short integers that lie whole in the buffer. */
static bool take_plain_integer(input *in, uint64_t *number) {
  enum { SAFE_DIGITS = 19 };
  const unsigned char *at = in->next;
  if (in->end - at <= SAFE_DIGITS) return false;
  uint64_t value = 0;
  for (const unsigned char *limit = at + SAFE_DIGITS; at < limit && *at >= '0' && *at <= '9';
       at++) {
    value = 10 * value + (uint64_t)(*at - '0');
  }
  if (at == in->next || (*at != ',' && *at != '}' && *at != ']')) return false;
  in->next = at;
  *number = value;
  return true;
}

/* A number or a literal. Tools that hold numbers as doubles write 4096 as 4096.0. */
static bool parse_word(parsed *data) {
  enum { LONGEST = 400 };
  input *in = data->in;
  uint64_t number;
  if (take_plain_integer(in, &number)) return parsed_push_number(data, number);
  char word[LONGEST + 1];
  size_t length = 0;
  for (int c;
       length < LONGEST && (isalnum(c = input_peek(in)) || c == '-' || c == '+' || c == '.');) {
    word[length++] = (char)input_take(in);
  }
  if (!length) return fail_expected(in, "a value");
  word[length] = '\0';

  if (!cell_decimal((cell){word, length, false}, false, &number) &&
      length - strcspn(word, ".") <= strlen(".0")) {
    return parsed_push_number(data, number);
  }
  char *end;
  (void)strtod(word, &end);
  if (*end && strcmp(word, "true") != 0 && strcmp(word, "false") != 0 &&
      strcmp(word, "null") != 0) {
    return input_fail(in, "'%.40s' is not a JSON value", word);
  }
  return parsed_push(data, PARSED_OTHER);
}

/* ---- Containers ---- */

typedef struct json_parser {
  parsed *data;
  size_t open[LIMIT_NESTING]; /* where each unfinished container is on the stack */
  size_t depth;
} json_parser;

static bool in_object(const json_parser *parser) {
  return parser->depth &&
         parsed_kind_of(parser->data->stack.items[parser->open[parser->depth - 1]]) == PARSED_DICT;
}

static bool parse_key(parsed *data) {
  if (!take_token(data->in, '"')) return fail_expected(data->in, "a key in double quotes");
  return parse_string(data) && (take_token(data->in, ':') || fail_expected(data->in, "':'"));
}

/* Parses a scalar, or opens a container. */
static bool begin_value(json_parser *parser) {
  parsed *data = parser->data;
  input *in = data->in;
  if (in_object(parser) && !parse_key(data)) return false;
  if (take_token(in, '"')) return parse_string(data);
  const bool object = take_if(in, '{');
  if (!object && !take_if(in, '[')) return parse_word(data);
  if (parser->depth == LIMIT_NESTING) {
    return input_fail(in, "the data nests deeper than the limit of %d levels", LIMIT_NESTING);
  }
  parser->open[parser->depth++] = data->stack.count;
  return parsed_push_empty(data, object ? PARSED_DICT : PARSED_LIST);
}

/* Closes the containers that end here, up to where the next value begins. */
static bool end_value(json_parser *parser) {
  parsed *data = parser->data;
  for (; parser->depth; parser->depth--) {
    const size_t container = parser->open[parser->depth - 1];
    const bool object = in_object(parser);
    if (!take_token(data->in, object ? '}' : ']')) {
      return data->stack.count == container + 1 || take_if(data->in, ',') ||
             fail_expected(data->in, object ? "',' or '}'" : "',' or ']'");
    }
    if (!parsed_fill(data, data->stack.items[container], container + 1)) return false;
  }
  return true;
}

bool json_parse(parsed *data, parsed_value *root) {
  json_parser parser = {.data = data};
  input *in = data->in;
  in->line = 1;
  do {
    if (!begin_value(&parser) || !end_value(&parser)) return false;
  } while (parser.depth);
  *root = data->stack.items[0];
  return peek_token(in) == INPUT_END ? !in->failed : fail_expected(in, "the end of the file");
}
