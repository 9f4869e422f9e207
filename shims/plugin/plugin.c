#include "weir/plugin.h"

#include <stdatomic.h>

#include "weir/backend.h"
#include "weir/stats.h"

enum { MOST_DEVICES = 64, STREAM_SLOT_BITS = 10, STREAM_SLOTS = 1 << STREAM_SLOT_BITS };

/* These hooks have no call for attaching a stream, so they remember which they have attached. */
typedef struct gpu {
  weir_device *_Atomic device;
  void *_Atomic streams[STREAM_SLOTS];
} gpu;

static weir_allocator *_Atomic known_allocator;
static gpu gpus[MOST_DEVICES];

static __attribute__((noinline)) weir_allocator *find_allocator(void) {
  weir_allocator *found = NULL;
  if (weir_default(&found) == WEIR_OK) known_allocator = found;
  return found;
}

static inline weir_allocator *allocator(void) {
  weir_allocator *found = atomic_load_explicit(&known_allocator, memory_order_acquire);
  return found ? found : find_allocator();
}

static __attribute__((noinline)) weir_device *look_up(int index) {
  weir_device *device = NULL;
  if (!allocator() || weir_device_get(allocator(), WEIR_CUDA, index, &device)) return NULL;
  gpus[index].device = device;
  return device;
}

static inline weir_device *device_at(int index) {
  weir_device *device = (unsigned)index < MOST_DEVICES
                            ? atomic_load_explicit(&gpus[index].device, memory_order_acquire)
                            : NULL;
  return device ? device : look_up(index);
}

static inline size_t first_slot(const void *stream) {
  return ((uintptr_t)stream * 0x9E3779B97F4A7C15U) >> (64 - STREAM_SLOT_BITS);
}

/* A stream that finds no slot, or fails to attach, is merely borrowed, which is slower but safe.
 * Other threads trust a slot at once, so it is filled only after the attach. */
static __attribute__((noinline)) void attach(gpu *target, void *stream) {
  for (size_t probe = 0; probe < 16; probe++) {
    void *_Atomic *slot = &target->streams[(first_slot(stream) + probe) % STREAM_SLOTS];
    void *seen = atomic_load(slot);
    if (!seen) {
      if (weir_stream_attach(target->device, stream)) return;
      if (atomic_compare_exchange_strong(slot, &seen, stream)) return;
      (void)weir_stream_retire(target->device, stream); /* another thread filled the slot */
    }
    if (seen == stream) return;
  }
}

static inline void attach_once(int index, void *stream) {
  void *_Atomic *slot = &gpus[index].streams[first_slot(stream)];
  if (stream && atomic_load_explicit(slot, memory_order_relaxed) != stream) {
    attach(&gpus[index], stream);
  }
}

void *weir_plugin_alloc(size_t size, int device, void *stream) {
  weir_device *target = device_at(device);
  if (!target) return NULL;
  attach_once(device, stream);
  void *pointer;
  weir_alloc(target, size, stream, &pointer);
  return pointer;
}

void weir_plugin_free(void *ptr, size_t size, int device, void *stream) {
  (void)size, (void)device, (void)stream; /* the block knows them all */
  weir_free(allocator(), ptr);
}

void weir_plugin_record_stream(void *ptr, void *stream) {
  weir_block_info block = WEIR_BLOCK_INFO_INIT;
  weir_device *home = NULL;
  if (!ptr || weir_block_find(allocator(), ptr, &block)) return;
  if (weir_stream_device(block.device, stream, &home)) return;
  int index = weir_device_describe(home)->index;
  if (weir_device_describe(home)->type == WEIR_CUDA && device_at(index)) attach_once(index, stream);
  weir_record_stream(home, block.base, stream);
}

/* Only among the devices in use, so that no driver is loaded and no context is made. */
static weir_device *next_gpu(weir_device *device) {
  do {
    device = weir_device_next(allocator(), device);
  } while (device && weir_device_describe(device)->type != WEIR_CUDA);
  return device;
}

void weir_plugin_empty_cache(void) {
  for (weir_device *device = NULL; (device = next_gpu(device));) weir_empty_cache(device);
}

int weir_plugin_stat(int device, const char *key, int64_t *out) {
  weir_stats stats = {.struct_size = sizeof stats, .max_split_size = -1};
  if (!allocator()) return WEIR_ERROR_BAD_OPTION;
  /* Before the driver is loaded nobody knows how many devices there are, and all are unused. */
  if (next_gpu(NULL) || (unsigned)device >= MOST_DEVICES) {
    int count = 0;
    if (next_gpu(NULL)) weir_device_count(allocator(), WEIR_CUDA, &count);
    if (device < 0 || device >= count) {
      return (int)weir_fail(WEIR_ERROR_BAD_DEVICE, "there is no cuda:%d", device);
    }
  }
  for (weir_device *used = NULL; (used = next_gpu(used));) {
    if (weir_device_describe(used)->index == device) weir_memory_stats(used, &stats);
  }
  return (int)weir_stats_get(&stats, key, out);
}

void *weir_ort_alloc(size_t size) {
  weir_device *device = NULL;
  void *pointer = NULL;
  if (allocator() && !weir_device_current(allocator(), WEIR_CUDA, &device)) {
    weir_alloc(device, size, NULL, &pointer);
  }
  return pointer;
}

void weir_ort_free(void *ptr) { weir_free(allocator(), ptr); }

void weir_ort_empty_cache(void) { weir_plugin_empty_cache(); }
