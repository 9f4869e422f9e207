#include "cli/commands.h"
#include "cli/console.h"
#include "cli/summary.h"

bool command_replay(const job *work) {
  const target_settings *settings = &work->arguments.target;
  replay_result result;
  if (!replay_run(&work->recording, settings, &(replay_hooks){.progress_label = "replaying"},
                  &result)) {
    return false;
  }
  (work->arguments.json ? summary_print_json : summary_print_text)(work, &result,
                                                                   settings->capacity);
  return !*result.failure || console_fail("%s: %s", work->name, result.failure);
}
