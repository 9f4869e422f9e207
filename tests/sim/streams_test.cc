// Streams, events, the pace of work, host functions, copies and fills.
#include <array>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/sim/fixture.h"

#define PENDING(call) EXPECT_EQ(call, CUDA_ERROR_NOT_READY)

namespace {

class Streams : public Driver {
 protected:
  // Does work on `later` come after work on `earlier`?
  static bool Ordered(void *earlier, void *later) {
    const CUdeviceptr address = Plain();
    sim_write(0, earlier, At(address), 1);
    sim_write(0, later, At(address), 1);
    return !Caught(SIM_UNORDERED);
  }

  static unsigned long long IdOf(CUstream stream) {
    unsigned long long id = 0;
    OK(cuStreamGetId(stream, &id));
    return id;
  }
};

TEST_F(Streams, TheLegacyStreamAndBlockingStreamsWaitForEachOther) {
  CUstream blocking = Stream(CU_STREAM_DEFAULT);
  EXPECT_TRUE(Ordered(nullptr, blocking));
  EXPECT_TRUE(Ordered(blocking, CU_STREAM_LEGACY));
  EXPECT_TRUE(Ordered(CU_STREAM_PER_THREAD, nullptr));
  EXPECT_TRUE(Ordered(nullptr, CU_STREAM_PER_THREAD));
  EXPECT_FALSE(Ordered(blocking, CU_STREAM_PER_THREAD));
  EXPECT_FALSE(Ordered(nullptr, Stream()));
  EXPECT_FALSE(Ordered(Stream(), nullptr));
}

TEST_F(Streams, ASpecialHandleDependsOnTheContextAndTheThread) {
  const auto legacy = IdOf(nullptr);
  const auto per_thread = IdOf(CU_STREAM_PER_THREAD);
  EXPECT_EQ(IdOf(CU_STREAM_LEGACY), legacy);
  std::thread([&] {
    sim_set_device(0);
    EXPECT_EQ(IdOf(nullptr), legacy);
    EXPECT_NE(IdOf(CU_STREAM_PER_THREAD), per_thread);
    sim_work(0, CU_STREAM_PER_THREAD);
  }).join();
  PENDING(cuStreamQuery(nullptr));  // the work outlives its thread
  sim_set_device(1);
  EXPECT_NE(IdOf(nullptr), legacy);
}

TEST_F(Streams, AHandleIsRecycledAtOnceButNeitherItsIdNorItsOrder) {
  CUstream stream = Stream();
  const auto id = IdOf(stream);
  const CUdeviceptr address = Plain();
  sim_write(0, stream, At(address), 1);
  CUevent event = Recorded(stream);
  OK(cuStreamDestroy(stream));
  ASSERT_EQ(Stream(), stream);
  EXPECT_NE(IdOf(stream), id);
  OK(cuStreamSynchronize(stream));
  PENDING(cuEventQuery(event));
  sim_write(0, stream, At(address), 1);
  EXPECT_TRUE(Caught(SIM_UNORDERED));
  OK(cuEventSynchronize(event));
}

TEST_F(Streams, ADeadHandleAborts) {
  CUstream stream = Stream();
  OK(cuStreamDestroy(stream));
  EXPECT_DEATH(sim_work(0, stream), "not a live stream");
  EXPECT_DEATH(cuStreamQuery(stream), "not a live stream");
  REFUSED(cuStreamDestroy(nullptr), INVALID_HANDLE);
}

TEST_F(Streams, WorkFinishesInOrderAndOnlyWhenTold) {
  CUstream stream = Stream();
  sim_work(0, stream);
  CUevent event = Recorded(stream);
  sim_work(0, stream);
  PENDING(cuEventQuery(event));
  sim_finish_some(0, stream, 1);
  OK(cuEventQuery(event));
  PENDING(cuStreamQuery(stream));
  sim_finish(0, stream);
  OK(cuStreamQuery(stream));
}

TEST_F(Streams, WorkThatIsAskedForFinishesUnlessTheStreamIsBusy) {
  Start("pace:asked");
  CUstream stream = Stream();
  CUstream waiting = Stream();
  sim_work(0, stream);
  OK(cuStreamQuery(stream));
  sim_busy(0, stream);
  sim_stream_wait(0, waiting, stream);
  PENDING(cuStreamQuery(waiting));
  OK(cuStreamSynchronize(waiting));
  OK(cuStreamQuery(stream));
}

TEST_F(Streams, LaggingWorkFinishesThatManyPiecesLater) {
  Start("pace:lagging,lag:3");
  CUstream stream = Stream();
  sim_work(0, stream);
  for (int i = 0; i < 3; i++) {
    PENDING(cuStreamQuery(stream));
    sim_work(1, nullptr);
    sim_work(0, nullptr);
  }
  OK(cuStreamQuery(stream));
}

TEST_F(Streams, SynchronizingAContextCoversNoOtherDevice) {
  void *far = sim_stream_create(1);
  CUstream near = Stream();
  sim_work(1, far);
  sim_work(0, near);
  OK(cuCtxSynchronize());
  EXPECT_EQ(sim_unfinished(0, near), 0U);
  EXPECT_EQ(sim_unfinished(1, far), 1U);
}

TEST_F(Streams, AnEventRecordsOnlyInItsContextButIsAwaitedAnywhere) {
  auto *far = static_cast<CUstream>(sim_stream_create(1));
  CUevent event = nullptr;
  OK(cuEventCreate(&event, 0));
  OK(cuEventQuery(event));
  REFUSED(cuEventRecord(event, far), INVALID_HANDLE);
  sim_work(0, nullptr);
  OK(cuEventRecord(event, nullptr));
  OK(cuStreamWaitEvent(far, event, 0));
  OK(cuEventRecord(event, Stream()));  // which leaves the earlier wait as it was
  OK(cuEventQuery(event));
  OK(cuEventDestroy(event));
  PENDING(cuStreamQuery(far));
  REFUSED(cuEventQuery(event), INVALID_HANDLE);
  sim_finish(0, nullptr);
  OK(cuStreamQuery(far));
}

TEST_F(Streams, AHostFunctionHoldsUpItsStreamButNotTheHost) {
  Start("pace:asked");
  std::promise<void> gate;
  std::future<void> opened = gate.get_future();
  CUstream stream = Stream();
  const auto wait = [](void *future) { static_cast<std::future<void> *>(future)->wait(); };
  OK(cuLaunchHostFunc(stream, wait, &opened));
  PENDING(cuStreamQuery(stream));
  Plain();
  gate.set_value();
  OK(cuStreamSynchronize(stream));
}

TEST_F(Streams, AHostFunctionMayNotCallTheDriver) {
  CUresult result = CUDA_SUCCESS;
  const auto call = [](void *out) { *static_cast<CUresult *>(out) = cuCtxSynchronize(); };
  OK(cuLaunchHostFunc(nullptr, call, &result));
  OK(cuCtxSynchronize());
  REFUSED(result, NOT_PERMITTED);
}

class Copies : public Driver {
 protected:
  void SetUp() override {
    Start("real_memory:true");
    stream_ = Stream();
    device_ = Mapped();
    std::iota(At(device_), At(device_ + 4096), 0);
  }

  // Four bytes of each of two rows, within the device.
  CUDA_MEMCPY2D Rows(size_t pitch) const {
    CUDA_MEMCPY2D shape = {};
    shape.srcMemoryType = shape.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    shape.srcDevice = device_;
    shape.dstDevice = device_ + 8192;
    shape.srcPitch = shape.dstPitch = pitch;
    shape.WidthInBytes = 4;
    shape.Height = 2;
    return shape;
  }

  CUstream stream_ = nullptr;
  CUdeviceptr device_ = 0;
};

TEST_F(Copies, APinnedSourceIsReadLateAndAPageableOneAtOnce) {
  unsigned char *pinned = Pinned(1);
  unsigned char pageable = *pinned = 7;
  OK(cuMemcpyHtoDAsync(device_, pinned, 1, stream_));
  OK(cuMemcpyHtoDAsync(device_ + 1, &pageable, 1, stream_));
  pageable = *pinned = 8;
  EXPECT_EQ(*At(device_), 0);
  sim_finish_all();
  EXPECT_EQ(*At(device_), 8);
  EXPECT_EQ(*At(device_ + 1), pageable - 1);
}

TEST_F(Copies, SynchronousCallsBlockOnlyAsFarAsCudaPromises) {
  unsigned char byte = 9;
  OK(cuMemcpyDtoD(device_ + 1, device_ + 5, 1));
  EXPECT_EQ(*At(device_ + 1), 1);
  OK(cuMemcpyHtoD(device_, &byte, 1));
  EXPECT_EQ(*At(device_ + 1), 5);
  EXPECT_EQ(*At(device_), 0);  // staged, and not landed
  byte = 0;
  OK(cuMemcpyDtoH(&byte, device_, 1));
  EXPECT_EQ(byte, 9);
  EXPECT_EQ(sim_count(0).host_waits, 2U);
}

TEST_F(Copies, HostToHostAlwaysBlocks) {
  unsigned char *pinned = Pinned(2);
  pinned[0] = 3;
  OK(cuMemcpyAsync(Address(pinned + 1), Address(pinned), 1, stream_));
  EXPECT_EQ(pinned[1], 3);
}

TEST_F(Copies, PointersMustBeWhatTheyAreSaidToBe) {
  unsigned char byte = 0;
  REFUSED(cuMemcpyHtoD(device_, At(device_ + 1), 1), INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoD(device_, Address(&byte), 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
  EXPECT_EQ(cuMemcpy(Address(&byte), device_ + kGranule, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
}

TEST_F(Copies, OnlyAPeerCopyReachesAnotherDevicesMapping) {
  std::array<CUcontext, 2> contexts = {};
  OK(cuCtxGetCurrent(contexts.data()));
  sim_set_device(1);
  OK(cuCtxGetCurrent(&contexts[1]));
  const CUdeviceptr far = Plain();
  EXPECT_EQ(cuMemcpyAsync(far, device_ + 6, 1, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
  OK(cuMemcpyPeerAsync(far, contexts[1], device_ + 6, contexts[0], 1, nullptr));
  sim_finish_all();
  EXPECT_EQ(*At(far), 6);
}

TEST_F(Copies, APitchHoldsTheRowAndWithinADeviceIsAligned) {
  CUDA_MEMCPY2D shape = Rows(3);
  REFUSED(cuMemcpy2DUnaligned(&shape), INVALID_VALUE);
  shape = Rows(size_t{1} << 31);
  REFUSED(cuMemcpy2DUnaligned(&shape), INVALID_VALUE);
  shape = Rows(512);
  shape.srcXInBytes = 509;
  REFUSED(cuMemcpy2D(&shape), INVALID_VALUE);
  shape.srcXInBytes = 508;
  OK(cuMemcpy2D(&shape));
  shape = Rows(10);
  EXPECT_EQ(cuMemcpy2DAsync(&shape, nullptr), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemcpy2DUnaligned(&shape));
  sim_finish_all();
  EXPECT_EQ(*At(shape.dstDevice + 13), 13);
  EXPECT_EQ(*At(shape.dstDevice + 14), 0);
}

TEST_F(Copies, ABoxMovesWithItsOffsets) {
  std::vector<unsigned char> host(8);
  CUDA_MEMCPY3D shape = {};
  shape.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  shape.srcDevice = device_;
  shape.srcPitch = 10;
  shape.srcXInBytes = shape.srcY = shape.srcZ = 1;
  shape.dstMemoryType = CU_MEMORYTYPE_HOST;
  shape.dstHost = host.data();
  shape.dstPitch = shape.dstHeight = shape.srcHeight = 2;
  shape.WidthInBytes = shape.Height = shape.Depth = 2;
  REFUSED(cuMemcpy3D(&shape), INVALID_VALUE);
  shape.srcHeight = 10;
  shape.srcLOD = 1;
  REFUSED(cuMemcpy3D(&shape), INVALID_VALUE);
  shape.srcLOD = 0;
  OK(cuMemcpy3D(&shape));
  EXPECT_EQ(host, (std::vector<unsigned char>{111, 112, 121, 122, 211, 212, 221, 222}));
}

TEST_F(Copies, FillsWriteExactlyTheirElements) {
  REFUSED(cuMemsetD32Async(device_ + 2, 0, 1, stream_), INVALID_VALUE);
  OK(cuMemsetD16Async(device_, 0xaabb, 3, stream_));
  OK(cuMemsetD2D8Async(device_ + 7, 2, 99, 1, 2, stream_));
  sim_finish_all();
  EXPECT_EQ(std::vector<int>(At(device_), At(device_ + 11)),
            (std::vector<int>{0xbb, 0xaa, 0xbb, 0xaa, 0xbb, 0xaa, 6, 99, 8, 99, 10}));
}

}  // namespace
