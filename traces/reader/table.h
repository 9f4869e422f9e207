/* Reads delimited text row by row, and notices a file that was cut short. */
#ifndef TRACES_READER_TABLE_H
#define TRACES_READER_TABLE_H

#include "allocator/base/array.h"
#include "traces/reader/input.h"

enum { TABLE_FIELDS = 7 };

typedef struct cell {
  const char *text;
  size_t length;
  bool quoted; /* so each quote in `text` is doubled */
} cell;

/* Compares with a lower-case word, in any letter case. */
bool cell_is(cell value, const char *word);

/* The start of a cell, for a message. */
typedef struct cell_excerpt {
  char text[41];
} cell_excerpt_t;

cell_excerpt_t cell_excerpt(cell value);

/* What a format's header and rows hold. Field 0 is the action, which says what a row is. */
typedef struct table_layout {
  const char *fields[TABLE_FIELDS]; /* lower case; the first `required` must be there */
  size_t required;
  size_t free_text;           /* the first field whose value may begin with '#' */
  const char *const *actions; /* lower case, up to a null */
  const char *actions_text;   /* for messages */
} table_layout;

typedef struct table {
  input *in;
  const table_layout *layout;
  size_t action;            /* of the current row: indexes the layout's */
  cell field[TABLE_FIELDS]; /* of the current row; empty where it has none */
  bool cut_short;
  uint64_t version; /* of "# weir trace N"; 0 with no such line */

  char delimiter;
  size_t width;                   /* of the header */
  size_t column_of[TABLE_FIELDS]; /* SIZE_MAX if absent */
  ARRAY_OF(char) row;
  ARRAY_OF(cell) cells;
  uint64_t lines;
  size_t skipped;    /* bytes since the last row of data */
  bool row_ended;    /* with a line break */
  bool ragged;       /* some whole row was narrower than the header */
  bool awaiting_end; /* "# weir trace N" was seen, and no "# end" since */
} table;

/* Reads up to the first row that is the header of one of `layouts`, which ends with a null. Call
 * table_close whether or not it works. */
bool table_open(table *rows, input *in, const table_layout *const *layouts);
void table_close(table *rows);

/* Moves to the next row of data. False at the end, or on failure. */
bool table_next(table *rows);

/* Each fails if the field is empty or no number. */
bool table_decimal(table *rows, size_t field, uint64_t *out);
bool table_hexadecimal(table *rows, size_t field, uint64_t *out);

/* A field's text with its doubled quotes undone. Call it once for a field of a row. */
cell table_text(table *rows, size_t field);

/* ---- The steps of table_next, for spreadsheet.c ---- */

typedef enum split_result {
  SPLIT_DONE,
  SPLIT_OPEN_QUOTE,
  SPLIT_STRAY_TEXT,
  SPLIT_WIDE
} split_result;

bool table_next_line(table *rows);                     /* into `row` */
split_result table_split(table *rows, char delimiter); /* into `cells`, as far as it can */
bool table_pick_fields(table *rows); /* into `field`; false if the action is unknown */

#endif
