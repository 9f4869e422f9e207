/* Kernels on CUDA, from embedded PTX. */
#include "allocator/backend/cuda/driver.h"
#include "cli/embedded.h"
#include "cli/kernels/launcher.h"
#include "weir/options.h"

enum { THREADS_PER_BLOCK = 256, COUNTER_BYTES = KERNEL_COUNTERS * sizeof(uint32_t) };

/* The simulated driver has no modules. */
#define LAUNCH_FUNCTIONS(X)            \
  X(LaunchHostFunc, 10000, REQUIRED)   \
  X(LaunchKernel, 4000, REQUIRED)      \
  X(ModuleGetFunction, 2000, OPTIONAL) \
  X(ModuleLoadData, 2000, OPTIONAL)    \
  X(ModuleUnload, 2000, OPTIONAL)

typedef struct cuda_kernels {
  kernels common;
  cuda_driver_t driver;
  LAUNCH_FUNCTIONS(CUDA_FUNCTION_FIELD)
  CUmodule module;
  CUfunction pattern, spin;
  CUdeviceptr counters;
} cuda_kernels;

#define LAUNCH_SYMBOL(name, version, need) CUDA_SYMBOL(cuda_kernels, name, version, need)
static const cuda_symbol_t symbols[] = {LAUNCH_FUNCTIONS(LAUNCH_SYMBOL)};

#define CALL(cuda, name, ...) cuda_check(&(cuda)->driver, "cu" #name, (cuda)->name(__VA_ARGS__))

/* Undoes a weir_device_push, and passes the first failure on. */
static weir_status pop(kernels *on, weir_status status) {
  const weir_status popped = weir_device_pop(on->device);
  return status ? status : popped;
}

static weir_status cuda_open(kernels *on) {
  cuda_kernels *cuda = (cuda_kernels *)on;
  weir_options options;
  weir_status status = weir_options_init(&options);
  if (!status) status = weir_get_options(weir_device_describe(on->device)->allocator, &options);
  if (!status) status = cuda_driver_load(&cuda->driver, options.cuda_entry);
  if (status) return status;
  return cuda_driver_resolve(&cuda->driver, symbols, sizeof symbols / sizeof *symbols, cuda);
}

static void cuda_close(kernels *on) {
  cuda_kernels *cuda = (cuda_kernels *)on;
  if (!cuda->module || weir_device_push(on->device)) return;
  if (cuda->counters) cuda->driver.MemFree(cuda->counters);
  cuda->ModuleUnload(cuda->module);
  weir_device_pop(on->device);
}

static weir_status cuda_call(kernels *on, void *stream, void (*function)(void *), void *data) {
  cuda_kernels *cuda = (cuda_kernels *)on;
  const weir_status status = weir_device_push(on->device);
  return status ? status : pop(on, CALL(cuda, LaunchHostFunc, stream, function, data));
}

static weir_status cuda_load(kernels *on) {
  cuda_kernels *cuda = (cuda_kernels *)on;
  if (!cuda->ModuleLoadData || !cuda->ModuleGetFunction || !cuda->ModuleUnload) {
    return weir_fail(WEIR_ERROR_UNSUPPORTED,
                     "the driver of %s loads no code, so kernels compute nothing",
                     weir_device_describe(on->device)->label);
  }
  weir_status status = weir_device_push(on->device);
  if (status) return status;
  status = CALL(cuda, ModuleLoadData, &cuda->module, embedded_pattern_ptx.bytes);
  if (!status) status = CALL(cuda, ModuleGetFunction, &cuda->pattern, cuda->module, "pattern");
  if (!status) status = CALL(cuda, ModuleGetFunction, &cuda->spin, cuda->module, "spin");
  if (!status) status = CUDA_CALL(&cuda->driver, MemAlloc, &cuda->counters, COUNTER_BYTES);
  return pop(on, status);
}

static weir_status run(kernels *on, void *stream, CUfunction function, uint64_t threads,
                       void **arguments) {
  cuda_kernels *cuda = (cuda_kernels *)on;
  const unsigned blocks = (unsigned)((threads + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK);
  const weir_status status = weir_device_push(on->device);
  if (status) return status;
  return pop(on, CALL(cuda, LaunchKernel, function, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0,
                      stream, arguments, NULL));
}

static weir_status cuda_launch(kernels *on, void *stream, const pattern *words, int32_t counter) {
  const cuda_kernels *cuda = (cuda_kernels *)on;
  pattern w = *words;
  CUdeviceptr count_at = counter == KERNEL_WRITES ? 0 : cuda->counters + counter * sizeof(uint32_t);
  void *arguments[] = {&w.memory, &w.count,  &w.edge, &w.tail,
                       &w.first,  &w.stride, &w.seed, &count_at};
  return run(on, stream, cuda->pattern, w.count, arguments);
}

static weir_status cuda_spin(kernels *on, void *stream, uint64_t nanoseconds) {
  return run(on, stream, ((cuda_kernels *)on)->spin, 1, (void *[]){&nanoseconds});
}

static weir_status cuda_take_counts(kernels *on, uint32_t *out) {
  void *counters = (void *)((cuda_kernels *)on)->counters;
  const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(COUNTER_BYTES);
  weir_status status = weir_copy(on->device, NULL, out, counters, &shape);
  if (!status) status = weir_fill(on->device, NULL, counters, 0, COUNTER_BYTES);
  return status ? status : weir_stream_synchronize(on->device, NULL);
}

const launcher cuda_launcher = {
    sizeof(cuda_kernels), cuda_open,        cuda_close, cuda_call, cuda_load,
    cuda_launch,          cuda_take_counts, cuda_spin};
