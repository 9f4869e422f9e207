#include "cli/commands.h"
#include "cli/console.h"
#include "cli/replay/summary.h"

static bool replay(const job *work) {
  replay_result result;
  if (!replay_run(&work->recording, &work->target, &(replay_hooks){.progress_label = "replaying"},
                  &result))
    return false;
  (work->json ? summary_print_json : summary_print_text)(work, &result, work->target.capacity);
  return !*result.failure || console_fail("%s: %s", work->name, result.failure);
}

int replay_main(const command_t *self, int argc, char **argv) {
  job work = {0};
  const flag_t flags[] = {FLAG_DEVICE(&work.target),
                          FLAGS_OF_SIZE(work),
                          FLAGS_OF_RECORDING(work),
                          FLAGS_OF_SUMMARY(work),
                          {0}};
  flags_parse(self, flags, argc, argv, &work.file);
  return job_run(self, &work, replay);
}
