// Conversions of bfloat16_t in SIMT functions.
#pragma once

#include "../model/scalar.h"
#include "asc_fp16.h"

inline float __bfloat162float(bfloat16_t x) { return AscendC::Cast(x); }
inline bfloat16_t __float2bfloat16(float x) { return AscendC::Cast(x); }
inline bfloat16_t __float2bfloat16_rn(float x) { return AscendC::Cast(x); }
