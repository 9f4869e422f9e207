#include "tests/allocator/child.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

// Before a fork, jemalloc takes more locks than ThreadSanitizer's deadlock detector can follow.
extern "C" const char *__tsan_default_options() { return "detect_deadlocks=0"; }

bool PassesInChild(const std::function<void()> &work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_NO_THROW(work());
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}
