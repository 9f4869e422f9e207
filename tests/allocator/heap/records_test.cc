// Bins, the block table and free lists.
#include <map>
#include <set>

#include "tests/allocator/heap/fixture.h"

namespace {

using Bins = Heap;

TEST_F(Bins, ClassesRiseWithSizeAndAreNoWiderThanAThirtySecond) {
  EXPECT_EQ(bin_of(1), 0U);
  EXPECT_LT(bin_of(units_of(LONGEST_RANGE)) + 1, unsigned{BIN_COUNT});
  for (uint32_t units = 1; units < units_of(LONGEST_RANGE); units += 1 + units / 100) {
    ASSERT_LE(bin_of(units), bin_of(units + 1)) << units;
    ASSERT_LT(bin_of(units), bin_of(units + units / COLUMNS + 1)) << units;
  }
}

TEST_F(Bins, ARequestsOwnClassComesFirstForAFewLooks) {
  bins_t bins = {};
  block_t exact = {}, larger = {}, too_short[OWN_CLASS_LOOKS] = {};
  exact.units = 1030, larger.units = 5000;
  for (block_t *block : {&exact, &larger}) bins_insert(&bins, block);
  for (block_t &block : too_short) {
    EXPECT_EQ(bins_find(&bins, 1030), &exact);
    block.units = 1025;
    bins_insert(&bins, &block);
  }
  EXPECT_EQ(bins_find(&bins, 1030), &larger);
  EXPECT_EQ(bins_find(&bins, 5001), nullptr);
}

TEST_F(Bins, AgreeWithASortedSet) {
  bins_t bins = {};
  block_t blocks[40] = {};
  std::multiset<uint32_t> model;
  const auto any_units = [&] { return static_cast<uint32_t>(1 + Below(size_t{1} << Below(32))); };
  for (int turn = 0; turn < 20000; turn++) {
    block_t &block = blocks[Below(40)];
    if (block.units) model.erase(model.find(block.units));
    if (!block.units) {
      block.units = any_units();
      bins_insert(&bins, &block);
    } else if (Below(2)) {
      bins_resize(&bins, &block, any_units());
    } else {
      bins_remove(&bins, &block);
      block.units = 0;
    }
    if (block.units) model.insert(block.units);

    const uint32_t wanted = any_units();
    const auto best = model.lower_bound(wanted);
    const block_t *found = bins_find(&bins, wanted);
    ASSERT_EQ(found != nullptr, best != model.end());
    ASSERT_TRUE(!found || (found->units >= wanted && found->bin == bin_of(*best)));
    ASSERT_EQ(bins_largest(&bins), model.empty() ? 0 : *model.rbegin() * UNIT);
    size_t count = 0;
    for (block_t *each = bins_from(&bins, 0); each; each = bins_next(&bins, each)) count++;
    ASSERT_EQ(count, model.size());
    for (block_t *each = bins_last(&bins); each; each = bins_previous(&bins, each)) count--;
    ASSERT_EQ(count, 0U);
  }
}

using BlockTable = Heap;

TEST_F(BlockTable, ReservesOnlyWhatItLacks) {
  Lay("x");
  ASSERT_TRUE(block_table_reserve(&heap.blocks, 2000));
  const size_t records = heap.blocks.records;
  std::set<block_t *> taken;
  for (int i = 0; i < 2000; i++) taken.insert(block_table_take(&heap.blocks));
  EXPECT_EQ(taken.size(), 2000U);
  for (block_t *record : taken) block_table_give(&heap.blocks, record);
  ASSERT_TRUE(block_table_reserve(&heap.blocks, 2000));
  EXPECT_EQ(heap.blocks.records, records);
}

TEST_F(BlockTable, AgreesWithAMapAsItGrows) {
  Lay("x");
  block_table_t *table = &heap.blocks;
  const size_t first_buckets = block_table_bucket_count(table);
  std::map<uintptr_t, block_t *> model, listed;
  for (int turn = 0; turn < 20000; turn++) {
    ASSERT_TRUE(block_table_reserve(table, 1));
    const uintptr_t address = kBase + Below(8000) * UNIT;
    block_t **link = block_table_find(table, address), *block = *link;
    ASSERT_EQ(block, model.count(address) ? model[address] : nullptr);
    if (block) {
      *link = block->next;
      block_table_give(table, block);
      model.erase(address);
    } else {
      block = model[address] = block_table_take(table);
      block->address = address;
      block_table_insert(table, block);
    }
  }
  for (block_t *block = nullptr; (block = block_table_next(table, block));) {
    ASSERT_TRUE(listed.emplace(block->address, block).second);
  }
  EXPECT_EQ(listed, model);
  EXPECT_GT(block_table_bucket_count(table), first_buckets);
}

using FreeLists = Heap;

TEST_F(FreeLists, TakingSplitsABlockOrUsesItUp) {
  Lay("x ooooo x");
  free_list_take(&heap.blocks, At(1), units_of(2 * kCell), false)->state = BLOCK_CLAIMED;
  EXPECT_EQ(Drawing(), "x xx ooo x");
  free_list_take(&heap.blocks, At(3), units_of(3 * kCell), false)->state = BLOCK_CLAIMED;
  EXPECT_EQ(Drawing(), "x xx xxx x");
}

TEST_F(FreeLists, AFreedBlockMergesWithItsOwnListAndAbsorbsSharedNeighbours) {
  const std::pair<const char *, const char *> cases[] = {
      {"xx x xx", "xx o xx"}, {"oo x xx", "ooo xx"},  {"xx x oo", "xx ooo"},
      {"oo x oo", "ooooo"},   {"tt x tt", "tt o tt"}, {"uu x uu", "uu o uu"},
      {"ss x tt", "ooo tt"},  {"o s x s o", "ooooo"}};
  for (const auto &[before, after] : cases) {
    Lay(before);
    free_list_put(&own, At(2), 1);
    EXPECT_EQ(Drawing(), after) << before;
  }
}

TEST_F(FreeLists, SmallBlocksAndDwarfsAbsorbOnlyInPlainSegments) {
  for (const bool plain : {false, true}) {
    for (const auto &[size_class, cells] : {std::pair(CLASS_SMALL, 1), {CLASS_LARGE, 3}}) {
      Lay("x " + std::string(cells, 's'), plain, size_class);
      free_list_put(&own, At(0), 1);
      EXPECT_EQ(block_fills_segment(At(0)), plain) << cells;
    }
  }
}

TEST_F(FreeLists, AClaimAcrossListsLeavesEachEndWhereAndAsOldAsItWas) {
  Lay("ttt ss ooo");
  At(0)->free_epoch = 3;
  At(5)->free_epoch = 7;
  EXPECT_EQ(free_list_claim(At(7), Address(1), Address(6))->state, BLOCK_CLAIMED);
  EXPECT_EQ(Drawing(), "t xxxxx oo");
  EXPECT_EQ(At(0)->free_epoch, 3U);
  EXPECT_EQ(At(6)->free_epoch, 7U);
}

TEST_F(FreeLists, UnmappedAddressesSplitAndMergeAgain) {
  Lay("uuuuuu");
  block_t *middle = unmapped_claim(&arena, At(0), Address(2), Address(4));
  EXPECT_EQ(Drawing(), "uu xx uu");
  unmapped_add(&arena, middle);
  EXPECT_EQ(Drawing(), "uuuuuu");
  EXPECT_TRUE(arena.unmapped == At(0) && !arena.unmapped->next);
}

// No cell may change its stream, or seem to have been freed earlier than it was.
TEST_F(FreeLists, AgreeWithAModelOfEachCell) {
  constexpr size_t kCells = 48;
  for (const bool plain : {false, true}) {
    Lay(std::string(kCells, 's'), plain);
    std::string model(kCells, 's');
    std::vector<uint64_t> epochs(kCells);
    for (int turn = 0; turn < 3000; turn++) {
      size_t start = Below(kCells), count = 1 + Below(6);
      block_t *block = At(start);
      char letter = 'x';
      uint64_t epoch = 0;
      if (block->state != BLOCK_FREE || Below(4) == 0) {
        start = Cell(block->address), count = block_size(block) / kCell;
        letter = "ots"[Below(3)];
        epoch = letter == 's' ? 0 : 1 + Below(100);
        block->state == BLOCK_FREE ? free_list_move(block, List(letter), epoch)
                                   : free_list_put(List(letter), block, epoch);
      } else if (Below(2)) {
        start = Cell(block->address), count = std::min(count, block_size(block) / kCell);
        free_list_take(&heap.blocks, block, units_of(count * kCell), plain)->state = BLOCK_CLAIMED;
      } else {
        count = std::min(count, std::min(model.find('x', start), kCells) - start);
        free_list_claim(block, Address(start), Address(start + count));
      }
      model.replace(start, count, count, letter);
      std::fill_n(&epochs[start], count, epoch);

      const std::string cells = Cells(Drawing());
      int64_t split_count = 0, split_bytes = 0;
      for (size_t cell = 0; cell < kCells; cell++) {
        ASSERT_TRUE(cells[cell] == model[cell] || (model[cell] == 's' && cells[cell] != 'x'));
        if (cells[cell] == 'x') continue;
        const block_t *holder = At(cell);
        ASSERT_GE(holder->free_epoch, epochs[cell]);
        ASSERT_FALSE(block_is_free_in(holder->right, holder->list));
        if (!plain || block_fills_segment(holder)) continue;
        split_count += holder->address == Address(cell);
        split_bytes += kCell;
      }
      ASSERT_EQ(heap.stats.split_count[KIND_ALL].current, split_count);
      ASSERT_EQ(heap.stats.split_bytes[KIND_ALL].current, split_bytes);
    }
  }
}

}  // namespace
