// Traces and snapshots that are written as a program runs.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "tests/allocator/fixture.h"

namespace {

constexpr const char *kHeader = "# weir trace 2\nop,id,bytes,stream,device,tag,pool_id\n";

class Record : public Weir {
 protected:
  void TearDown() override {
    OK(weir_tag_set(nullptr));
    Stop();
    unlink(path.c_str());
  }

  std::string Read() const {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  static std::string Id(Block block) { return std::to_string(block.address()); }

  // Enough rows to fill any buffer.
  void KeepAllocating() {
    for (int turn = 0; turn < 3000; turn++) Free(Alloc(kKiB));
  }

  const std::string pattern = testing::TempDir() + "weir_%p";
  std::string path = testing::TempDir() + "weir_" + std::to_string(getpid());
};

TEST_F(Record, ATraceHasEachCallWithItsStreamDeviceAndTag) {
  OK(weir_trace_start(allocator, pattern.c_str()));
  weir_device *second = Device(WEIR_CUDA, 1);
  void *side = Attached(), *far = Borrowed(1);
  const Block first = Share(Alloc(100), side);
  OK(weir_tag_set("say \"hi\",\nthen go"));
  const Block other = Alloc(200, far, second);
  OK(weir_tag_set(nullptr));
  Free(first);
  OK(weir_trace_step(allocator));
  FAILS(Ask(2 * kGiB, side), OUT_OF_MEMORY, "");
  OK(weir_trace_stop(allocator));
  Free(other);
  std::string expected = kHeader;
  expected += "alloc," + Id(first) + ",100,0,cuda:0,,\n";
  expected += "use," + Id(first) + ",,1,cuda:0,,\n";
  expected += "alloc," + Id(other) + ",200,2,cuda:1,\"say \"\"hi\"\", then go\",\n";
  expected += "free," + Id(first) + ",,,,,\nstep,,,,,,\noom,,2147483648,1,cuda:0,,\n# end\n";
  EXPECT_EQ(Read(), expected);
}

TEST_F(Record, ATraceBeginsWithWhatIsLive) {
  Free(Alloc(100));
  const Block live = Share(Alloc(200), Attached());
  OK(weir_trace_start(allocator, pattern.c_str()));
  OK(weir_trace_stop(allocator));
  EXPECT_EQ(Read(), kHeader + ("alloc," + Id(live)) + ",200,0,cuda:0,,\nuse," + Id(live) +
                        ",,1,cuda:0,,\n# end\n");
}

TEST_F(Record, PerThreadStreamsGetDifferentNumbers) {
  OK(weir_trace_start(allocator, pattern.c_str()));
  Alloc(100, kPerThread);
  std::thread([&] { Alloc(200, kPerThread); }).join();
  OK(weir_trace_stop(allocator));
  EXPECT_PRED2(Holds, Read(), ",100,1,cuda:0");
  EXPECT_PRED2(Holds, Read(), ",200,2,cuda:0");
}

TEST_F(Record, TheOptionRecordsUntilTheAllocatorEnds) {
  Start("", "trace_file:" + pattern);
  const Block block = Alloc(100);
  Stop();
  EXPECT_EQ(Read(), kHeader + ("alloc," + Id(block)) + ",100,0,cuda:0,,\n# end\n");
}

TEST_F(Record, ConfigureStartsAndStopsATrace) {
  OK(weir_configure(allocator, ("trace_file:" + pattern).c_str()));
  OK(weir_configure(allocator, "slack:0.1"));
  FAILS(weir_trace_start(allocator, pattern.c_str()), BUSY, "already recording");
  OK(weir_configure(allocator, "trace_file:\"\""));
  EXPECT_EQ(Read(), kHeader + std::string("# end\n"));
  FAILS(weir_trace_step(allocator), ARGUMENT, "no trace");
  FAILS(weir_trace_stop(allocator), ARGUMENT, "no trace");
}

TEST_F(Record, RowsReachTheFileBeforeACrashCouldLoseMany) {
  OK(weir_trace_start(allocator, pattern.c_str()));
  EXPECT_EQ(Read(), kHeader);
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
  EXPECT_PRED2(Holds, Read(), "oom,");
  KeepAllocating();
  EXPECT_GT(Read().size(), 100 * kKiB);
  EXPECT_EQ(Read().back(), '\n');
}

TEST_F(Record, APathThatCannotBeOpenedIsNamed) {
  FAILS(weir_trace_start(allocator, "/no/such/folder"), IO, "/no/such/folder: No such file");
  std::string endless;
  while (endless.size() < WEIR_PATH_MAX - 2) endless += "%p";
  if (getpid() > 99) FAILS(weir_trace_start(allocator, endless.c_str()), ARGUMENT, "longer");
  weir_options options;
  weir_options_init(&options);
  OK(weir_options_parse(&options, "trace_file:/no/such/folder"));
  weir_allocator *other = nullptr;
  FAILS(weir_create(&options, &other), IO, "/no/such/folder");
  OK(weir_trace_start(allocator, pattern.c_str()));
}

TEST_F(Record, AFullDiskIsReportedAndNeverDisturbsAllocation) {
  OK(weir_trace_start(allocator, "/dev/full"));
  KeepAllocating();
  FAILS(weir_trace_step(allocator), IO, "No space left");
  FAILS(weir_trace_stop(allocator), IO, "No space left");
  OK(weir_trace_start(allocator, pattern.c_str()));
  OK(weir_trace_stop(allocator));
}

TEST_F(Record, AClosedPipeDoesNotKillTheProgram) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  OK(weir_trace_start(allocator, ("/proc/self/fd/" + std::to_string(ends[1])).c_str()));
  close(ends[0]);
  close(ends[1]);
  KeepAllocating();
  FAILS(weir_trace_stop(allocator), IO, "Broken pipe");
}

TEST_F(Record, ASizeLimitCutsTheTraceShortWithNoGapAndNoEndMark) {
  rlimit usual;
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight = {20000, usual.rlim_max};
  OK(weir_trace_start(allocator, pattern.c_str()));
  setrlimit(RLIMIT_FSIZE, &tight);
  KeepAllocating();
  setrlimit(RLIMIT_FSIZE, &usual);
  KeepAllocating();
  FAILS(weir_trace_stop(allocator), IO, "too large");
  EXPECT_EQ(Read().size(), 20000U);
}

TEST_F(Record, ASnapshotIsWrittenAtOutOfMemoryInTheFormatOfItsName) {
  for (const std::string suffix : {".json", ".pickle"}) {
    Start("", "history:5,oom_snapshot_file:" + pattern + suffix);
    path = testing::TempDir() + "weir_" + std::to_string(getpid()) + suffix;
    Alloc(100);
    EXPECT_EQ(Read(), "");
    FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "asked for 2048.00 MiB");
    EXPECT_EQ(Read()[0], suffix == ".json" ? '{' : '\x80');
    EXPECT_PRED2(Holds, Read(), "active_allocated");
    EXPECT_PRED2(Holds, Read(), "oom");
    unlink(path.c_str());
  }
}

TEST_F(Record, ASnapshotThatCannotBeWrittenIsMentionedInTheError) {
  Start("", "oom_snapshot_file:/no/such/folder");
  FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "asked for 2048.00 MiB");
  EXPECT_PRED2(Holds, weir_last_error(), "not written");
  Alloc(kMiB);
}

}  // namespace
