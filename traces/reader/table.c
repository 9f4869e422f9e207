#include "traces/reader/table.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "traces/reader/limits.h"
#include "traces/reader/spreadsheet.h"

bool cell_is(cell value, const char *word) {
  for (size_t i = 0; i < value.length; i++) {
    const char c = value.text[i];
    if (!word[i] || (c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != word[i]) return false;
  }
  return !word[value.length];
}

cell_excerpt_t cell_excerpt(cell value) {
  cell_excerpt_t start = {""};
  size_t length = value.length < sizeof start.text ? value.length : sizeof start.text - 1;
  while (length && length < value.length && (value.text[length] & 0xc0) == 0x80) length--;
  for (size_t i = 0; i < length; i++) start.text[i] = (char)(value.text[i] ? value.text[i] : '?');
  return start;
}

/* ---- Lines and cells ---- */

/* Or `end`. It looks a little way at a time, since a file may have no LF at all. */
static const unsigned char *find_line_break(const unsigned char *at, const unsigned char *end) {
  enum { STRIDE = 256 };
  for (size_t length; at < end; at += length) {
    length = end - at < STRIDE ? (size_t)(end - at) : STRIDE;
    const unsigned char *lf = memchr(at, '\n', length);
    const unsigned char *cr = memchr(at, '\r', lf ? (size_t)(lf - at) : length);
    if (cr || lf) return cr ? cr : lf;
  }
  return end;
}

/* Appends a line, which ends in LF, CRLF or CR, to `row`. False if there is none. */
static bool append_line(table *rows) {
  input *in = rows->in;
  if (input_peek(in) == INPUT_END) return false;
  rows->lines++;
  rows->row_ended = false;
  while (!rows->row_ended && input_peek(in) != INPUT_END) {
    const unsigned char *stop = find_line_break(in->next, in->end);
    const size_t length = (size_t)(stop - in->next);
    if (rows->row.count + length > LIMIT_TEXT_BYTES) {
      return input_fail(in, "the row is longer than the limit of 1 MiB");
    }
    if (!input_check_memory(in, ARRAY_RESERVE(rows->row, length + 1))) return false;
    memcpy(rows->row.items + rows->row.count, in->next, length);
    rows->row.count += length;
    in->next = stop;
    rows->row_ended = stop < in->end;
  }
  if (input_take(in) == '\r' && input_peek(in) == '\n') in->next++;
  return !in->failed;
}

bool table_next_line(table *rows) {
  if (rows->skipped > LIMIT_SKIPPED_BYTES) {
    return input_fail(rows->in, "more than the limit of 64 MiB passes with no row of data");
  }
  rows->row.count = 0;
  rows->in->line = rows->lines + 1;
  const bool found = append_line(rows);
  rows->skipped += rows->row.count + 1;
  return found;
}

/* The quote that ends a cell whose text starts at `at`, or null. */
static const char *closing_quote(const char *at, const char *end) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && at + 1 < end && at[1] == '"') at += 2;
  return at;
}

split_result table_split(table *rows, char delimiter) {
  const char *at = rows->row.items, *end = at + rows->row.count;
  for (rows->cells.count = 0; rows->cells.count < LIMIT_COLUMNS; at++) {
    while (at < end && (*at == ' ' || *at == '\t') && *at != delimiter) at++;
    const char *start = at, *quote = NULL;
    if (at < end && *at == '"') {
      quote = closing_quote(at + 1, end);
      if (!quote) return SPLIT_OPEN_QUOTE;
      at = quote + 1;
    }
    while (at < end && *at != delimiter) at++;
    cell value = {start, (size_t)(at - start), false};
    if (quote) {
      if (spreadsheet_trim((cell){quote + 1, (size_t)(at - quote - 1), false}).length) {
        return SPLIT_STRAY_TEXT;
      }
      value = (cell){start + 1, (size_t)(quote - start - 1), true};
    }
    rows->cells.items[rows->cells.count++] = spreadsheet_trim(value);
    if (at == end) return SPLIT_DONE;
  }
  return SPLIT_WIDE;
}

/* How many cells there are, up to the last that is not empty. */
static size_t filled_width(const table *rows) {
  size_t width = rows->cells.count;
  while (width && !rows->cells.items[width - 1].length) width--;
  return width;
}

bool table_open(table *rows, input *in, const table_layout *const *layouts) {
  *rows = (table){.in = in};
  return input_check_memory(in, ARRAY_RESERVE(rows->cells, LIMIT_COLUMNS)) &&
         spreadsheet_find_header(rows, layouts);
}

void table_close(table *rows) {
  free(rows->row.items);
  free(rows->cells.items);
}

/* ---- Rows ---- */

bool table_pick_fields(table *rows) {
  for (size_t field = 0; field < TABLE_FIELDS; field++) {
    const size_t column = rows->column_of[field];
    rows->field[field] =
        column < rows->cells.count ? rows->cells.items[column] : (cell){"", 0, false};
  }
  for (rows->action = 0; rows->layout->actions[rows->action]; rows->action++) {
    if (cell_is(rows->field[0], rows->layout->actions[rows->action])) return true;
  }
  return false;
}

/* Splits the line, with as many more as a quoted cell runs over. */
static split_result split_row(table *rows) {
  split_result result = table_split(rows, rows->delimiter);
  for (int lines = 1; result == SPLIT_OPEN_QUOTE && lines < LIMIT_ROW_LINES; lines++) {
    rows->row.items[rows->row.count++] = '\n';
    if (!append_line(rows)) break;
    result = table_split(rows, rows->delimiter);
  }
  return result;
}

/* A last row with no line break may have lost its end, and "alloc,1,40" is not "alloc,1,4096". */
static bool is_cut(const table *rows, split_result result) {
  if (rows->row_ended || rows->in->line != rows->lines) return false;
  if (rows->awaiting_end || rows->in->truncated || result == SPLIT_OPEN_QUOTE) return true;
  return !rows->ragged && filled_width(rows) && rows->cells.count < rows->width;
}

static bool check_shape(table *rows, split_result result) {
  input *in = rows->in;
  switch (result) {
    case SPLIT_OPEN_QUOTE: return input_fail(in, "a quote is opened and not closed");
    case SPLIT_STRAY_TEXT: return input_fail(in, "text follows a closing quote");
    case SPLIT_WIDE: return input_fail(in, "more columns than the limit of %d", LIMIT_COLUMNS);
    case SPLIT_DONE: break;
  }
  return filled_width(rows) <= rows->width ||
         input_fail(in, "the row has %zu cells, and the header only %zu", filled_width(rows),
                    rows->width);
}

bool table_next(table *rows) {
  for (rows->skipped = 0; table_next_line(rows);) {
    if (!rows->row.count || spreadsheet_take_comment(rows)) continue;
    const split_result result = split_row(rows);
    rows->cut_short = is_cut(rows, result);
    if (rows->cut_short || !check_shape(rows, result)) return false;
    if (table_pick_fields(rows)) {
      rows->ragged |= rows->cells.count < rows->width;
      return true;
    }
    if (!filled_width(rows) || spreadsheet_take_filler(rows)) continue;
    return input_fail(rows->in, "%s '%s' is not one of %s", rows->layout->fields[0],
                      cell_excerpt(rows->field[0]).text, rows->layout->actions_text);
  }
  rows->cut_short = rows->awaiting_end || rows->in->truncated;
  return false;
}

/* ---- Fields ---- */

static bool check_number(table *rows, size_t field, const char *problem) {
  const cell value = rows->field[field];
  const char *name = rows->layout->fields[field];
  if (!value.length) {
    return input_fail(rows->in, "the %s row has no %s", rows->layout->actions[rows->action], name);
  }
  return !problem || input_fail(rows->in, "%s '%s' %s", name, cell_excerpt(value).text, problem);
}

bool table_decimal(table *rows, size_t field, uint64_t *out) {
  return check_number(rows, field,
                      spreadsheet_number(rows->field[field], rows->delimiter != ',', out));
}

static const char *parse_hexadecimal(cell value, uint64_t *out) {
  *out = 0;
  if (cell_is(value, "(nil)") || cell_is(value, "nullptr")) return NULL;
  const bool prefixed = value.length > 2 && cell_is((cell){value.text, 2, false}, "0x");
  for (size_t i = prefixed ? 2 : 0; i < value.length; i++) {
    const char c = value.text[i];
    if (!isxdigit((unsigned char)c)) return "is not a hexadecimal number";
    if (*out >> 60) return "does not fit in 64 bits";
    *out = *out << 4 | (uint64_t)(c <= '9' ? c - '0' : (c | ' ') - 'a' + 10);
  }
  return NULL;
}

bool table_hexadecimal(table *rows, size_t field, uint64_t *out) {
  return check_number(rows, field, parse_hexadecimal(rows->field[field], out));
}

cell table_text(table *rows, size_t field) {
  const cell value = rows->field[field];
  if (!value.quoted) return value;
  char *text = rows->row.items + (value.text - rows->row.items);
  size_t length = 0;
  for (size_t i = 0; i < value.length; i += text[i] == '"' ? 2 : 1) text[length++] = text[i];
  return (cell){text, length, false};
}
