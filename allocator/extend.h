/* One step towards room for a request: more addresses, more memory, or a view. The device's locks
 * are held as in backing.h. */
#ifndef ALLOCATOR_EXTEND_H
#define ALLOCATOR_EXTEND_H

#include "allocator/request.h"

typedef struct attempt {
  const request *wanted;
  size_t shortfall; /* of room, if that is why it failed; 0 if the driver refused */
  int views_left;
  uint64_t latest_stamp; /* that the host will wait for */
} attempt;

/* Success means that something has changed, and it is worth looking again. */
weir_status extend(attempt *try);

/* How many more bytes the limits, and what is known of the driver, allow. */
size_t room_in_pool(const weir_pool *pool);
size_t room_on_device(const weir_device *device);

#endif
