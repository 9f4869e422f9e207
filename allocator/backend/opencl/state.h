/* The state behind the OpenCL table. */
#ifndef WEIR_ALLOCATOR_BACKEND_OPENCL_STATE_H
#define WEIR_ALLOCATOR_BACKEND_OPENCL_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "allocator/backend/opencl/entries.h"
#include "allocator/backend/opencl/loader.h"
#include "allocator/base/array.h"

/* Blocks are aligned as much, so that the core loses nothing at a segment's ends. */
enum { OPENCL_ALIGNMENT = 512, OPENCL_MAX_DEVICES = 64 };

/* A queue that weir has been given, and holds a reference to. */
typedef struct opencl_queue {
  cl_command_queue handle;
  uint64_t id;
  cl_event last_marker; /* set once the program has let go of the queue */
} opencl_queue_t;

typedef struct opencl_device {
  cl_device_id id;
  size_t buffer_alignment; /* of a sub-buffer's start */

  /* Null until the device is first used. The fields below it are set before it is. */
  _Atomic(cl_context) context;
  cl_command_queue default_queue; /* the null stream */
  cl_command_queue own_queue;     /* for waits that must not depend on the program's work */
  bool svm;

  pthread_mutex_t lock; /* guards the rest, and the device's events; never held across a wait */
  void *segments;       /* a tsearch tree */
  ARRAY_OF(opencl_queue_t) queues;
  size_t collect_queues_at;
  uint64_t last_queue_id;
} opencl_device_t;

typedef struct opencl_state {
  pthread_mutex_t lock; /* for adding and opening devices */
  bool listed;          /* the platforms' own devices are in `devices` */
  atomic_int device_count;
  opencl_device_t devices[OPENCL_MAX_DEVICES];
} opencl_state_t;

static inline opencl_device_t *opencl_device_at(void *context, int index) {
  return &((opencl_state_t *)context)->devices[index];
}

static inline weir_status opencl_no_host_memory(void) {
  return weir_fail(WEIR_ERROR_HOST_MEMORY, "no host memory for the OpenCL back end");
}

/* ---- devices.c ---- */

/* Gives the device a context of its own, unless it has one. */
weir_status opencl_open(opencl_state_t *state, int index);

/* Finds or makes the device that stands for `id` in the program's context. */
weir_status opencl_adopt(opencl_state_t *state, cl_context context, cl_device_id id, bool buffers,
                         int *index);

/* ---- memory.c ---- */

/* Where an address is. `device` is null for one that is not the back end's. */
typedef struct opencl_place {
  opencl_device_t *device;
  cl_mem buffer;
  size_t offset;
} opencl_place_t;

opencl_place_t opencl_place_of(opencl_state_t *state, const void *pointer);

/* ---- queues.c ---- */

/* The queue that a stream stands for, once it is known to be an in-order one of this device. */
weir_status opencl_queue_of(opencl_state_t *state, int index, void *stream, opencl_queue_t *out);

void opencl_release_queues(opencl_device_t *device);

/* ---- events.c ---- */

/* Queues and submits an event that completes after the queue's earlier work. */
weir_status opencl_mark(cl_command_queue queue, cl_event *out);

/* A marker that ended in an error has not finished: its device is lost. */
weir_status opencl_marker_query(cl_event marker, bool *finished);

#endif
