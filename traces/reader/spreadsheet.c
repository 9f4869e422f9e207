#include "traces/reader/spreadsheet.h"

#include <inttypes.h>
#include <string.h>

#include "traces/reader/limits.h"

enum { TRACE_VERSION = 2 };

static const char DELIMITERS[] = ",;\t|";
static const char NOT_WHOLE[] = "is not a whole number";
static const char TOO_LARGE[] = "does not fit in 64 bits";

/* ---- Cells ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* The length of the blank that `text` starts with or, if `at_end`, ends with. */
static size_t blank_length(const char *text, size_t length, bool at_end) {
  static const char *const wide[] = {"\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x8b", "\xef\xbb\xbf"};
  if (!length) return 0;
  const unsigned char edge = (unsigned char)text[at_end ? length - 1 : 0];
  if (edge < 0x80) return edge == ' ' || edge == '\t';
  for (size_t i = 0; i < sizeof wide / sizeof *wide; i++) {
    size_t size = strlen(wide[i]);
    if (size <= length && memcmp(at_end ? text + length - size : text, wide[i], size) == 0) {
      return size;
    }
  }
  return 0;
}

cell spreadsheet_trim_blanks(cell value) {
  for (size_t blank; (blank = blank_length(value.text, value.length, false));) {
    value.text += blank;
    value.length -= blank;
  }
  for (size_t blank; (blank = blank_length(value.text, value.length, true));) value.length -= blank;
  return value;
}

/* Appends the digits at `*at` to `*number`, and counts them. */
static size_t take_digits(const char **at, const char *end, uint64_t *number, bool *overflow) {
  const char *start = *at, *next = start;
  uint64_t value = *number;
  for (; next < end && is_digit(*next); next++) {
    const uint64_t digit = (uint64_t)(*next - '0');
    if (value >= UINT64_MAX / 10 && value > (UINT64_MAX - digit) / 10) *overflow = true;
    value = 10 * value + digit;
  }
  *number = value;
  *at = next;
  return (size_t)(next - start);
}

/* Whether the text is a point or a comma, then zeros alone. */
static bool is_zero_fraction(const char *at, const char *end) {
  if (end - at < 2 || (*at != '.' && *at != ',')) return false;
  for (at++; at < end; at++) {
    if (*at != '0') return false;
  }
  return true;
}

static size_t separator_length(const char *at, const char *end) {
  if (*at == ',' || *at == '.' || *at == '\'' || *at == '_') return 1;
  return blank_length(at, (size_t)(end - at), false);
}

/* Takes groups of three digits that follow one kind of separator, as in 1,048,576. */
static void take_groups(const char **at, const char *end, uint64_t *number, bool *overflow) {
  const char *separator = *at;
  const size_t length = separator_length(separator, end);
  while (length && (size_t)(end - *at) >= length + 3 && memcmp(*at, separator, length) == 0) {
    const char *next = *at + length;
    uint64_t longer = *number;
    if (take_digits(&next, end, &longer, overflow) != 3) return;
    *number = longer;
    *at = next;
  }
}

/* Whether an exponent follows, with or without a fraction before it. */
static bool is_scientific(const char *at, const char *end) {
  at += *at == '.' || *at == ',';
  while (at < end && is_digit(*at)) at++;
  return end - at > 1 && (*at == 'e' || *at == 'E');
}

/* 6.7108864E+07 gives every digit. 6.71E+07 is what a spreadsheet showed of some other number. */
static const char *take_scientific(const char *at, const char *end, uint64_t *number,
                                   bool overflow) {
  at += *at == '.' || *at == ',';
  size_t places = take_digits(&at, end, number, &overflow);
  at += 1 + (at[1] == '+');
  uint64_t exponent = 0;
  if (!take_digits(&at, end, &exponent, &overflow) || at < end) return NOT_WHOLE;
  if (overflow) return TOO_LARGE;
  if (exponent > places)
    return "is in scientific notation, and may have lost digits: save it in full";
  for (; places > exponent; places--, *number /= 10) {
    if (*number % 10) return NOT_WHOLE;
  }
  return NULL;
}

const char *spreadsheet_number(cell value, bool comma_may_be_point, uint64_t *out) {
  const char *at = value.text, *end = at + value.length;
  if (at < end && *at == '-') return "is negative";
  at += at < end && *at == '+';
  const char *first = at;
  bool overflow = false;
  *out = 0;
  const size_t digits = take_digits(&at, end, out, &overflow);
  if (!digits) return NOT_WHOLE;
  if (at < end && is_scientific(at, end)) return take_scientific(at, end, out, overflow);
  if (at < end && digits <= 3 && *first != '0') {
    const char mark = *at, *ungrouped = at;
    take_groups(&at, end, out, &overflow);
    if (at != ungrouped && at < end && *at == mark) return NOT_WHOLE;
    if (at == end && at - ungrouped == 4 && (mark == '.' || (mark == ',' && comma_may_be_point))) {
      return "could be a fraction or thousands: write it with digits alone";
    }
  }
  if (at < end && !is_zero_fraction(at, end)) return NOT_WHOLE;
  return overflow ? TOO_LARGE : NULL;
}

/* ---- Comments ---- */

/* A spreadsheet saves a comment in quotes and pads it with empty cells. */
static cell without_padding(cell text) {
  text = spreadsheet_trim(text);
  while (text.length && strchr(",;\t|\" ", text.text[text.length - 1])) text.length--;
  return text;
}

/* Whether a line or a cell looks like a comment, and what follows its '#'. */
static bool find_comment(cell line, cell *text) {
  const char *at = line.text, *end = at + line.length;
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
      spreadsheet_number((cell){text.text + prefix, text.length - prefix, false}, false,
                         &version)) {
    return true;
  }
  rows->awaiting_end = true;
  rows->version = version;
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
    if (table_split(rows, *delimiter) != SPLIT_DONE) continue;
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

bool spreadsheet_find_header(table *rows, const table_layout *const *layouts) {
  input *in = rows->in;
  near_miss miss = {0};
  uint64_t first_title = 0;
  for (size_t titles = 0; titles <= LIMIT_TITLE_ROWS && table_next_line(rows);) {
    cell comment;
    const bool commented = find_comment((cell){rows->row.items, rows->row.count, false}, &comment);
    if (commented) heed_comment(rows, comment);
    if (rows->row.count && try_header(rows, layouts, commented, &miss)) return true;
    if (!commented && rows->row.count && !titles++) first_title = rows->lines;
  }
  in->line = miss.line ? miss.line : first_title;
  if (miss.line) return input_fail(in, "the header has no '%s' column", miss.column);
  if (rows->awaiting_end) return input_fail(in, "the trace ends before its header");
  return input_fail(in,
                    "not a file that weir can replay: expected the header 'op,id,bytes,stream' of "
                    "a weir trace, the header 'Thread,Time,Action,Pointer,Size,Stream' of an RMM "
                    "log, or a snapshot from PyTorch or weir");
}

/* ---- Rows ---- */

/* Where the action is not the first column, a row of data may begin with '#' too. If that column
 * holds numbers, the row was either commented out or spoilt, as by #DIV/0!. */
static bool is_data_despite_hash(table *rows) {
  if (rows->column_of[0] == 0 || table_split(rows, rows->delimiter) != SPLIT_DONE ||
      !table_pick_fields(rows)) {
    return false;
  }
  for (size_t field = 1; field < rows->layout->free_text; field++) {
    if (rows->column_of[field] != 0) continue;
    return input_fail(rows->in,
                      "the row could be a comment, or have the %s '%s': mend or delete it",
                      rows->layout->fields[field], cell_excerpt(rows->field[field]).text);
  }
  return true;
}

bool spreadsheet_take_comment(table *rows) {
  cell comment;
  if (!find_comment((cell){rows->row.items, rows->row.count, false}, &comment) ||
      is_data_despite_hash(rows))
    return false;
  heed_comment(rows, comment);
  return true;
}

/* A column of row numbers pushes comments aside, and joining files leaves their headers in. */
bool spreadsheet_take_filler(table *rows) {
  cell comment;
  if (find_comment(rows->field[0], &comment) && cell_is(comment, "end"))
    return heed_comment(rows, comment);
  for (size_t field = 0; field < TABLE_FIELDS; field++) {
    if (rows->column_of[field] == SIZE_MAX) continue;
    if (!cell_is(rows->field[field], rows->layout->fields[field])) return false;
  }
  return true;
}
