#include "allocator/base/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

text_buffer_t text_begin(char *buffer, size_t size) {
  if (buffer && size) buffer[0] = '\0';
  return (text_buffer_t){.buffer = buffer, .size = buffer ? size : 0};
}

void text_append(text_buffer_t *out, const char *format, ...) {
  size_t room = out->length < out->size ? out->size - out->length : 0;
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(room ? out->buffer + out->length : NULL, room, format, arguments);
  va_end(arguments);
  if (length > 0) out->length += (size_t)length;
}

/* 0 for a sequence that is cut short, overlong, a surrogate or beyond Unicode. */
static size_t sequence_length(const unsigned char *bytes) {
  static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 0;
  size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
  uint32_t code = bytes[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3fU);
  }
  if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return 0;
  return length;
}

const char *text_next_character(const char **cursor, size_t *length) {
  static const char replacement[] = "\xef\xbf\xbd";
  const char *start = *cursor;
  size_t valid = sequence_length((const unsigned char *)start);
  *cursor += valid ? valid : 1;
  *length = valid ? valid : sizeof replacement - 1;
  return valid ? start : replacement;
}

void text_make_printable(char *text) {
  while (*text) {
    const char *cursor = text;
    size_t length;
    const unsigned char *character = (const unsigned char *)text_next_character(&cursor, &length);
    const bool malformed = character != (unsigned char *)text;
    const bool control =
        *character < ' ' || *character == 0x7F || (*character == 0xC2 && character[1] < 0xA0);
    if (malformed || control) memset(text, '?', (size_t)(cursor - text));
    text += cursor - text;
  }
}
