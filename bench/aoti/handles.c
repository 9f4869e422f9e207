/* Times making and deleting a tensor handle, in weir's shims and in libtorch's, by turns. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "bench/aoti/library.h"

enum { ROUNDS = 41, PAIRS = 50000, FLOAT32 = 6 };

typedef enum { EMPTY, VIEW, BLOB } operation;

typedef struct {
  const char *name;
  operation operation;
  int64_t rows, columns;
} scenario;

static const scenario scenarios[] = {
    {"`empty_strided`, 64 B", EMPTY, 4, 4},         {"`empty_strided`, 16 KiB", EMPTY, 64, 64},
    {"`empty_strided`, 4 MiB", EMPTY, 1024, 1024},  {"`_reinterpret_tensor`", VIEW, 64, 64},
    {"`create_tensor_from_blob_v2`", BLOB, 64, 64},
};

/* Time that other programs take does not count. */
static double thread_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void require_success(weir_aoti_error errors, const scenario *what) {
  if (!errors) return;
  fprintf(stderr, "%s failed\n", what->name);
  exit(1);
}

static double nanoseconds_per_pair(shim_library library, const scenario *what) {
  __auto_type empty = SHIM(library, empty_strided);
  __auto_type view = SHIM(library, _reinterpret_tensor);
  __auto_type blob = SHIM(library, create_tensor_from_blob_v2);
  __auto_type discard = SHIM(library, delete_tensor_object);
  const int64_t sizes[] = {what->rows, what->columns};
  const int64_t strides[] = {what->columns, 1};
  weir_aoti_tensor base = NULL;
  void *data = NULL;
  require_success(empty(2, sizes, strides, FLOAT32, WEIR_HOST, -1, &base), what);
  require_success(SHIM(library, get_data_ptr)(base, &data), what);

  weir_aoti_error errors = 0;
  double start = thread_nanoseconds();
  for (int pair = 0; pair < PAIRS; pair++) {
    weir_aoti_tensor made = NULL;
    switch (what->operation) {
      case EMPTY: errors |= empty(2, sizes, strides, FLOAT32, WEIR_HOST, -1, &made); break;
      case VIEW: errors |= view(base, 2, sizes, strides, 0, &made); break;
      case BLOB:
        errors |= blob(data, 2, sizes, strides, 0, FLOAT32, WEIR_HOST, -1, &made, 0, NULL, 0);
        break;
    }
    errors |= discard(made);
  }
  double elapsed = thread_nanoseconds() - start;
  require_success(errors | discard(base), what);
  return elapsed / PAIRS;
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a > b) - (a < b);
}

static double median(double *values) {
  qsort(values, ROUNDS, sizeof *values, ascending);
  return values[ROUNDS / 2];
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s libweir_aoti.so libtorch_cpu.so\n", argv[0]);
    return 2;
  }
  shim_library weir = shim_library_open(argv[1]);
  shim_library libtorch = shim_library_open(argv[2]);
  puts("| Call, then delete | weir (ns) | libtorch (ns) | Times as fast |\n|---|--:|--:|--:|");
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
    double ours[ROUNDS];
    double theirs[ROUNDS];
    for (int turn = 0; turn < ROUNDS; turn++) {
      ours[turn] = nanoseconds_per_pair(weir, &scenarios[i]);
      theirs[turn] = nanoseconds_per_pair(libtorch, &scenarios[i]);
    }
    printf("| %s | %.0f | %.0f | %.1f |\n", scenarios[i].name, median(ours), median(theirs),
           median(theirs) / median(ours));
  }
  return 0;
}
