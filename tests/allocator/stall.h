// Holds a thread inside a driver call.
#ifndef WEIR_TESTS_ALLOCATOR_STALL_H
#define WEIR_TESTS_ALLOCATOR_STALL_H

#include <atomic>
#include <cstring>
#include <functional>
#include <future>
#include <thread>

#include "sim/sim.h"

class Stall {
 public:
  // Runs `work` on a new thread, and returns once that has reached the entry point, which counts
  // only from a call of `after` on if that is given.
  Stall(const char *entry, const std::function<void()> &work, const char *after = nullptr)
      : entry_(entry), after_(after), armed_(!after) {
    sim_set_hook(Hook, this);
    thread_ = std::thread(work);
    reached_.get_future().wait();
  }

  ~Stall() { Finish(); }

  // Lets the thread go on, and waits for it.
  void Finish() {
    if (!thread_.joinable()) return;
    released_.set_value();
    thread_.join();
    sim_set_hook(nullptr, nullptr);
  }

 private:
  static void Hook(const char *entry, void *context) {
    auto *self = static_cast<Stall *>(context);
    if (self->after_ && std::strcmp(entry, self->after_) == 0) self->armed_ = true;
    if (!self->armed_ || std::strcmp(entry, self->entry_) != 0 || self->caught_.exchange(true))
      return;
    self->reached_.set_value();
    self->release_.wait();
  }

  const char *entry_, *after_;
  std::atomic<bool> armed_, caught_ = false;
  std::promise<void> reached_, released_;
  std::future<void> release_ = released_.get_future();
  std::thread thread_;
};

#endif
