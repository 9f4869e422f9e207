// Run by .ci/suites/cccl, on the simulated driver. Thrust's device system is the CPU here.
#include <gtest/gtest.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/mr/allocator.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "sim/sim.h"
#include "weir/cccl.hpp"

namespace {

constexpr size_t kSize = 64 << 20, kAlignment = 1 << 16;

// CCCL's own type-erased reference, so that it is CCCL that makes the calls.
#if CCCL_VERSION < 3001000
struct Reference {
  cuda::mr::async_resource_ref<cuda::mr::device_accessible> to;
  void *Allocate(cudaStream_t stream) { return to.allocate_async(kSize, kAlignment, stream); }
  void Free(cudaStream_t stream, void *p) { to.deallocate_async(p, kSize, kAlignment, stream); }
  void *Allocate(size_t size) { return to.allocate(size, kAlignment); }
  void Free(void *p) { to.deallocate(p, kSize, kAlignment); }
};
#else
struct Reference {
  cuda::mr::resource_ref<cuda::mr::device_accessible> to;
  void *Allocate(cudaStream_t stream) { return to.allocate(stream, kSize, kAlignment); }
  void Free(cudaStream_t stream, void *p) { to.deallocate(stream, p, kSize, kAlignment); }
  void *Allocate(size_t size) { return to.allocate_sync(size, kAlignment); }
  void Free(void *p) { to.deallocate_sync(p, kSize, kAlignment); }
};
#endif
static_assert(!cuda::has_property<weir::CcclResource, cuda::mr::host_accessible>);

class Cccl : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(weir_memory_allocated(gpu), 0U);
    EXPECT_STREQ(sim_first_violation(), "");
  }

  weir::Allocator allocator;
  weir_device *gpu = allocator.device("cuda:0");
  weir::Stream owners[2] = {weir::Stream(gpu), weir::Stream(gpu)};
  cudaStream_t first = static_cast<cudaStream_t>(owners[0].get());
  cudaStream_t second = static_cast<cudaStream_t>(owners[1].get());
  weir::CcclResource resource{gpu};
  Reference reference{resource};
};

TEST_F(Cccl, ABlockFreedOnAnotherStreamWaitsForIt) {
  void *block = reference.Allocate(first);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % kAlignment, 0U);
  sim_busy(0, second);
  sim_write(0, second, block, kSize);
  reference.Free(second, block);
  void *next = reference.Allocate(first);
  EXPECT_NE(next, block);
  sim_write(0, first, next, kSize);
  reference.Free(first, next);
}

TEST_F(Cccl, ASynchronousBlockIsReadyForAnyStream) {
  void *block = reference.Allocate(kSize);
  sim_write(0, nullptr, block, kSize);
  reference.Free(block);
  EXPECT_EQ(reference.Allocate(kSize), block);
  sim_write(0, second, block, kSize);
  sim_stream_synchronize(0, second);
  reference.Free(block);
}

TEST_F(Cccl, ResourcesOfOneDeviceAreEqual) {
  EXPECT_TRUE(resource == weir::CcclResource(gpu));
  EXPECT_TRUE(resource != weir::CcclResource(allocator.device("cuda:1")));
}

TEST_F(Cccl, FailuresThrow) {
  EXPECT_THROW(reference.Allocate(32 * kSize), std::bad_alloc);
  EXPECT_THROW(weir::CcclResource{allocator.device("host")}, weir::Error);
  EXPECT_THROW(weir::CcclResource{nullptr}, weir::Error);
}

TEST_F(Cccl, ThrustTakesVectorsAndTemporariesFromWeir) {
  weir::ThrustResource memory(gpu, first);
  thrust::device_vector<int, thrust::mr::allocator<int, weir::ThrustResource>> numbers(1024,
                                                                                       &memory);
  EXPECT_EQ(weir_memory_allocated(gpu), 4096U);
  weir_block_info block = WEIR_BLOCK_INFO_INIT;
  weir::check(weir_block_find(allocator.get(), numbers.data().get(), &block));
  EXPECT_EQ(block.stream, first);

  thrust::sequence(numbers.begin(), numbers.end(), 1023, -1);
  thrust::sort(thrust::device(&memory), numbers.begin(), numbers.end());
  EXPECT_EQ(numbers[1000], 1000);
  EXPECT_GT(weir_max_memory_allocated(gpu), 4096U);
}

}  // namespace
