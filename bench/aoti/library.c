#include "bench/aoti/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *required(void *found) {
  if (found) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(2);
}

/* libtorch calls its own shims through the dynamic linker, so ours must stay out of its sight. */
shim_library shim_library_open(const char *path) {
  return (shim_library){required(dlopen(path, RTLD_NOW | RTLD_LOCAL))};
}

void (*shim_library_symbol(shim_library library, const char *name))(void) {
  return (void (*)(void))required(dlsym(library.handle, name));
}
