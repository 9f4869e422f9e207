// Fit, runs and placement: what must hold whichever block, chunk or size the policy prefers.
#include <set>

#include "tests/allocator/heap/fixture.h"

namespace {

using Fit = Heap;

TEST_F(Fit, ClaimsAnAlignedUsableBlockWheneverThereIsOne) {
  int claims = 0;
  for (int turn = 0; turn < 2000; turn++) {
    Lay(RandomDrawing(40), Below(2));
    const std::string before = Drawing();
    const size_t count = 1 + Below(16), step = size_t{1} << Below(5);
    const request_t request = Request(count, step == 1 ? UNIT : step * kCell);
    SCOPED_TRACE(before + ": " + std::to_string(count) + " at " + std::to_string(step));
    std::string cells = Cells(before);
    const block_t *block = fit_claim(&request);
    ASSERT_EQ(block != nullptr, HasRow(cells, "os", count, step));
    if (block) {
      claims++;
      ASSERT_EQ(block->state, BLOCK_CLAIMED);
      ASSERT_EQ(block->address % request.alignment, 0U);
      ASSERT_EQ(block_size(block), request.size);
      ASSERT_TRUE(HasRow(cells.substr(Cell(block->address), count), "os", count));
      cells.replace(Cell(block->address), count, count, 'x');
    }
    ASSERT_EQ(Cells(Drawing()), cells);
  }
  EXPECT_GT(claims, 500);
}

TEST_F(Fit, OnlyAnExhaustiveSearchLooksAtEveryBlock) {
  std::string drawing;
  for (int i = 0; i < 2 * SEARCH_LOOKS; i++) drawing += "ooo x sss x ";
  Lay(drawing + "oo ss");
  const request_t quick = Request(4), exhaustive = Request(4, UNIT, true);
  EXPECT_EQ(fit_claim(&quick), nullptr);
  EXPECT_NE(fit_claim(&exhaustive), nullptr);
}

TEST_F(Fit, TakesAWholeSegmentOfAnUnsplitArena) {
  Lay("ssss", true);
  arena.unsplit = true;
  const request_t request = Request(3);
  ASSERT_NE(fit_claim(&request), nullptr);
  EXPECT_EQ(Drawing(), "xxxx");
}

using Runs = Heap;

TEST_F(Runs, AreMeasuredAgainstTheEdgesOfChunks) {
  Lay("xxx ooo sssssssss t x oo x tttt");
  Back({4, 4, 4, 4, 4, 4});
  const request_t request = Request(8);
  run_search_t search = {};
  run_t run = {};
  ASSERT_TRUE(run_next(&request, &search, &run));
  EXPECT_EQ(run.first, At(3));
  EXPECT_EQ(std::tuple(run.index, run.count), std::tuple(1U, 2U));
  EXPECT_EQ(std::tuple(run.head, run.whole, run.tail), std::tuple(kCell, 8 * kCell, 3 * kCell));
  EXPECT_FALSE(run_next(&request, &search, &run)) << "the other lies in the midst of a chunk";
}

TEST_F(Runs, ChosenChunksHoldTheFreeBytesInARowAndSufficeIfWholeOnesDo) {
  int stitched = 0;
  for (int turn = 0; turn < 2000; turn++) {
    std::vector<size_t> lengths(12);
    size_t total = 0, whole = 0;
    for (size_t &length : lengths) total += length = kCellsPerGranule << Below(2);
    Lay(RandomDrawing(total));
    Back(lengths);
    const std::string cells = Cells(Drawing());
    const auto behind = [&](const chunk_t *chunk) {
      return cells.substr(Cell(chunk->address), chunk->size / kCell);
    };
    for (size_t i = 0; i < lengths.size(); i++) {
      if (HasRow(behind(heap.chunks.items[i]), "os", lengths[i])) whole += lengths[i];
    }
    const size_t count = 3 + Below(40);
    SCOPED_TRACE(cells + ": " + std::to_string(count));
    const request_t request = Request(count);
    chunk_choice_t choice = {};
    ASSERT_TRUE(runs_choose(&request, &choice));
    const std::vector<chunk_t *> chosen(choice.chunks.items,
                                        choice.chunks.items + choice.chunks.count);
    free(choice.chunks.items);
    std::string alias;
    std::set<const chunk_t *> whole_ones;
    for (const chunk_t *chunk : chosen) {
      alias += behind(chunk);
      if (!HasRow(behind(chunk), "os", chunk->size / kCell)) continue;
      ASSERT_TRUE(whole_ones.insert(chunk).second);
    }
    ASSERT_TRUE(HasRow(alias, "os", choice.free_bytes / kCell)) << alias;
    ASSERT_TRUE(choice.free_bytes >= request.size || whole < count);
    stitched += choice.free_bytes >= request.size && !HasRow(cells, "os", count);
  }
  EXPECT_GT(stitched, 100);
}

class Placement : public Heap {
 protected:
  // Half of them leave barely the room that is needed.
  budget_t RandomBudget(size_t needed) {
    arena.footprint = Below(Below(2) ? 80 * GIB : GIB);
    const size_t room = Below(2) ? needed + Below(2 * kGranule) : Below(MIB << Below(18));
    return {arena.footprint + room, room};
  }
};

TEST_F(Placement, APlanCompletesTheBlockWithUnmappedGranulesAndKeepsWithinRoomIfItCan) {
  int plans = 0;
  for (int turn = 0; turn < 3000; turn++) {
    std::string drawing;
    for (int stretch = 0; stretch < 4; stretch++) {
      drawing += RandomDrawing(kCellsPerGranule * (1 + Below(2)));
      drawing += std::string(kCellsPerGranule * (1 + Below(1 << Below(12))), 'u') + " ";
    }
    Lay(drawing, false, static_cast<size_class_t>(Below(CLASS_COUNT)));
    std::string cells = Cells(drawing);
    const size_t count = 1 + Below(1 << Below(14)), step = size_t{1} << Below(3) * 2;
    if (HasRow(cells, "os", count, step)) continue;
    SCOPED_TRACE(drawing + ": " + std::to_string(count) + " at " + std::to_string(step));
    const request_t request = Request(count, step == 1 ? UNIT : step * kCell);
    const window_t window = placement_window(&request);
    ASSERT_TRUE(window.first || !HasRow(cells, "osu", count + step - 1));
    if (!window.first) continue;
    ASSERT_LE(window.unmapped, round_up(request.size, kGranule) + kGranule);

    const size_t asked = Below(2) ? window.unmapped : 1 + Below(window.unmapped);
    const budget_t budget = RandomBudget(asked);
    plan_t plan = {};
    ASSERT_TRUE(placement_plan(&request, window, asked, budget, &plan));
    const std::vector<piece_t> pieces(plan.pieces.items, plan.pieces.items + plan.pieces.count);
    free(plan.pieces.items);
    size_t sum = 0;
    for (const piece_t &piece : pieces) {
      const size_t length = piece.size / kCell;
      ASSERT_TRUE(piece.size && (piece.address | piece.size) % kGranule == 0);
      ASSERT_EQ(cells.substr(Cell(piece.address), length), std::string(length, 'u'));
      cells.replace(Cell(piece.address), length, length, 's');
      sum += piece.size;
    }
    ASSERT_EQ(plan.bytes, sum);
    ASSERT_GE(sum, asked);
    ASSERT_TRUE(sum <= budget.room || round_up(asked, kGranule) > budget.room);
    ASSERT_TRUE(asked < window.unmapped || HasRow(cells, "os", count, step));
    plans++;
  }
  EXPECT_GT(plans, 1000);
}

TEST_F(Placement, SegmentsAndReservationsHoldTheRequestWithinTheirBounds) {
  Lay("x");
  for (int turn = 0; turn < 5000; turn++) {
    const request_t request = Request(1 + Below(size_t{1} << Below(20)), UNIT << Below(22));
    geometry_t &geometry = heap.geometry;
    geometry.demand_paged = Below(2);
    geometry.unaligned_segments = Below(2);
    geometry.largest_allocation = UNIT << Below(32);
    const size_t needed = request.padded_size + geometry.unaligned_segments * UNIT;
    const budget_t budget = RandomBudget(needed);
    const size_t segment = placement_segment_size(&request, budget, false);
    ASSERT_GE(segment, needed);
    ASSERT_LE(segment, std::max(needed, geometry.largest_allocation));
    ASSERT_LE(segment, std::max(round_up(needed, kGranule), budget.room));
    const size_t reservation = placement_reservation_size(&request);
    ASSERT_GE(reservation, request.padded_size);
    ASSERT_LE(reservation, LONGEST_RANGE);
    ASSERT_EQ(reservation % kGranule, 0U);
  }
}

}  // namespace
