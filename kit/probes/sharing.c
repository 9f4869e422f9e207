/* What it costs, and what it allows, to ask for chunks that network cards and processes can use. */
#include <unistd.h>

#include "kit/probes/probe.h"

static const char *outcome_of_export(CUresult code, const int *descriptor) {
  if (!code) close(*descriptor);
  return code_name(code);
}

static void try_properties(const CUmemAllocationProp *properties) {
  enum { ROUNDS = 15 };
  const size_t size = 16 * granularity();
  CUmemGenericAllocationHandle chunk = 0;
  double took[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    if (round) MUST(cuMemRelease, chunk);
    const double start = now_us();
    const CUresult code = TRY(cuMemCreate, &chunk, size, properties, 0);
    took[round] = now_us() - start;
    if (code) {
      report(MEASURED, "cuMemCreate gave %s", code_name(code));
      return;
    }
  }
  figure("create_us", median(took, ROUNDS));
  const CUdeviceptr address = reserve(size);
  CUresult mapped = TRY(cuMemMap, address, size, 0, chunk, 0);
  if (!mapped) mapped = grant(address, size);

  int descriptor = -1;
  const char *dma_buf = "not available";
  if (!mapped && gpu_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
    dma_buf = outcome_of_export(TRY(cuMemGetHandleForAddressRange, &descriptor, address, size,
                                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                                &descriptor);
  }
  const CUresult exported = TRY(cuMemExportToShareableHandle, &descriptor, chunk,
                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  report(MEASURED, "map and grant: %s; descriptor export: %s; dma-buf export: %s",
         code_name(mapped), outcome_of_export(exported, &descriptor), dma_buf);
}

void probe_sharing_flags(int variant) {
  (void)variant;
  for (int flags = 0; flags < 4; flags++) {
    const bool rdma = flags & 1, descriptor = flags & 2;
    begin(NEEDS_NOTHING, "RDMA %s, descriptor %s", rdma ? "on" : "off", descriptor ? "on" : "off");
    CUmemAllocationProp properties = chunk_properties();
    properties.allocFlags.gpuDirectRDMACapable = rdma;
    if (descriptor) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    figure("rdma_advertised",
           gpu_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    try_properties(&properties);
  }
}
