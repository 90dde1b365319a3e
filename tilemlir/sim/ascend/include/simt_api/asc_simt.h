// A stand-in for the SIMT API. The maths is the C library's.
#pragma once

#include <math.h>

#include "../model/simt.h"

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float fdividef(float x, float y) { return x / y; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

#define TILEMLIR_MIN_MAX(T)                          \
    inline T min(T x, T y) { return y < x ? y : x; } \
    inline T max(T x, T y) { return x < y ? y : x; }
TILEMLIR_MIN_MAX(int)
TILEMLIR_MIN_MAX(unsigned)
TILEMLIR_MIN_MAX(long)
TILEMLIR_MIN_MAX(unsigned long)
TILEMLIR_MIN_MAX(long long)
TILEMLIR_MIN_MAX(unsigned long long)
