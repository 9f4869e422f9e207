#include "allocator/lock.h"

#include <time.h>

enum { LONGEST_SPIN = 256, SHORTEST_NAP_NS = 10000, LONGEST_NAP_NS = 320000 };

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void nap(long nanoseconds) { nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL); }

/* Looking ever less often leaves the holder's cache lines with the holder. */
static bool spin(short_lock *lock) {
  for (int turns = 8; turns <= LONGEST_SPIN; turns *= 2) {
    for (int turn = 0; turn < turns; turn++) relax();
    if (!atomic_load_explicit(&lock->held, memory_order_relaxed) && lock_try(lock)) return true;
  }
  return false;
}

void lock_contend(short_lock *lock) {
  for (long length = SHORTEST_NAP_NS; !spin(lock); length *= length < LONGEST_NAP_NS ? 2 : 1) {
    nap(length);
  }
}

void lock_pause(short_lock *lock) {
  lock_release(lock);
  nap(SHORTEST_NAP_NS);
  lock_acquire(lock);
}
