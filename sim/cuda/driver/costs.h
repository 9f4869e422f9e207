/* The cost model, in microseconds. Every call pays its fixed part, even if it fails. */
#ifndef WEIR_SIM_CUDA_DRIVER_COSTS_H
#define WEIR_SIM_CUDA_DRIVER_COSTS_H

#define COST_EVENT_RECORD 1.5
#define COST_QUERY 1.0
#define COST_STREAM_WAIT 3.0
#define COST_ALLOC 220.0
#define COST_FREE 75.0
#define COST_CREATE 70.0
#define COST_RELEASE 25.0
#define COST_RESERVE 2.0 /* and to free the addresses */
#define COST_MAP 2.0
#define COST_SET_ACCESS 40.0 /* for each mapping and device */
#define COST_UNMAP 30.0      /* for each mapping */

#define COST_ALLOC_PER_BYTE (0.1 / (1 << 20))
#define COST_RETURN_PER_BYTE (0.37 / (1 << 20)) /* cuMemFree and cuMemRelease */

#endif
