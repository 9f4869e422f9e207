#ifndef WEIR_TESTS_ALLOCATOR_CHILD_H
#define WEIR_TESTS_ALLOCATOR_CHILD_H

#include <functional>

// Whether the expectations of `work` hold in a forked child.
bool PassesInChild(const std::function<void()> &work);

#endif
