#include "tests/allocator/child.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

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
