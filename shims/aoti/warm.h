/* Marks for the path that makes and deletes a tensor. A call between files costs as much as the
 * work that any step of it does, so those steps are in the headers. */
#ifndef WEIR_SHIMS_AOTI_WARM_H
#define WEIR_SHIMS_AOTI_WARM_H

#define WARM static inline __attribute__((always_inline))
#define COLD __attribute__((cold))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* Declares a variable that those steps share. */
#define SHARED extern __attribute__((visibility("hidden")))

#endif
