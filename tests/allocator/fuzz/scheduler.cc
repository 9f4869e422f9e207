#include "tests/allocator/fuzz/scheduler.h"

#include <semaphore.h>

#include <list>
#include <thread>
#include <vector>

#include "tests/allocator/random/model.h"

namespace scheduler {
namespace {

struct Thread {
  size_t index = 0;
  sem_t turn;
  std::thread real;
  Choices choices{uint64_t{0}};
  const std::function<bool()> *awaited = nullptr;
  const void *asleep_on = nullptr;
  bool done = false;

  bool CanRun() const { return !done && !asleep_on && (!awaited || (*awaited)()); }
  void AwaitTurn() {
    while (sem_wait(&turn)) continue;  // libFuzzer's alarm interrupts it
  }
};

// Only the thread whose turn it is touches these.
std::list<Thread> threads;
size_t one_in = 1;
thread_local Thread *self = nullptr;

[[noreturn]] void ReportDeadlock() {
  for (const Thread &thread : threads) {
    const char *state = thread.asleep_on ? "is asleep in weir" : "waits for the others";
    fprintf(stderr, "deadlock: thread %zu %s\n", thread.index, thread.done ? "is done" : state);
  }
  abort();
}

// Gives the turn to another thread if one can run, and returns when it comes back.
void Switch(const char *place) {
  std::vector<Thread *> ready;
  for (Thread &thread : threads) {
    if (&thread != self && thread.CanRun()) ready.push_back(&thread);
  }
  if (ready.empty()) return self->CanRun() ? void() : ReportDeadlock();
  Thread *next = ready[self->choices.Below(ready.size())];
  TRACE("-- from thread %zu at %s to thread %zu", self->index, place, next->index);
  sem_post(&next->turn);
  self->AwaitTurn();
}

}  // namespace

void Run(size_t count, size_t rarity, const std::function<void(size_t)> &body) {
  one_in = rarity;
  for (size_t index = 0; index < count; index++) {
    Thread &thread = threads.emplace_back();
    thread.index = index;
    sem_init(&thread.turn, 0, 0);
    if (index == 0) continue;
    thread.real = std::thread([&] {
      self = &thread;
      self->AwaitTurn();
      body(self->index);
      self->done = true;
      Switch("its end");
    });
  }
  self = &threads.front();
  body(0);
  WaitUntil([] {
    return std::all_of(++threads.begin(), threads.end(),
                       [](const Thread &other) { return other.done; });
  });
  self = nullptr;

  // A thread that ends calls the driver, so they end in order too.
  for (Thread &thread : threads) {
    sem_post(&thread.turn);
    if (thread.real.joinable()) thread.real.join();
    sem_destroy(&thread.turn);
  }
  threads.clear();
}

void Reseed(Choices choices) { self->choices = choices; }

void MaySwitch(const char *place, size_t times_rarer) {
  if (self && self->choices.Below(one_in * times_rarer) == 0) Switch(place);
}

void WaitUntil(const std::function<bool()> &condition) {
  if (condition()) return;
  self->awaited = &condition;
  Switch("a wait");
  self->awaited = nullptr;
}

void Sleep(const void *word) {
  if (!self) return;
  self->asleep_on = word;
  Switch("a sleep");
}

void Wake(const void *word, bool all) {
  if (!self) return;
  std::vector<Thread *> asleep;
  for (Thread &thread : threads) {
    if (thread.asleep_on == word) asleep.push_back(&thread);
  }
  if (!all && !asleep.empty()) asleep = {asleep[self->choices.Below(asleep.size())]};
  for (Thread *thread : asleep) thread->asleep_on = nullptr;
}

}  // namespace scheduler
