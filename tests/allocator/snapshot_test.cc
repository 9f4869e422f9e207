// Snapshots, history and tags.
#include <ctime>
#include <thread>
#include <vector>

#include "tests/allocator/fixture.h"

namespace {

class Snapshot : public Weir {
 protected:
  void TearDown() override {
    OK(weir_tag_set(nullptr));
    weir_snapshot_destroy(snapshot);
    Stop();
  }

  void Take(unsigned parts = WEIR_SNAPSHOT_ALL) {
    weir_snapshot_destroy(snapshot);
    OK(weir_snapshot_take(allocator, parts, &snapshot));
  }

  template <typename Item>
  std::vector<Item> All(const Item *(*at)(const weir_snapshot *, size_t)) const {
    std::vector<Item> all;
    while (const Item *item = at(snapshot, all.size())) all.push_back(*item);
    return all;
  }

  weir_snapshot_block Find(Block block) const {
    for (const weir_snapshot_block &each : All(weir_snapshot_block_at)) {
      if (each.address == block.address()) return each;
    }
    throw std::runtime_error("the snapshot lacks a block");
  }

  std::vector<weir_event_kind> Kinds() const {
    std::vector<weir_event_kind> kinds;
    for (const weir_event &event : All(weir_snapshot_event_at)) kinds.push_back(event.kind);
    return kinds;
  }

  weir_snapshot *snapshot = nullptr;
};

TEST_F(Snapshot, BlocksTileSegmentsThatAddUpToWhatIsReserved) {
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.backing = WEIR_BACKING_PLAIN;
  weir_pool *plain = Pool(options);
  const Block hole = Alloc(400 * kMiB);
  Alloc(64 * kMiB);
  Alloc(kKiB);
  Alloc(plain, 3 * kMiB);
  Free(Busy(hole));
  Alloc(700 * kMiB);
  const uint64_t calls = Driver().calls;
  Take();
  EXPECT_EQ(Driver().calls, calls);

  size_t total = 0, small = 0, blocks = 0;
  for (const weir_snapshot_segment &segment : All(weir_snapshot_segment_at)) {
    uint64_t address = segment.address;
    EXPECT_EQ(segment.first_block, blocks);
    for (size_t i = 0; i < segment.block_count; i++) {
      EXPECT_EQ(weir_snapshot_block_at(snapshot, blocks)->address, address);
      address += weir_snapshot_block_at(snapshot, blocks++)->size;
    }
    EXPECT_EQ(address, segment.address + segment.size);
    EXPECT_EQ(segment.pool_id, segment.is_virtual ? 0 : weir_pool_id(plain));
    total += segment.size;
    small += segment.small ? segment.size : 0;
  }
  EXPECT_EQ(weir_snapshot_block_at(snapshot, blocks), nullptr);
  EXPECT_EQ(total, Reserved());
  EXPECT_EQ(static_cast<int64_t>(small), Stats().reserved_bytes.small_pool.current);
}

TEST_F(Snapshot, BlocksHaveTheirStatesSizesAndStreamsOnEveryDevice) {
  void *stream = Attached();
  const Block freed = Alloc(100, stream), live = Alloc(1000, stream), pending = Alloc(2000, stream);
  const Block elsewhere = Alloc(3000, nullptr, Device(WEIR_HOST));
  Free(Share(pending, nullptr));
  Free(freed);
  Take();
  Stop();
  EXPECT_EQ(Find(freed).state, WEIR_BLOCK_FREE);
  EXPECT_EQ(Find(pending).state, WEIR_BLOCK_PENDING);
  EXPECT_EQ(Find(live).state, WEIR_BLOCK_LIVE);
  EXPECT_EQ(Find(live).size, 1024U);
  EXPECT_EQ(Find(live).requested, 1000U);
  EXPECT_EQ(Find(live).stream, stream);
  EXPECT_STREQ(Find(live).tag, "");
  EXPECT_EQ(Find(elsewhere).requested, 3000U);
  EXPECT_EQ(All(weir_snapshot_segment_at).back().device_type, WEIR_HOST);
}

TEST_F(Snapshot, HasOnlyThePartsAskedFor) {
  Start("", "history:10");
  const std::string name(100, 'n');
  weir_pool_options options = WEIR_POOL_OPTIONS_INIT;
  options.name = name.c_str();
  weir_pool *pool = Pool(options);
  Alloc(pool, kKiB);
  for (unsigned parts = 0; parts <= WEIR_SNAPSHOT_ALL; parts++) {
    Take(parts);
    EXPECT_EQ(!weir_snapshot_pool_at(snapshot, 0), !(parts & WEIR_SNAPSHOT_POOLS));
    EXPECT_EQ(!weir_snapshot_block_at(snapshot, 0), !(parts & WEIR_SNAPSHOT_BLOCKS));
    EXPECT_EQ(!weir_snapshot_event_at(snapshot, 0), !(parts & WEIR_SNAPSHOT_HISTORY));
  }
  const weir_snapshot_pool copy = All(weir_snapshot_pool_at).at(0);
  EXPECT_EQ(copy.id, weir_pool_id(pool));
  EXPECT_EQ(copy.name, name.substr(0, 63));
  EXPECT_EQ(copy.stats->allocated_bytes.all.current, 1024);
}

TEST_F(Snapshot, HistoryIsOffByDefault) {
  Free(Alloc(kKiB));
  Take();
  EXPECT_TRUE(Kinds().empty());
}

TEST_F(Snapshot, HistoryTellsABlocksLifeInOrder) {
  for (const bool plain : {false, true}) {
    Start("", std::string("history:9223372036854775807") + (plain ? ",backing:plain" : ""));
    void *side = Attached();
    const int64_t began = std::time(nullptr);
    const Block block = Share(Alloc(1000), side);
    Free(block);
    OK(weir_empty_cache(gpu));
    FAILS(Ask(2 * kGiB), OUT_OF_MEMORY, "");
    Take();
    ASSERT_EQ(
        Kinds(),
        (std::vector{plain ? WEIR_EVENT_SEGMENT_ALLOC : WEIR_EVENT_SEGMENT_MAP, WEIR_EVENT_ALLOC,
                     WEIR_EVENT_USE, WEIR_EVENT_FREE_REQUESTED, WEIR_EVENT_FREE_COMPLETED,
                     plain ? WEIR_EVENT_SEGMENT_FREE : WEIR_EVENT_SEGMENT_UNMAP, WEIR_EVENT_OOM}));
    const std::vector<weir_event> events = All(weir_snapshot_event_at);
    EXPECT_EQ(events[1].address, block.address());
    EXPECT_EQ(events[1].size, 1000U);
    EXPECT_GE(events[1].time_us, began * 1000000);
    EXPECT_EQ(events[2].stream, side);
    EXPECT_EQ(events[6].size, 2 * kGiB);
    EXPECT_EQ(events[6].address, kGiB);
  }
}

TEST_F(Snapshot, HistoryKeepsTheNewestEventsAndCanBeSwitched) {
  OK(weir_configure(allocator, "history:3"));
  for (size_t size = 1; size <= 10; size++) Alloc(size);
  Take();
  std::vector<size_t> sizes;
  for (const weir_event &event : All(weir_snapshot_event_at)) sizes.push_back(event.size);
  EXPECT_EQ(sizes, (std::vector<size_t>{8, 9, 10}));
  OK(weir_configure(allocator, "history:0"));
  Alloc(1);
  Take();
  EXPECT_TRUE(Kinds().empty());
}

TEST_F(Snapshot, ATagGoesWithItsThreadsBlocksAndEvents) {
  Start("", "history:10");
  std::string text = "layer 1";
  OK(weir_tag_set(text.c_str()));
  text[0] = 'X';
  const Block tagged = Alloc(kKiB);
  Block untagged;
  std::thread([&] { untagged = Alloc(kKiB); }).join();
  OK(weir_tag_set("clean-up"));
  Free(Alloc(kKiB));
  Take();
  EXPECT_STREQ(Find(tagged).tag, "layer 1");
  EXPECT_STREQ(Find(untagged).tag, "");
  EXPECT_STREQ(All(weir_snapshot_event_at).back().tag, "clean-up");
}

struct Context {
  weir_device *device;
  int releases = 0;

  static void Release(void *pointer) {
    auto *self = static_cast<Context *>(pointer);
    if (self->device) weir_memory_allocated(self->device);  // no lock is held
    self->releases++;
  }
};

TEST_F(Snapshot, AContextIsReleasedOnceNothingRefersToIt) {
  Start("", "history:2");
  Context context = {gpu};
  OK(weir_tag_set_context(nullptr, &context, Context::Release));
  const Block block = Alloc(kKiB);
  OK(weir_tag_set(nullptr));
  Take();
  EXPECT_EQ(Find(block).context, &context);
  Free(block);
  EXPECT_EQ(context.releases, 0);
  Take();
  EXPECT_EQ(context.releases, 1);

  OK(weir_tag_set_context("again", &context, Context::Release));
  Free(Alloc(kKiB));
  OK(weir_tag_set(nullptr));
  Free(Alloc(kKiB));
  EXPECT_EQ(context.releases, 2);
}

TEST_F(Snapshot, AContextIsReleasedWithItsThreadAndItsAllocator) {
  Start("", "history:10");
  Context context = {nullptr};
  std::thread([&] {
    OK(weir_tag_set_context("worker", &context, Context::Release));
    Alloc(kKiB);
  }).join();
  EXPECT_EQ(context.releases, 0);
  Stop();
  EXPECT_EQ(context.releases, 1);
}

}  // namespace
