/* The command line, as settings. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "cli/target.h"

/* A command accepts some of these. */
enum {
  ACCEPTS_FILE = 1 << 0, /* and --sample, --retry-failed, --finish and --check */
  ACCEPTS_DEVICE = 1 << 1,
  ACCEPTS_CAPACITY = 1 << 2, /* and --scale-down */
  ACCEPTS_JSON = 1 << 3,
  ACCEPTS_STATS = 1 << 4,
  ACCEPTS_OUTPUT = 1 << 5,
};

typedef struct arguments {
  const char *file; /* null for the sample */
  const char *output;
  target_settings target;
  size_t scale_down; /* what every size is divided by; 0 if that was not asked for */
  bool help, json, stats, retry_failed;
} arguments;

/* `out` holds the defaults, and `argv[0]` is the command's name. Says what is wrong, if anything,
 * and returns false. */
bool arguments_parse(int argc, char **argv, unsigned accepted, arguments *out);

/* Describes the accepted options on standard output. */
void arguments_print_help(unsigned accepted);

#endif
