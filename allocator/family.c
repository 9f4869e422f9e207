#include "allocator/family.h"

#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "allocator/allocator.h"
#include "allocator/base/text.h"
#include "allocator/driver.h"
#include "allocator/process.h"

static family *find_family(weir_allocator *allocator, int type) {
  family *kind = allocator->families;
  while (kind && kind->type != type) kind = kind->next;
  return kind;
}

static weir_status check_table(const weir_backend *t) {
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
  if (!t->push != !t->pop) missing = "one of push and pop";
  return missing ? weir_fail(WEIR_ERROR_ARGUMENT, "the back end lacks %s", missing) : WEIR_OK;
}

static weir_status add_family(weir_allocator *allocator, int type, const weir_backend *table,
                              void *context) {
  const family *present = find_family(allocator, type);
  if (present && (!present->replaceable || present->probed)) {
    return weir_fail(WEIR_ERROR_BUSY, "device type %d has a back end already", type);
  }
  family *kind = calloc(1, sizeof *kind);
  if (!kind) return no_host_memory();
  kind->type = type;
  snprintf(kind->name, sizeof kind->name, "%s", table->name);
  kind->table = *table;
  kind->context = context;
  kind->count = -1;
  kind->next = allocator->families;
  allocator->families = kind;
  return WEIR_OK;
}

weir_status weir_backend_register(weir_allocator *allocator, int type, const weir_backend *backend,
                                  void *context) {
  REQUIRE(allocator && type >= 0 && backend && HAS_FIELDS(backend, weir_backend, ipc_close));
  weir_backend table = {.struct_size = sizeof table};
  copy_sized(&table, backend);
  TRY(check_table(&table));
  pthread_mutex_lock(&allocator->mutex);
  weir_status status = add_family(allocator, type, &table, context);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

void allocator_make_replaceable(weir_allocator *allocator, int type) {
  find_family(allocator, type)->replaceable = true;
}

void *allocator_backend_context(weir_allocator *allocator, int type, const weir_backend *table) {
  const family *kind = find_family(allocator, type);
  return kind && kind->table.count == table->count ? kind->context : NULL;
}

/* No lock is held while a driver loads, so two threads may both ask it. */
weir_status family_load(weir_allocator *allocator, int type, int index, family **out) {
  family *kind = *out = find_family(allocator, type);
  if (!kind) {
    weir_fail(WEIR_ERROR_BAD_DEVICE, "device type %d has no back end", type);
    return WEIR_ERROR_BAD_DEVICE;
  }
  if (kind->forked) return process_forked_error(kind->name);
  if (kind->count > MAX(index, -1)) return WEIR_OK;
  TRY(process_check_running(kind));
  kind->probed = true;
  int count = 0;
  TRY(kind->table.count(kind->context, &count));
  if (type != WEIR_HOST && kind->count < 0) process_watch_exit();
  pthread_mutex_lock(&allocator->mutex);
  kind->count = MAX(MAX(kind->count, 0), MIN(count, MAX_DEVICES));
  pthread_mutex_unlock(&allocator->mutex);
  return WEIR_OK;
}

weir_status weir_device_count(weir_allocator *allocator, int type, int *out) {
  REQUIRE(allocator && out);
  *out = 0;
  family *kind = NULL;
  TRY(family_load(allocator, type, -1, &kind));
  *out = kind->count;
  return WEIR_OK;
}

/* ---- Names ---- */

const char *weir_type_next(weir_allocator *allocator, int *type) {
  if (!allocator || !type) return NULL;
  const family *next = NULL;
  for (const family *kind = allocator->families; kind; kind = kind->next) {
    if (kind->type > *type && (!next || kind->type < next->type)) next = kind;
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

weir_status family_parse_name(weir_allocator *allocator, const char *name, int *type, int *index) {
  size_t length = strcspn(name, ":");
  *index = -1;
  bool well_formed = !name[length] || parse_index(name + length + 1, index);
  for (const family *kind = allocator->families; well_formed && kind; kind = kind->next) {
    if (strncasecmp(kind->name, name, length) != 0 || kind->name[length]) continue;
    *type = kind->type;
    if (kind == find_family(allocator, *type)) return WEIR_OK;
  }
  char types[256];
  text_buffer list = text_begin(types, sizeof types);
  int listed = -1;
  for (const char *known; (known = weir_type_next(allocator, &listed));) {
    text_append(&list, "%s, ", known);
  }
  return weir_fail(WEIR_ERROR_ARGUMENT,
                   "'%.64s' is not a device: give one of %sand perhaps an index, as in cuda:1",
                   name, types);
}
