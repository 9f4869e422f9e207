/* Undoes what people and spreadsheets do to a table. docs/formats.md lists the forms, and the list
 * is closed: any other gets a message that names its cause. */
#ifndef TRACES_READER_SPREADSHEET_H
#define TRACES_READER_SPREADSHEET_H

#include "traces/reader/table.h"

/* Without the spaces, tabs, no-break spaces and byte-order marks at either end. */
cell spreadsheet_trim_blanks(cell value);

/* The same, and quick for the many cells that have none. */
static inline cell spreadsheet_trim(cell value) {
  const bool bare = !value.length || ((signed char)value.text[0] > ' ' &&
                                      (signed char)value.text[value.length - 1] > ' ');
  return bare ? value : spreadsheet_trim_blanks(value);
}

/* Gives null, or else what is wrong, such as "is negative". */
const char *spreadsheet_number(cell value, bool comma_may_be_point, uint64_t *out);

/* Reads past titles and comments to the header of one of `layouts`, and finds the delimiter. */
bool spreadsheet_find_header(table *rows, const table_layout *const *layouts);

/* Whether the line is a comment, which is then heeded. */
bool spreadsheet_take_comment(table *rows);

/* Whether a row with no known action can be passed over. */
bool spreadsheet_take_filler(table *rows);

#endif
