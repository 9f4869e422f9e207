/* What mapping calls and running kernels do to each other. */
#include "kit/probes/probe.h"

enum { RESERVE, CREATE, MAP, GRANT, UNMAP, RELEASE, FREE_ADDRESSES, STEPS };

typedef struct mapping {
  CUmemAllocationProp properties;
  CUmemGenericAllocationHandle chunk;
  CUdeviceptr address;
} mapping;

static void take_step(mapping *of, int step) {
  const size_t size = 16 * granularity();
  switch (step) {
    case RESERVE: of->address = reserve(size); break;
    case CREATE: MUST(cuMemCreate, &of->chunk, size, &of->properties, 0); break;
    case MAP: MUST(cuMemMap, of->address, size, 0, of->chunk, 0); break;
    case GRANT: must(grant(of->address, size), "cuMemSetAccess"); break;
    case UNMAP: MUST(cuMemUnmap, of->address, size); break;
    case RELEASE: MUST(cuMemRelease, of->chunk); break;
    default: MUST(cuMemAddressFree, of->address, size);
  }
}

/* The self-test runs its kernel on a stream of its own. Calls that take no stream are likeliest to
 * wait for the default one. */
void probe_stalls(int variant) {
  (void)variant;
  static const char *const calls[STEPS] = {"cuMemAddressReserve", "cuMemCreate", "cuMemMap",
                                           "cuMemSetAccess",      "cuMemUnmap",  "cuMemRelease",
                                           "cuMemAddressFree"};
  enum { ROUNDS = 5, HOLD_MS = 100 };
  double took[STEPS][ROUNDS];
  int waits[STEPS] = {0};
  mapping memory = {.properties = chunk_properties()};
  for (int round = 0; round < ROUNDS; round++) {
    for (int step = 0; step < STEPS; step++) {
      signals *running = hold(NULL, HOLD_MS, 0);
      const double start = now_us();
      take_step(&memory, step);
      took[step][round] = now_us() - start;
      waits[step] += running->finished != 0;
      running->released = 1;
      MUST(cuCtxSynchronize);
    }
  }
  for (int step = 0; step < STEPS; step++) {
    begin(NEEDS_KERNELS, "%s", calls[step]);
    figure("median_us", median(took[step], ROUNDS));
    figure("waits", waits[step]);
    report(MEASURED, "it outlasted a kernel of %d ms in %d of %d rounds", HOLD_MS, waits[step],
           ROUNDS);
  }
}

/* Times copying kernels by the device's clock, while the host idles or maps other memory. */
void probe_slowdown(int variant) {
  (void)variant;
  enum { ROUNDS = 5 };
  const int launches = gpu.brief ? 2 : 200;
  begin(NEEDS_KERNELS, "copying kernels");
  const size_t size = gpu.brief ? MIB(1) : MIB(128);
  mapping other = {.properties = chunk_properties()};
  CUdeviceptr memory = 0;
  MUST(cuMemAlloc, &memory, 2 * size);
  const job work = {.to = memory, .from = memory + size, .words = size / sizeof(uint32_t)};
  CUfunction copy = kernel("copy_plain");
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  CUevent start = NULL, end = NULL;
  MUST(cuEventCreate, &start, CU_EVENT_DEFAULT);
  MUST(cuEventCreate, &end, CU_EVENT_DEFAULT);

  double took[2][ROUNDS], cycles = 0;
  for (int round = 0; round < 2 * ROUNDS; round++) {
    const bool maps = round % 2;
    MUST(cuEventRecord, start, stream);
    for (int i = 0; i < launches; i++) launch(copy, stream, work);
    MUST(cuEventRecord, end, stream);
    while (maps) {
      for (int step = 0; step < STEPS; step++) take_step(&other, step);
      cycles++;
      if (TRY(cuEventQuery, end) != CUDA_ERROR_NOT_READY) break;
    }
    MUST(cuEventSynchronize, end);
    float milliseconds = 0;
    MUST(cuEventElapsedTime, &milliseconds, start, end);
    took[maps][round / 2] = 1e3 * milliseconds;
  }
  figure("alone_us", median(took[0], ROUNDS));
  figure("beside_mapping_us", median(took[1], ROUNDS));
  figure("mappings", cycles / ROUNDS);
  report(MEASURED, "%d kernels, alone and while chunks are made, mapped and given back", launches);
}

void probe_early_unmap(int variant) {
  (void)variant;
  begin(NEEDS_KERNELS, "the kernel writes after the call");
  const CUmemGenericAllocationHandle chunk = new_chunk(granularity());
  const CUdeviceptr address = map_chunks(&chunk, 1, granularity());
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  hold(stream, 1, address); /* the control: without the unmap, this kernel does not fault */
  MUST(cuStreamSynchronize, stream);

  const signals *running = hold(stream, 500, address);
  const double start = now_us();
  const CUresult unmapped = TRY(cuMemUnmap, address, granularity());
  figure("unmap_us", now_us() - start);
  const bool waited = running->finished;
  const CUresult ended = TRY(cuStreamSynchronize, stream);
  report(MEASURED, "cuMemUnmap %s and gave %s; the kernel's stream then gave %s",
         waited ? "waited" : "did not wait", code_name(unmapped), code_name(ended));
}
