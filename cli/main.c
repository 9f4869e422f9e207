/* The weir command: picks a command, and gives it its settings and its file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"

typedef struct command {
  const char *name, *purpose;
  unsigned accepts;
  bool needs_tags;
  bool (*run)(const job *work);
  const char *default_device; /* null for the simulator */
} command;

enum { ACCEPTS_REPLAY = ACCEPTS_FILE | ACCEPTS_DEVICE | ACCEPTS_CAPACITY };

static const command COMMANDS[] = {
    {"replay", "Run a recording through the allocator, and print what it reserves",
     ACCEPTS_REPLAY | ACCEPTS_JSON | ACCEPTS_STATS, false, command_replay, NULL},
    {"fit", "Find the smallest GPU on which a recording completes",
     ACCEPTS_FILE | ACCEPTS_JSON | ACCEPTS_STATS, false, command_fit, NULL},
    {"report", "Write a page that shows where a recording's memory goes",
     ACCEPTS_REPLAY | ACCEPTS_OUTPUT, true, command_report, NULL},
    {"devices", "List this machine's devices", ACCEPTS_JSON, false, command_devices, NULL},
    {"selftest", "Check weir on a device of this machine, by default cuda:0",
     ACCEPTS_DEVICE | ACCEPTS_JSON, false, command_selftest, "cuda:0"},
    {0},
};

static const char ABOUT_FILES[] =
    "FILE is a weir trace or snapshot, a PyTorch memory snapshot or an RMM log, plain or gzip;\n"
    "- is standard input. WEIR_CONF sets the allocator's options.\n";

static void print_help(FILE *out) {
  fputs("usage: weir COMMAND [FILE] [OPTION...]\n\n", out);
  for (const command *each = COMMANDS; each->name; each++) {
    fprintf(out, "  %-9s%-6s%s\n", each->name, each->accepts & ACCEPTS_FILE ? "FILE" : "",
            each->purpose);
  }
  fprintf(
      out,
      "\n%s"
      "`weir COMMAND --help` lists a command's options, and `weir --version` gives the version.\n"
      "The exit status is 0 on success, 1 on failure, and 2 for a mistake in the command line.\n",
      ABOUT_FILES);
}

static void print_command_help(const command *chosen) {
  const bool takes_file = chosen->accepts & ACCEPTS_FILE;
  printf("usage: weir %s%s [OPTION...]\n\n%s.\n%s\n", chosen->name, takes_file ? " FILE" : "",
         chosen->purpose, takes_file ? ABOUT_FILES : "");
  arguments_print_help(chosen->accepts);
}

static bool read_options(weir_options *options) {
  return (weir_options_init(options) == WEIR_OK &&
          weir_options_parse(options, getenv("WEIR_CONF")) == WEIR_OK) ||
         console_fail("WEIR_CONF: %s", weir_last_error());
}

static int run(const command *chosen, int argc, char **argv) {
  job work = {.arguments = {.output = "report.html", .target.device = chosen->default_device}};
  if (!arguments_parse(argc, argv, chosen->accepts, &work.arguments)) {
    fprintf(stderr, "Try `weir %s --help`.\n", chosen->name);
    return EXIT_USAGE;
  }
  if (work.arguments.help) {
    print_command_help(chosen);
    return EXIT_SUCCESS;
  }
  if (chosen->accepts & ACCEPTS_FILE && !read_options(&work.arguments.target.options))
    return EXIT_USAGE;
  const bool ok =
      (!(chosen->accepts & ACCEPTS_FILE) || load_recording(&work, chosen->needs_tags)) &&
      chosen->run(&work);
  trace_destroy(&work.recording);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* `argv[0]` is the command's name. */
static int dispatch(int argc, char **argv) {
  const char *name = argv[0];
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
    print_help(stdout);
    return EXIT_SUCCESS;
  }
  if (strcmp(name, "--version") == 0) {
    printf("weir %s\n", weir_version());
    return EXIT_SUCCESS;
  }
  for (const command *each = COMMANDS; each->name; each++) {
    if (strcmp(name, each->name) == 0) return run(each, argc, argv);
  }
  console_fail("there is no command '%s'\nTry `weir --help`.", name);
  return EXIT_USAGE;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    print_help(stderr);
    return EXIT_USAGE;
  }
  /* `bazel run` starts a program elsewhere, and says where the user was. */
  const char *directory = getenv("BUILD_WORKING_DIRECTORY");
  if (directory && *directory && chdir(directory) != 0) {
    console_fail("%s: %s", directory, strerror(errno));
    return EXIT_FAILURE;
  }
  const int status = dispatch(argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  console_fail("cannot write to standard output: %s", strerror(errno));
  return EXIT_FAILURE;
}
