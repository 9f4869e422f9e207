/* What an importer and an exporter say to each other. The importer keeps one channel to each
 * exporter for as long as it has a block open, and gets one reply to each question. Each open is a
 * loan, which the exporter numbers. */
#ifndef ALLOCATOR_SHARE_PROTOCOL_H
#define ALLOCATOR_SHARE_PROTOCOL_H

#include <inttypes.h>
#include <stdio.h>

#include "allocator/cache/cache.h"
#include "weir/sharing.h"

/* What a weir_share_handle's `name` holds. */
typedef struct block_name {
  uint64_t protocol, exporter;
  uint64_t address;
  unsigned char token[SHARE_TOKEN_SIZE];
} block_name_t;

static_assert(sizeof(block_name_t) == sizeof((weir_share_handle){0}.name), "it fills the handle");

/* "weir" and a version, which any change to this file must raise. */
#define PROTOCOL UINT64_C(0x7765697200000001)

typedef struct channel_name {
  char text[32];
} channel_name_t;

static inline channel_name_t channel_name_of(uint64_t exporter) {
  channel_name_t name;
  snprintf(name.text, sizeof name.text, "weir-%016" PRIx64, exporter);
  return name;
}

typedef struct question {
  uint64_t kind;
  block_name_t name; /* ASK_OPEN */
  uint64_t loan;     /* the others: from the reply to that */
  uint64_t offset;   /* ASK_CHUNK: for the one that holds this byte of the block */
} question_t;

enum { ASK_OPEN, ASK_CHUNK, ASK_CLOSE, TELL_CLOSE /* which alone gets no reply */ };

/* That to ASK_CHUNK carries the chunk's file descriptor. */
typedef struct reply {
  uint64_t status;
  char message[256];
  uint64_t loan, is_plain; /* ASK_OPEN */
  weir_ipc_handle place;   /* likewise; the offset is in the segment or in the first chunk */
  uint64_t chunk_size;     /* ASK_CHUNK */
} reply_t;

#endif
