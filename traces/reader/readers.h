/* One reader for each format. One that returns false has recorded why in the input. */
#ifndef TRACES_READER_READERS_H
#define TRACES_READER_READERS_H

#include "traces/reader/builder.h"
#include "traces/reader/parsed.h"
#include "traces/reader/table.h"

/* Tables: each call takes the current row. */
extern const table_layout trace_rows_layout, rmm_rows_layout;
bool trace_rows_read(builder *build, table *rows);
bool rmm_rows_read(builder *build, table *rows);

/* Snapshots: the file is parsed whole, and then read. */
bool pickle_parse(parsed *data, parsed_value *root);
bool json_parse(parsed *data, parsed_value *root);
bool snapshot_read(builder *build, const parsed *data, parsed_value root);

#endif
