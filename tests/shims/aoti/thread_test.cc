// The shims under racing threads, and across fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "tests/shims/aoti/fixture.h"

// At a fork jemalloc takes more locks than ThreadSanitizer's deadlock detector has room for.
extern "C" const char *__tsan_default_options() { return "detect_deadlocks=0"; }

namespace {

using Threads = ShimTest;

void Race(int count, const std::function<void(int)> &body) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; i++) threads.emplace_back(body, i);
  for (std::thread &thread : threads) thread.join();
}

// Repeats `body` on another thread for as long as it lives.
class Meanwhile {
 public:
  explicit Meanwhile(const std::function<void()> &body)
      : thread_([this, body] {
          while (!stop_) body();
        }) {}
  ~Meanwhile() {
    stop_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

TEST_F(Threads, RunsOnTwoDevicesShareAWeightWhileOthersListAndEmptyTheCache) {
  Tensor weights[] = {Counting(kGpu0, {64}), Counting(kGpu1, {64})};
  std::vector<double> expected = weights[0].Read();
  Meanwhile observer([] {
    EXPECT_GE(weir_aoti_count_handles(), 2U);
    EXPECT_NE(ListHandles(), "");
    EXPECT_OK(weir_empty_cache(DeviceAt(kGpu0)));
    std::this_thread::yield();
  });
  Race(8, [&](int thread) {
    Place place{WEIR_CUDA, thread % 2};
    Tensor previous;
    for (int run = 0; run < 60; run++) {
      OnNewStream current(place.index);
      Tensor view = Reinterpret(weights[place.index], {{8, 8}, {8, 1}});
      sim_read(place.index, current.stream, view.Data(), 64 * sizeof(float));
      Tensor output = Empty(place, {8, 8}, run % 2 ? kFloat : kInt32);
      ASSERT_OK(aoti_torch_copy_(output, view, 0));
      ASSERT_OK(aoti_torch_assign_tensors(output, view));
      ASSERT_EQ(view.Read(), expected);
      ASSERT_OK(aoti_torch_zero_(output));
      previous = std::move(output);
    }
  });
}

TEST_F(Threads, StorageIsFreedOnceWhenItsViewsAreDeletedAtOnce) {
  std::vector<Tensor> views[4];
  for (int i = 0; i < 3000; i++) {
    Tensor base = Empty(kCpu, {4});
    for (auto &list : views) list.push_back(Reinterpret(base, {}));
  }
  Race(4, [&](int thread) { views[thread].clear(); });
  EXPECT_EQ(LiveBlocks(kCpu), 0);
}

TEST_F(Threads, OfRacingDeletesOfOneHandleExactlyOneSucceeds) {
  std::vector<weir_aoti_tensor> handles(5000);
  for (weir_aoti_tensor &handle : handles) handle = Empty(kCpu, {4}).Release();
  std::atomic<size_t> deleted = 0;
  Meanwhile observer([] { ListHandles(); });
  Race(4, [&](int) {
    for (weir_aoti_tensor handle : handles) deleted += aoti_torch_delete_tensor_object(handle) == 0;
  });
  EXPECT_EQ(deleted, handles.size());
}

// The child's exit status: 0 if the host still works, and the GPU says why it does not.
int UseAfterFork(weir_aoti_tensor inherited) {
  alarm(60);
  if (aoti_torch_delete_tensor_object(inherited)) return 1;
  float value = 2;
  weir_aoti_tensor blob = nullptr;
  if (aoti_torch_create_tensor_from_blob(&value, 0, nullptr, nullptr, 0, kFloat, 0, -1, &blob)) {
    return 2;
  }
  size_t before = weir_aoti_count_handles();
  weir_aoti_tensor made = nullptr;
  for (int i = 0; i < 100; i++) {
    if (aoti_torch_clone(blob, &made)) return 3;
  }
  if (weir_aoti_count_handles() != before + 100) return 4;
  weir_aoti_error error = aoti_torch_empty_strided(0, nullptr, nullptr, kFloat, 1, 0, &made);
  return FailedWith(error, WEIR_AOTI_INTERNAL, "fork") ? 0 : 5;
}

TEST_F(Threads, AChildOfAForkWorksWhateverOtherThreadsWereDoing) {
  Tensor inherited = Empty(kGpu0, {4});
  std::vector<Tensor> many(200);
  // Neither allocates from the heap once it is warm, as a sanitizer's heap is not safe to fork.
  auto churn = [&] {
    for (Tensor &each : many) {
      aoti_torch_empty_strided(0, nullptr, nullptr, kFloat, WEIR_HOST, -1, each.Out());
    }
    for (Tensor &each : many) each.Delete();
  };
  churn();
  Meanwhile churning(churn);
  Meanwhile listing([] { weir_aoti_list_handles(nullptr, 0); });
  for (int round = 0; round < 25; round++) {
    pid_t child = fork();
    if (child == 0) _exit(UseAfterFork(inherited));
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0) << "exit status " << WEXITSTATUS(status);
  }
}

}  // namespace
