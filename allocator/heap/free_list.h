/* Taking blocks from free lists and putting them back. */
#ifndef ALLOCATOR_HEAP_FREE_LIST_H
#define ALLOCATOR_HEAP_FREE_LIST_H

#include "allocator/heap/heap.h"

WARM bool block_is_free_in(const block_t *block, const free_list_t *list) {
  return (block->state == BLOCK_FREE) & (block->list == list);
}

WARM bool block_is_guest(const block_t *block) {
  const arena_t *arena = block->list->arena;
  return class_of(arena->heap, block_size(block)) < arena->size_class;
}

/* What an operation does to inactive_split, the free parts of plain segments that are not wholly
 * free. Like PyTorch, weir books only the net effect. */
typedef struct split_change {
  int64_t count, bytes;
} split_change_t;

WARM void book_split(const free_list_t *list, split_change_t change) {
  if (!change.count && !change.bytes) return;
  BOOK(list->arena, ledger_split, list->kind, change.count, change.bytes);
}

/* Cuts `units` off the start of a free block, and returns them as a block in no list. May take one
 * spare record. `plain` repeats the block's flag, so that the warm path knows it when compiled. */
WARM block_t *free_list_take(block_table_t *table, block_t *block, uint32_t units, bool plain) {
  assert(block->state == BLOCK_FREE && block->units >= units);
  assert(plain == !!(block->flags & BLOCK_PLAIN));
  free_list_t *list = block->list;
  uint32_t rest = block->units - units;
  if (plain) {
    bool was_whole = block_fills_segment(block);
    int64_t change = was_whole ? (int64_t)rest : -(int64_t)units;
    book_split(list, (split_change_t){(rest != 0) - !was_whole, change * (int64_t)UNIT});
  }
  if (!rest) {
    bins_remove(&list->bins, block);
    return block;
  }
  /* The rest keeps the record, and with it most often its place in the bins. */
  block_t *taken = block_table_take(table);
  taken->address = block->address;
  taken->units = units;
  taken->flags = plain ? BLOCK_PLAIN : 0;
  taken->left = block->left;
  taken->right = block;
  block->left = block->left->right = taken;
  block->address += units * UNIT;
  bins_resize(&list->bins, block, rest);
  return taken;
}

/* Makes a block that is in no list live. The warm path books it by itself. */
WARM void block_make_live(block_table_t *table, free_list_t *list, block_t *block,
                          size_t requested) {
  assert(list->owner && requested && requested <= block_size(block));
  block->state = BLOCK_LIVE;
  block->list = list;
  block->requested = requested;
  block->extra = NULL;
  list->blocks_out++;
  block_table_insert(table, block);
}

/* The same for any block, with all its booking. */
void block_hand_out(free_list_t *list, block_t *block, size_t requested);

/* A live block is being freed: it stops being a guest, and loses the flags of a live one. */
WARM void block_take_back(block_t *block) {
  if (block_is_guest(block)) block->list->arena->guest_bytes -= block_size(block);
  block->flags &= BLOCK_PLAIN | BLOCK_STITCHED;
}

/* Lengthens a free block by the shared blocks beside it, where that is worthwhile. Books `so_far`
 * too. */
void free_list_absorb(block_t *block, split_change_t so_far);

/* Frees a block that is in no list, merging it with its neighbours in `list`. `epoch` must be no
 * older than theirs. */
WARM void free_list_put_newest(block_table_t *table, free_list_t *list, block_t *freed,
                               uint64_t epoch, bool plain) {
  assert(freed->state != BLOCK_FREE && freed->state != BLOCK_SPARE);
  block_t *left = freed->left, *right = freed->right, *merged = freed;
  bool joins_left = block_is_free_in(left, list), joins_right = block_is_free_in(right, list);
  assert((!joins_left || left->free_epoch <= epoch) &&
         (!joins_right || right->free_epoch <= epoch));
  uint32_t freed_units = freed->units;
  if (joins_left) {
    uint32_t units = left->units + freed_units;
    if (joins_right) {
      units += right->units;
      bins_remove(&list->bins, right);
      block_t *beyond = right->right;
      block_table_give(table, right);
      right = beyond;
    }
    merged = left;
    left = merged->left;
    merged->right = right;
    right->left = merged;
    block_table_give(table, freed);
    bins_resize(&list->bins, merged, units);
  } else if (joins_right) {
    merged = right;
    right = merged->right;
    merged->address = freed->address;
    merged->left = left;
    left->right = merged;
    block_table_give(table, freed);
    bins_resize(&list->bins, merged, merged->units + freed_units);
  } else {
    merged->state = BLOCK_FREE;
    merged->list = list;
    bins_insert(&list->bins, merged);
  }
  merged->free_epoch = epoch;
  split_change_t change = {0};
  if (plain) {
    bool is_whole = block_fills_segment(merged);
    change.count = !is_whole - joins_left - joins_right;
    change.bytes = ((int64_t)freed_units - (is_whole ? merged->units : 0)) * (int64_t)UNIT;
  }
  bool touches_other_list = (left->state == BLOCK_FREE) | (right->state == BLOCK_FREE);
  if (UNLIKELY(touches_other_list & (plain | (list->kind == KIND_LARGE)))) {
    free_list_absorb(merged, change);
  } else {
    book_split(list, change);
  }
}

/* The same for any epoch. */
void free_list_put(free_list_t *list, block_t *freed, uint64_t epoch);

/* Moves a free block to another list of its arena. */
void free_list_move(block_t *block, free_list_t *list, uint64_t epoch);

/* Claims [start, end), which adjacent free blocks cover, as one block. `near` is any block of the
 * segment. May take two spare records. */
block_t *free_list_claim(block_t *near, uintptr_t start, uintptr_t end);

/* Where to start, to reach a list's longest blocks in `looks` steps. */
block_t *free_list_first_of_longest(const free_list_t *list, size_t looks);

/* These two step through a list's blocks, from the class of `least_bytes` up. */

static inline block_t *free_list_first(const free_list_t *list, size_t least_bytes) {
  return bins_from(&list->bins, least_bytes ? bin_of(units_of(least_bytes)) : 0);
}

static inline block_t *free_list_next(const block_t *block) {
  return bins_next(&block->list->bins, block);
}

#endif
