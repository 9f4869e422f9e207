#include "cli/arguments.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/console.h"

enum {
  DEVICE,
  CAPACITY,
  SCALE_DOWN,
  FINISH,
  CHECK,
  RETRY_FAILED,
  SAMPLE,
  STATS,
  JSON,
  OUTPUT,
  HELP,
  FLAG_COUNT
};

static const struct flag {
  const char *name, *value;
  unsigned needs;
  const char *help;
} FLAGS[FLAG_COUNT] = {
    [DEVICE] = {"device", "NAME", ACCEPTS_DEVICE,
                "such as cuda:0, opencl:1 or host; sim is the simulated driver"},
    [CAPACITY] = {"capacity", "SIZE", ACCEPTS_CAPACITY,
                  "of each device, such as 24GiB; sim has 80 GiB"},
    [SCALE_DOWN] = {"scale-down", "N", ACCEPTS_CAPACITY,
                    "divide every size by N, for a small device"},
    [FINISH] = {"finish", "WHEN", ACCEPTS_FILE,
                "simulated work finishes when `asked` (the default) or at `steps`"},
    [CHECK] = {"check", NULL, ACCEPTS_FILE,
               "check every reuse: by the simulator, or on a device by kernels"},
    [RETRY_FAILED] = {"retry-failed", NULL, ACCEPTS_FILE,
                      "also make the requests that failed in the recording"},
    [SAMPLE] = {"sample", NULL, ACCEPTS_FILE, "in place of FILE, a built-in ResNet-50 trace"},
    [STATS] = {"stats", NULL, ACCEPTS_STATS, "add the table of memory statistics"},
    [JSON] = {"json", NULL, ACCEPTS_JSON, "print one JSON object"},
    [OUTPUT] = {"output", "PATH", ACCEPTS_OUTPUT,
                "(-o) the page, report.html by default; - is standard output"},
    [HELP] = {"help", NULL, 0, "(-h) print this"},
};

/* getopt_long gives a flag's number above this, apart from the letters. */
enum { FIRST_FLAG = 256 };

void arguments_print_help(unsigned accepted) {
  for (const struct flag *flag = FLAGS; flag < FLAGS + FLAG_COUNT; flag++) {
    if (flag->needs & ~accepted) continue;
    const int value_width = 13 - (int)strlen(flag->name);
    printf("  --%s %-*s %s\n", flag->name, value_width, flag->value ? flag->value : "", flag->help);
  }
}

/* A device that is well named but absent is no mistake in the command line. */
static bool parse_device(const char *name, target_settings *settings) {
  settings->device = strcasecmp(name, "sim") == 0 ? NULL : name;
  settings->on_host = false;
  if (!settings->device) return true;
  weir_allocator *allocator = NULL;
  weir_device *device = NULL;
  weir_status status = weir_create(NULL, &allocator);
  if (!status) status = weir_device_find(allocator, name, &device);
  if (!status) settings->on_host = weir_device_describe(device)->host_memory;
  weir_destroy(allocator);
  return status != WEIR_ERROR_ARGUMENT ||
         console_fail("--device must be sim or a device, and %s", weir_last_error());
}

static bool parse_divisor(const char *text, size_t *divisor) {
  *divisor = text[strspn(text, "0123456789")] ? 0 : strtoull(text, NULL, 10);
  return (*divisor && *divisor <= UINT32_MAX) ||
         console_fail("--scale-down must be a whole number from 1 to %u, not '%s'", UINT32_MAX,
                      text);
}

/* Through the library's parser, so that a size is spelled as in WEIR_CONF. */
static bool parse_capacity(const char *text, size_t *capacity) {
  char setting[64];
  weir_options options;
  const int length = snprintf(setting, sizeof setting, "memory_limit:%s", text);
  if (length >= (int)sizeof setting || strchr(text, ',') ||
      weir_options_init(&options) != WEIR_OK || weir_options_parse(&options, setting) != WEIR_OK ||
      !options.memory_limit) {
    return console_fail("--capacity must be a size above 0, such as 24GiB or 512M, not '%s'", text);
  }
  *capacity = options.memory_limit;
  return true;
}

static bool apply(int flag, const char *value, arguments *out) {
  switch (flag) {
    case DEVICE: return parse_device(value, &out->target);
    case CAPACITY: return parse_capacity(value, &out->target.capacity);
    case SCALE_DOWN: return parse_divisor(value, &out->scale_down);
    case FINISH:
      out->target.finish_at_steps = strcasecmp(value, "steps") == 0;
      return out->target.finish_at_steps || strcasecmp(value, "asked") == 0 ||
             console_fail("--finish must be asked or steps, not '%s'", value);
    case CHECK: out->target.check = true; break;
    case RETRY_FAILED: out->retry_failed = true; break;
    case STATS: out->stats = true; break;
    case JSON: out->json = true; break;
    case OUTPUT: out->output = value; break;
    case HELP: out->help = true; break;
    default: break;
  }
  return true;
}

static bool fail_option(int found, char **argv) {
  if (found == ':') return console_fail("%s needs a value", argv[optind - 1]);
  if (optopt >= FIRST_FLAG) {
    return console_fail("--%s takes no value", FLAGS[optopt - FIRST_FLAG].name);
  }
  return optopt ? console_fail("%s has no option -%c", argv[0], optopt)
                : console_fail("%s has no option %s", argv[0], argv[optind - 1]);
}

bool arguments_parse(int argc, char **argv, unsigned accepted, arguments *out) {
  struct option options[FLAG_COUNT + 1] = {0};
  for (int flag = 0, count = 0; flag < FLAG_COUNT; flag++) {
    if (FLAGS[flag].needs & ~accepted) continue;
    options[count++] =
        (struct option){FLAGS[flag].name, FLAGS[flag].value ? required_argument : no_argument, NULL,
                        FIRST_FLAG + flag};
  }
  bool needs_file = accepted & ACCEPTS_FILE;
  const char *letters = accepted & ACCEPTS_OUTPUT ? ":ho:" : ":h";
  for (int found; (found = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
    if (found == ':' || found == '?') return fail_option(found, argv);
    const int flag = found == 'h' ? HELP : found == 'o' ? OUTPUT : found - FIRST_FLAG;
    if (!apply(flag, optarg, out)) return false;
    needs_file &= flag != SAMPLE;
  }
  if (out->help) return true;

  if (needs_file) {
    if (optind == argc) return console_fail("%s needs a FILE, or - for standard input", argv[0]);
    out->file = argv[optind++];
  }
  if (optind < argc) return console_fail("unexpected argument '%s'", argv[optind]);
  if (out->target.device && out->target.finish_at_steps) {
    return console_fail("--finish applies to --device sim alone");
  }
  return !(out->target.check && out->target.on_host) ||
         console_fail("--check needs the simulator or a device that runs kernels");
}
