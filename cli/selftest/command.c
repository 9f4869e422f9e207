#include <stdlib.h>

#include "cli/commands.h"
#include "cli/replay/job.h"
#include "cli/selftest/selftest.h"
#include "sim/sim.h"

int selftest_main(const command_t *self, int argc, char **argv) {
  target_settings on = {.device = "cuda:0"};
  bool json = false;
  flags_parse(self, (const flag_t[]){FLAG_DEVICE(&on), FLAG_JSON(&json), {0}}, argc, argv, NULL);
  if (on.device) return selftest_run(on.device, NULL, json, stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
  sim_config config = sim_defaults();
  config.real_memory = true;
  config.capacity = (size_t)1 << 30;
  sim_reset(&config);
  return selftest_run("cuda:0", sim_entry(), json, stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}
