// Compiled to PTX twice: for any GPU, and for those with bulk copies (TMA) and dependent launch.
#include "kit/probes/job.h"

#define KERNEL(name) extern "C" __global__ void name(job work)

namespace {

// Two seeds differ in every word.
__device__ uint32_t pattern(const job &work, uint32_t index) {
  return index * 0x9E3779B1U + work.seed * 0x85EBCA6BU;
}

__device__ uint32_t *words_at(uint64_t address) { return reinterpret_cast<uint32_t *>(address); }

#ifdef __CUDACC__
__device__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
  return time;
}

__device__ void follow_launch_options(const job &work) {
#if __CUDA_ARCH__ >= 900
  if (work.options & LETS_NEXT_START)
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  if (work.options & WAITS_FOR_LAST) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
#endif

#if __CUDA_ARCH__ >= 900
#define HAS_BULK_COPIES

// The whole block calls these two, and each returns once its copy is complete.
__device__ void load_tile(uint32_t *tile, const uint32_t *from) {
  __shared__ uint64_t barrier;
  const uint32_t at = __cvta_generic_to_shared(&barrier);
  const uint32_t destination = __cvta_generic_to_shared(tile);
  const uint32_t bytes = TILE_WORDS * sizeof *tile;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(at) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes)
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(destination), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(at)
        : "memory");
  }
  for (uint32_t arrived = 0; !arrived;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(arrived)
        : "r"(at)
        : "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(at) : "memory");
}

__device__ void store_tile(uint32_t *to, const uint32_t *tile) {
  const uint32_t source = __cvta_generic_to_shared(tile);
  const uint32_t bytes = TILE_WORDS * sizeof *tile;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 :
                 : "l"(__cvta_generic_to_global(to)), "r"(source), "r"(bytes)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  }
  __syncthreads();
}
#endif

__device__ void report_bad(const job &work, unsigned long long count) {
  if (count) atomicAdd(reinterpret_cast<unsigned long long *>(work.bad_words), count);
}

// Every block reads all of the words, so that they are in every multiprocessor's cache.
template <bool read_only>
__device__ void check(const job &work) {
  follow_launch_options(work);
  const uint32_t *from = words_at(work.from);
  uint32_t bad = 0;
  for (uint32_t i = threadIdx.x; i < work.words; i += blockDim.x) {
    bad += (read_only ? __ldg(from + i) : __ldca(from + i)) != pattern(work, i);
  }
  report_bad(work, bad);
}

}  // namespace

KERNEL(write_plain) {
  follow_launch_options(work);
  if (work.delay_ns) {
    for (const uint64_t start = now_ns(); now_ns() - start < work.delay_ns;) continue;
  }
  const uint32_t stride = gridDim.x * blockDim.x;
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < work.words; i += stride) {
    words_at(work.to)[i] = pattern(work, i);
  }
}

KERNEL(check_plain) { check<false>(work); }
KERNEL(check_read_only) { check<true>(work); }

KERNEL(copy_plain) {
  const uint32_t stride = gridDim.x * blockDim.x;
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < work.words; i += stride) {
    words_at(work.to)[i] = words_at(work.from)[i];
  }
}

// One thread runs until it is released or its time is up, so no mistake can hang the GPU.
KERNEL(spin) {
  signals *shared = reinterpret_cast<signals *>(work.signals);
  shared->started = 1;
  __threadfence_system();
  for (const uint64_t start = now_ns(); !shared->released && now_ns() - start < work.delay_ns;) {
  }
  if (work.to) *words_at(work.to) = work.seed;
  shared->finished = 1;
  __threadfence_system();
}

#ifdef HAS_BULK_COPIES
KERNEL(write_bulk) {
  __shared__ __align__(128) uint32_t tile[TILE_WORDS];
  for (uint32_t at = blockIdx.x * TILE_WORDS; at < work.words; at += gridDim.x * TILE_WORDS) {
    for (uint32_t i = threadIdx.x; i < TILE_WORDS; i += blockDim.x) tile[i] = pattern(work, at + i);
    store_tile(words_at(work.to) + at, tile);
  }
}

KERNEL(check_bulk) {
  __shared__ __align__(128) uint32_t tile[TILE_WORDS];
  uint32_t bad = 0;
  for (uint32_t at = 0; at < work.words; at += TILE_WORDS) {
    load_tile(tile, words_at(work.from) + at);
    for (uint32_t i = threadIdx.x; i < TILE_WORDS; i += blockDim.x) {
      bad += tile[i] != pattern(work, at + i);
    }
  }
  report_bad(work, bad);
}

KERNEL(copy_bulk) {
  __shared__ __align__(128) uint32_t tile[TILE_WORDS];
  for (uint32_t at = blockIdx.x * TILE_WORDS; at < work.words; at += gridDim.x * TILE_WORDS) {
    load_tile(tile, words_at(work.from) + at);
    store_tile(words_at(work.to) + at, tile);
  }
}
#endif
