/* What the readers refuse. docs/formats.md lists the same figures. */
#ifndef TRACES_READER_LIMITS_H
#define TRACES_READER_LIMITS_H

#include <stdint.h>

#define LIMIT_FILE_BYTES (UINT64_C(16) << 30)  /* after decompression */
#define LIMIT_PARSED_BYTES (UINT64_C(2) << 30) /* that a parsed snapshot takes in memory */
#define LIMIT_TAG_BYTES (UINT64_C(1) << 30)
#define LIMIT_LIVE_BYTES (UINT64_C(1) << 50) /* on one device */

enum {
  LIMIT_EVENTS = 100 * 1000 * 1000,
  LIMIT_STREAMS = 1 << 14,
  LIMIT_POOLS = 1 << 14,      /* at one time */
  LIMIT_TEXT_BYTES = 1 << 20, /* a row, a string, or a run of white space */
  LIMIT_COLUMNS = 1024,
  LIMIT_ROW_LINES = 100,
  LIMIT_TITLE_ROWS = 1000,
  LIMIT_SKIPPED_BYTES = 64 << 20, /* of comments and blank rows in one run */
  LIMIT_NESTING = 64,
};

#endif
