#include "sim/cuda/driver/access.h"

#include <stdlib.h>

/* The work on some bytes of a chunk. Nothing before the last write matters: if that write was in
 * order, whatever follows it follows them too. */
struct span {
  struct range range; /* within the chunk */
  struct mark write;
  struct marks *since;
};

struct claim {
  struct range range;
  bool captured;
};

/* A write replaces the spans that it covers, which keeps their number near that of the blocks. */
struct history {
  void *spans, *claims;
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

static void free_span(void *span) {
  drv_marks_drop(((struct span *)span)->since);
  free(span);
}

void drv_history_free(struct history *history) {
  if (!history) return;
  drv_tree_clear(&history->spans, free_span);
  drv_tree_clear(&history->claims, free);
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

static struct span *add_span(struct history *history, struct span span) {
  struct span *added = drv_resize(NULL, 1, sizeof *added);
  *added = span;
  drv_tree_add(&history->spans, &added->range);
  return added;
}

/* Makes sure that no span crosses `offset`. */
static void split(struct history *history, uint64_t offset) {
  struct span *span = drv_tree_at(&history->spans, offset);
  if (!span || span->range.start == offset) return;
  const struct span rest = {{offset, span->range.end}, span->write, drv_marks_share(span->since)};
  span->range.end = offset;
  add_span(history, rest);
}

/* Says whether an access comes after the spans in a range. A stream's write removes them, and its
 * other work joins them. The host's access is over at once, and leaves no trace. */
static bool visit(struct history *history, struct range range, struct mark mark,
                  enum access access) {
  if (range.start >= range.end) return true;
  const bool writes = access >= ACCESS_WRITE;
  struct span *span = drv_tree_overlap(&history->spans, range.start, range.end);
  if (!span) {
    if (writes || !mark.line) return true;
    span = add_span(history, (struct span){.range = range});
  }
  const struct range own = span->range;
  bool ordered = access == ACCESS_USE || drv_ordered(span->write, mark.line);
  if (writes) ordered &= all_ordered(span->since, mark.line);
  if (mark.line && writes) {
    drv_tree_remove(&history->spans, &own);
    free_span(span);
  } else if (mark.line) {
    drv_marks_add(&span->since, mark);
  }
  ordered &= visit(history, (struct range){range.start, own.start}, mark, access);
  ordered &= visit(history, (struct range){own.end, range.end}, mark, access);
  return ordered;
}

static bool touch_piece(const struct piece *piece, struct mark mark, enum access access) {
  struct history *history = history_of(piece);
  const struct range range = {piece->start, piece->end};
  if (mark.line) {
    split(history, range.start);
    split(history, range.end);
  }
  const bool ordered = visit(history, range, mark, access);
  if (mark.line && access >= ACCESS_WRITE) add_span(history, (struct span){range, mark, NULL});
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
