// The OpenCL back end through the public API, with shared virtual memory and with buffers.
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/allocator/opencl/fixture.h"
#include "weir/opencl.h"
#include "weir/stats.h"

#define EXPECT_FAILS(call, status, cause)            \
  do {                                               \
    EXPECT_EQ((call), WEIR_ERROR_##status);          \
    EXPECT_PRED2(Holds, weir_last_error(), (cause)); \
  } while (0)

namespace {

weir_opencl_info Handles(weir_device *device) {
  weir_opencl_info info = WEIR_OPENCL_INFO_INIT;
  EXPECT_OK(weir_opencl_describe(device, &info));
  return info;
}

cl_command_queue NewQueue(cl_context context, cl_device_id device,
                          cl_command_queue_properties properties = 0) {
  cl_int result = CL_SUCCESS;
  return opencl.CreateCommandQueue(context, device, properties, &result);
}

cl_command_queue NewQueue(weir_device *device, cl_command_queue_properties properties = 0) {
  return NewQueue(Handles(device).context, Handles(device).device, properties);
}

cl_context NewContext(std::vector<cl_device_id> devices) {
  cl_int result = CL_SUCCESS;
  return opencl.CreateContext(nullptr, devices.size(), devices.data(), nullptr, nullptr, &result);
}

// Keeps a queue's later work from running while it lives.
class Hold {
 public:
  Hold(weir_device *device, void *queue) {
    cl_int result = CL_SUCCESS;
    gate_ = opencl.CreateUserEvent(Handles(device).context, &result);
    EXPECT_EQ(
        opencl.EnqueueBarrierWithWaitList(static_cast<cl_command_queue>(queue), 1, &gate_, nullptr),
        CL_SUCCESS);
  }
  Hold(const Hold &) = delete;
  ~Hold() {
    opencl.SetUserEventStatus(gate_, CL_COMPLETE);
    opencl.ReleaseEvent(gate_);
  }

 private:
  cl_event gate_;
};

class OpenCl : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    Layer() = {};
    Layer().hide_svm = !GetParam();
    Start();
  }

  void Start() {
    ASSERT_OK(weir_create(nullptr, &allocator));
    ASSERT_OK(weir_device_find(allocator, "opencl:0", &device));
    ASSERT_OK(weir_device_find(allocator, "OpenCL:1", &other));
  }

  void TearDown() override {
    EXPECT_OK(weir_check(allocator));
    weir_destroy(allocator);
    if (!Layer().work_fails) {
      EXPECT_EQ(Layer().references, 0);
    }
  }

  char *Alloc(size_t size, void *stream = nullptr, weir_device *on = nullptr) {
    void *block = nullptr;
    EXPECT_OK(weir_alloc(on ? on : device, size, stream, &block));
    return static_cast<char *>(block);
  }

  std::string Read(const void *memory, size_t size, weir_device *on = nullptr) {
    std::string bytes(size, '?');
    const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(size);
    EXPECT_OK(weir_copy(on ? on : device, nullptr, bytes.data(), memory, &shape));
    EXPECT_OK(weir_stream_synchronize(on ? on : device, nullptr));
    return bytes;
  }

  void Write(void *memory, const std::string &bytes) {
    const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(bytes.size());
    EXPECT_OK(weir_copy(device, nullptr, memory, bytes.data(), &shape));
  }

  // By way of an allocator that does not stay.
  std::vector<cl_device_id> DeviceIds() {
    std::vector<cl_device_id> ids = {Handles(device).device, Handles(other).device};
    weir_destroy(allocator);
    Start();
    return ids;
  }

  weir_allocator *allocator = nullptr;
  weir_device *device = nullptr, *other = nullptr;
};

TEST_P(OpenCl, MakesAContextOnlyOnADeviceThatIsUsed) {
  EXPECT_STREQ(weir_device_describe(other)->label, "opencl:1");
  EXPECT_FALSE(weir_device_describe(other)->host_memory);
  EXPECT_OK(weir_empty_cache(other));
  EXPECT_EQ(Layer().contexts_created, 0);
  weir_device *holder = nullptr;
  EXPECT_OK(weir_locate(allocator, Alloc(4096, nullptr, other) + 100, &holder));
  EXPECT_EQ(holder, other);
  EXPECT_EQ(Layer().contexts_created, 1);
  EXPECT_EQ(Handles(other).svm, GetParam());
  EXPECT_FAILS(weir_device_find(allocator, "opencl:2", &holder), BAD_DEVICE, "only 2 devices");
}

TEST_P(OpenCl, AnyByteOfABlockHasAHandleAndAnOffset) {
  Alloc(700);
  char *block = Alloc(4096);
  Write(block + 1000, "needle");
  void *buffer = nullptr;
  size_t offset = 0;
  ASSERT_OK(weir_block_buffer(allocator, block, &buffer, &offset));
  cl_int result = CL_SUCCESS;
  const cl_buffer_region region = {offset, 4096};
  cl_mem part = opencl.CreateSubBuffer(static_cast<cl_mem>(buffer), 0, CL_BUFFER_CREATE_TYPE_REGION,
                                       &region, &result);
  ASSERT_EQ(result, CL_SUCCESS);
  char found[7] = "";
  CL(EnqueueReadBuffer)(Handles(device).queue, part, CL_TRUE, 1000, 6, found, 0, nullptr, nullptr);
  EXPECT_STREQ(found, "needle");
  opencl.ReleaseMemObject(part);

  ASSERT_OK(weir_block_buffer(allocator, block + 1000, &buffer, &offset));
  EXPECT_EQ(offset, region.origin + 1000);
  ASSERT_OK(weir_free(allocator, block));
  EXPECT_FAILS(weir_block_buffer(allocator, block, &buffer, &offset), FOREIGN_POINTER, "free");
}

TEST_P(OpenCl, ServesTheProgramsOwnContexts) {
  const std::vector<cl_device_id> ids = DeviceIds();
  cl_context first = NewContext({ids[1]}), second = NewContext(ids);
  weir_device *adopted = nullptr;
  EXPECT_FAILS(weir_opencl_adopt(allocator, first, ids[0], 0, &adopted), ARGUMENT,
               "not in that context");
  for (int again = 0; again < 2; again++) {
    ASSERT_OK(weir_opencl_adopt(allocator, first, ids[1], 0, &adopted));
    EXPECT_EQ(adopted, other);
  }
  ASSERT_OK(weir_opencl_adopt(allocator, second, ids[1], WEIR_OPENCL_BUFFERS, &adopted));
  EXPECT_STREQ(weir_device_describe(adopted)->label, "opencl:2");
  EXPECT_FALSE(Handles(adopted).svm);
  if (GetParam()) {
    weir_device *twin = nullptr;
    EXPECT_FAILS(weir_opencl_adopt(allocator, second, ids[1], 0, &twin), BUSY, "with buffers");
  }

  cl_command_queue queue = NewQueue(second, ids[1]);
  opencl.ReleaseContext(first);
  opencl.ReleaseContext(second);
  char *block = Alloc(8, queue, adopted);
  EXPECT_OK(weir_fill(adopted, queue, block, 'x', 8));
  EXPECT_OK(weir_stream_wait_for(adopted, nullptr, adopted, queue));
  EXPECT_EQ(Read(block, 8, adopted), "xxxxxxxx");
  opencl.ReleaseCommandQueue(queue);
}

TEST_P(OpenCl, RefusesQueuesThatItCannotOrder) {
  cl_context stranger = NewContext({Handles(device).device});
  const cl_command_queue queues[] = {NewQueue(device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE),
                                     NewQueue(other), NewQueue(stranger, Handles(device).device)};
  void *block = nullptr;
  EXPECT_FAILS(weir_alloc(device, 8, queues[0], &block), UNSUPPORTED, "runs out of order");
  EXPECT_FAILS(weir_stream_attach(device, queues[1]), ARGUMENT, "belongs to opencl:1");
  EXPECT_FAILS(weir_record_stream(device, Alloc(8), queues[2]), ARGUMENT, "adopt its context");
  EXPECT_FAILS(weir_stream_destroy(device, Handles(device).queue), ARGUMENT, "is_default");
  for (cl_command_queue queue : queues) opencl.ReleaseCommandQueue(queue);
  opencl.ReleaseContext(stranger);
}

TEST_P(OpenCl, ANewQueueNeverInheritsTheBlocksOfAReleasedOne) {
  std::vector<std::unique_ptr<Hold>> holds;
  std::set<void *> blocks;
  for (int i = 0; i < 100; i++) {
    cl_command_queue queue = NewQueue(device);
    if (i % 2) {
      EXPECT_OK(weir_stream_attach(device, queue));
    }
    holds.push_back(std::make_unique<Hold>(device, queue));
    void *block = Alloc(4096, queue);
    EXPECT_TRUE(blocks.insert(block).second) << i;
    EXPECT_OK(weir_free(allocator, block));
    if (i % 2) {
      EXPECT_OK(weir_stream_retire(device, queue));
    }
    opencl.ReleaseCommandQueue(queue);
  }
}

TEST_P(OpenCl, LetsGoOfReleasedQueuesAndTellsTheirHeirsApart) {
  std::set<void *> handles;
  const int count = 2000;
  for (int i = 0; i < count; i++) {
    cl_command_queue queue = NewQueue(device), busy = NewQueue(device);
    handles.insert({queue, busy});
    void *first = nullptr;
    {
      const Hold hold(device, busy);
      EXPECT_OK(weir_free(allocator, first = Alloc(4096, busy)));
      void *second = Alloc(4096, queue);
      ASSERT_NE(second, first) << i;
      EXPECT_OK(weir_free(allocator, second));
    }
    for (cl_command_queue each : {queue, busy}) {
      opencl.Finish(each);
      opencl.ReleaseCommandQueue(each);
    }
  }
#ifndef __SANITIZE_ADDRESS__  // whose malloc recycles nothing so soon
  EXPECT_LT(handles.size(), size_t{count});
#endif
  EXPECT_LT(Layer().references, count / 4);
}

TEST_P(OpenCl, ABlockWaitsForAnotherDevicesQueue) {
  void *stream = nullptr;
  ASSERT_OK(weir_stream_create(other, &stream));
  char *block = Alloc(8 * kMiB);
  {
    const Hold hold(other, stream);
    EXPECT_OK(weir_record_stream(other, block, stream));
    EXPECT_OK(weir_free(allocator, block));
    EXPECT_NE(Alloc(8 * kMiB), block);
  }
  EXPECT_OK(weir_stream_synchronize(other, stream));
  EXPECT_EQ(Alloc(8 * kMiB), block);
  EXPECT_OK(weir_stream_destroy(other, stream));
}

// Either side is host memory or on either device, and both may be in one buffer.
TEST_P(OpenCl, CopiesOfAnyShapeMoveExactlyTheirBytes) {
  constexpr size_t kSize = 1024;
  std::mt19937 random(1);
  auto below = [&](size_t limit) { return static_cast<size_t>(random() % limit); };
  auto gap = [&] { return below(2) * below(9); };
  std::vector<char> host(4 * kSize);
  char *const places[] = {host.data(), Alloc(4 * kSize), Alloc(2 * kMiB),
                          Alloc(4 * kSize, nullptr, other)};
  for (int round = 0; round < 500; round++) {
    weir_copy_shape s = {sizeof s, 1 + below(9), 1 + below(4), 1 + below(4), 0, 0, 0, 0};
    s.dst_pitch = s.width + gap();
    s.src_pitch = s.width + gap();
    s.dst_slice_pitch = s.dst_pitch * (s.height + below(2)) + gap();
    s.src_slice_pitch = s.src_pitch * (s.height + below(2)) + gap();
    char *dst = places[below(4)] + below(7), *src = places[below(4)] + kSize + 7 + below(7);
    std::string expected(kSize, '.'), source(kSize, 0);
    for (char &byte : source) byte = static_cast<char>(random());
    Write(dst, expected);
    Write(src, source);
    for (size_t z = 0; z < s.depth; z++) {
      for (size_t y = 0; y < s.height; y++) {
        expected.replace(z * s.dst_slice_pitch + y * s.dst_pitch, s.width, source,
                         z * s.src_slice_pitch + y * s.src_pitch, s.width);
      }
    }
    ASSERT_OK(weir_copy(device, nullptr, dst, src, &s));
    ASSERT_EQ(Read(dst, kSize), expected) << "round " << round;
  }
  EXPECT_FAILS(weir_fill(device, nullptr, host.data(), 0, 1), ARGUMENT, "not weir's memory");
}

TEST_P(OpenCl, GivesItsLargestAllocationAndNoMore) {
  const size_t largest = (Layer().largest_allocation = 33 * kMiB) - 512;
  TearDown();
  Start();
  char *kept = Alloc(4);
  Write(kept, "kept");
  ASSERT_EQ(weir_device_describe(device)->largest_block, largest);
  void *block = nullptr;
  EXPECT_FAILS(weir_alloc(device, largest + 1, nullptr, &block), OUT_OF_MEMORY,
               "largest allocation is");
  EXPECT_EQ(weir_memory_reserved(device), 2 * kMiB);
  EXPECT_EQ(Read(kept, 4), "kept");
  Alloc(largest);
}

TEST_P(OpenCl, GivesItsCacheBackWhenTheDriverIsFull) {
  EXPECT_OK(weir_free(allocator, Alloc(8 * kMiB)));
  EXPECT_OK(weir_stream_synchronize(device, nullptr));
  Layer().failure = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  Layer().fail_in = 1;
  Alloc(16 * kMiB);
  weir_stats stats = WEIR_STATS_INIT;
  EXPECT_OK(weir_memory_stats(device, &stats));
  EXPECT_EQ(stats.num_alloc_retries, 1);
}

TEST_P(OpenCl, ALostDeviceSaysSoAndKeepsItsBlocks) {
  char *kept = Alloc(4096);
  Layer().work_fails = true;
  EXPECT_FAILS(weir_stream_synchronize(device, nullptr), DEVICE_LOST, "CL_EXEC_STATUS_ERROR");
  void *block = nullptr;
  EXPECT_FAILS(weir_alloc(device, 4096, nullptr, &block), DEVICE_LOST, "opencl:0 is lost");
  EXPECT_EQ(weir_memory_allocated(device), 4096U);
  EXPECT_OK(weir_free(allocator, kept));
  EXPECT_NE(Alloc(4096, nullptr, other), nullptr);
}

TEST_P(OpenCl, WorkThatFailedIsNotTakenForFinished) {
  void *stream = nullptr, *block = nullptr;
  ASSERT_OK(weir_stream_create(device, &stream));
  EXPECT_OK(weir_free(allocator, Alloc(8 * kMiB, stream)));
  EXPECT_OK(weir_stream_destroy(device, stream));
  Layer().work_fails = true;
  EXPECT_FAILS(weir_alloc(device, 8 * kMiB, nullptr, &block), DEVICE_LOST, "ended with error -5");
}

TEST_P(OpenCl, ACommandThatReallyFailsLosesTheDevice) {
  cl_command_queue queue = NewQueue(device);
  cl_int result = CL_SUCCESS;
  cl_event doomed = opencl.CreateUserEvent(Handles(device).context, &result);
  opencl.EnqueueBarrierWithWaitList(queue, 1, &doomed, nullptr);
  EXPECT_OK(weir_free(allocator, Alloc(8 * kMiB, queue)));
  opencl.SetUserEventStatus(doomed, CL_OUT_OF_RESOURCES);
  void *block = nullptr;
  EXPECT_FAILS(weir_alloc(device, 8 * kMiB, nullptr, &block), DEVICE_LOST, "ended with error");
  Layer().work_fails = true;  // so what the device holds is not counted as a leak
}

TEST_P(OpenCl, CopiesBetweenNeighbouringBytes) {
  char *block = Alloc(16);
  Write(block, "ab..cd..");
  const weir_copy_shape shape = WEIR_COPY_SHAPE_INIT(2);
  EXPECT_OK(weir_copy(device, nullptr, block + 6, block, &shape));
  EXPECT_OK(weir_copy(device, nullptr, block + 2, block + 4, &shape));
  EXPECT_EQ(Read(block, 8), "abcdcdab");
}

TEST_P(OpenCl, AnyCallMayFail) {
  const auto persist = [](const std::function<weir_status()> &step) {
    if (!step()) return;
    EXPECT_PRED2(Holds, weir_last_error(), "cl");
    EXPECT_OK(step());
  };
  for (int nth = 1; !HasFailure(); nth++) {
    SCOPED_TRACE(nth);
    Layer().failure = CL_OUT_OF_HOST_MEMORY;
    Layer().fail_in = nth;
    void *near = nullptr, *far = nullptr, *kept = nullptr, *shared = nullptr;
    persist([&] { return weir_stream_create(device, &near); });
    persist([&] { return weir_stream_create(other, &far); });
    persist([&] { return weir_alloc(device, 4, near, &kept); });
    persist([&] { return weir_fill(device, near, kept, 'k', 4); });
    persist([&] { return weir_alloc(device, 4 * kMiB, near, &shared); });
    persist([&] { return weir_stream_wait_for(other, far, device, near); });
    persist([&] { return weir_record_stream(other, shared, far); });
    EXPECT_OK(weir_free(allocator, shared));
    persist([&] { return weir_empty_cache(device); });
    persist([&] { return weir_stream_synchronize(other, far); });
    persist([&] { return weir_stream_destroy(device, near); });
    persist([&] { return weir_stream_destroy(other, far); });
    const bool reached = std::exchange(Layer().fail_in, 0) == 0;
    EXPECT_EQ(Read(kept, 4), "kkkk");
    EXPECT_EQ(weir_memory_reserved(device), 2 * kMiB);
    if (!reached) break;
    TearDown();
    Start();
  }
}

TEST_P(OpenCl, ThreadsMayRaceFromTheFirstUse) {
  std::vector<std::thread> threads;
  for (char name : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([this, name] {
      weir_device *on = name % 2 ? device : other;
      for (int round = 0; round < 20; round++) {
        void *stream = nullptr;
        ASSERT_OK(weir_stream_create(on, &stream));
        char *block = Alloc(3 * kMiB, stream, on);
        EXPECT_OK(weir_fill(on, stream, block, name, 64));
        EXPECT_OK(weir_stream_wait_for(on, nullptr, on, stream));
        EXPECT_EQ(Read(block, 64, on), std::string(64, name));
        EXPECT_OK(weir_stream_destroy(on, stream));
        EXPECT_OK(weir_free(allocator, block));
        if (round % 5 == 0) {
          EXPECT_OK(weir_empty_cache(on));
        }
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

TEST_P(OpenCl, AForkedChildGetsAnErrorEvenFromANewAllocator) {
  const pid_t child = fork();
  if (child == 0) {
    weir_allocator *fresh = nullptr;
    void *block = nullptr;
    _exit(weir_alloc(device, 8, nullptr, &block) != WEIR_ERROR_DEVICE_LOST ||
          weir_create(nullptr, &fresh) ||
          weir_device_find(fresh, "opencl", &device) != WEIR_ERROR_DEVICE_LOST ||
          !Holds(weir_last_error(), "after fork"));
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

INSTANTIATE_TEST_SUITE_P(With, OpenCl, testing::Bool(),
                         [](const auto &svm) { return svm.param ? "Svm" : "Buffers"; });

}  // namespace
