/* Finding devices: by number, by name, or by what their drivers say. */
#include <limits.h>
#include <strings.h>

#include "allocator/base/text.h"
#include "allocator/device/backends.h"

weir_status weir_device_count(weir_allocator *allocator, int type, int *out) {
  REQUIRE(allocator && out);
  *out = 0;
  backend_t *backend = NULL;
  TRY(backend_load(allocator, type, -1, &backend));
  *out = backend->count;
  return WEIR_OK;
}

weir_status weir_device_get(weir_allocator *allocator, int type, int index, weir_device **out) {
  REQUIRE(allocator && out);
  return device_get(allocator, type, index, out);
}

weir_device *weir_device_next(weir_allocator *allocator, const weir_device *previous) {
  if (previous) return previous->next;
  return allocator ? allocator->devices : NULL;
}

const weir_device_info *weir_device_describe(const weir_device *device) {
  return device ? &device->info : NULL;
}

/* ---- By name ---- */

const char *weir_type_next(weir_allocator *allocator, int *type) {
  if (!allocator || !type) return NULL;
  const backend_t *next = NULL;
  for (const backend_t *backend = allocator->backends; backend; backend = backend->next) {
    if (backend->type > *type && (!next || backend->type < next->type)) next = backend;
  }
  if (next) *type = next->type;
  return next ? next->name : NULL;
}

static bool parse_index(const char *digits, int *out) {
  if (!*digits || digits[strspn(digits, "0123456789")]) return false;
  unsigned long index = strtoul(digits, NULL, 10);
  *out = (int)index;
  return index <= INT_MAX;
}

weir_status weir_device_find(weir_allocator *allocator, const char *name, weir_device **out) {
  REQUIRE(allocator && name && out);
  *out = NULL;
  size_t length = strcspn(name, ":");
  int index = -1, type = -1;
  bool well_formed = !name[length] || parse_index(name + length + 1, &index);
  char types[256];
  text_buffer_t list = text_begin(types, sizeof types);
  for (const char *known; (known = weir_type_next(allocator, &type));) {
    if (well_formed && strncasecmp(known, name, length) == 0 && !known[length]) {
      return index < 0 ? weir_device_current(allocator, type, out)
                       : device_get(allocator, type, index, out);
    }
    text_append(&list, "%s, ", known);
  }
  return FAIL(WEIR_ERROR_ARGUMENT,
              "'%.64s' is not a device: give one of %sand perhaps an index, as in cuda:1", name,
              types);
}

/* ---- By what their drivers say ---- */

weir_status weir_locate(weir_allocator *allocator, const void *pointer, weir_device **out) {
  REQUIRE(allocator && out);
  for (backend_t *backend = allocator->backends; backend; backend = backend->next) {
    if (!backend->table.locate || backend->count <= 0 || backend->forked) continue;
    TRY(backend_ready(backend));
    int index = -1;
    TRY(backend->table.locate(backend->context, pointer, &index));
    if (index >= 0) return device_get(allocator, backend->type, index, out);
  }
  return device_get(allocator, WEIR_HOST, 0, out);
}

weir_status weir_device_current(weir_allocator *allocator, int type, weir_device **out) {
  REQUIRE(allocator && out);
  weir_device *first = NULL;
  TRY(device_get(allocator, type, 0, &first));
  const backend_t *backend = first->driver.backend;
  int index = 0;
  if (backend->count > 1 && backend->table.current) {
    TRY(backend_ready(backend));
    TRY(backend->table.current(backend->context, &index));
  }
  return device_get(allocator, type, MAX(index, 0), out);
}

weir_status weir_stream_device(weir_device *likely, void *stream, weir_device **out) {
  REQUIRE(likely && out);
  const backend_t *backend = likely->driver.backend;
  int index = -1;
  if (stream && backend->count > 1 && backend->table.stream_device) {
    TRY(driver_ready(&likely->driver));
    TRY(backend->table.stream_device(backend->context, stream, &index));
  }
  *out = likely;
  return index < 0 ? WEIR_OK : device_get(likely->info.allocator, backend->type, index, out);
}
