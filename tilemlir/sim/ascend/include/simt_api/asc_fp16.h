// Conversions of half in SIMT functions.
#pragma once

#include "asc_simt.h"

inline float __half2float(half x) { return static_cast<float>(x); }
inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
