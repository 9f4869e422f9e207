#include "cli/commands.h"
#include "cli/selftest/selftest.h"
#include "sim/sim.h"

bool command_selftest(const job *work) {
  const arguments *given = &work->arguments;
  if (given->target.device) return selftest_run(given->target.device, NULL, given->json, stdout);
  sim_config config = sim_defaults();
  config.real_memory = true;
  config.capacity = (size_t)1 << 30;
  sim_reset(&config);
  return selftest_run("cuda:0", sim_entry(), given->json, stdout);
}
