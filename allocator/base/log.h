/* Messages for people, which go to the program's log callback. */
#ifndef ALLOCATOR_BASE_LOG_H
#define ALLOCATOR_BASE_LOG_H

#include "weir/weir.h"

/* One line, without "weir: " or a line break. Control characters are replaced. No device's lock may
 * be held, since a callback may be slow. */
void log_message(weir_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
