// Runs real threads one at a time, and switches between them where a seed says, so that a run can
// be repeated exactly. Threads that it did not start pass through these calls.
#ifndef WEIR_TESTS_ALLOCATOR_FUZZ_SCHEDULER_H
#define WEIR_TESTS_ALLOCATOR_FUZZ_SCHEDULER_H

#include <cstddef>
#include <functional>

#include "tests/allocator/random/choices.h"

namespace scheduler {

// Returns once `body` has on each thread, of which the caller is number 0. About one in `rarity`
// calls to MaySwitch does. Aborts if all the threads are blocked.
void Run(size_t count, size_t rarity, const std::function<void(size_t thread)> &body);

// Decides this thread's switches from now on, so that they do not depend on earlier ones.
void Reseed(Choices choices);

void MaySwitch(const char *place, size_t times_rarer = 1);
void WaitUntil(const std::function<bool()> &condition);

// As a futex: only a wake ends the sleep, so a lost one shows as a deadlock.
void Sleep(const void *word);
void Wake(const void *word, bool all);

}  // namespace scheduler

#endif
