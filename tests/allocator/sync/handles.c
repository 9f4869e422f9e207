#include "tests/allocator/sync/handles.h"

#include "allocator/driver/driver.h"
#include "allocator/sync/in_flight.h"
#include "allocator/sync/mutex.h"

static lock_t locks[] = {LOCK_INIT(RANK_PROCESS), LOCK_INIT(RANK_ALLOCATOR), LOCK_INIT(RANK_DEVICE),
                         LOCK_INIT(RANK_DEVICE)};
static mutex_t mutexes[3];
static in_flight_t flight;

void take_lock(int lock) { lock_acquire(&locks[lock]); }
void drop_lock(int lock) { lock_release(&locks[lock]); }
bool lock_has_sleeper(int lock) { return locks[lock].contended; }

bool take_mutex(int mutex) { return mutex_acquire(&mutexes[mutex]); }
void drop_mutex(int mutex) { mutex_release(&mutexes[mutex]); }
unsigned mutex_tickets(int mutex) { return mutexes[mutex].next_ticket; }

void enter_flight(void) { in_flight_enter(&flight); }
void leave_flight(void) { in_flight_leave(&flight); }
void drain_flight(void) { in_flight_drain(&flight, &locks[DEVICE_LOCK]); }
bool flight_is_awaited(void) { return flight.waiters != 0; }

static weir_status do_nothing(void *context, int device, void *event) {
  (void)context, (void)device, (void)event;
  return WEIR_OK;
}

void call_driver(bool slow) {
  static backend_t backend = {
      .table = {.event_destroy = do_nothing, .event_synchronize = do_nothing}};
  static driver_t driver = {.backend = &backend};
  (void)(slow ? DRIVER_CALL(&driver, event_synchronize, NULL)
              : DRIVER_CALL(&driver, event_destroy, NULL));
}
