#ifndef TESTS_STATS_RECORDER_AT_EXIT_H
#define TESTS_STATS_RECORDER_AT_EXIT_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where a signal handler that calls exit has interrupted the recorder. */
typedef enum interrupted { NOWHERE, IN_A_ROW, IN_A_WRITE } interrupted_t;

/* Records an alloc, calls recorder_close_at_exit, records the free and closes. True if the file was
 * still open by then just when the recorder had been interrupted. */
bool record_and_close_at_exit(const char *path, interrupted_t where);

#ifdef __cplusplus
}
#endif
#endif
