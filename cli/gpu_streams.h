/* Streams on a real GPU. The library takes streams and never makes them. */
#ifndef CLI_GPU_STREAMS_H
#define CLI_GPU_STREAMS_H

#include "weir/weir.h"

/* A non-blocking stream that lasts as long as the device's context. If false, it has said why. */
bool gpu_stream_create(weir_device *gpu, void **out);

#endif
