/* Finding memory for a request, cheapest source first. */
#ifndef ALLOCATOR_MISS_H
#define ALLOCATOR_MISS_H

#include "allocator/request.h"

/* Gives a claimed block. The device's lock is held on entry and on return, and let go for anything
 * slow. */
weir_status miss_serve(const request *wanted, block **out);

#endif
