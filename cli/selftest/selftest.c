#include "cli/selftest/selftest.h"

#include <stdlib.h>
#include <string.h>

#include "cli/selftest/rig.h"
#include "sim/sim.h"

static const char usage[] =
    "usage: weir selftest [--device DEVICE]\n"
    "\n"
    "Checks weir on your GPU: writes and verifies patterns through reuse across streams, chunk\n"
    "moves, graph replay, pinned copies and out-of-memory, probes the driver's undocumented "
    "rules,\n"
    "and times its calls. It needs only the driver and about 200 MiB of the device.\n"
    "\n"
    "  --device DEVICE  cuda:N (default cuda:0), or sim for the simulated driver\n";

static void print_device(rig *r, FILE *out) {
  size_t available = 0;
  size_t total = 0;
  DRIVER(r, MemGetInfo, &available, &total);
  if (!rig_ok(r)) return;
  fprintf(out, "weir %s on cuda:%d, %s, driver for CUDA %d.%d\n", weir_version(), r->index, r->name,
          r->driver_version / 1000, r->driver_version % 1000 / 10);
  fprintf(out, "%zu MiB, of which this context and other programs hold %zu\n", total >> 20,
          (total - available) >> 20);
}

bool selftest_run(void (*entry)(void), int device, FILE *out) {
  rig r;
  rig_tally tally = {0};
  rig_open(&r, entry, device);
  print_device(&r, out);
  if (rig_ok(&r)) {
    selftest_checks(&r, out, &tally);
    selftest_costs(&r, out, &tally);
    /* The simulator sees faults that no pattern shows. The probes, next, commit some on purpose. */
    if (entry == sim_entry() && sim_violations()) {
      rig_fail(&r, "%s", sim_first_violation());
      rig_report(&r, out, "the simulator's rules", &tally);
    }
    selftest_probes(&r, out, &tally);
  } else {
    rig_report(&r, out, "opening the device", &tally);
  }
  rig_close(&r);
  fprintf(out, "\n%d passed, %d failed\n", tally.passed, tally.failed);
  return !tally.failed;
}

static bool run_simulated(void) {
  sim_config config = sim_defaults();
  config.real_memory = true;
  config.capacity = MIB(1024);
  sim_reset(&config);
  return selftest_run(sim_entry(), 0, stdout);
}

/* The N of "cuda:N", or -1. */
static int cuda_index(const char *name) {
  if (strcmp(name, "cuda") == 0) return 0;
  if (strncmp(name, "cuda:", 5) != 0) return -1;
  size_t digits = strspn(name + 5, "0123456789");
  return digits && digits < 4 && !name[5 + digits] ? (int)strtol(name + 5, NULL, 10) : -1;
}

static int misuse(const char *problem, const char *argument) {
  fprintf(stderr, "weir selftest: %s '%s'\nTry 'weir selftest --help'.\n", problem, argument);
  return 2;
}

int selftest_main(int argc, char **argv) {
  const char *device = "cuda:0";
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
      fputs(usage, stdout);
      return 0;
    }
    if (strncmp(argv[i], "--device=", 9) == 0) {
      device = argv[i] + 9;
    } else if (strcmp(argv[i], "--device") != 0) {
      return misuse("unknown argument", argv[i]);
    } else if (++i < argc) {
      device = argv[i];
    } else {
      return misuse("a value must follow", "--device");
    }
  }
  if (strcmp(device, "sim") == 0) return run_simulated() ? 0 : 1;
  if (cuda_index(device) < 0) return misuse("the device must be cuda:N or sim, not", device);
  return selftest_run(NULL, cuda_index(device), stdout) ? 0 : 1;
}
