/* Writes a snapshot's list of stack frames as a tag. */
#ifndef CLI_TRACE_FRAMES_H
#define CLI_TRACE_FRAMES_H

#include "cli/trace/parsed.h"

enum { FRAMES_TEXT_SIZE = 4096 };

/* One frame to a line, for as many as fit. Returns the length. */
size_t frames_text(const parsed *data, parsed_value frames, char out[FRAMES_TEXT_SIZE]);

#endif
