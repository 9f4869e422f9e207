/* Runs one probe on the first GPU. The PTX files must be in the working directory. */
#include <stdio.h>
#include <string.h>

#include "kit/probes/probe.h"

static void describe_device(int variant) {
  (void)variant;
  int version = 0, count = 0;
  size_t capacity = 0;
  MUST(cuDriverGetVersion, &version);
  MUST(cuDeviceGetCount, &count);
  MUST(cuDeviceTotalMem, &capacity, gpu.device);
  figure("driver_version", version);
  figure("devices", count);
  figure("capability", gpu.capability);
  figure("multiprocessors", gpu.multiprocessors);
  figure("capacity_bytes", (double)capacity);
  figure("free_bytes", (double)gpu_free_bytes());
  report(MEASURED, "%s", gpu.name);
}

static const struct probe {
  const char *name;
  probe_function *run;
  int variant;
} probes[] = {
    {"device", describe_device, 0},
    {"alias-plain", probe_aliases, LOAD_PLAIN},
    {"alias-read-only", probe_aliases, LOAD_READ_ONLY},
    {"alias-tma", probe_aliases, LOAD_BULK},
    {"pdl-eager", probe_dependent_launch, EAGERLY},
    {"pdl-graph", probe_dependent_launch, IN_A_GRAPH},
    {"mapping-stalls", probe_stalls, 0},
    {"mapping-slowdown", probe_slowdown, 0},
    {"early-unmap", probe_early_unmap, 0},
    {"green-context", probe_green_context, 0},
    {"null-stream", probe_null_stream, 0},
    {"full-device", probe_full_device, 0},
    {"many-aliases", probe_many_aliases, 0},
    {"many-handles", probe_handles, 0},
    {"edges-1d", probe_edges, COPY_1D},
    {"edges-2d", probe_edges, COPY_2D},
    {"edges-3d", probe_edges, COPY_3D},
    {"edges-batch", probe_edges, COPY_BATCH},
    {"edges-fill", probe_edges, FILL},
    {"edges-kernel", probe_edges, COPY_KERNEL},
    {"edges-tma", probe_edges, COPY_BULK},
    {"edges-cublas", probe_edges, MATRIX_PRODUCT},
    {"capture", probe_capture, 0},
    {"sharing-flags", probe_sharing_flags, 0},
};

int main(int argc, char **argv) {
  const bool brief = argc == 3 && strcmp(argv[2], "--brief") == 0;
  for (size_t i = 0; (argc == 2 || brief) && i < COUNT(probes); i++) {
    if (strcmp(argv[1], probes[i].name) != 0) continue;
    gpu.brief = brief;
    gpu_open();
    probes[i].run(probes[i].variant);
    return 0;
  }
  fprintf(stderr, "usage: probe NAME [--brief], where NAME is one of:\n");
  for (size_t i = 0; i < COUNT(probes); i++) fprintf(stderr, "%s\n", probes[i].name);
  return 2;
}
