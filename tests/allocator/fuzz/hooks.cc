// The linker sends the library's calls to the __wrap_ functions.
#include "tests/allocator/fuzz/hooks.h"

#include <sys/types.h>

#include <atomic>

#include "sim/sim.h"
#include "tests/allocator/fuzz/scheduler.h"

namespace {

// Above the simulator's addresses, and below those of the program and of the sanitizer's heap.
constexpr uintptr_t kFirstAddress = uintptr_t{81} << 40;
uintptr_t next_address = kFirstAddress;

}  // namespace

void InstallHooks() {
  next_address = kFirstAddress;
  // Driver calls are many, and most are made under a lock that the next thread would only wait for.
  sim_set_hook([](const char *entry, void *) { scheduler::MaySwitch(entry, 16); }, nullptr);
}

extern "C" {

void __real_lock_note_acquire(const void *lock);
void *__real_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset);

void __wrap_lock_note_acquire(const void *lock) {
  __real_lock_note_acquire(lock);
  scheduler::MaySwitch("a lock");
}

// The holder is not running, so a spin always goes on to its sleep.
void __wrap_os_relax() {}

void __wrap_os_wait(std::atomic<unsigned> *word, unsigned expected) {
  scheduler::MaySwitch("the start of a wait");
  if (*word == expected) scheduler::Sleep(word);
}

void __wrap_os_wait_while(std::atomic<unsigned> *word, unsigned expected,
                          const std::atomic<bool> *flag) {
  scheduler::MaySwitch("the start of a wait");
  if (*flag && *word == expected) scheduler::Sleep(word);
}

void __wrap_os_wake(std::atomic<unsigned> *word, bool all) { scheduler::Wake(word, all); }

// Pinned memory is real, and its addresses decide which locks weir takes to find a block.
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (!address) {
    address = reinterpret_cast<void *>(next_address);
    next_address += size;
  }
  return __real_mmap(address, size, protection, flags, file, offset);
}
}
