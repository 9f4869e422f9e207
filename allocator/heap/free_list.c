#include "allocator/heap/free_list.h"

/* A stream's free block absorbs shared neighbours of up to this many times its size. With more, a
 * lagging stream hoards what others had finished with; with less, free memory stays in pieces. */
enum { LARGEST_ABSORBED_RATIO = 2 };

static block_table_t *table_of(const free_list_t *list) { return &list->arena->heap->blocks; }

void block_hand_out(free_list_t *list, block_t *block, size_t requested) {
  arena_t *arena = list->arena;
  block_make_live(table_of(list), list, block, requested);
  BOOK(arena, ledger_alloc, list->kind, (int64_t)block_size(block), (int64_t)requested);
  bool guest = block_is_guest(block);
  if (guest) arena->guest_bytes += block_size(block);
  if (guest || arena->pool_stats) block->flags |= BLOCK_BOOKED;
}

void free_list_put(free_list_t *list, block_t *freed, uint64_t epoch) {
  if (block_is_free_in(freed->left, list)) epoch = MAX(epoch, freed->left->free_epoch);
  if (block_is_free_in(freed->right, list)) epoch = MAX(epoch, freed->right->free_epoch);
  free_list_put_newest(table_of(list), list, freed, epoch, freed->flags & BLOCK_PLAIN);
}

static void count_split(split_change_t *change, const block_t *block, int64_t sign) {
  if (!(block->flags & BLOCK_PLAIN) || block_fills_segment(block)) return;
  change->count += sign;
  change->bytes += sign * (int64_t)block_size(block);
}

static void insert(split_change_t *change, block_t *block) {
  bins_insert(&block->list->bins, block);
  count_split(change, block, 1);
}

static void withdraw(split_change_t *change, block_t *block) {
  assert(block->state == BLOCK_FREE);
  bins_remove(&block->list->bins, block);
  count_split(change, block, -1);
}

/* Free memory that stays in pieces makes for poor fits. But what a stream absorbs is no longer
 * finished for the others, so it leaves small blocks and neighbours that dwarf its own. A plain
 * segment must be able to become whole again. */
static bool should_absorb(const free_list_t *list, const block_t *block, const block_t *neighbour) {
  if (block_is_free_in(neighbour, list)) return true;
  if (!block_is_free_in(neighbour, &list->arena->shared)) return false;
  return block->flags & BLOCK_PLAIN ||
         (list->kind == KIND_LARGE && neighbour->units / LARGEST_ABSORBED_RATIO <= block->units);
}

static void move(block_t *block, free_list_t *list, uint64_t epoch, split_change_t change) {
  assert(block->list->arena == list->arena);
  withdraw(&change, block);
  while (should_absorb(list, block, block->right)) {
    epoch = MAX(epoch, block->right->free_epoch);
    withdraw(&change, block->right);
    block_join(table_of(list), block);
  }
  while (should_absorb(list, block, block->left)) {
    block = block->left;
    epoch = MAX(epoch, block->free_epoch);
    withdraw(&change, block);
    block_join(table_of(list), block);
  }
  block->list = list;
  block->free_epoch = epoch;
  insert(&change, block);
  book_split(list, change);
}

void free_list_move(block_t *block, free_list_t *list, uint64_t epoch) {
  move(block, list, epoch, (split_change_t){0});
}

void free_list_absorb(block_t *block, split_change_t so_far) {
  free_list_t *list = block->list;
  if (should_absorb(list, block, block->left) || should_absorb(list, block, block->right)) {
    move(block, list, block->free_epoch, so_far);
  } else {
    book_split(list, so_far);
  }
}

block_t *free_list_claim(block_t *near, uintptr_t start, uintptr_t end) {
  split_change_t change = {0};
  block_t *block = block_seek(near, start);
  block_table_t *table = table_of(block->list);
  if (block->address < start && end == block_end(block) && !block->flags) { /* as guests are cut */
    block_t *claimed = block_split(table, block, start);
    bins_resize(&block->list->bins, block, block->units);
    claimed->state = BLOCK_CLAIMED;
    return claimed;
  }
  withdraw(&change, block);
  if (block->address < start) {
    block = block_split(table, block, start);
    insert(&change, block->left);
  }
  while (block_end(block) < end) {
    block->list = block->right->list; /* for what is cut off below */
    block->free_epoch = block->right->free_epoch;
    withdraw(&change, block->right);
    block_join(table, block);
  }
  if (block_end(block) > end) insert(&change, block_split(table, block, end));
  block->state = BLOCK_CLAIMED;
  book_split(block->list, change);
  return block;
}

block_t *free_list_first_of_longest(const free_list_t *list, size_t looks) {
  const bins_t *bins = &list->bins;
  const block_t *beyond = looks == SIZE_MAX ? NULL : bins_last(bins);
  while (beyond && looks--) beyond = bins_previous(bins, beyond);
  if (!beyond) return bins_from(bins, 0);
  block_t *longer = bins_from(bins, beyond->bin + 1U);
  return longer ? longer : bins_last(bins);
}
