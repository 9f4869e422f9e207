#include "allocator/allocator.h"

#include "allocator/device.h"
#include "allocator/driver.h"
#include "allocator/observe.h"
#include "allocator/options.h"
#include "allocator/process.h"

weir_status allocator_create(const weir_options *options, weir_allocator **out) {
  weir_options chosen;
  weir_options_init(&chosen);
  TRY(options_copy(&chosen, options));
  weir_allocator *allocator = calloc(1, sizeof *allocator);
  if (!allocator) return no_host_memory();
  pthread_mutex_init(&allocator->mutex, NULL);
  recorder_init(&allocator->trace);
  allocator->options = chosen;
  weir_status status = *chosen.trace_file ? trace_start(allocator, chosen.trace_file) : WEIR_OK;
  if (status) {
    free(allocator);
    return status;
  }
  process_add(allocator);
  *out = allocator;
  return WEIR_OK;
}

void allocator_make_default(weir_allocator *allocator) { allocator->is_default = true; }

void weir_destroy(weir_allocator *allocator) {
  if (!allocator || allocator->is_default) return;
  saved_error error = error_save(WEIR_OK); /* callers clean up before they report */
  process_remove(allocator);
  (void)weir_trace_stop(allocator);
  devices_destroy(allocator);
  pthread_mutex_destroy(&allocator->mutex);
  free(allocator);
  error_restore(&error);
}

weir_status weir_get_options(weir_allocator *allocator, weir_options *out) {
  REQUIRE(allocator && out && HAS_FIELDS(out, weir_options, cuda_entry));
  pthread_mutex_lock(&allocator->mutex);
  copy_sized(out, &allocator->options);
  pthread_mutex_unlock(&allocator->mutex);
  return WEIR_OK;
}

static weir_status configure(weir_allocator *allocator, const char *text) {
  weir_options options = allocator->options;
  TRY(weir_options_parse(&options, text));
  if (strcmp(options.trace_file, allocator->options.trace_file) != 0) {
    TRY(*options.trace_file ? trace_start(allocator, options.trace_file) : trace_stop(allocator));
  }
  /* A limit that was set on one device outlasts a change of some other option. */
  bool new_limit = options.memory_limit != allocator->options.memory_limit;
  allocator->options = options;
  for (weir_device *device = allocator->devices; device; device = device->next) {
    if (device_enter(device)) continue;
    device_apply_options(device, &options, new_limit);
    lock_release(&device->lock);
  }
  return WEIR_OK;
}

weir_status weir_configure(weir_allocator *allocator, const char *text) {
  REQUIRE(allocator);
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = configure(allocator, text);
  pthread_mutex_unlock(&allocator->mutex);
  tag_flush();
  return status;
}
