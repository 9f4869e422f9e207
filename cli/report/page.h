/* Writes the report: page.html, with its style, its script and a replay's data put in. */
#ifndef CLI_REPORT_PAGE_H
#define CLI_REPORT_PAGE_H

#include <stdio.h>

#include "cli/commands.h"
#include "cli/report/profile.h"

/* Reorders the profile's blocks. False if host memory ran out; write errors stay in `out`. */
bool page_write(FILE *out, const job *work, const replay_result *result, profile *seen);

#endif
