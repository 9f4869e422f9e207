/* What happens to every call on its way in, and how callers find the entry points. */
#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier): for old typedefs
#include <cudaTypedefs.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cuda/driver/base.h"
#include "sim/cuda/driver/capture.h"
#include "sim/cuda/driver/costs.h"

struct row {
  const char *name;
  int version;
  unsigned flags;
  sim_function function, per_thread;
};

#define VARIANT_NONE(function) NULL
#define VARIANT_PTSZ(function) (sim_function)(function)
#define VARIANT_PTDS(function) (sim_function)(function)
#define ROW(name, suffix, version, variant, flags, ...)      \
  {#name, version, flags, (sim_function)gate_##name##suffix, \
   VARIANT_##variant(gate_per_thread_##name##suffix)},
static const struct row rows[] = {ENTRIES(ROW)};

#define OBSOLETE_ROW(name, version) {#name, version, 0, (sim_function)gate_obsolete, NULL},
static const struct row obsolete_rows[] = {OBSOLETE_ENTRIES(OBSOLETE_ROW)};

/* The first row of that name. */
static int find_row(const char *name) {
  for (int entry = 0; entry < ENTRY_COUNT; entry++) {
    if (strcmp(rows[entry].name, name) == 0) return entry;
  }
  drv_abort("there is no entry point %s", name);
}

/* Injected failures, and the hook. */

struct plan {
  uint64_t countdown; /* 0 if there is no plan */
  CUresult code;
  bool lasting;
};

static _Atomic bool meddling; /* whether the rest is worth the lock */
static struct plan plans[ENTRY_COUNT], plan_for_any;
static int first_row[ENTRY_COUNT];
static uint64_t failures;
static const char *last_failure;
static sim_hook hook;
static void *hook_context;

static void make_plan(const char *entry, uint64_t nth, int code, bool lasting) {
  struct plan *plan = entry ? &plans[find_row(entry)] : &plan_for_any;
  drv_lock();
  *plan = (struct plan){nth, (CUresult)code, lasting};
  meddling = true;
  drv_unlock();
}

void sim_fail(const char *entry, uint64_t nth, int code) { make_plan(entry, nth, code, false); }
void sim_fail_from(const char *entry, uint64_t nth, int code) { make_plan(entry, nth, code, true); }

static void forget_plans(void) {
  memset(plans, 0, sizeof plans);
  plan_for_any = (struct plan){0};
  meddling = hook != NULL;
}

void sim_stop_failing(void) {
  drv_lock();
  forget_plans();
  drv_unlock();
}

uint64_t sim_failures(void) {
  drv_lock();
  const uint64_t count = failures;
  drv_unlock();
  return count;
}

const char *sim_last_failure(void) {
  drv_lock();
  const char *name = last_failure;
  drv_unlock();
  return name;
}

void sim_set_hook(sim_hook new_hook, void *context) {
  drv_lock();
  hook = new_hook;
  hook_context = context;
  meddling = true;
  drv_unlock();
}

void drv_gate_reset(void) {
  for (int entry = 0; entry < ENTRY_COUNT; entry++) {
    const bool again = entry && strcmp(rows[entry].name, rows[entry - 1].name) == 0;
    first_row[entry] = again ? first_row[entry - 1] : entry;
  }
  hook = NULL;
  forget_plans();
  failures = 0;
  last_failure = "";
}

static CUresult follow(struct plan *plan) {
  if (plan->countdown == 0) return CUDA_SUCCESS;
  if (plan->countdown > 1) {
    plan->countdown--;
    return CUDA_SUCCESS;
  }
  plan->countdown = plan->lasting;
  return plan->code;
}

static bool is_sticky(int code) {
  return code == 226 || code == 700 || code == 702 || (code >= 714 && code <= 719) || code == 721 ||
         code == 810 || code == 911;
}

static void poison(CUresult code) {
  const struct CUctx_st *context = drv_context_top();
  for (int device = 0; device < drv.config.devices; device++) {
    if (!context || context->device == device) drv.devices[device].sticky_error = (int)code;
  }
}

static CUresult meddle(enum entry_point entry) {
  drv_lock();
  const sim_hook function = hook;
  void *context = hook_context;
  drv_unlock();
  if (function) function(rows[entry].name, context);
  if (rows[entry].flags & SURE) return CUDA_SUCCESS;

  drv_lock();
  const CUresult own = follow(&plans[first_row[entry]]);
  const CUresult any = follow(&plan_for_any);
  const CUresult code = own ? own : any;
  if (code) {
    failures++;
    last_failure = rows[entry].name;
    if (is_sticky((int)code)) poison(code);
  }
  drv_unlock();
  return code;
}

/* The gate. */

__attribute__((always_inline)) static inline CUresult enter(struct thread *self,
                                                            enum entry_point entry, unsigned flags,
                                                            bool per_thread) {
  /* Only this thread writes its counts, so they need no locked instruction. */
  const uint64_t calls = atomic_load_explicit(&self->calls[entry], memory_order_relaxed);
  atomic_store_explicit(&self->calls[entry], calls + 1, memory_order_relaxed);
  const CUresult injected = meddling ? meddle(entry) : CUDA_SUCCESS;
  self->entry = rows[entry].name;
  self->null_is_per_thread = per_thread;
  if (injected || flags & SURE) return injected;

  if (drv.exiting) drv_abort("called after the process began to exit");
  if (self->in_callback) return drv_refuse(CUDA_ERROR_NOT_PERMITTED, "called from a callback");
  if (!(flags & EARLY)) {
    if (drv.forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (!drv.initialized) return drv_refuse(CUDA_ERROR_NOT_INITIALIZED, "called before cuInit");
  }
  if (!(flags & LOCAL || (flags & WARM && drv.config.unchecked))) drv_lock();
  if (flags & BOUND) TRY(drv_context_check(drv_context_top()));
  return flags & UNSAFE && !drv.config.unchecked ? drv_capture_check_unsafe() : CUDA_SUCCESS;
}

#define GATE(function, entry, flags, per_thread, parameters, call) \
  CUresult function parameters {                                   \
    struct thread *self = drv_self();                              \
    CUresult result = enter(self, entry, flags, per_thread);       \
    if (!result) result = call;                                    \
    if (self->locked) drv_unlock();                                \
    return result;                                                 \
  }
#define GATE_NONE(...)
#define GATE_PTSZ GATE
#define GATE_PTDS GATE
#define DEFINE(name, suffix, version, variant, flags, count, ...)                                  \
  _Static_assert(__builtin_types_compatible_p(PFN_##name##_v##version, CUresult(*)(__VA_ARGS__)),  \
                 #name);                                                                           \
  GATE(gate_##name##suffix, ENTRY_##name##suffix, flags, false, (PARAMETERS_##count(__VA_ARGS__)), \
       on_##name##suffix(ARGUMENTS_##count))                                                       \
  GATE_##variant(gate_per_thread_##name##suffix, ENTRY_##name##suffix, flags, true,                \
                 (PARAMETERS_##count(__VA_ARGS__)), on_##name##suffix(ARGUMENTS_##count))
ENTRIES(DEFINE)

CUresult gate_obsolete(void) {
  drv_self()->entry = "an obsolete entry point";
  return drv_refuse(CUDA_ERROR_INVALID_CONTEXT, "ask for its _v2 form");
}

/* Loading. */

static void begin_exit(void) { drv.exiting = true; }

bool sim_exiting(void) { return drv.exiting; }

CUresult on_cuInit(unsigned flags) {
  static bool watching_exit;
  if (flags) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  if (drv.forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (drv.config.devices == 0) return CUDA_ERROR_NO_DEVICE;
  if (!watching_exit) watching_exit = atexit(begin_exit) == 0;
  drv.initialized = true;
  return CUDA_SUCCESS;
}

CUresult on_cuDriverGetVersion(int *out) {
  *out = drv.config.driver_version;
  return CUDA_SUCCESS;
}

CUresult on_cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags,
                                CUdriverProcAddressQueryResult *status) {
  if (!name || !out || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "a null argument or unknown flags");
  }
  if (version > drv.config.driver_version) return CUDA_ERROR_INVALID_VALUE;

  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  *out = NULL;
  for (size_t i = 0; i < COUNT_OF(obsolete_rows) + ENTRY_COUNT; i++) {
    const struct row *row =
        i < COUNT_OF(obsolete_rows) ? &obsolete_rows[i] : &rows[i - COUNT_OF(obsolete_rows)];
    if (strcmp(row->name, name) != 0) continue;
    if (row->version <= version) {
      *out = (void *)(per_thread && row->per_thread ? row->per_thread : row->function);
    }
    found = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status) *status = found;
  return CUDA_SUCCESS;
}

CUresult on_cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags) {
  return on_cuGetProcAddress_v2(name, out, version, flags, NULL);
}

sim_function sim_entry(void) { return (sim_function)gate_cuGetProcAddress_v2; }

/* Call counts. */

static uint64_t calls_of(int entry) {
  uint64_t total = 0;
  for (const struct thread *thread = drv.threads; thread; thread = thread->next) {
    total += atomic_load_explicit(&thread->calls[entry], memory_order_relaxed);
  }
  return total;
}

uint64_t sim_calls(const char *entry) {
  const int first = find_row(entry);
  uint64_t total = 0;
  drv_lock();
  for (int row = first; row < ENTRY_COUNT && first_row[row] == first; row++) total += calls_of(row);
  drv_unlock();
  return total;
}

void drv_gate_count(sim_counters *counters) {
  static const double cost[ENTRY_COUNT] = {[ENTRY_cuEventRecord] = COST_EVENT_RECORD,
                                           [ENTRY_cuEventRecordWithFlags] = COST_EVENT_RECORD,
                                           [ENTRY_cuEventQuery] = COST_QUERY,
                                           [ENTRY_cuStreamQuery] = COST_QUERY,
                                           [ENTRY_cuStreamWaitEvent] = COST_STREAM_WAIT,
                                           [ENTRY_cuMemAlloc_v2] = COST_ALLOC,
                                           [ENTRY_cuMemAllocPitch_v2] = COST_ALLOC,
                                           [ENTRY_cuMemFree_v2] = COST_FREE,
                                           [ENTRY_cuMemCreate] = COST_CREATE,
                                           [ENTRY_cuMemRelease] = COST_RELEASE,
                                           [ENTRY_cuMemAddressReserve] = COST_RESERVE,
                                           [ENTRY_cuMemAddressFree] = COST_RESERVE,
                                           [ENTRY_cuMemMap] = COST_MAP,
                                           [ENTRY_cuMemSetAccess] = COST_SET_ACCESS,
                                           [ENTRY_cuMemUnmap] = COST_UNMAP};
  counters->driver_us = drv.memory_us;
  for (int entry = 0; entry < ENTRY_COUNT; entry++) {
    const uint64_t calls = calls_of(entry);
    counters->calls += calls;
    if ((rows[entry].flags & MEMORY) == MEMORY) counters->memory_calls += calls;
    counters->driver_us += cost[entry] * (double)calls;
  }
}
