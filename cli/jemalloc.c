/* Loads jemalloc only when the host device needs it, so that the command can be copied to a GPU
 * machine by itself. The library cannot do the same: its fork handlers must come after jemalloc's.
 */
#include <dlfcn.h>
#include <jemalloc/jemalloclocal.h>
#include <stdio.h>
#include <stdlib.h>

/* A sanitizer's dlopen ignores the program's search path, so those builds link it as usual. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static void *find(const char *name) {
  void *library = dlopen("libjemalloclocal.so.2", RTLD_NOW);
  void *function = library ? dlsym(library, name) : NULL;
  if (function) return function;
  fprintf(stderr, "weir: the host device needs jemalloc: %s\n", dlerror());
  exit(EXIT_FAILURE);
}

#define REAL(function) ((__typeof__(&(function)))find(#function))

void *localmallocx(size_t size, int flags) { return REAL(localmallocx)(size, flags); }

void localsdallocx(void *ptr, size_t size, int flags) { REAL(localsdallocx)(ptr, size, flags); }

int localmallctl(const char *name, void *oldp, size_t *oldlenp, void *newp, size_t newlen) {
  return REAL(localmallctl)(name, oldp, oldlenp, newp, newlen);
}

#endif
