/* The commands. One that returns false has said why. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/arguments.h"

typedef struct job {
  arguments arguments;
  /* For the commands that take a file. */
  const char *name;
  trace recording;
} job;

bool command_replay(const job *work);
bool command_fit(const job *work);
bool command_report(const job *work);
bool command_devices(const job *work);
bool command_selftest(const job *work);

#endif
