// A random but lawful user of weir. It keeps each promise that the headers ask of a caller and no
// more, and tells the simulator of all its work, so that any unsafe reuse is a violation.
#ifndef WEIR_TESTS_ALLOCATOR_RANDOM_PROGRAM_H
#define WEIR_TESTS_ALLOCATOR_RANDOM_PROGRAM_H

#include <list>
#include <memory>
#include <random>
#include <vector>

#include "tests/allocator/random/model.h"

// How often things happened, to show that a run reached them.
struct Totals {
  uint64_t operations, allocations, ooms, moves, stream_waits, host_waits;
  uint64_t replays, restores, faults;
};

// Each member throws std::runtime_error at the first thing that is wrong.
class Program {
 public:
  // The seed chooses the machine and the options too.
  Program(uint64_t seed, Totals &totals);
  const std::string &description() const { return description_; }

  void Step();
  void CheckEverything();
  void Finish();

 private:
  struct Graph;

  struct Device {
    weir_device *handle = nullptr;
    int gpu = -1;  // -1 for host memory
    bool pinned = false;
    size_t limit = 0;
    uint64_t peers = 0;
    int64_t mapped = 0;       // by the callbacks' account
    void *readers = nullptr;  // a stream that follows all unrecorded reads
    Books books;
  };

  struct Pool {
    Device *device = nullptr;
    weir_pool *handle = nullptr;  // null once destroyed, and for an undeclared capture's
    weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
    int graphs = 0;
    bool replayed = false, used_eagerly = false;  // since the last synchronize
    Books books;
  };
  using PoolRef = std::shared_ptr<Pool>;

  struct Stream {
    Device *device;
    void *handle;
    bool blocking;
    int attachments = 0;
    Graph *capture = nullptr;
    PoolRef route = nullptr;
    bool owes_readers = false;
    bool created() const { return handle && handle != kPerThread; }
    bool attached() const { return !handle || attachments; }
  };

  struct Use {
    Stream *stream;
    bool attached, owner;
  };

  struct Block {
    char *pointer;
    size_t size, requested;
    bool large;
    Device *device;
    PoolRef pool;
    Stream *owner;          // null once it is destroyed
    std::vector<Use> uses;  // the streams that may still queue work on it
  };

  enum class Kind { kDeclared, kPredicate, kBorrowed, kGuarded };

  struct Graph {
    Kind kind;
    PoolRef pool;
    std::vector<Stream *> streams;  // while capturing; the first began it
    void *executable = nullptr;
  };

  // program.cc
  size_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  const char *OneOf(std::initializer_list<const char *> all) {
    return all.begin()[Below(all.size())];
  }
  template <typename List>
  auto &Any(List &all) {
    return *std::next(all.begin(), Below(all.size()));
  }
  std::string ChooseOptions();
  void AddDevice(int type, int index);
  bool Succeeded(weir_status status);
  void CheckSnapshot();
  void Reconfigure(), ChangeCapacity(), EnablePeer(), Trim(), ResetStats(), InjectFault();
  void ResetStatsOf(Device &device, bool peaks);
  void EmptyCache(Device &device);

  // blocks.cc
  size_t ChooseSize(const Device &device);
  bool Allocate(Device &device, Stream &stream, const PoolRef &named);
  void Admit(Block block);
  void Forget(size_t index);
  void FreeAt(size_t index);
  void JudgeOutOfMemory(Device &device, const Pool *pool, size_t span);
  bool CanReach(const Stream &stream, const Block &block) const;
  bool TakeForEagerWork(const Block &block);
  bool Relieve(const weir_device *device);
  void AllocateOnGpu(), AllocateOnHost(), AllocateInPool(), Free(), Work(), Record();
  void ReadUnrecorded(), Misuse(), VisitFromThread();

  // streams.cc
  Stream *AnyStream();
  void *HandleOf(const Stream &stream);
  bool IsBarred(const Stream &stream) const;
  void PayReaders(Stream &stream);
  void Retire(Stream &stream);
  void CreateStream(), DestroyStream(), Attach(), RetireAny(), Progress(), Synchronize();

  // graphs.cc
  PoolRef AddPool(Device &device);
  bool IsRouted(const Pool &pool) const;
  void Settle(Pool &pool, bool for_graph);
  void EndCapture(Graph &graph);
  void DropGraph(Graph &graph);
  void CreatePool(), DestroyPool(), ToggleRoute(), SaveAndRestore();
  void BeginCapture(), Capture(), Launch(), DestroyGraph();

  std::mt19937_64 random_;
  Totals &totals_;
  std::string description_;
  size_t capacity_ = 0, held_ = 0, largest_ = 0, most_blocks_ = 0;
  bool all_streams_ = false, debug_ = false, faulty_ = false;
  bool graphs_about_ = false;  // a destroyed one lasts until its replays are over
  uint64_t faults_before_ = 0;

  weir_allocator *allocator_ = nullptr;
  std::list<Device> devices_;  // the GPUs first
  std::vector<Device *> gpus_;
  std::list<Stream> streams_;
  std::vector<PoolRef> pools_;
  std::list<Graph> graphs_;
  std::vector<Block> blocks_;
  Addresses addresses_;
  void *launches_ = nullptr;  // a stream that follows all replays
};

#endif
