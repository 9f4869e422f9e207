/* `weir selftest`: checks weir, and the driver rules that it rests on, on the user's own device. */
#ifndef CLI_SELFTEST_SELFTEST_H
#define CLI_SELFTEST_SELFTEST_H

#include <stdbool.h>
#include <stdio.h>

/* Tests the named device and reports to `out`. `cuda_entry` is as in weir_options. True if nothing
 * failed. */
bool selftest_run(const char *device, void (*cuda_entry)(void), bool json, FILE *out);

#endif
