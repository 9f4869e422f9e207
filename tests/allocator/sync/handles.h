/* Locks and mutexes by number, since C++17 cannot read headers that have C11's atomics. */
#ifndef WEIR_TESTS_ALLOCATOR_SYNC_HANDLES_H
#define WEIR_TESTS_ALLOCATOR_SYNC_HANDLES_H

#include <stdbool.h>

enum { PROCESS_LOCK, ALLOCATOR_LOCK, DEVICE_LOCK, OTHER_DEVICE_LOCK };

void take_lock(int lock);
void drop_lock(int lock);
bool lock_has_sleeper(int lock);

/* There are three. */
bool take_mutex(int mutex);
void drop_mutex(int mutex);
unsigned mutex_tickets(int mutex); /* one for each thread that has ever queued for it */

/* One in_flight_t, under DEVICE_LOCK. */
void enter_flight(void);
void leave_flight(void);
void drain_flight(void);
bool flight_is_awaited(void);

/* Calls a back end that does nothing. */
void call_driver(bool slow);

#endif
