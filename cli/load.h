/* Reads the file that a command was given, and warns of what a replay will leave out. */
#ifndef CLI_LOAD_H
#define CLI_LOAD_H

#include "cli/commands.h"

/* Sets `name` and `recording`. If false, it has said why. */
bool load_recording(job *work, bool keep_tags);

#endif
