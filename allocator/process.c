#include "allocator/process.h"

#include <unistd.h>

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static weir_allocator *allocators;
static atomic_bool exiting;

/* ---- Exit ---- */

static void on_exit_begun(void) {
  if (atomic_exchange(&exiting, true)) return;
  pthread_mutex_lock(&list_mutex);
  for (weir_allocator *allocator = allocators; allocator; allocator = allocator->next_in_process) {
    (void)weir_trace_stop(allocator);
  }
  pthread_mutex_unlock(&list_mutex);
}

static void on_main_thread_exit(void *unused) {
  (void)unused;
  on_exit_begun();
}

/* glibc's hook for C++ thread_local destructors. The main thread's run when it calls exit, before
 * any atexit handler or static destructor, whenever that was registered. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
extern void *__dso_handle;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

__attribute__((constructor)) static void watch_main_thread(void) {
  static _Thread_local bool watched;
  if (watched || gettid() != getpid() || !__cxa_thread_atexit_impl) return;
  watched = __cxa_thread_atexit_impl(on_main_thread_exit, NULL, &__dso_handle) == 0;
}

void process_watch_exit(void) {
  watch_main_thread();
  (void)atexit(on_exit_begun); /* for an exit from any other thread */
}

weir_status process_check_running(const family *kind) {
  if (LIKELY(!atomic_load_explicit(&exiting, memory_order_relaxed)) || kind->type == WEIR_HOST) {
    return WEIR_OK;
  }
  return weir_fail(WEIR_ERROR_DEVICE_LOST, "the process is exiting, and its %s driver may be gone",
                   kind->name);
}

/* ---- Fork ----
 *
 * The host device must go on working in the child, so fork waits for its locks. It does not wait
 * for the others', whose holders may be deep in a driver: the child never reads their records. */

weir_status process_forked_error(const char *label) {
  return weir_fail(
      WEIR_ERROR_DEVICE_LOST,
      "%s cannot be used after fork, because the parent process had loaded its driver; "
      "start the child with exec, or fork earlier",
      label);
}

void backing_mutex_init(weir_device *device) {
  device->backing_mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

static void before_fork(void) {
  pthread_mutex_lock(&list_mutex);
  for (weir_allocator *allocator = allocators; allocator; allocator = allocator->next_in_process) {
    pthread_mutex_lock(&allocator->mutex);
    for (weir_device *device = allocator->devices; device; device = device->next) {
      if (device->info.type != WEIR_HOST) continue;
      pthread_mutex_lock(&device->backing_mutex);
      lock_acquire(&device->lock);
    }
  }
}

static void after_fork_in_parent(void) {
  for (weir_allocator *allocator = allocators; allocator; allocator = allocator->next_in_process) {
    for (weir_device *device = allocator->devices; device; device = device->next) {
      if (device->info.type != WEIR_HOST) continue;
      lock_release(&device->lock);
      pthread_mutex_unlock(&device->backing_mutex);
    }
    pthread_mutex_unlock(&allocator->mutex);
  }
  pthread_mutex_unlock(&list_mutex);
}

static bool is_cuda(const family *kind) {
  return kind->type == WEIR_CUDA || kind->type == WEIR_PINNED;
}

static void abandon_drivers(weir_allocator *allocator, bool cuda_loaded) {
  for (family *kind = allocator->families; kind; kind = kind->next) {
    kind->forked = is_cuda(kind) ? cuda_loaded : kind->type != WEIR_HOST && kind->probed;
  }
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (device->info.type != WEIR_HOST) device_set_detour(device, DETOUR_FORKED, true);
    device_set_detour(device, DETOUR_TRACE, false);
    lock_release(&device->lock);
    backing_mutex_init(device);
  }
}

static void after_fork_in_child(void) {
  bool cuda_loaded = false;
  for (weir_allocator *allocator = allocators; allocator; allocator = allocator->next_in_process) {
    for (const family *kind = allocator->families; kind; kind = kind->next) {
      cuda_loaded |= is_cuda(kind) && kind->probed;
    }
  }
  for (weir_allocator *allocator = allocators; allocator; allocator = allocator->next_in_process) {
    abandon_drivers(allocator, cuda_loaded);
    allocator->tracing = false; /* the file is the parent's */
    recorder_init(&allocator->trace);
    atomic_store(&allocator->dumping, false);
    pthread_mutex_unlock(&allocator->mutex);
  }
  pthread_mutex_unlock(&list_mutex);
}

/* ---- The list ---- */

static void install_handlers(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  process_watch_exit();
}

void process_add(weir_allocator *allocator) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handlers);
  pthread_mutex_lock(&list_mutex);
  allocator->next_in_process = allocators;
  allocators = allocator;
  pthread_mutex_unlock(&list_mutex);
}

void process_remove(weir_allocator *allocator) {
  pthread_mutex_lock(&list_mutex);
  UNLINK(&allocators, allocator, next_in_process);
  pthread_mutex_unlock(&list_mutex);
}
