/* Hints to the compiler. */
#ifndef ALLOCATOR_BASE_COMPILER_H
#define ALLOCATOR_BASE_COMPILER_H

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* A part of the warm path, which is one function with no calls. */
#define WARM static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

#endif
