#include "traces/reader/cell.h"

#include <ctype.h>
#include <string.h>

static const char NOT_WHOLE[] = "is not a whole number";
static const char TOO_LARGE[] = "does not fit in 64 bits";

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* The length of the blank that `text` starts with or, if `at_end`, ends with. */
static size_t blank_length(const char *text, size_t length, bool at_end) {
  static const char *const wide[] = {"\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x8b", "\xef\xbb\xbf"};
  if (!length) return 0;
  const unsigned char edge = (unsigned char)text[at_end ? length - 1 : 0];
  if (edge < 0x80) return edge == ' ' || edge == '\t';
  for (size_t i = 0; i < sizeof wide / sizeof *wide; i++) {
    size_t size = strlen(wide[i]);
    if (size <= length && memcmp(at_end ? text + length - size : text, wide[i], size) == 0) {
      return size;
    }
  }
  return 0;
}

cell cell_trim_blanks(cell value) {
  for (size_t blank; (blank = blank_length(value.text, value.length, false));) {
    value.text += blank;
    value.length -= blank;
  }
  for (size_t blank; (blank = blank_length(value.text, value.length, true));) value.length -= blank;
  return value;
}

bool cell_is(cell value, const char *word) {
  for (size_t i = 0; i < value.length; i++) {
    const char c = value.text[i];
    if (!word[i] || (c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != word[i]) return false;
  }
  return !word[value.length];
}

/* Appends the digits at `*at` to `*number`, and counts them. */
static size_t take_digits(const char **at, const char *end, uint64_t *number, bool *overflow) {
  const char *start = *at, *next = start;
  uint64_t value = *number;
  for (; next < end && is_digit(*next); next++) {
    const uint64_t digit = (uint64_t)(*next - '0');
    if (value >= UINT64_MAX / 10 && value > (UINT64_MAX - digit) / 10) *overflow = true;
    value = 10 * value + digit;
  }
  *number = value;
  *at = next;
  return (size_t)(next - start);
}

/* Whether the text is a point or a comma, then zeros alone. */
static bool is_zero_fraction(const char *at, const char *end) {
  if (end - at < 2 || (*at != '.' && *at != ',')) return false;
  for (at++; at < end; at++) {
    if (*at != '0') return false;
  }
  return true;
}

static size_t separator_length(const char *at, const char *end) {
  if (*at == ',' || *at == '.' || *at == '\'' || *at == '_') return 1;
  return blank_length(at, (size_t)(end - at), false);
}

/* Takes groups of three digits that follow one kind of separator, as in 1,048,576. */
static void take_groups(const char **at, const char *end, uint64_t *number, bool *overflow) {
  const char *separator = *at;
  const size_t length = separator_length(separator, end);
  while (length && (size_t)(end - *at) >= length + 3 && memcmp(*at, separator, length) == 0) {
    const char *next = *at + length;
    uint64_t longer = *number;
    if (take_digits(&next, end, &longer, overflow) != 3) return;
    *number = longer;
    *at = next;
  }
}

/* Whether an exponent follows, with or without a fraction before it. */
static bool is_scientific(const char *at, const char *end) {
  at += *at == '.' || *at == ',';
  while (at < end && is_digit(*at)) at++;
  return end - at > 1 && (*at == 'e' || *at == 'E');
}

/* 6.7108864E+07 gives every digit. 6.71E+07 is what a spreadsheet showed of some other number. */
static const char *take_scientific(const char *at, const char *end, uint64_t *number,
                                   bool overflow) {
  at += *at == '.' || *at == ',';
  size_t places = take_digits(&at, end, number, &overflow);
  at += 1 + (at[1] == '+');
  uint64_t exponent = 0;
  if (!take_digits(&at, end, &exponent, &overflow) || at < end) return NOT_WHOLE;
  if (overflow) return TOO_LARGE;
  if (exponent > places)
    return "is in scientific notation, and may have lost digits: save it in full";
  for (; places > exponent; places--, *number /= 10) {
    if (*number % 10) return NOT_WHOLE;
  }
  return NULL;
}

const char *cell_decimal(cell value, bool comma_may_be_point, uint64_t *out) {
  const char *at = value.text, *end = at + value.length;
  if (at < end && *at == '-') return "is negative";
  at += at < end && *at == '+';
  const char *first = at;
  bool overflow = false;
  *out = 0;
  const size_t digits = take_digits(&at, end, out, &overflow);
  if (!digits) return NOT_WHOLE;
  if (at < end && is_scientific(at, end)) return take_scientific(at, end, out, overflow);
  if (at < end && digits <= 3 && *first != '0') {
    const char mark = *at, *ungrouped = at;
    take_groups(&at, end, out, &overflow);
    if (at != ungrouped && at < end && *at == mark) return NOT_WHOLE;
    if (at == end && at - ungrouped == 4 && (mark == '.' || (mark == ',' && comma_may_be_point))) {
      return "could be a fraction or thousands: write it with digits alone";
    }
  }
  if (at < end && !is_zero_fraction(at, end)) return NOT_WHOLE;
  return overflow ? TOO_LARGE : NULL;
}

const char *cell_hexadecimal(cell value, uint64_t *out) {
  *out = 0;
  if (cell_is(value, "(nil)") || cell_is(value, "nullptr")) return NULL;
  const bool prefixed = value.length > 2 && cell_is((cell){value.text, 2, false}, "0x");
  for (size_t i = prefixed ? 2 : 0; i < value.length; i++) {
    const char c = value.text[i];
    if (!isxdigit((unsigned char)c)) return "is not a hexadecimal number";
    if (*out >> 60) return TOO_LARGE;
    *out = *out << 4 | (uint64_t)(is_digit(c) ? c - '0' : (c | ' ') - 'a' + 10);
  }
  return NULL;
}
