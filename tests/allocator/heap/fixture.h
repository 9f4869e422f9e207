// One arena with one segment, drawn as text. Each word is a block and each letter a cell of it:
//
//   o  free, on the request's own stream     s  free and shared     u  unmapped
//   t  free, on another stream               x  taken
#ifndef WEIR_TESTS_ALLOCATOR_HEAP_FIXTURE_H
#define WEIR_TESTS_ALLOCATOR_HEAP_FIXTURE_H

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <sstream>
#include <string>
#include <vector>

// These headers are C, where `= {0}` and an enumerator beside a number are in order.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wextra"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
extern "C" {
#include "allocator/heap/free_list.h"
#include "allocator/heap/placement.h"
#include "allocator/heap/runs.h"
#include "allocator/heap/segment.h"
}
#pragma GCC diagnostic pop

constexpr uintptr_t kBase = uintptr_t{1} << 40;
constexpr size_t kCell = MIB / 2, kCellsPerGranule = 4, kGranule = kCellsPerGranule * kCell;

class Heap : public testing::Test {
 protected:
  // Starts over.
  void Lay(const std::string &drawing, bool plain = false, size_class_t size_class = CLASS_LARGE) {
    TearDown();
    heap = {};
    std::fill_n(arenas, CLASS_COUNT, arena_t{});
    heap.geometry.capacity = heap.geometry.largest_allocation = 80 * GIB;
    heap.geometry.granularity = kGranule;
    heap.geometry.largest_medium = LARGEST_MEDIUM_BLOCK;
    ASSERT_TRUE(block_table_init(&heap.blocks) && block_table_reserve(&heap.blocks, 500));
    arenas_init(arenas, &heap);
    arena.size_class = size_class;
    if (size_class == CLASS_SMALL) arena.shared.kind = KIND_SMALL;
    for (free_list_t *list : {&own, &theirs}) {
      *list = arena.shared;
      list->owner = reinterpret_cast<struct stream *>(list);
    }
    block_t *rest = segment_init(&segment_, &arena, kBase, Cells(drawing).size() * kCell, plain);
    std::vector<std::pair<block_t *, char>> blocks;
    std::istringstream words(drawing);
    for (std::string word; words >> word;) {
      blocks.emplace_back(rest, word[0]);
      const uintptr_t end = rest->address + word.size() * kCell;
      if (end < block_end(rest)) rest = block_split(&heap.blocks, rest, end);
    }
    for (const char letter : {'u', 'o', 't', 's'}) {  // shared ones last, so that none is absorbed
      for (const auto &[block, its_letter] : blocks) {
        if (its_letter != letter) continue;
        letter == 'u' ? unmapped_add(&arena, block) : free_list_put(List(letter), block, 0);
      }
    }
  }

  // Puts chunks of these many cells side by side behind the segment.
  void Back(const std::vector<size_t> &lengths) {
    uintptr_t address = kBase;
    for (const size_t cells : lengths) {
      chunk_t &chunk = chunks_.emplace_back();
      chunk.address = address;
      chunk.size = cells * kCell;
      chunk.arena = &arena;
      chunk.segment = &segment_;
      ASSERT_TRUE(ARRAY_RESERVE(heap.chunks, 1));
      chunk_insert(&chunk);
      address += chunk.size;
    }
  }

  // Also checks that the blocks tile the segment, and that the bins hold just the free ones.
  std::string Drawing() {
    std::string drawing;
    std::vector<const block_t *> free_blocks, binned;
    for (const block_t *block = segment_.first.right; block != &segment_.last;
         block = block->right) {
      EXPECT_TRUE(block->right->left == block && block->right->address == block_end(block));
      char letter = block->state == BLOCK_UNMAPPED ? 'u' : 'x';
      if (block->state == BLOCK_FREE) {
        letter = block->list == &own ? 'o' : block->list == &theirs ? 't' : 's';
        EXPECT_EQ(block->bin, bin_of(block->units));
        free_blocks.push_back(block);
      }
      drawing += " " + std::string(block_size(block) / kCell, letter);
    }
    for (const free_list_t *list : {&own, &theirs, &arena.shared}) {
      for (block_t *block = free_list_first(list, 0); block; block = free_list_next(block)) {
        EXPECT_EQ(block->list, list);
        binned.push_back(block);
      }
    }
    EXPECT_TRUE(
        std::is_permutation(binned.begin(), binned.end(), free_blocks.begin(), free_blocks.end()));
    return drawing.substr(1);
  }

  static std::string Cells(std::string drawing) {
    drawing.erase(std::remove(drawing.begin(), drawing.end(), ' '), drawing.end());
    return drawing;
  }

  // Whether `count` cells in a row, from a multiple of `step`, all have one of these letters.
  static bool HasRow(const std::string &cells, const char *letters, size_t count, size_t step = 1) {
    for (size_t at = 0, end = 0; at + count <= cells.size(); at = round_up(end + 1, step)) {
      if ((end = cells.find_first_not_of(letters, at)) >= at + count) return true;
    }
    return false;
  }

  std::string RandomDrawing(size_t cells) {
    std::string drawing;
    for (size_t length = 0; cells; cells -= length) {
      length = std::min(cells, 1 + Below(8));
      drawing += std::string(length, "oosstx"[Below(6)]) + " ";
    }
    return drawing;
  }

  request_t Request(size_t cells, size_t alignment = UNIT, bool exhaustive = false) {
    const size_t size = cells * kCell;
    return {&arena, &own, size, size, alignment, size + alignment - UNIT, exhaustive, 0};
  }

  static uintptr_t Address(size_t cell) { return kBase + cell * kCell; }
  static size_t Cell(uintptr_t address) { return (address - kBase) / kCell; }
  block_t *At(size_t cell) { return block_seek(segment_.first.right, Address(cell)); }
  free_list_t *List(char letter) {
    return letter == 'o' ? &own : letter == 't' ? &theirs : &arena.shared;
  }
  size_t Below(size_t bound) { return random_() % bound; }

  void TearDown() override {
    block_table_destroy(&heap.blocks);
    free(heap.chunks.items);
    chunks_.clear();
  }

  heap_t heap = {};
  arena_t arenas[CLASS_COUNT] = {};
  arena_t &arena = arenas[CLASS_LARGE];  // of whatever class; its sibling stays empty
  free_list_t own = {}, theirs = {};

 private:
  segment_t segment_ = {};
  std::deque<chunk_t> chunks_;
  std::mt19937_64 random_{1};
};

#endif
