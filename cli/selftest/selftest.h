/* `weir selftest`: checks weir, and the driver rules that it rests on, on the user's own GPU. */
#ifndef WEIR_CLI_SELFTEST_SELFTEST_H
#define WEIR_CLI_SELFTEST_SELFTEST_H

#include <stdbool.h>
#include <stdio.h>

/* `argv[0]` is the subcommand's name. Gives the exit code. */
int selftest_main(int argc, char **argv);

/* Tests a device of the driver whose cuGetProcAddress_v2 is `entry`, or of libcuda.so.1 if that is
 * null, and reports to `out`. True if everything passed. */
bool selftest_run(void (*entry)(void), int device, FILE *out);

#endif
