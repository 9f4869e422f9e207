// Hands the places where a run could differ from the last to the scheduler, or makes them the same.
#ifndef WEIR_TESTS_ALLOCATOR_FUZZ_HOOKS_H
#define WEIR_TESTS_ALLOCATOR_FUZZ_HOOKS_H

// Call it after each reset of the driver.
void InstallHooks();

#endif
