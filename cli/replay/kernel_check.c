#include "cli/replay/kernel_check.h"

#include <stdlib.h>
#include <unistd.h>

#include "weir/backend.h"

/* Pauses share a budget. Each must outlast the host's next few calls, even on a busy machine. */
enum {
  MOST_PAUSES = 128, /* of each plan */
  ALL_PAUSES_MICROSECONDS = 2000000,
  LONGEST_PAUSE_MICROSECONDS = 100000,
};

typedef struct written_block {
  pattern words; /* with no memory unless the block is live and on a GPU */
  uint16_t stream;
  bool shared, paused;
} written_block;

static pause_plan plan_pauses(size_t candidates, size_t *pauses) {
  const pause_plan plan = {.every = candidates / MOST_PAUSES + 1};
  *pauses += candidates / plan.every;
  return plan;
}

static bool is_due(pause_plan *plan) { return plan->every && ++plan->seen % plan->every == 0; }

weir_status kernel_check_open(kernel_check *check, target *on, const trace *recording) {
  *check = (kernel_check){.on = on,
                          .blocks = calloc(recording->slot_count, sizeof(written_block)),
                          .slot_count = recording->slot_count};
  if (!check->blocks) return weir_fail(WEIR_ERROR_HOST_MEMORY, "not enough host memory");
  size_t uses = 0, frees = 0, pauses = 1;
  for (size_t i = 0; i < recording->event_count; i++) {
    uses += recording->events[i].op == TRACE_USE;
    frees += recording->events[i].op == TRACE_FREE;
  }
  check->shared = plan_pauses(uses, &pauses);
  if (recording->stream_count > 1) check->unshared = plan_pauses(frees, &pauses);
  const size_t share = ALL_PAUSES_MICROSECONDS / pauses;
  check->pause_microseconds =
      share < LONGEST_PAUSE_MICROSECONDS ? share : LONGEST_PAUSE_MICROSECONDS;

  weir_status status = WEIR_OK;
  for (size_t i = 0; !status && i < on->device_count; i++) {
    if (on->devices[i].memory != TRACE_GPU) continue;
    status = kernels_open(on->devices[i].handle, &check->kernels[i]);
    if (!status) status = kernels_load(check->kernels[i]);
    if (!status) status = weir_stream_create(on->devices[i].handle, &check->relays[i]);
  }
  return status;
}

void kernel_check_close(kernel_check *check) {
  for (size_t i = 0; check->on && i < check->on->device_count; i++) {
    weir_stream_destroy(check->on->devices[i].handle, check->relays[i]);
    kernels_close(check->kernels[i]);
  }
  free(check->blocks);
}

static weir_status wait_for(const kernel_check *check, const target_stream *waiter,
                            const target_stream *other) {
  const target_device *devices = check->on->devices;
  return weir_stream_wait_for(devices[waiter->device].handle, waiter->handle,
                              devices[other->device].handle, other->handle);
}

weir_status kernel_check_alloc(kernel_check *check, const trace_event *event, void *block) {
  const target_stream *owner = &check->on->streams[event->stream];
  if (!check->kernels[owner->device]) return WEIR_OK;
  written_block *written = &check->blocks[event->slot];
  *written = (written_block){.words = pattern_of_samples(block, event->bytes, ++check->writes),
                             .stream = event->stream};
  return kernels_write(check->kernels[owner->device], owner->handle, &written->words);
}

static bool is_checked_by(const kernel_check *check, const written_block *written,
                          uint16_t stream) {
  return written->words.memory && stream != written->stream &&
         check->kernels[check->on->streams[stream].device];
}

weir_status kernel_check_use(kernel_check *check, const trace_event *event) {
  written_block *written = &check->blocks[event->slot];
  if (!is_checked_by(check, written, event->stream)) return WEIR_OK;
  written->shared = true;
  written->paused |= is_due(&check->shared);
  return wait_for(check, &check->on->streams[event->stream], &check->on->streams[written->stream]);
}

static void pause_for(void *microseconds) { usleep(*(const unsigned *)microseconds); }

static weir_status hold(kernel_check *check, const target_stream *stream) {
  return kernels_call(check->kernels[stream->device], stream->handle, pause_for,
                      &check->pause_microseconds);
}

static weir_status read_back(kernel_check *check, const target_stream *stream,
                             const pattern *words) {
  check->checked_words += words->count;
  /* Over many counters, so that none is likely to wrap. */
  return kernels_check(check->kernels[stream->device], stream->handle, words,
                       words->seed % KERNEL_COUNTERS);
}

weir_status kernel_check_last_use(kernel_check *check, uint32_t slot, uint16_t stream) {
  const written_block *written = &check->blocks[slot];
  if (!is_checked_by(check, written, stream)) return WEIR_OK;
  const target_stream *user = &check->on->streams[stream];
  const size_t home = check->on->streams[written->stream].device;
  weir_status status = written->paused ? hold(check, user) : WEIR_OK;
  if (user->device == home) return status ? status : read_back(check, user, &written->words);
  /* Another device's kernels may not reach the block, so the check only takes its turn there. */
  const target_stream relay = {check->relays[home], home};
  if (!status) status = wait_for(check, &relay, user);
  if (!status) status = read_back(check, &relay, &written->words);
  return status ? status : wait_for(check, user, &relay);
}

/* The owner of a shared block is not paused: it is to run ahead of the other users. */
weir_status kernel_check_free(kernel_check *check, uint32_t slot) {
  written_block *written = &check->blocks[slot];
  if (!written->words.memory) return WEIR_OK;
  const target_stream *owner = &check->on->streams[written->stream];
  weir_status status = !written->shared && is_due(&check->unshared) ? hold(check, owner) : WEIR_OK;
  if (!status) status = read_back(check, owner, &written->words);
  written->words.memory = NULL;
  return status;
}

weir_status kernel_check_finish(kernel_check *check, uint64_t *bad_words) {
  check->unshared.every = 0;
  weir_status status = WEIR_OK;
  for (uint32_t slot = 0; !status && slot < check->slot_count; slot++) {
    status = kernel_check_free(check, slot);
  }
  if (!status) status = target_synchronize(check->on);
  for (size_t i = 0; !status && i < check->on->device_count; i++) {
    uint32_t counts[KERNEL_COUNTERS] = {0};
    if (check->kernels[i]) status = kernels_take_counts(check->kernels[i], counts);
    for (size_t j = 0; j < KERNEL_COUNTERS; j++) *bad_words += counts[j];
  }
  return status;
}
