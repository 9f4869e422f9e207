/* PyTorch's element types. */
#ifndef WEIR_SHIMS_AOTI_DTYPE_H
#define WEIR_SHIMS_AOTI_DTYPE_H

#include <stddef.h>
#include <stdint.h>

/* X(name, code, bytes) */
#define DTYPES(X)           \
  X(uint8, 0, 1)            \
  X(int8, 1, 1)             \
  X(int16, 2, 2)            \
  X(int32, 3, 4)            \
  X(int64, 4, 8)            \
  X(float16, 5, 2)          \
  X(float32, 6, 4)          \
  X(float64, 7, 8)          \
  X(complex32, 8, 4)        \
  X(complex64, 9, 8)        \
  X(complex128, 10, 16)     \
  X(bool, 11, 1)            \
  X(bfloat16, 15, 2)        \
  X(float8_e5m2, 23, 1)     \
  X(float8_e4m3fn, 24, 1)   \
  X(float8_e5m2fnuz, 25, 1) \
  X(float8_e4m3fnuz, 26, 1) \
  X(uint16, 27, 2)          \
  X(uint32, 28, 4)          \
  X(uint64, 29, 8)          \
  X(float8_e8m0fnu, 44, 1)  \
  X(float4_e2m1fn_x2, 45, 1)

#define DTYPE_CODE(name, code, bytes) DTYPE_##name = (code),
enum { DTYPES(DTYPE_CODE) DTYPE_END };
#undef DTYPE_CODE

enum { DTYPE_MAX_SIZE = 16 };

/* 0 if the dtype is unknown. */
static inline size_t dtype_size(int32_t dtype) {
#define DTYPE_SIZE(name, code, bytes) [code] = (bytes),
  static const uint8_t sizes[DTYPE_END] = {DTYPES(DTYPE_SIZE)};
#undef DTYPE_SIZE
  return dtype >= 0 && dtype < DTYPE_END ? sizes[dtype] : 0;
}

/* The dtype must be known. */
static inline const char *dtype_name(int32_t dtype) {
#define DTYPE_NAME(name, code, bytes) [code] = #name,
  static const char *const names[DTYPE_END] = {DTYPES(DTYPE_NAME)};
#undef DTYPE_NAME
  return names[dtype];
}

#endif
