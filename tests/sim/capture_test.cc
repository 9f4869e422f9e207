// Stream capture, graphs and user objects.
#include <thread>

#include "tests/sim/fixture.h"

namespace {

constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

class Capture : public Driver {
 protected:
  void SetUp() override {
    Start("real_memory:true");
    stream_ = Stream();
    other_ = Stream();
    block_ = Mapped();
  }

  void Begin(CUstreamCaptureMode mode = kRelaxed) { OK(cuStreamBeginCapture(stream_, mode)); }

  // Ends the capture, and says whether it gave a graph.
  bool Survived() {
    const CUresult result = cuStreamEndCapture(stream_, &graph_);
    EXPECT_EQ(result, graph_ ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return graph_ != nullptr;
  }

  static CUstreamCaptureStatus StatusOf(CUstream stream) {
    CUstreamCaptureStatus status = {};
    OK(cuStreamIsCapturing(stream, &status));
    return status;
  }

  static bool AllocatesIn(CUstreamCaptureMode mode) {
    CUdeviceptr address = 0;
    sim_set_device(1);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    const bool allocated = cuMemAlloc(&address, 1) == CUDA_SUCCESS;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(static_cast<bool>(Caught(SIM_CAPTURE_BROKEN)), !allocated);
    return allocated;
  }

  void AttachObject() {
    CUstreamCaptureStatus status = {};
    CUuserObject object = nullptr;
    OK(cuStreamGetCaptureInfo(stream_, &status, nullptr, &graph_, nullptr, nullptr, nullptr));
    const auto destroy = [](void *count) { ++*static_cast<int *>(count); };
    REFUSED(cuUserObjectCreate(&object, &destroyed_, destroy, 1, 0), INVALID_VALUE);
    OK(cuUserObjectCreate(&object, &destroyed_, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph_, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    REFUSED(cuUserObjectRelease(object, 1), INVALID_VALUE);
  }

  CUstream stream_ = nullptr;
  CUstream other_ = nullptr;
  CUdeviceptr block_ = 0;
  CUgraph graph_ = nullptr;
  int destroyed_ = 0;
};

TEST_F(Capture, ItBeginsOnceAndNotOnTheLegacyStream) {
  REFUSED(cuStreamBeginCapture(nullptr, kGlobal), STREAM_CAPTURE_UNSUPPORTED);
  REFUSED(cuStreamEndCapture(stream_, &graph_), ILLEGAL_STATE);
  Begin();
  REFUSED(cuStreamBeginCapture(stream_, kGlobal), ILLEGAL_STATE);
  EXPECT_TRUE(Survived());
}

TEST_F(Capture, UnsafeCallsAreBarredAsTheTableSays) {
  for (const auto capture : {kGlobal, kLocal, kRelaxed}) {
    for (const auto thread : {kGlobal, kLocal, kRelaxed}) {
      SCOPED_TRACE(testing::Message() << "capture " << capture << ", thread " << thread);
      Begin(capture);
      const bool here = AllocatesIn(thread);
      EXPECT_EQ(here, capture == kRelaxed || thread == kRelaxed);
      EXPECT_EQ(Survived(), here);

      bool elsewhere = false;
      Begin(capture);
      std::thread([&] { elsewhere = AllocatesIn(thread); }).join();
      EXPECT_EQ(elsewhere, capture != kGlobal || thread != kGlobal);
      EXPECT_EQ(Survived(), elsewhere);
    }
  }
}

TEST_F(Capture, QueriesAndVirtualMemoryCallsAreUnsafeToo) {
  CUevent event = Recorded(other_);
  Begin(kGlobal);
  OK(cuEventRecord(event, other_));
  BREAKS_CAPTURE(cuEventQuery(event), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuMemUnmap(block_, kGranule), STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(StatusOf(stream_), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  EXPECT_EQ(cuMemsetD8Async(block_, 0, 1, stream_), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_FALSE(Survived());
  EXPECT_EQ(StatusOf(stream_), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(Capture, SomeCallsAreIllegalInEveryMode) {
  unsigned long long id = 0;
  CUdevice device = 0;
  CUevent outside = Recorded(other_);
  Begin();
  CUevent inside = Recorded(stream_);
  OK(cuEventQuery(outside));
  OK(cuStreamQuery(other_));
  BREAKS_CAPTURE(cuStreamWaitEvent(stream_, outside, 0), STREAM_CAPTURE_ISOLATION);
  BREAKS_CAPTURE(cuStreamQuery(stream_), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuStreamSynchronize(stream_), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuStreamGetId(stream_, &id), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuStreamGetDevice(stream_, &device), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
  BREAKS_CAPTURE(cuEventQuery(inside), CAPTURED_EVENT);
  BREAKS_CAPTURE(cuEventSynchronize(inside), CAPTURED_EVENT);
  EXPECT_FALSE(Survived());
  REFUSED(cuEventQuery(inside), CAPTURED_EVENT);
}

TEST_F(Capture, OnlyABlockingStreamsCaptureBarsTheLegacyStream) {
  Begin();
  OK(cuMemsetD8(block_, 0, 1));
  EXPECT_TRUE(Survived());
  stream_ = Stream(CU_STREAM_DEFAULT);
  Begin();
  CUstreamCaptureStatus status = {};
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(StatusOf(stream_), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  BREAKS_CAPTURE(cuMemsetD8(block_, 0, 1), STREAM_CAPTURE_IMPLICIT);
  EXPECT_FALSE(Survived());
}

TEST_F(Capture, OnlyARelaxedCaptureEndsOnAnotherThread) {
  Begin();
  std::thread([&] { EXPECT_TRUE(Survived()); }).join();
  Begin(kLocal);
  std::thread([&] {
    BREAKS_CAPTURE(cuStreamEndCapture(stream_, &graph_), STREAM_CAPTURE_WRONG_THREAD);
  }).join();
}

TEST_F(Capture, TwoCapturesCannotBeJoined) {
  Begin();
  OK(cuStreamBeginCapture(other_, kRelaxed));
  BREAKS_CAPTURE(cuStreamWaitEvent(stream_, Recorded(other_), 0), STREAM_CAPTURE_MERGE);
  EXPECT_FALSE(Survived());
}

TEST_F(Capture, AForkedStreamMustRejoinWithAllItsWork) {
  Begin();
  sim_stream_wait(0, other_, stream_);
  EXPECT_EQ(StatusOf(other_), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  sim_work(0, other_);
  sim_stream_wait(0, stream_, other_);
  EXPECT_TRUE(Survived());
  EXPECT_EQ(StatusOf(other_), CU_STREAM_CAPTURE_STATUS_NONE);

  Begin();
  sim_stream_wait(0, other_, stream_);
  sim_stream_wait(0, stream_, other_);
  sim_work(0, other_);
  BREAKS_CAPTURE(cuStreamEndCapture(stream_, &graph_), STREAM_CAPTURE_UNJOINED);
}

TEST_F(Capture, WorkRunsAtEachLaunchAndNotBefore) {
  *At(block_) = 1;
  *At(block_ + 1) = 0;
  Begin();
  OK(cuMemcpyDtoDAsync(block_ + 1, block_, 1, stream_));
  void *graph = sim_capture_end(0, stream_);
  sim_finish_all();
  EXPECT_EQ(*At(block_ + 1), 0);
  for (const unsigned char value : {2, 3}) {
    *At(block_) = value;
    sim_graph_launch(0, other_, graph);
    sim_finish_all();
    EXPECT_EQ(*At(block_ + 1), value);
  }
}

TEST_F(Capture, AnExternalWaitIsForTheEventAsItIsAtLaunch) {
  CUevent event = Recorded(other_);
  Begin();
  OK(cuStreamWaitEvent(stream_, event, CU_EVENT_WAIT_EXTERNAL));
  sim_write(0, stream_, At(block_), 1);
  void *graph = sim_capture_end(0, stream_);
  sim_write(0, other_, At(block_), 1);
  OK(cuEventRecord(event, other_));
  sim_graph_launch(0, stream_, graph);
}

TEST_F(Capture, BranchesOfAGraphCanRace) {
  for (const bool joined_first : {true, false}) {
    Begin();
    sim_stream_wait(0, other_, stream_);
    sim_write(0, other_, At(block_), 1);
    if (joined_first) sim_stream_wait(0, stream_, other_);
    sim_write(0, stream_, At(block_), 1);
    sim_stream_wait(0, stream_, other_);
    sim_graph_launch(0, stream_, sim_capture_end(0, stream_));
    EXPECT_EQ(static_cast<bool>(Caught(SIM_UNORDERED)), !joined_first);
  }
}

TEST_F(Capture, AGraphsMemoryMustStayUnsharedAndMapped) {
  Begin();
  sim_claim(0, stream_, At(block_), 512);
  sim_disclaim(At(block_), 512);
  void *graph = sim_capture_end(0, stream_);
  sim_claim(0, stream_, At(block_), 512);
  sim_graph_launch(0, stream_, graph);
  EXPECT_TRUE(Caught(SIM_OVERLAP));
  sim_disclaim(At(block_), 512);
  sim_graph_launch(0, stream_, graph);
  OK(cuCtxSynchronize());
  OK(cuMemUnmap(block_, kGranule));
  EXPECT_EQ(sim_violations(), 0U);
  sim_graph_launch(0, stream_, graph);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Capture, AUserObjectOutlivesClonesAndLaunches) {
  CUgraph clone = nullptr;
  CUgraphExec executable = nullptr;
  Begin();
  AttachObject();
  EXPECT_TRUE(Survived());
  OK(cuGraphClone(&clone, graph_));
  OK(cuGraphDestroy(graph_));
  OK(cuGraphInstantiate(&executable, clone, 0));
  OK(cuGraphDestroy(clone));
  OK(cuGraphLaunch(executable, stream_));
  OK(cuGraphExecDestroy(executable));
  EXPECT_EQ(destroyed_, 0);
  sim_finish_all();
  EXPECT_EQ(destroyed_, 1);
  EXPECT_EQ(sim_count(0).user_objects, 0U);
}

TEST_F(Capture, ADestructorShowsTheHostThatTheLaunchesHaveFinished) {
  Begin();
  AttachObject();
  sim_write(0, stream_, At(block_), 1);
  void *graph = sim_capture_end(0, stream_);
  sim_graph_launch(0, stream_, graph);
  sim_finish_all();
  EXPECT_NE(Grant(block_, kGranule, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE), CUDA_SUCCESS);
  EXPECT_TRUE(Caught(SIM_UNMAP_EARLY));
  sim_graph_destroy(graph);
  OK(cuMemUnmap(block_, kGranule));
}

TEST_F(Capture, AFailedCaptureLetsGoOfItsUserObjects) {
  Begin();
  AttachObject();
  sim_capture_spoil(0, stream_);
  EXPECT_FALSE(Survived());
  EXPECT_EQ(destroyed_, 1);
}

}  // namespace
