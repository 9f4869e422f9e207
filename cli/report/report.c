#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/report/page.h"

static bool would_overwrite_input(const job *work) {
  struct stat in, out;
  return work->file &&
         (strcmp(work->file, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(work->file, &in)) == 0 &&
         stat(work->output, &out) == 0 && S_ISREG(in.st_mode) && in.st_dev == out.st_dev &&
         in.st_ino == out.st_ino;
}

static bool report(const job *work) {
  if (would_overwrite_input(work))
    return console_fail("the report would overwrite its input, %s", work->output);
  profile seen;
  replay_result result;
  const replay_hooks hooks = {"replaying", profile_observe, &seen};
  bool ok = console_check_memory(profile_init(&seen, &work->recording)) &&
            replay_run(&work->recording, &work->target, &hooks, &result);
  if (ok) {
    /* The page of a replay that ran out of memory shows what filled the device. */
    profile_finish(&seen, &result);
    ok = page_write(work, &result, &seen) &&
         (!*result.failure || console_fail("%s: %s", work->name, result.failure));
  }
  profile_destroy(&seen);
  return ok;
}

int report_main(const command_t *self, int argc, char **argv) {
  job work = {.output = "report.html", .keep_tags = true};
  const flag_t flags[] = {
      FLAG_DEVICE(&work.target),
      FLAGS_OF_SIZE(work),
      FLAGS_OF_RECORDING(work),
      {"output", "PATH", "(-o) the page, report.html by default; - is standard output",
       .out = &work.output, .letter = 'o'},
      {0}};
  flags_parse(self, flags, argc, argv, &work.file);
  return job_run(self, &work, report);
}
