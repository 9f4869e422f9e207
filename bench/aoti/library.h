/* A library of AOTInductor shims, loaded so that it can share a process with another. */
#ifndef WEIR_BENCH_AOTI_LIBRARY_H
#define WEIR_BENCH_AOTI_LIBRARY_H

#include "weir/aoti.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shim_library {
  void *handle;
} shim_library;

/* These print why and exit if the library or the symbol is missing. */
shim_library shim_library_open(const char *path);
void (*shim_library_symbol(shim_library library, const char *name))(void);

/* The library's aoti_torch_NAME, with its type. */
#define SHIM(library, name) \
  ((__typeof__(&aoti_torch_##name))shim_library_symbol(library, "aoti_torch_" #name))

#ifdef __cplusplus
}
#endif
#endif
