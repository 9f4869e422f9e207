#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/report/page.h"

static bool is_same_file(const char *left, const char *right) {
  struct stat a, b;
  return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

static bool write_file(const job *work, const replay_result *result, profile *seen) {
  const char *path = work->arguments.output;
  if (strcmp(path, "-") == 0) return console_check_memory(page_write(stdout, work, result, seen));
  FILE *out = fopen(path, "we");
  if (!out) return console_fail("cannot write %s: %s", path, strerror(errno));
  const bool made = console_check_memory(page_write(out, work, result, seen));
  const bool written = !ferror(out);
  if (fclose(out) != 0 || !written)
    return console_fail("cannot write %s: %s", path, strerror(errno));
  if (made) printf("Wrote %s\n", path);
  return made;
}

bool command_report(const job *work) {
  const arguments *given = &work->arguments;
  if (given->file && is_same_file(given->file, given->output)) {
    return console_fail("the report would overwrite its input, %s", given->file);
  }
  profile seen;
  replay_result result;
  const replay_hooks hooks = {"replaying", profile_observe, &seen};
  bool ok = console_check_memory(profile_init(&seen, &work->recording)) &&
            replay_run(&work->recording, &given->target, &hooks, &result);
  if (ok) {
    /* The page of a replay that ran out of memory shows what filled the device. */
    profile_finish(&seen, &result);
    ok = write_file(work, &result, &seen) &&
         (!*result.failure || console_fail("%s: %s", work->name, result.failure));
  }
  profile_destroy(&seen);
  return ok;
}
