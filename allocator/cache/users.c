#include "allocator/cache/users.h"

#include "allocator/stream/events.h"

users_t users_recorded(const block_t *block) {
  assert(block->state == BLOCK_PENDING);
  return (users_t){.epoch = block->extra->free_epoch, .extra = block->extra};
}

users_t users_before(const block_t *block, const stream_t *taker) {
  users_t users = {.epoch = block->free_epoch};
  if (block->state != BLOCK_FREE) users = users_recorded(block);
  stream_t *owner = block->list->owner;
  if (!owner || owner == taker) return users;
  const cache_t *cache = block_pool(block)->cache;
  bool all = cache->streams.ordered && cache->settings.handoff == WEIR_HANDOFF_ALL;
  users.next_owner = all ? cache->streams.all : owner;
  users.all_of = all ? &cache->streams : NULL;
  users.owner = owner;
  return users;
}

users_t users_all(const streams_t *streams, uint64_t epoch) {
  return (users_t){.epoch = epoch, .next_owner = streams->all, .all_of = streams};
}

/* A detached stream's later frees say nothing of other streams' blocks, and the event at its retire
 * covers what came before. */
static bool counts_as_owner(const users_t *users, const stream_t *stream) {
  return stream->home == users->all_of &&
         (stream->mode != STREAM_DETACHED || !users->owner || stream == users->owner);
}

static stream_t *next_user(users_t *users) {
  if (users->extra && users->next_use < users->extra->uses.count) {
    return users->extra->uses.items[users->next_use++];
  }
  stream_t *stream = users->next_owner;
  while (stream && users->all_of && !counts_as_owner(users, stream)) stream = stream->next;
  users->next_owner = stream && users->all_of ? stream->next : NULL;
  return stream;
}

stream_t *users_next_blocker(users_t *users, const stream_t *taker) {
  stream_t *stream;
  do {
    stream = next_user(users);
  } while (stream && (stream_has_finished(stream, users->epoch) ||
                      stream_is_ordered_after(taker, stream, users->epoch)));
  return stream;
}

verdict_t users_poll(users_t users, const stream_t *taker) {
  verdict_t worst = USERS_FINISHED;
  for (stream_t *stream; (stream = next_user(&users));) {
    if (stream_has_finished(stream, users.epoch)) continue;
    if (stream_is_ordered_after(taker, stream, users.epoch)) {
      worst = MAX(worst, USERS_ORDERED);
    } else if (!stream_poll(stream, users.epoch)) {
      worst = USERS_UNFINISHED;
    }
  }
  return worst;
}
