// Blocks that other processes open.
#include <dirent.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

constexpr const char *kDriver = "real_memory:true,capacity:256M";

// One end of a line between two of the test's processes.
struct Line {
  template <typename Value>
  void Send(const Value &value) const {
    ASSERT_EQ(send(file, &value, sizeof value, MSG_NOSIGNAL), ssize_t{sizeof value});
  }

  template <typename Value = bool>
  Value Receive() const {
    Value value = {};
    if (recv(file, &value, sizeof value, 0) != sizeof value) throw std::runtime_error("hung up");
    return value;
  }

  // Hands the turn to the other side, and waits for it to come back.
  void Pass() const { Send(true), Receive(); }

  int file = -1;
};

size_t OpenFiles() {
  size_t count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder)) count++;  // NOLINT(concurrency-mt-unsafe)
  closedir(folder);
  return count;
}

class Share : public Weir {
 protected:
  void SetUp() override {}

  void TearDown() override {
    EXPECT_EQ(peer_ ? AwaitPeer() : 0, 0);
    Weir::TearDown();
  }

  // Runs `work` in another process, which has an allocator of its own as this one then has.
  void StartWithPeer(const std::function<void()> &work, const char *settings = "") {
    Stop();
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    std::fflush(nullptr);
    peer_ = fork();
    line.file = ends[peer_ == 0];
    close(ends[peer_ != 0]);
    Start(kDriver, settings);
    if (peer_) return;
    alarm(120);
    EXPECT_NO_THROW(work());
    Stop();
    std::fflush(nullptr);
    _exit(HasFailure());
  }

  int AwaitPeer(int signal = 0) {
    int status = -1;
    kill(peer_, signal);
    close(line.file);
    waitpid(std::exchange(peer_, 0), &status, 0);
    return status;
  }

  weir_share_handle HandleOf(void *block) {
    weir_share_handle handle = WEIR_SHARE_HANDLE_INIT;
    OK(weir_share(allocator, block, &handle));
    return handle;
  }

  char *Open(const weir_share_handle &handle) {
    void *block = nullptr;
    if (weir_share_open(gpu, &handle, &block)) throw std::runtime_error(weir_last_error());
    return static_cast<char *>(block);
  }

  char *OpenNext() { return Open(line.Receive<weir_share_handle>()); }

  std::pair<size_t, size_t> Count(const weir_share_handle &handle) {
    std::pair<size_t, size_t> count;
    OK(weir_share_count(allocator, &handle, &count.first, &count.second));
    return count;
  }

  // It begins inside one chunk and ends inside another, with a live block between its parts.
  Block Stitched() {
    OK(weir_configure(allocator, "slack:0"));
    Alloc(21 * kMiB);
    const Block left = Alloc(61 * kMiB);
    Alloc(41 * kMiB);
    const Block right = Alloc(61 * kMiB);
    Alloc(21 * kMiB);
    Free(left);
    Free(right);
    const Block block = Alloc(90 * kMiB);
    EXPECT_GT(Stats().num_moves, 0);
    return block;
  }

  Line line;

 private:
  pid_t peer_ = 0;
};

// Sparse, since the memory is real. Each place gets a value of its own.
void Write(char *block, size_t size, size_t salt) {
  for (size_t at = 0; at < size; at += kMiB) block[at] = static_cast<char>(at / kMiB + salt);
  block[size - 1] = static_cast<char>(salt);
}

bool Reads(const char *block, size_t size, size_t salt) {
  bool holds = block[size - 1] == static_cast<char>(salt);
  for (size_t at = 0; at < size; at += kMiB)
    holds &= block[at] == static_cast<char>(at / kMiB + salt);
  return holds;
}

TEST_F(Share, APeerReadsAndWritesBlocksOfEveryKind) {
  StartWithPeer([&] {
    const size_t files = OpenFiles();
    for (int i = 0; i < 5; i++) {
      const auto handle = line.Receive<weir_share_handle>();
      char *block = Open(handle);
      EXPECT_TRUE(Reads(block, handle.size, 1)) << handle.size;
      EXPECT_TRUE(sim_accessible(0, block, handle.size));
      Write(block, handle.size, 2);
      OK(weir_import_close(gpu, block));
      line.Send(true);
    }
    EXPECT_EQ(OpenFiles(), files);
    EXPECT_EQ(Reserved(), 0U);
  });
  weir_pool_options plain = WEIR_POOL_OPTIONS_INIT;
  plain.backing = WEIR_BACKING_PLAIN;
  weir_pool *pool = Pool(plain);
  const Block stitched = Stitched();
  Alloc(100), Alloc(pool, 100);
  for (const Block block :
       {stitched, Alloc(100), Alloc(kMiB), Alloc(3 * kMiB + 7), Alloc(pool, 1000)}) {
    Write(block.start, block.size, 1);
    line.Send(HandleOf(block));
    line.Receive();
    EXPECT_TRUE(Reads(block.start, block.size, 2)) << block.size;
  }
}

TEST_F(Share, AFreedBlockIsNeitherReusedNorUnmappedNorPoisonedUntilItsLastClose) {
  for (const char *settings : {"", "backing:plain", "debug:true", "handoff:all"}) {
    StartWithPeer(
        [&] {
          const auto handle = line.Receive<weir_share_handle>();
          for (char *block : {Open(handle), Open(handle)}) {
            line.Pass();
            EXPECT_TRUE(Reads(block, handle.size, 1));
            OK(weir_import_close(gpu, block));
          }
          line.Send(true);
        },
        settings);
    const Block block = Alloc(150 * kMiB);
    Write(block.start, block.size, 1);
    line.Send(HandleOf(block));
    line.Receive();
    Free(block);
    for (int open = 2; open; open--) {
      OK(weir_empty_cache(gpu));
      EXPECT_EQ(Ask(150 * kMiB), WEIR_ERROR_OUT_OF_MEMORY) << settings;
      OK(weir_check(allocator));
      line.Pass();
    }
    Alloc(150 * kMiB);
    EXPECT_EQ(AwaitPeer(), 0) << settings;
  }
}

TEST_F(Share, APeerThatIsKilledGivesItsBlocksUpEvenIfItsChildLivesOn) {
  StartWithPeer([&] {
    OpenNext(), OpenNext();
    if (fork() == 0) _exit(recv(line.file, nullptr, 0, 0) < 0);
    line.Send(true);
    pause();
  });
  const Block freed = Stitched();
  const weir_share_handle kept = HandleOf(Alloc(100));
  line.Send(HandleOf(freed)), line.Send(kept);
  line.Receive();
  EXPECT_EQ(Count(kept), std::pair(size_t{1}, size_t{0}));
  Free(freed);
  const int keeps_grandchild = dup(line.file);
  AwaitPeer(SIGKILL);
  while (Count(kept).first) std::this_thread::yield();
  EXPECT_EQ(Count(kept).second, 1U);
  OK(weir_empty_cache(gpu));
  EXPECT_EQ(Stats().active.all.current, Stats().allocation.all.current);
  close(keeps_grandchild);
}

TEST_F(Share, APeerThatEndsItsAllocatorHasClosedItsBlocks) {
  StartWithPeer([&] { OpenNext(); });
  const weir_share_handle handle = HandleOf(Alloc(100));
  line.Send(handle);
  EXPECT_EQ(AwaitPeer(), 0);
  EXPECT_EQ(Count(handle), std::pair(size_t{0}, size_t{0}));
}

TEST_F(Share, AnOpenBlockOutlivesItsProcessButItsHandleDoesNot) {
  StartWithPeer([&] {
    const Block block = Alloc(3 * kMiB);
    Write(block.start, block.size, 1);
    line.Send(HandleOf(block));
    pause();
  });
  const auto handle = line.Receive<weir_share_handle>();
  void *block = Open(handle), *other = nullptr;
  AwaitPeer(SIGKILL);
  FAILS(weir_share_open(gpu, &handle, &other), ARGUMENT, "its process has ended");
  EXPECT_TRUE(Reads(static_cast<char *>(block), handle.size, 1));
  OK(weir_import_close(gpu, block));
  FAILS(weir_share_open(gpu, &handle, &other), ARGUMENT, "its process has ended");
}

TEST_F(Share, ACloseDoesNotWaitForAnExporterThatIsStopped) {
  StartWithPeer([&] {
    const weir_share_handle handle = HandleOf(Alloc(100));
    line.Send(handle), line.Send(getpid());
    line.Receive();
    EXPECT_EQ(Count(handle), std::pair(size_t{1}, size_t{0}));
    line.Send(true);
  });
  const auto handle = line.Receive<weir_share_handle>();
  const auto exporter = line.Receive<pid_t>();
  std::vector<char *> blocks(200);  // more than there is room for replies to
  for (char *&block : blocks) block = Open(handle);
  Open(handle);
  kill(exporter, SIGSTOP);
  waitpid(exporter, nullptr, WUNTRACED);
  for (char *block : blocks) OK(weir_import_close(gpu, block));
  kill(exporter, SIGCONT);
  OK(weir_import_close(gpu, Open(handle)));
  line.Pass();
}

TEST_F(Share, AHandleGoesStaleThoughItsAddressIsSharedAgain) {
  Start(kDriver);
  const Block first = Alloc(2 * kGranule);
  const weir_share_handle stale = HandleOf(first), again = HandleOf(first);
  EXPECT_EQ(std::memcmp(&stale, &again, sizeof stale), 0);
  Free(first);
  void *block = this;
  FAILS(weir_share_open(gpu, &stale, &block), ARGUMENT, "stale");
  EXPECT_EQ(block, nullptr);
  for (Block next; next.start != first.start;) HandleOf(next = Alloc(2 * kGranule));
  FAILS(weir_share_open(gpu, &stale, &block), ARGUMENT, "stale");
}

TEST_F(Share, AHandleWithAnyBitChangedIsRefused) {
  Start(kDriver);
  const weir_share_handle handle = HandleOf(Alloc(kUnit));
  HandleOf(Alloc(kUnit));
  for (size_t bit = 8 * sizeof handle.struct_size; bit < 8 * sizeof handle; bit++) {
    weir_share_handle forged = handle;
    reinterpret_cast<unsigned char *>(&forged)[bit / 8] ^= 1 << bit % 8;
    void *block = nullptr;
    FAILS(weir_share_open(gpu, &forged, &block), ARGUMENT, "forged");
  }
  EXPECT_EQ(Count(handle), std::pair(size_t{0}, size_t{0}));
}

TEST_F(Share, AnotherUserIsRefusedOnBothSides) {
  if (geteuid() != 0 || seteuid(65534) != 0) GTEST_SKIP() << "only root can become another user";
  ASSERT_EQ(seteuid(0), 0);
  StartWithPeer([&] {
    const auto handle = line.Receive<weir_share_handle>();
    void *block = nullptr;
    ASSERT_EQ(seteuid(65534), 0);
    FAILS(weir_share_open(gpu, &handle, &block), ARGUMENT, "another user's");
    ASSERT_EQ(seteuid(0), 0);
    line.Pass();
    FAILS(weir_share_open(gpu, &handle, &block), ARGUMENT, "");
    line.Send(true);
  });
  line.Send(HandleOf(Alloc(100)));
  line.Receive();
  ASSERT_EQ(seteuid(65534), 0);  // the listener still passes for root's
  line.Pass();
  ASSERT_EQ(seteuid(0), 0);
}

TEST_F(Share, WhatCannotBeSharedNamesTheSettingThatHelps) {
  Start(kDriver, "exportable:false");
  weir_share_handle handle = WEIR_SHARE_HANDLE_INIT;
  FAILS(weir_share(allocator, Alloc(100), &handle), UNSUPPORTED, "backing:plain");
  FAILS(weir_share(allocator, Alloc(100, nullptr, Device(WEIR_HOST)), &handle), UNSUPPORTED,
        "host:0 cannot share");
  FAILS(weir_share(allocator, &handle, &handle), FOREIGN_POINTER, "");
  handle.struct_size = sizeof handle - 1;
  FAILS(weir_share(allocator, Alloc(100), &handle), ARGUMENT, "weir_share");
}

TEST_F(Share, AnOpenedBlockReachesPeersThatComeBeforeOrAfter) {
  Start(kDriver);
  const weir_share_handle handle = HandleOf(Alloc(30 * kMiB));
  const char *before = Open(handle);
  OK(weir_enable_peer_access(gpu, Device(WEIR_CUDA, 1)));
  for (const char *block : {before, static_cast<const char *>(Open(handle))}) {
    EXPECT_TRUE(sim_accessible(1, block, handle.size));
  }
}

TEST_F(Share, AnOpenThatFailsAtAnyDriverCallLeavesNothingBehind) {
  Start(kDriver);
  const weir_share_handle handle = HandleOf(Stitched());
  const sim_counters before = Driver();
  uint64_t n = 1;
  for (;; n++) {
    const uint64_t failures = sim_failures();
    sim_fail(nullptr, n, kCudaUnknown);
    void *block = nullptr;
    if (!weir_share_open(gpu, &handle, &block) && weir_import_close(gpu, block)) {
      OK(weir_import_close(gpu, block));
    }
    ASSERT_EQ(Count(handle).first, 0U) << sim_last_failure();
    ASSERT_EQ(Driver().mappings, before.mappings) << sim_last_failure();
    ASSERT_EQ(Driver().reservations, before.reservations) << sim_last_failure();
    if (sim_failures() == failures) break;
  }
  sim_stop_failing();
  EXPECT_GT(n, 20U);
}

TEST_F(Share, ThreadsShareOpenFreeAndCloseAtOnce) {
  Start(kDriver);
  std::vector<std::thread> threads;
  for (size_t id = 0; id < 4; id++) {
    threads.emplace_back([this, id] {
      for (size_t round = 0; round < 100; round++) {
        const Block block = Alloc(kUnit << round % 14);
        char *opened = Open(HandleOf(block));
        Write(opened, block.size, id);
        Free(block);
        std::this_thread::yield();
        EXPECT_TRUE(Reads(opened, block.size, id));
        OK(weir_import_close(gpu, opened));
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

}  // namespace
