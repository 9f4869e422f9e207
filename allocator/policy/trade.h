/* Memory passes between a pool's medium and large arenas, so that neither grows while the other
 * has some to spare.
 *
 * A large block may lie in the medium arena at any time. A medium block in the large arena is a
 * guest, and pins far more than itself, so guests have an allowance. Beyond it, and where large
 * blocks no longer fit, finished chunks of one arena are given back so that the other may grow. */
#ifndef ALLOCATOR_POLICY_TRADE_H
#define ALLOCATOR_POLICY_TRADE_H

#include "allocator/backing/backing.h"
#include "allocator/heap/fit.h"

/* Before a request grows past the slack, and with the mapping mutex. It may claim a block for the
 * request, which it returns. */
block_t *trade(backing_t *backing, const request_t *request);

#endif
