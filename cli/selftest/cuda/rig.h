/* What the self-test needs on CUDA beyond the public API: the driver itself. */
#ifndef CLI_SELFTEST_CUDA_RIG_H
#define CLI_SELFTEST_CUDA_RIG_H

#include "allocator/backend/cuda/driver.h"
#include "cli/selftest/rig.h"

/* The functions that an application needs and the allocator does not. */
#define RIG_FUNCTIONS(X)                        \
  X(DriverGetVersion, 2020, REQUIRED)           \
  X(GraphDestroy, 10000, REQUIRED)              \
  X(GraphExecDestroy, 10000, REQUIRED)          \
  X(GraphInstantiateWithFlags, 11040, REQUIRED) \
  X(GraphLaunch, 10000, REQUIRED)               \
  X(MemGetAddressRange, 3020, OPTIONAL)         \
  X(StreamBeginCapture, 10010, REQUIRED)        \
  X(StreamEndCapture, 10000, REQUIRED)

typedef struct rig_functions {
  RIG_FUNCTIONS(CUDA_FUNCTION_FIELD)
} rig_functions;

typedef struct cuda_rig {
  cuda_driver_t driver;
  rig_functions more;
  int driver_version;
  CUdevice handle;
  CUcontext context;
  size_t granularity; /* 0 without virtual memory */
} cuda_rig;

/* Sets `r->cuda`, and makes the device's primary context current. Close it even if this fails. */
void cuda_rig_open(rig *r, cuda_rig *cuda, int index);
void cuda_rig_close(const cuda_rig *cuda);

#define DRIVER(r, name, ...) WEIR(r, CUDA_CALL(&(r)->cuda->driver, name, __VA_ARGS__))
#define DRIVER_MORE(r, name, ...) \
  WEIR(r, cuda_check(&(r)->cuda->driver, "cu" #name, (r)->cuda->more.name(__VA_ARGS__)))

/* Virtual memory straight from the driver: a reserved range, and chunks to map into it. */
CUmemAllocationProp rig_chunk_properties(const rig *r);
CUresult rig_grant(const rig *r, CUdeviceptr address, size_t size);

typedef struct rig_range {
  CUdeviceptr address;
  size_t chunk_size;
  CUmemGenericAllocationHandle chunks[2];
} rig_range;

/* Reserves room for two chunks, and creates them. Unmap them before destroying the range. */
rig_range rig_range_create(rig *r, size_t chunk_size);
void rig_range_map(rig *r, const rig_range *range, int place, int chunk);
void rig_range_destroy(rig *r, const rig_range *range);

/* ---- The parts ---- */

extern const rig_case cuda_checks[];
void cuda_report_costs(rig *r, bool has_kernels);
void cuda_report_rules(rig *r);

#endif
