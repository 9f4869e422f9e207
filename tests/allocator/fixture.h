// An allocator on two simulated devices of 1 GiB, whose work finishes only when told. A test fails
// if it leaves a broken invariant, a simulator violation or a leak.
#ifndef WEIR_TESTS_ALLOCATOR_FIXTURE_H
#define WEIR_TESTS_ALLOCATOR_FIXTURE_H

#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <string>

#include "tests/allocator/simulated.h"
#include "tests/support/holds.h"

// Expects a call to have given `wanted`, with `words` in its message.
void ExpectStatus(weir_status status, weir_status wanted, const char *words, const char *file,
                  int line);

#define OK(call) ExpectStatus(call, WEIR_OK, "", __FILE__, __LINE__)
#define FAILS(call, error, words) ExpectStatus(call, WEIR_ERROR_##error, words, __FILE__, __LINE__)

struct Block {
  char *start = nullptr;
  size_t size = 0;
  operator void *() const { return start; }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(start); }
  bool Overlaps(Block other) const {
    return start < other.start + other.size && other.start < start + size;
  }
};

// Takes the log while it lives, as lines that begin with "note: " or "warning: ".
struct Log {
  Log();
  ~Log() { weir_set_log_callback(nullptr, nullptr); }
  std::string text;
  int lines = 0;
};

class Weir : public testing::Test {
 public:
  // Starts over. The texts are settings of the simulator and of weir.
  void Start(const std::string &driver, const std::string &settings = "");
  void Stop();
  // The same, but what a lost device holds cannot be given back.
  void StopLost();

  weir_device *Device(int type, int index = 0);
  weir_pool *Pool(weir_pool_options options = WEIR_POOL_OPTIONS_INIT);
  static void *Borrowed(int device = 0) { return sim_stream_create(device); }
  void *Attached(int device = 0);
  // A stream of a context that is not the first device's primary one.
  void *Foreign(bool attached);

  // These tell the simulator who owns which bytes, and end the test if the request fails. A null
  // device means `gpu`.
  Block Alloc(size_t size, void *stream = nullptr, weir_device *device = nullptr);
  Block Alloc(weir_pool *pool, size_t size, void *stream = nullptr);
  Block Claim(void *pointer, void *stream = nullptr);
  void Disclaim(Block block);
  void Free(Block block);

  // For a request that should fail.
  weir_status Ask(size_t size, void *stream = nullptr, weir_device *device = nullptr);

  // Queues work on the block that goes on until it is told to finish or is waited for.
  static Block Busy(Block block, void *stream = nullptr, int device = 0);
  // The same on a stream that is recorded for it.
  Block Share(Block block, void *stream, int device = 0);
  // Leaves a free block with unfinished work.
  Block Churn(size_t size, void *stream = nullptr);

  weir_stats Stats() const { return StatsOf(gpu); }
  size_t Reserved() const { return weir_memory_reserved(gpu); }
  static sim_counters Driver() { return sim_count(SIM_ALL_DEVICES); }

  weir_allocator *allocator = nullptr;
  weir_device *gpu = nullptr;

 protected:
  void SetUp() override { Start(""); }
  void TearDown() override { Stop(); }

 private:
  std::mutex claims_mutex_;
  std::map<char *, size_t> claims_;
};

#endif
