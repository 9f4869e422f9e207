#include "sim/driver/access.h"

#include <stdlib.h>
#include <string.h>

/* The work on some bytes of a chunk. Nothing before the last write matters: if that write was in
 * order, whatever follows it follows them too. */
struct span {
  uint64_t start, end;
  struct mark write;
  struct marks *since;
};

struct claim {
  struct range range; /* within the chunk */
  bool captured;
};

struct history {
  struct span *spans; /* disjoint and ascending */
  size_t count, room;
  void *claims;
};

/* The part of a range of addresses that lies in one mapping. */
struct piece {
  struct mapping *mapping;
  uint64_t start, end; /* within the chunk */
  uint64_t address, remaining;
};

static struct piece pieces_of(uint64_t address, size_t size) {
  return (struct piece){.address = address, .remaining = size};
}

/* False at the end, or where nothing is mapped. */
static bool next_piece(struct piece *piece) {
  piece->address += piece->end - piece->start;
  piece->mapping = piece->remaining ? drv_mapping_at(piece->address) : NULL;
  if (!piece->mapping) return false;
  const uint64_t size = drv_min(piece->remaining, piece->mapping->range.end - piece->address);
  piece->start = piece->address - piece->mapping->range.start;
  piece->end = piece->start + size;
  piece->remaining -= size;
  return true;
}

static struct history *history_of(const struct piece *piece) {
  struct chunk *chunk = piece->mapping->chunk;
  if (!chunk->history) chunk->history = drv_new(sizeof *chunk->history);
  return chunk->history;
}

void drv_history_free(struct history *history) {
  if (!history) return;
  for (size_t i = 0; i < history->count; i++) drv_marks_drop(history->spans[i].since);
  drv_tree_clear(&history->claims, free);
  free(history->spans);
  free(history);
}

/* Reach. */

static bool admits(const struct mapping *mapping, CUcontext context, enum agent agent,
                   enum access access) {
  const struct chunk *chunk = mapping->chunk;
  if (drv_chunk_on_host(chunk)) return true;
  const int device = agent == AGENT_KERNEL || agent == AGENT_COPY ? context->device : chunk->device;
  if (chunk->kind == CHUNK_VMM) {
    return (access == ACCESS_READ ? mapping->readers : mapping->writers) >> device & 1;
  }
  return agent != AGENT_KERNEL || device == chunk->device || context->peers >> chunk->device & 1;
}

bool drv_can_reach(CUcontext context, enum agent agent, enum access access, uint64_t address,
                   size_t size) {
  struct piece piece = pieces_of(address, size);
  while (next_piece(&piece)) {
    if (!admits(piece.mapping, context, agent, access)) return false;
    /* Plain allocations that happen to be adjacent are not one. */
    if (piece.mapping->chunk->kind != CHUNK_VMM && piece.end - piece.start < size) return false;
  }
  return piece.remaining == 0;
}

bool drv_reach(CUcontext context, enum agent agent, enum access access, uint64_t address,
               size_t size) {
  if (drv_can_reach(context, agent, access, address, size)) return true;
  drv_violation(SIM_NOT_ACCESSIBLE, "%zu bytes at %p are not all mapped for %s", size,
                drv_pointer(address), context ? "the stream's device" : "any device");
  return false;
}

/* Order. */

static bool all_ordered(const struct marks *marks, const struct timeline *line) {
  for (size_t i = 0; marks && i < marks->count; i++) {
    if (!drv_ordered(marks->at[i], line)) return false;
  }
  return true;
}

/* Makes room for `more` spans. It first forgets those that the host has seen finish, which is what
 * keeps a history small. */
static void reserve(struct history *history, size_t more) {
  if (history->count + more <= history->room) return;
  size_t kept = 0;
  for (size_t i = 0; i < history->count; i++) {
    const struct span span = history->spans[i];
    if (drv_seen(span.write) && all_ordered(span.since, NULL)) {
      drv_marks_drop(span.since);
    } else {
      history->spans[kept++] = span;
    }
  }
  history->count = kept;
  history->room = 2 * (kept + more);
  history->spans = drv_resize(history->spans, history->room, sizeof *history->spans);
}

/* Puts `count` spans, yet to be written, in place of those from `first` to before `last`. */
static void splice(struct history *history, size_t first, size_t last, size_t count) {
  memmove(history->spans + first + count, history->spans + last,
          (history->count - last) * sizeof *history->spans);
  history->count += count - (last - first);
}

/* Makes sure that no span crosses `offset`, and returns the first at or after it. */
static size_t split(struct history *history, uint64_t offset) {
  size_t low = 0;
  size_t high = history->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (history->spans[middle].end <= offset) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low == history->count || history->spans[low].start >= offset) return low;
  splice(history, low, low, 1);
  history->spans[low].end = history->spans[low + 1].start = offset;
  drv_marks_share(history->spans[low].since);
  return low + 1;
}

/* Adds a reader to the spans from `first` on. Returns where it stopped, at `end` or a gap. */
static uint64_t add_reader(struct history *history, size_t first, uint64_t start, uint64_t end,
                           struct mark mark) {
  if (first == history->count || history->spans[first].start > start) {
    if (first < history->count) end = drv_min(end, history->spans[first].start);
    splice(history, first, first, 1);
    history->spans[first] = (struct span){.start = start, .end = end};
  }
  for (size_t i = first; i < history->count && start < end && history->spans[i].start == start;
       i++) {
    drv_marks_add(&history->spans[i].since, mark);
    start = history->spans[i].end;
  }
  return start;
}

/* Returns whether the access is in order. */
static bool touch_piece(const struct piece *piece, struct mark mark, enum access access) {
  enum { MOST_ADDED = 3 }; /* two splits and a new span */
  struct history *history = history_of(piece);
  const bool writes = access >= ACCESS_WRITE;
  bool ordered = true;
  for (uint64_t start = piece->start; start < piece->end;) {
    reserve(history, MOST_ADDED);
    const size_t first = split(history, start);
    const size_t last = split(history, piece->end);
    for (size_t i = first; i < last && access != ACCESS_USE && start == piece->start; i++) {
      ordered &= drv_ordered(history->spans[i].write, mark.line);
      if (writes) ordered &= all_ordered(history->spans[i].since, mark.line);
    }
    if (!mark.line) break; /* the host's own access is over at once */
    if (writes) {
      for (size_t i = first; i < last; i++) drv_marks_drop(history->spans[i].since);
      splice(history, first, last, 1);
      history->spans[first] = (struct span){start, piece->end, mark, NULL};
      break;
    }
    start = add_reader(history, first, start, piece->end, mark);
  }
  return ordered;
}

void drv_touch(struct timeline *line, enum access access, uint64_t address, size_t size) {
  static const char *const verbs[] = {"used", "read", "written", "reused"};
  const struct mark mark = {line, line ? line->queued + 1 : 0};
  bool ordered = true;
  for (struct piece piece = pieces_of(address, size); next_piece(&piece);) {
    ordered &= touch_piece(&piece, mark, access);
    if (line) drv_marks_add(&piece.mapping->users, mark);
  }
  if (ordered) return;
  drv_violation(SIM_UNORDERED, "%zu bytes at %p are %s by %s while other work may still use them",
                size, drv_pointer(address), verbs[access], line ? "a stream" : "the host");
}

/* Ownership. */

void drv_claim(uint64_t address, size_t size, bool captured) {
  bool alone = true;
  for (struct piece piece = pieces_of(address, size); next_piece(&piece);) {
    struct history *history = history_of(&piece);
    piece.mapping->claims++;
    if (drv_tree_overlap(&history->claims, piece.start, piece.end)) {
      alone = false;
      continue;
    }
    struct claim *claim = drv_resize(NULL, 1, sizeof *claim);
    *claim = (struct claim){{piece.start, piece.end}, captured};
    drv_tree_add(&history->claims, &claim->range);
  }
  if (alone) return;
  drv_violation(SIM_OVERLAP, "%zu bytes at %p already have an owner", size, drv_pointer(address));
}

void drv_disclaim(uint64_t address, size_t size) {
  bool owned = true;
  struct piece piece = pieces_of(address, size);
  while (next_piece(&piece)) {
    struct history *history = history_of(&piece);
    struct claim *claim = drv_tree_at(&history->claims, piece.start);
    if (piece.mapping->claims) piece.mapping->claims--;
    if (claim && claim->range.start == piece.start && claim->range.end == piece.end) {
      drv_tree_remove(&history->claims, &claim->range);
      free(claim);
    } else {
      owned = false;
    }
  }
  /* After a violation, claims may be in disarray through no fault of the caller. */
  if ((!owned || piece.remaining) && sim_violations() == 0) {
    drv_violation(SIM_MISUSE, "%zu bytes at %p were not claimed", size, drv_pointer(address));
  }
}

static bool has_eager_owner(const struct history *history, uint64_t start, uint64_t end) {
  const struct claim *claim = start < end ? drv_tree_overlap(&history->claims, start, end) : NULL;
  return claim && (!claim->captured || has_eager_owner(history, start, claim->range.start) ||
                   has_eager_owner(history, claim->range.end, end));
}

void drv_check_graph_owns(uint64_t address, size_t size) {
  for (struct piece piece = pieces_of(address, size); next_piece(&piece);) {
    if (!has_eager_owner(history_of(&piece), piece.start, piece.end)) continue;
    drv_violation(SIM_OVERLAP, "a graph writes %zu bytes at %p, which have another owner", size,
                  drv_pointer(address));
    return;
  }
}

/* Unmapping. */

bool drv_check_unmap(const struct mapping *mapping) {
  void *address = drv_pointer(mapping->range.start);
  if (mapping->claims) drv_violation(SIM_UNMAP_LIVE, "the mapping at %p has an owner", address);
  if (all_ordered(mapping->users, NULL)) return true;
  drv_violation(SIM_UNMAP_EARLY, "work on the mapping at %p is not known to be finished", address);
  return false;
}

void drv_finish_users(const struct mapping *mapping) {
  struct marks *users = drv_marks_share(mapping->users);
  for (size_t i = 0; users && i < users->count; i++) drv_finish(users->at[i]);
  drv_marks_drop(users);
}
