/* A replay's figures on standard output. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "cli/commands.h"
#include "cli/replay.h"

/* Such as "the simulated driver". */
const char *summary_target_name(const target_settings *settings);

/* `capacity` is that of the replay, or 0 for the devices' own. */
void summary_print_text(const job *work, const replay_result *result, size_t capacity);
void summary_print_json(const job *work, const replay_result *result, size_t capacity);

#endif
