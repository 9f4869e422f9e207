#include "shims/aoti/convert.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* ---- 16-bit floats. Both round to the nearest, and to even on a tie. ---- */

typedef union {
  float value;
  uint32_t bits;
} float_bits;

static uint32_t shift_rounding(uint32_t bits, unsigned places) {
  uint32_t almost_half = (1U << (places - 1)) - 1;
  return (bits + almost_half + (bits >> places & 1)) >> places;
}

static float from_bfloat16(uint16_t bits) {
  return (float_bits){.bits = (uint32_t)bits << 16}.value;
}

static uint16_t to_bfloat16(float value) {
  return isnan(value) ? 0x7fc0 : (uint16_t)shift_rounding((float_bits){value}.bits, 16);
}

enum { HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, HALF_SMALLEST_NORMAL = 0x400 };
enum { HALF_REBIAS = (127 - 15) << 23 }; /* between the exponents of a float and of a half */

static float from_float16(uint16_t bits) {
  uint32_t magnitude = bits & 0x7fffU;
  float_bits result = {.bits = (magnitude << 13) + HALF_REBIAS};
  if (magnitude >= HALF_INFINITY) result.bits += HALF_REBIAS;
  if (magnitude < HALF_SMALLEST_NORMAL) result.value = (float)magnitude * 0x1p-24F;
  return bits & 0x8000 ? -result.value : result.value;
}

static uint16_t to_float16(float value) {
  uint32_t sign = (float_bits){value}.bits >> 16 & 0x8000;
  float_bits magnitude = {fabsf(value)};
  uint32_t result = 0;
  if (isnan(value)) {
    result = HALF_NAN;
  } else if (magnitude.value >= 0x1p16F) {
    result = HALF_INFINITY;
  } else if (magnitude.value >= 0x1p-14F) {
    result = shift_rounding(magnitude.bits - HALF_REBIAS, 13);
  } else if (magnitude.value > 0x1p-25F) {
    uint32_t significand = (magnitude.bits & 0x7fffff) | 0x800000;
    result = shift_rounding(significand, 126 - (magnitude.bits >> 23));
  }
  return (uint16_t)(sign | result);
}

/* ---- Any value passes through the widest type of its kind, which holds it exactly. ---- */

typedef enum { KIND_NONE, KIND_SIGNED, KIND_UNSIGNED, KIND_REAL } kind;

typedef union {
  int64_t as_signed;
  uint64_t as_unsigned;
  double as_real;
} wide;

typedef struct {
  kind kind;
  double largest; /* for an integer, the first value that is too large */
} range;

static const range ranges[DTYPE_END] = {
    [DTYPE_bool] = {KIND_UNSIGNED, 2},          [DTYPE_uint8] = {KIND_UNSIGNED, 0x1p8},
    [DTYPE_uint16] = {KIND_UNSIGNED, 0x1p16},   [DTYPE_uint32] = {KIND_UNSIGNED, 0x1p32},
    [DTYPE_uint64] = {KIND_UNSIGNED, 0x1p64},   [DTYPE_int8] = {KIND_SIGNED, 0x1p7},
    [DTYPE_int16] = {KIND_SIGNED, 0x1p15},      [DTYPE_int32] = {KIND_SIGNED, 0x1p31},
    [DTYPE_int64] = {KIND_SIGNED, 0x1p63},      [DTYPE_float16] = {KIND_REAL, 0x1.ffcp15},
    [DTYPE_bfloat16] = {KIND_REAL, 0x1.fep127}, [DTYPE_float32] = {KIND_REAL, FLT_MAX},
    [DTYPE_float64] = {KIND_REAL, DBL_MAX},
};

static void load(wide *values, const char *src, size_t step, int32_t dtype, size_t count) {
#define LOAD(type, member, expression)        \
  for (size_t i = 0; i < count; i++) {        \
    type raw;                                 \
    memcpy(&raw, src + i * step, sizeof raw); \
    values[i].member = (expression);          \
  }                                           \
  return
  switch (dtype) {
    case DTYPE_bool: LOAD(uint8_t, as_unsigned, raw != 0);
    case DTYPE_uint8: LOAD(uint8_t, as_unsigned, raw);
    case DTYPE_uint16: LOAD(uint16_t, as_unsigned, raw);
    case DTYPE_uint32: LOAD(uint32_t, as_unsigned, raw);
    case DTYPE_int8: LOAD(int8_t, as_signed, (int64_t)raw);
    case DTYPE_int16: LOAD(int16_t, as_signed, raw);
    case DTYPE_int32: LOAD(int32_t, as_signed, raw);
    case DTYPE_float16: LOAD(uint16_t, as_real, from_float16(raw));
    case DTYPE_bfloat16: LOAD(uint16_t, as_real, from_bfloat16(raw));
    case DTYPE_float32: LOAD(float, as_real, raw);
    default: LOAD(uint64_t, as_unsigned, raw); /* it is wide already */
  }
#undef LOAD
}

static double as_double(wide value, kind from) {
  if (from == KIND_REAL) return value.as_real;
  return from == KIND_SIGNED ? (double)value.as_signed : (double)value.as_unsigned;
}

/* Going through a double would round a large integer twice. */
static float as_float(wide value, kind from) {
  if (from == KIND_REAL) return (float)value.as_real;
  return from == KIND_SIGNED ? (float)value.as_signed : (float)value.as_unsigned;
}

/* C leaves a float that no integer can hold undefined. This gives what x86 does. */
static uint64_t as_integer(wide value, kind from) {
  if (from != KIND_REAL) return value.as_unsigned;
  if (value.as_real >= 0 && value.as_real < 0x1p64) return (uint64_t)value.as_real;
  bool negative = value.as_real < 0 && value.as_real >= -0x1p63;
  return (uint64_t)(negative ? (int64_t)value.as_real : INT64_MIN);
}

static void store(char *dst, size_t step, int32_t dtype, const wide *values, kind from,
                  size_t count) {
#define STORE(type, expression)               \
  for (size_t i = 0; i < count; i++) {        \
    type raw = (type)(expression);            \
    memcpy(dst + i * step, &raw, sizeof raw); \
  }                                           \
  return
  switch (dtype) {
    case DTYPE_bool: STORE(uint8_t, as_double(values[i], from) != 0);
    case DTYPE_uint8:
    case DTYPE_int8: STORE(uint8_t, as_integer(values[i], from));
    case DTYPE_uint16:
    case DTYPE_int16: STORE(uint16_t, as_integer(values[i], from));
    case DTYPE_uint32:
    case DTYPE_int32: STORE(uint32_t, as_integer(values[i], from));
    case DTYPE_float16: STORE(uint16_t, to_float16(as_float(values[i], from)));
    case DTYPE_bfloat16: STORE(uint16_t, to_bfloat16(as_float(values[i], from)));
    case DTYPE_float32: STORE(float, as_float(values[i], from));
    case DTYPE_float64: STORE(double, as_double(values[i], from));
    default: STORE(uint64_t, as_integer(values[i], from));
  }
#undef STORE
}

static void move(char *dst, size_t dst_step, const char *src, size_t src_step, size_t item,
                 size_t count) {
  if (dst_step == item && src_step == item) {
    memcpy(dst, src, count * item);
    return;
  }
  /* A constant size turns each memcpy into a load and a store. */
#define MOVE(bytes)                                                                         \
  for (size_t i = 0; i < count; i++) memcpy(dst + i * dst_step, src + i * src_step, bytes); \
  return
  switch (item) {
    case 1: MOVE(1);
    case 2: MOVE(2);
    case 4: MOVE(4);
    case 8: MOVE(8);
    default: MOVE(item);
  }
#undef MOVE
}

weir_aoti_error convert_check(int32_t to, int32_t from) {
  if (to == from || (ranges[to].kind != KIND_NONE && ranges[from].kind != KIND_NONE)) {
    return WEIR_AOTI_OK;
  }
  return FAILURE(WEIR_ERROR_UNSUPPORTED, "cannot convert %s to %s", dtype_name(from),
                 dtype_name(to));
}

void convert_run(char *dst, size_t dst_step, int32_t to, const char *src, size_t src_step,
                 int32_t from, size_t count) {
  if (to == from) {
    move(dst, dst_step, src, src_step, dtype_size(to), count);
    return;
  }
  enum { BATCH = 128 };
  wide values[BATCH];
  for (size_t done = 0; done < count; done += BATCH) {
    size_t batch = count - done < BATCH ? count - done : BATCH;
    load(values, src + done * src_step, src_step, from, batch);
    store(dst + done * dst_step, dst_step, to, values, ranges[from].kind, batch);
  }
}

/* ---- Single values ---- */

static bool fits(wide value, kind from, range to) {
  double real = as_double(value, from);
  if (to.kind == KIND_REAL) return !isfinite(real) || fabs(real) <= to.largest;
  if (real < 0) return to.kind == KIND_SIGNED && real >= -to.largest;
  if (from == KIND_REAL) return real < to.largest;
  /* `real` may have been rounded up to the limit. */
  return to.largest == 0x1p64 || value.as_unsigned < (uint64_t)to.largest;
}

/* The dtype of a complex number's two parts; any other dtype is its own. */
static int32_t part_of(int32_t dtype) {
  switch (dtype) {
    case DTYPE_complex32: return DTYPE_float16;
    case DTYPE_complex64: return DTYPE_float32;
    case DTYPE_complex128: return DTYPE_float64;
    default: return dtype;
  }
}

weir_aoti_error convert_scalar(void *dst, int32_t to, const void *src, int32_t from) {
  int32_t to_part = part_of(to);
  int32_t from_part = part_of(from);
  TRY(convert_check(to_part, from_part));

  kind loaded = ranges[from_part].kind;
  wide parts[2] = {{0}, {0}};
  load(parts, src, dtype_size(from_part), from_part, from == from_part ? 1 : 2);
  CHECK(to != to_part || as_double(parts[1], loaded) == 0, "a complex value does not fit in %s",
        dtype_name(to));
  for (int i = 0; i < 2; i++) {
    CHECK(fits(parts[i], loaded, ranges[to_part]), "%.17g does not fit in %s",
          as_double(parts[i], loaded), dtype_name(to));
  }
  store(dst, dtype_size(to_part), to_part, parts, loaded, to == to_part ? 1 : 2);
  return WEIR_AOTI_OK;
}
