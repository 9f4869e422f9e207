/* Runs the model that export.py compiles, and prints its output and its memory stats. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "weir/aoti.h"
#include "weir/stats.h"

/* What every compiled model exports. */
typedef int32_t create_fn(void **model, size_t copies, const char *device, const char *cubin_dir);
typedef int32_t run_fn(void *model, weir_aoti_tensor *inputs, size_t input_count,
                       weir_aoti_tensor *outputs, size_t output_count, void *stream, void *proxy);
typedef int32_t delete_fn(void *model);

static void must(int error) {
  if (!error) return;
  fprintf(stderr, "failed: %s\n", weir_last_error());
  exit(1);
}

static void *loaded(void *found) {
  if (found) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

static weir_aoti_tensor make_batch(void) {
  const int64_t sizes[] = {2, 8};
  weir_aoti_tensor batch = NULL;
  void *data = NULL;
  must(aoti_torch_empty_strided(2, sizes, NULL, aoti_torch_dtype_float32(),
                                aoti_torch_device_type_cpu(), -1, &batch));
  must(aoti_torch_get_data_ptr(batch, &data));
  for (int i = 0; i < 16; i++) ((float *)data)[i] = (float)i / 16;
  return batch;
}

static void print_output(weir_aoti_tensor output) {
  int64_t count = 0;
  void *data = NULL;
  must(aoti_torch_get_numel(output, &count));
  must(aoti_torch_get_data_ptr(output, &data));
  printf("output:");
  for (int64_t i = 0; i < count; i++) printf(" %.3f", ((float *)data)[i]);
  printf("\n");
}

static void print_memory_stats(void) {
  weir_allocator *allocator = NULL;
  weir_device *host = NULL;
  weir_stats stats = WEIR_STATS_INIT;
  must(weir_default(&allocator));
  must(weir_device_get(allocator, WEIR_HOST, 0, &host));
  must(weir_memory_stats(host, &stats));
  char table[8192];
  weir_stats_summary(&stats, table, sizeof table);
  printf("%slive handles: %zu\n", table, weir_aoti_count_handles());
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s ./MODEL.so\n", argv[0]);
    return 2;
  }
  /* The model finds its shims in libweir_aoti.so, which this program links. */
  void *library = loaded(dlopen(argv[1], RTLD_NOW));
  create_fn *create = loaded(dlsym(library, "AOTInductorModelContainerCreateWithDevice"));
  run_fn *run = loaded(dlsym(library, "AOTInductorModelContainerRun"));
  delete_fn *destroy = loaded(dlsym(library, "AOTInductorModelContainerDelete"));

  void *model = NULL;
  must(create(&model, 1, "cpu", NULL));
  weir_aoti_tensor input = make_batch();
  weir_aoti_tensor output = NULL;
  must(run(model, &input, 1, &output, 1, NULL, NULL)); /* this deletes the input */
  print_output(output);
  must(aoti_torch_delete_tensor_object(output));
  must(destroy(model));

  print_memory_stats();
  return 0;
}
