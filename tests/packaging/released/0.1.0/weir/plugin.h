/* Hooks in the shapes that other hosts ask for. They act on the default allocator's CUDA devices,
 * and leave the cause of a failure in weir_last_error. */
#ifndef WEIR_PLUGIN_H
#define WEIR_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* PyTorch's CUDAPluggableAllocator. Each stream passed is attached for good, so retire one (see
 * weir_stream_retire) before destroying it, and declare any capture on it (see weir/pool.h).
 * Allocation gives null on failure. */
void *weir_plugin_alloc(size_t size, int device, void *stream);
void weir_plugin_free(void *ptr, size_t size, int device, void *stream);
void weir_plugin_record_stream(void *ptr, void *stream);
void weir_plugin_empty_cache(void);

/* A key of weir/stats.h. Returns 0 on success. */
int weir_plugin_stat(int device, const char *key, int64_t *out);

/* ONNX Runtime's gpu_external_alloc, gpu_external_free and gpu_external_empty_cache, on the
 * thread's current device. They are told of no stream and use the default one, so the session must
 * run on that, or have finished with a block before it frees it. */
void *weir_ort_alloc(size_t size);
void weir_ort_free(void *ptr);
void weir_ort_empty_cache(void);

#ifdef __cplusplus
}
#endif
#endif
