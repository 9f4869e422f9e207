#include "traces/reader/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "traces/reader/limits.h"

enum { TRACE_VERSION = 1, QUOTED_BYTES = 40 };

static const char DELIMITERS[] = ",;\t|";

typedef struct excerpt {
  char text[QUOTED_BYTES + 1];
} excerpt;

/* The start of a cell, for a message. */
static excerpt excerpt_of(cell value) {
  excerpt start = {""};
  for (size_t i = 0; i < value.length && i < QUOTED_BYTES; i++) {
    start.text[i] = (char)(value.text[i] ? value.text[i] : '?');
  }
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

static bool next_line(table *rows) {
  rows->row.count = 0;
  rows->in->line = rows->lines + 1;
  return append_line(rows);
}

/* The quote that ends a cell whose text starts at `at`, or null. */
static const char *closing_quote(const char *at, const char *end) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && at + 1 < end && at[1] == '"') at += 2;
  return at;
}

typedef enum split_result {
  SPLIT_DONE,
  SPLIT_OPEN_QUOTE,
  SPLIT_STRAY_TEXT,
  SPLIT_WIDE
} split_result;

/* Divides `row` into `cells`, as far as it can. */
static split_result split(table *rows, char delimiter) {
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
      if (cell_trim((cell){quote + 1, (size_t)(at - quote - 1), false}).length) {
        return SPLIT_STRAY_TEXT;
      }
      value = (cell){start + 1, (size_t)(quote - start - 1), true};
    }
    rows->cells.items[rows->cells.count++] = cell_trim(value);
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

/* ---- Comments ---- */

/* A spreadsheet saves a comment in quotes and pads it with empty cells. */
static cell without_padding(cell text) {
  text = cell_trim(text);
  while (text.length && strchr(",;\t|\" ", text.text[text.length - 1])) text.length--;
  return text;
}

/* Whether the line looks like a comment, and what follows its '#'. */
static bool find_comment(const table *rows, cell *text) {
  const char *at = rows->row.items, *end = at + rows->row.count;
  while (at < end && (*at == ' ' || *at == '"')) at++;
  if (at == end || *at != '#') return false;
  *text = without_padding((cell){at + 1, (size_t)(end - at - 1), false});
  return true;
}

static bool heed_comment(table *rows, cell text) {
  static const char version_line[] = "weir trace ";
  const size_t prefix = sizeof version_line - 1;
  if (cell_is(text, "end")) rows->awaiting_end = false;
  uint64_t version;
  if (text.length <= prefix || !cell_is((cell){text.text, prefix, false}, version_line) ||
      cell_decimal((cell){text.text + prefix, text.length - prefix, false}, false, &version)) {
    return true;
  }
  rows->awaiting_end = true;
  return version <= TRACE_VERSION ||
         input_fail(rows->in,
                    "the trace has format version %" PRIu64
                    ", and this weir reads up to version %d: use a newer weir",
                    version, TRACE_VERSION);
}

/* ---- The header ---- */

/* Fills `column_of` from `cells`, and gives how many of the required fields it found. */
static size_t match_header(table *rows, const table_layout *layout) {
  size_t found = 0;
  for (size_t field = 0; field < TABLE_FIELDS; field++) {
    rows->column_of[field] = SIZE_MAX;
    for (size_t i = 0; layout->fields[field] && i < rows->cells.count; i++) {
      if (cell_is(rows->cells.items[i], layout->fields[field])) rows->column_of[field] = i;
    }
    found += field < layout->required && rows->column_of[field] != SIZE_MAX;
  }
  return found;
}

static bool adopt_header(table *rows, const table_layout *layout, char delimiter) {
  rows->layout = layout;
  rows->delimiter = delimiter;
  rows->width = rows->cells.count;
  for (size_t field = 0; field < TABLE_FIELDS; field++) {
    for (size_t i = 0; rows->column_of[field] != SIZE_MAX && i < rows->column_of[field]; i++) {
      if (cell_is(rows->cells.items[i], layout->fields[field])) {
        return input_fail(rows->in, "two columns are named '%s'", layout->fields[field]);
      }
    }
  }
  return true;
}

/* A row that would be a header but for one column. */
typedef struct near_miss {
  uint64_t line;
  const char *column;
} near_miss;

static bool try_header(table *rows, const table_layout *const *layouts, bool commented,
                       near_miss *miss) {
  for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
    if (split(rows, *delimiter) != SPLIT_DONE) continue;
    if (commented && !cell_is(rows->cells.items[0], "#")) continue; /* a column of row numbers */
    for (const table_layout *const *layout = layouts; *layout; layout++) {
      const size_t missing = (*layout)->required - match_header(rows, *layout);
      if (!missing) return adopt_header(rows, *layout, *delimiter);
      if (missing > 1) continue;
      size_t field = 0;
      while (rows->column_of[field] != SIZE_MAX) field++;
      *miss = (near_miss){rows->lines, (*layout)->fields[field]};
    }
  }
  return false;
}

static bool skip_row(table *rows, size_t *skipped) {
  *skipped += rows->row.count + 1;
  return *skipped <= LIMIT_SKIPPED_BYTES ||
         input_fail(rows->in, "more than the limit of 64 MiB passes with no row of data");
}

bool table_open(table *rows, input *in, const table_layout *const *layouts) {
  *rows = (table){.in = in};
  if (!input_check_memory(in, ARRAY_RESERVE(rows->cells, LIMIT_COLUMNS))) return false;
  near_miss miss = {0};
  uint64_t first_title = 0;
  for (size_t titles = 0, skipped = 0; titles <= LIMIT_TITLE_ROWS && next_line(rows);) {
    cell comment;
    const bool commented = find_comment(rows, &comment);
    if (commented) heed_comment(rows, comment);
    if (rows->row.count && try_header(rows, layouts, commented, &miss)) return true;
    if (!commented && rows->row.count && !titles++) first_title = rows->lines;
    if (!skip_row(rows, &skipped)) return false;
  }
  in->line = miss.line ? miss.line : first_title;
  if (miss.line) return input_fail(in, "the header has no '%s' column", miss.column);
  if (rows->awaiting_end) return input_fail(in, "the trace ends before its header");
  return input_fail(in,
                    "not a file that weir can replay: expected the header 'op,id,bytes,stream' of "
                    "a weir trace, the header 'Thread,Time,Action,Pointer,Size,Stream' of an RMM "
                    "log, or a snapshot from PyTorch or weir");
}

void table_close(table *rows) {
  free(rows->row.items);
  free(rows->cells.items);
}

/* ---- Rows ---- */

/* Fills `field` and `action` from `cells`. False if the action is not one of the layout's. */
static bool pick_fields(table *rows) {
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

/* Where the action is not the first column, a row of data may begin with '#' too. If that column
 * holds numbers, the row was either commented out or spoilt, as by #DIV/0!. */
static bool is_data_despite_hash(table *rows) {
  if (rows->column_of[0] == 0 || split(rows, rows->delimiter) != SPLIT_DONE || !pick_fields(rows)) {
    return false;
  }
  for (size_t field = 1; field < rows->layout->free_text; field++) {
    if (rows->column_of[field] != 0) continue;
    return input_fail(rows->in,
                      "the row could be a comment, or have the %s '%s': mend or delete it",
                      rows->layout->fields[field], excerpt_of(rows->field[field]).text);
  }
  return true;
}

/* Joining files leaves their headers among the rows. */
static bool repeats_header(const table *rows) {
  for (size_t field = 0; field < TABLE_FIELDS; field++) {
    if (rows->column_of[field] == SIZE_MAX) continue;
    if (!cell_is(rows->field[field], rows->layout->fields[field])) return false;
  }
  return true;
}

/* Splits the line, with as many more as a quoted cell runs over. */
static split_result split_row(table *rows) {
  split_result result = split(rows, rows->delimiter);
  for (int lines = 1; result == SPLIT_OPEN_QUOTE && lines < LIMIT_ROW_LINES; lines++) {
    rows->row.items[rows->row.count++] = '\n';
    if (!append_line(rows)) break;
    result = split(rows, rows->delimiter);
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
  for (size_t skipped = 0; next_line(rows) && skip_row(rows, &skipped);) {
    cell comment;
    if (!rows->row.count) continue;
    if (find_comment(rows, &comment) && !is_data_despite_hash(rows)) {
      heed_comment(rows, comment);
      continue;
    }
    const split_result result = split_row(rows);
    rows->cut_short = is_cut(rows, result);
    if (rows->cut_short || !check_shape(rows, result)) return false;
    if (pick_fields(rows)) {
      rows->ragged |= rows->cells.count < rows->width;
      return true;
    }
    if (!filled_width(rows) || repeats_header(rows)) continue;
    return input_fail(rows->in, "%s '%s' is not one of %s", rows->layout->fields[0],
                      excerpt_of(rows->field[0]).text, rows->layout->actions_text);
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
  return !problem || input_fail(rows->in, "%s '%s' %s", name, excerpt_of(value).text, problem);
}

bool table_decimal(table *rows, size_t field, uint64_t *out) {
  return check_number(rows, field, cell_decimal(rows->field[field], rows->delimiter != ',', out));
}

bool table_hexadecimal(table *rows, size_t field, uint64_t *out) {
  return check_number(rows, field, cell_hexadecimal(rows->field[field], out));
}

cell table_text(table *rows, size_t field) {
  const cell value = rows->field[field];
  if (!value.quoted) return value;
  char *text = rows->row.items + (value.text - rows->row.items);
  size_t length = 0;
  for (size_t i = 0; i < value.length; i += text[i] == '"' ? 2 : 1) text[length++] = text[i];
  return (cell){text, length, false};
}
