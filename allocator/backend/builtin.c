/* Makes allocators with the built-in back ends, and keeps the default one. */
#include "allocator/backend/builtin.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "allocator/allocator.h"

/* The context is the allocator's from now on, or is destroyed. */
static weir_status add(weir_allocator *allocator, int type, const weir_backend *table,
                       void *context) {
  weir_status status = weir_backend_register(allocator, type, table, context);
  if (status) table->destroy(context);
  return status;
}

static weir_status add_cuda(weir_allocator *allocator, int type, const weir_backend *table,
                            const weir_options *options) {
  void *context = NULL;
  weir_status status = cuda_context_create(options ? options->cuda_entry : NULL, &context);
  return status ? status : add(allocator, type, table, context);
}

static weir_status add_opencl(weir_allocator *allocator) {
  void *context = NULL;
  weir_status status = opencl_context_create(&context);
  if (!status) status = add(allocator, WEIR_OPENCL, &opencl_backend, context);
  if (!status) allocator_make_replaceable(allocator, WEIR_OPENCL);
  return status;
}

weir_status weir_create(const weir_options *options, weir_allocator **out) {
  if (!out) return weir_fail(WEIR_ERROR_ARGUMENT, "weir_create: out is null");
  weir_allocator *allocator = *out = NULL;
  weir_status status = allocator_create(options, &allocator);
  if (!status) status = weir_backend_register(allocator, WEIR_HOST, &host_backend, NULL);
  if (!status) status = add_cuda(allocator, WEIR_CUDA, &cuda_backend, options);
  if (!status) status = add_cuda(allocator, WEIR_PINNED, &pinned_backend, options);
  if (!status) status = add_opencl(allocator);
  if (status) {
    weir_destroy(allocator);
    return status;
  }
  *out = allocator;
  return WEIR_OK;
}

/* ---- The default allocator ---- */

static weir_allocator *_Atomic default_allocator;

/* Two threads must not both create it, since each would open the same trace file. */
static pthread_mutex_t default_mutex = PTHREAD_MUTEX_INITIALIZER;

static void reset_default_mutex(void) { pthread_mutex_init(&default_mutex, NULL); }

__attribute__((constructor)) static void watch_fork(void) {
  pthread_atfork(NULL, NULL, reset_default_mutex);
}

/* Sets `*existed` instead if there is one. */
static weir_status create_default(const weir_options *options, bool *existed) {
  pthread_mutex_lock(&default_mutex);
  weir_allocator *allocator = NULL;
  *existed = default_allocator != NULL;
  weir_status status = *existed ? WEIR_OK : weir_create(options, &allocator);
  if (allocator) {
    allocator_make_default(allocator);
    default_allocator = allocator;
  }
  pthread_mutex_unlock(&default_mutex);
  return status;
}

weir_status weir_default_create(const weir_options *options) {
  bool existed = false;
  weir_status status = create_default(options, &existed);
  return existed ? weir_fail(WEIR_ERROR_BUSY, "the default allocator exists already") : status;
}

weir_status weir_default(weir_allocator **out) {
  if (!out) return weir_fail(WEIR_ERROR_ARGUMENT, "weir_default: out is null");
  if ((*out = default_allocator)) return WEIR_OK;
  weir_options options;
  weir_options_init(&options);
  bool existed = false;
  weir_status status = weir_options_parse(&options, secure_getenv("WEIR_CONF"));
  if (!status) status = create_default(&options, &existed);
  *out = default_allocator;
  bool from_conf = status == WEIR_ERROR_BAD_OPTION || status == WEIR_ERROR_IO;
  return from_conf ? weir_fail(status, "WEIR_CONF: %s", weir_last_error()) : status;
}
