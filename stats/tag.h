/* Counted labels that callers put on their allocations. Null is the absent tag throughout. */
#ifndef STATS_TAG_H
#define STATS_TAG_H

typedef struct tag tag_t;

/* This thread's tag, without a reference of the caller's own. */
tag_t *tag_current(void);

tag_t *tag_retain(tag_t *label);

/* Safe under a lock: the owner's release function waits for this thread's next tag_flush. */
void tag_release(tag_t *label);
void tag_flush(void);

const char *tag_text(const tag_t *label);
void *tag_context(const tag_t *label);

/* Where a tag's text ends in a file. A very long one is cut, so that it can be read back. */
const char *tag_written_end(const char *text);

#endif
