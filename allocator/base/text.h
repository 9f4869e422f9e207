/* Builds text in a fixed buffer as snprintf does: what does not fit is counted but not written. */
#ifndef ALLOCATOR_BASE_TEXT_H
#define ALLOCATOR_BASE_TEXT_H

#include <stddef.h>

typedef struct text_buffer {
  char *buffer;
  size_t size;
  size_t length; /* of the whole text */
} text_buffer_t;

/* A null `buffer` only measures. Any other is terminated at every step. */
text_buffer_t text_begin(char *buffer, size_t size);

void text_append(text_buffer_t *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The character at `*cursor`, which must not be the terminator, as `*length` bytes of valid UTF-8.
 * A malformed byte gives U+FFFD. Moves the cursor past what it read. */
const char *text_next_character(const char **cursor, size_t *length);

/* Replaces control characters and malformed bytes, which a terminal might obey, with '?'. */
void text_make_printable(char *text);

#endif
