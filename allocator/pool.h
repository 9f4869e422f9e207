/* The lives of pools. The device's lock is held throughout. */
#ifndef ALLOCATOR_POOL_H
#define ALLOCATOR_POOL_H

#include "allocator/state.h"

/* For the default pool, which starts zeroed. */
void pool_init(weir_pool *pool, weir_device *device);

/* A pool that nobody has a handle to. Null if there is no host memory. */
weir_pool *pool_create_for_graph(weir_device *device);

/* With the backing mutex too: gives back the finished memory of ownerless pools, and ends those
 * that are empty. */
void pools_collect(weir_device *device);

void pools_destroy(weir_device *device);

#endif
