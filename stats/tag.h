/* Counted labels that callers put on their allocations. Null is the absent tag throughout. */
#ifndef STATS_TAG_H
#define STATS_TAG_H

typedef struct tag tag;

/* This thread's tag, without a reference of the caller's own. */
tag *tag_current(void);

tag *tag_retain(tag *label);

/* Safe under a lock: the owner's release function waits for this thread's next tag_flush. */
void tag_release(tag *label);
void tag_flush(void);

const char *tag_text(const tag *label);
void *tag_context(const tag *label);

/* Where a tag's text ends in a file. A very long one is cut, so that it can be read back. */
const char *tag_written_end(const char *text);

typedef tag tag_t;

#endif
