// An input is a header, which chooses the threads, the schedule, the machine and the options, and
// then operations. The first byte of each names its thread, the second its kind, and the rest make
// its choices. Each thread runs its own in order.
#ifndef WEIR_TESTS_ALLOCATOR_FUZZ_INPUT_H
#define WEIR_TESTS_ALLOCATOR_FUZZ_INPUT_H

#include <cstddef>

constexpr size_t kHeaderBytes = 32, kOperationBytes = 8;

#endif
