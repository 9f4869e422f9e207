// Fails the Nth driver call, and the Nth host allocation, for every N in a scenario that uses each
// kind of shim. Each N gets a new process, so that first uses fail too.
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "tests/shims/aoti/fixture.h"
#include "weir/backend.h"

namespace {

uint64_t allocations_until_failure;  // 0: never
bool allocation_failed;

bool ShouldFail() {
  if (allocations_until_failure == 0 || --allocations_until_failure > 0) return false;
  return allocation_failed = true;
}

}  // namespace

extern "C" {
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_malloc(size_t size) { return ShouldFail() ? nullptr : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) {
  return ShouldFail() ? nullptr : __real_calloc(count, size);
}
void *__wrap_realloc(void *old, size_t size) {
  return ShouldFail() ? nullptr : __real_realloc(old, size);
}
}

namespace {

// A call may fail, with a message and no new handle, but must then work at the second try.
void Step(const char *text, const std::function<weir_aoti_error()> &call) {
  SCOPED_TRACE(text);
  size_t handles = weir_aoti_count_handles();
  weir_fail(WEIR_OK, "stale");
  weir_aoti_error error = call();
  if (!error) return;
  EXPECT_NE(error, WEIR_AOTI_BAD_ARGUMENT) << weir_last_error();
  EXPECT_EQ(std::string(weir_last_error()).find("aoti_torch_"), 0U) << weir_last_error();
  EXPECT_EQ(std::string(weir_last_error()).find("stale"), std::string::npos) << weir_last_error();
  EXPECT_EQ(weir_aoti_count_handles(), handles);
  EXPECT_OK(weir_check(Allocator()));
  EXPECT_OK(call());
}

#define STEP(call) Step(#call, [&] { return call; })

void Scenario() {
  const int64_t sizes[] = {1, 1, 1, 1, 1, 30, 40};
  const int64_t transposed[] = {1, 1, 1, 1, 1, 1, 30};
  const int64_t count = 1200;
  const int64_t half = count / 2;
  const int64_t two = 2;
  std::vector<float> numbers(count);
  for (int64_t i = 0; i < count; i++) numbers[i] = static_cast<float>(i);
  void *stream = sim_stream_create(0);
  Tensor blob, pinned, input, turned, far, copy, front, back, element, scalar, assigned;
  weir_aoti_guard guard = nullptr;
  weir_aoti_guard device_guard = nullptr;
  void *pointer = nullptr;

  STEP(aoti_torch_create_tensor_from_blob(numbers.data(), 7, sizes, nullptr, 0, kFloat, 0, -1,
                                          blob.Out()));
  STEP(aoti_torch_empty_strided_pinned(7, sizes, nullptr, kFloat, 0, -1, pinned.Out()));
  STEP(aoti_torch_empty_strided(7, sizes, nullptr, kFloat, 1, 0, input.Out()));
  STEP(aoti_torch_copy_(pinned, blob, 0));

  STEP(aoti_torch_create_cuda_stream_guard(stream, 0, &guard));
  sim_busy(0, stream);
  STEP(aoti_torch_get_data_ptr(input, &pointer));
  STEP(aoti_torch_copy_(input, pinned, 1));
  pinned.Delete();
  STEP(aoti_torch_empty_strided(7, sizes, transposed, kDouble, 1, -1, turned.Out()));
  STEP(aoti_torch_copy_(turned, input, 0));
  STEP(aoti_torch_clone(turned, copy.Out()));
  STEP(aoti_torch_empty_strided(7, sizes, transposed, kDouble, 1, 1, far.Out()));
  STEP(aoti_torch_copy_(far, copy, 1));
  STEP(aoti_torch__reinterpret_tensor(input, 1, &half, &two, 0, front.Out()));
  STEP(aoti_torch__reinterpret_tensor(input, 1, &half, &two, 1, back.Out()));
  STEP(aoti_torch_copy_(front, back, 0));
  STEP(aoti_torch_zero_(back));
  STEP(aoti_torch_cuda_caching_allocator_raw_alloc(3 << 20, &pointer));
  EXPECT_OK(aoti_torch_cuda_caching_allocator_raw_delete(pointer));
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(guard));
  sim_stream_destroy(stream);
  for (Tensor *each : {&input, &turned, &copy, &front, &back}) each->Delete();

  int64_t value = 0;
  STEP(aoti_torch_create_cuda_guard(0, &device_guard));
  STEP(aoti_torch_empty_strided(1, &count, nullptr, kFloat, 1, 0, input.Out()));
  STEP(aoti_torch_zero_(input));  // shows any early reuse of what was just deleted
  STEP(aoti_torch_cuda_guard_set_index(device_guard, 1));
  STEP(aoti_torch__reinterpret_tensor(far, 0, nullptr, nullptr, 31, element.Out()));
  STEP(aoti_torch_item_int64(element, &value));
  EXPECT_EQ(value, 41);
  EXPECT_OK(aoti_torch_delete_cuda_guard(device_guard));
  STEP(aoti_torch_scalar_to_tensor_int64(value, scalar.Out()));
  STEP(aoti_torch_new_uninitialized_tensor(assigned.Out()));
  STEP(aoti_torch_assign_tensors(far, assigned));
  Step("growing the table of handles", [&] {
    std::vector<Tensor> many(600);
    for (Tensor &each : many) {
      if (weir_aoti_error error = aoti_torch_new_tensor_handle(scalar, each.Out())) return error;
    }
    return 0;
  });
}

// The caller's own guard is open around the capture, so freeing an earlier block takes memory.
void CapturedScenario() {
  const int64_t count = 1200;
  void *stream = sim_stream_create(0);
  Tensor input, unused, output;
  weir_aoti_guard outer = nullptr;
  weir_aoti_guard guard = nullptr;
  STEP(aoti_torch_create_cuda_stream_guard(stream, 0, &outer));
  STEP(aoti_torch_empty_strided(1, &count, nullptr, kFloat, 1, 0, input.Out()));
  STEP(aoti_torch_empty_strided(1, &count, nullptr, kFloat, 1, 0, unused.Out()));

  ASSERT_TRUE(sim_capture_begin(0, stream, SIM_CAPTURE_GLOBAL));
  STEP(aoti_torch_create_cuda_stream_guard(stream, 0, &guard));
  unused.Delete();
  STEP(aoti_torch_clone(input, output.Out()));
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(guard));
  input.Delete();
  void *graph = sim_capture_end(0, stream);
  ASSERT_NE(graph, nullptr);
  EXPECT_OK(aoti_torch_delete_cuda_stream_guard(outer));

  sim_graph_launch(0, stream, graph);
  STEP(aoti_torch_empty_strided(1, &count, nullptr, kFloat, 1, 0, input.Out()));
  STEP(aoti_torch_zero_(input));
  sim_graph_destroy(graph);
  sim_stream_destroy(stream);
}

enum Outcome { kSurvived, kBroken, kNotReached };

Outcome RunInChild(const std::function<void()> &arm) {
  Allocator();
  arm();
  Scenario();
  CapturedScenario();
  bool reached = allocation_failed || sim_failures() > 0;
  allocations_until_failure = 0;
  sim_stop_failing();
  // Nobody can restore a context that the driver will not pop.
  if (std::string(sim_last_failure()) == "cuCtxPopCurrent") sim_set_device(SIM_NO_DEVICE);
  ExpectNothingLeft();
  if (testing::Test::HasFailure()) {
    printf("after a failure of %s\n", allocation_failed ? "an allocation" : sim_last_failure());
    return kBroken;
  }
  return reached ? kSurvived : kNotReached;
}

// Gives how many faults it took to get through the scenario.
uint64_t FailEachInTurn(const std::function<void(uint64_t)> &arm) {
  for (uint64_t nth = 1;; nth++) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) exit(RunInChild([&] { arm(nth); }));  // exit, so that leaks are looked for
    int status = -1;
    waitpid(child, &status, 0);
    if (status == 0) continue;
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == kNotReached) << "fault " << nth;
    return nth - 1;
  }
}

TEST(Faults, AnyOneHostAllocationMayFail) {
  EXPECT_GT(FailEachInTurn([](uint64_t nth) { allocations_until_failure = nth; }), 20U);
}

TEST(Faults, AnyOneDriverCallMayFail) {
  const int unknown_error = 999;
  EXPECT_GT(FailEachInTurn([](uint64_t nth) { sim_fail(nullptr, nth, unknown_error); }), 100U);
}

void LoseTheDeviceInARun() {
  Allocator();
  {
    OnNewStream current;
    Tensor flag = Empty(kGpu0, {}, kBool);
    const int illegal_address = 700;
    sim_set_sticky_error(0, illegal_address);
    bool value = false;
    EXPECT_FAILS(aoti_torch_item_bool(flag, &value), WEIR_AOTI_INTERNAL, "ILLEGAL_ADDRESS");
  }  // the deletes, which a model makes from destructors, must succeed
  EXPECT_EQ(weir_aoti_count_handles(), 0U);
  exit(testing::Test::HasFailure());
}

TEST(Faults, ALostDeviceIsReportedAndARunCanStillUnwind) {
  EXPECT_EXIT(LoseTheDeviceInARun(), testing::ExitedWithCode(0), "");
}

}  // namespace
