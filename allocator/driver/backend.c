#include "allocator/driver/backend.h"

#include "allocator/base/status.h"

static atomic_bool exiting;

weir_status backend_check_table(const weir_backend *t) {
  int streams = !!t->stream_describe + !!t->stream_id + !!t->stream_query + !!t->stream_wait +
                !!t->event_create + !!t->event_record + !!t->event_query + !!t->event_destroy +
                !!t->event_synchronize + !!t->stream_synchronize + !!t->device_synchronize;
  int virtual = !!t->reserve + !!t->unreserve + !!t->chunk_create + !!t->chunk_release + !!t->map +
                !!t->grant + !!t->unmap;
  int ipc = !!t->ipc_export + !!t->ipc_open + !!t->ipc_close;
  const char *missing = NULL;
  if (!t->name || !t->count || !t->describe || !t->allocate || !t->deallocate || !t->copy ||
      !t->fill) {
    missing = "a required entry";
  }
  if (streams && streams != 11) missing = "some of the stream and event functions";
  if (virtual && virtual != 7) missing = "some of the virtual memory functions";
  if (ipc && ipc != 3) missing = "some of the ipc functions";
  if (!t->stream_create != !t->stream_destroy || (t->stream_create && !streams)) {
    missing = "some of the functions that its own streams need";
  }
  if (!t->chunk_export != !t->chunk_import) missing = "one of chunk_export and chunk_import";
  if (!t->push != !t->pop) missing = "one of push and pop";
  return missing ? FAIL(WEIR_ERROR_ARGUMENT, "the back end lacks %s", missing) : WEIR_OK;
}

weir_status backend_forked_error(const char *label) {
  return FAIL(WEIR_ERROR_DEVICE_LOST,
              "%s cannot be used after fork, because the parent process had loaded its driver; "
              "start the child with exec, or fork earlier",
              label);
}

weir_status backend_ready(const backend_t *backend) {
  if (UNLIKELY(backend->forked)) return backend_forked_error(backend->name);
  if (LIKELY(!atomic_load_explicit(&exiting, memory_order_relaxed)) || backend->traits.driverless) {
    return WEIR_OK;
  }
  return FAIL(WEIR_ERROR_DEVICE_LOST, "the process is exiting, and its %s driver may be gone",
              backend->name);
}

bool backends_note_exit(void) { return !atomic_exchange(&exiting, true); }
