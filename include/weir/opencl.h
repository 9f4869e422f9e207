/* OpenCL devices. A stream is an in-order cl_command_queue. This header needs none of OpenCL's. */
#ifndef WEIR_OPENCL_H
#define WEIR_OPENCL_H

#include "weir/device.h"

#ifdef __cplusplus
extern "C" {
#endif

struct _cl_context;
struct _cl_device_id;
struct _cl_command_queue;

enum { WEIR_OPENCL_BUFFERS = 1 /* use buffers even if the device has shared virtual memory */ };

/* Gives the device that serves the program's own `context` on `device`: the listed one if that has
 * not been used yet, or else a new one after the others. The same pair gives the same device again.
 * The allocator keeps a reference to the context. Can be slow. */
weir_status weir_opencl_adopt(weir_allocator *allocator, struct _cl_context *context,
                              struct _cl_device_id *device, unsigned flags, weir_device **out);

/* The handles last as long as the allocator. */
typedef struct weir_opencl_info {
  size_t struct_size;
  struct _cl_context *context;
  struct _cl_device_id *device;
  struct _cl_command_queue *queue; /* the null stream */
  /* Blocks are coarse-grained shared virtual memory. Otherwise a block's address is only its name,
   * and kernels reach it through weir_block_buffer. */
  bool svm;
} weir_opencl_info;

#define WEIR_OPENCL_INFO_INIT \
  { sizeof(weir_opencl_info), NULL, NULL, NULL, false }

/* Creates the device's context if it has none yet, which can be slow. */
weir_status weir_opencl_describe(weir_device *device, weir_opencl_info *out);

#ifdef __cplusplus
}
#endif
#endif
