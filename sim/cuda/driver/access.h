/* The checker: who may reach which addresses, who owns which bytes, and in what order they are
 * used. Reuse is judged by physical byte, and unmapping by address. */
#ifndef WEIR_SIM_CUDA_DRIVER_ACCESS_H
#define WEIR_SIM_CUDA_DRIVER_ACCESS_H

#include "sim/cuda/driver/memory.h"

enum access {
  ACCESS_USE,   /* may run beside any earlier work */
  ACCESS_READ,  /* comes after the last write */
  ACCESS_WRITE, /* comes after all earlier work */
  ACCESS_CLAIM, /* a new owner's first write */
};

/* A copy reaches plain memory anywhere. Only a peer copy does the same for virtual memory. */
enum agent { AGENT_HOST, AGENT_KERNEL, AGENT_COPY, AGENT_PEER_COPY };

bool drv_can_reach(CUcontext context, enum agent agent, enum access access, uint64_t address,
                   size_t size);
/* The same, and counts a violation if not. */
bool drv_reach(CUcontext context, enum agent agent, enum access access, uint64_t address,
               size_t size);

/* The rest take ranges that can be reached. */

/* Checks and remembers the work that is about to be queued on `line`. A NULL line is the host. */
void drv_touch(struct timeline *line, enum access access, uint64_t address, size_t size);
void drv_claim(uint64_t address, size_t size, bool captured);
void drv_disclaim(uint64_t address, size_t size);
/* A graph is about to write what it claimed: nobody from outside a capture may own that now. */
void drv_check_graph_owns(uint64_t address, size_t size);

/* Counts the violations of unmapping now. False if the host has not seen its work finish. */
bool drv_check_unmap(const struct mapping *mapping);
void drv_finish_users(const struct mapping *mapping);

void drv_history_free(struct history *history);

#endif
