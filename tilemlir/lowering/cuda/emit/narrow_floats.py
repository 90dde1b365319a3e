"""Conversions of fp4 and fp8. Where a chip has no instruction for one, it gives the same bits."""

from __future__ import annotations

_FORMATS = {"e4m3": (3, "448.0f"), "e5m2": (2, "57344.0f")}
"""The bits of the fraction, and the largest value."""
_WIDENED = {
    "e4m3": "(x.bits & 0x7F) == 0x7F ? nan : 256 * tl::from_f16({uint16_t(int8_t(x.bits) * 128 & 0xBF80)})",
    "e5m2": "(x.bits & 0x7F) > 0x7C ? nan : tl::from_f16({uint16_t(x.bits << 8)})",
}
_ROUNDING = """\
// Adding a power of two rounds off all but F bits of the fraction, which are then the sum's lowest.
template <int F> TL_DEVICE uint8_t round_fp8(float x, float largest) {
  constexpr uint32_t least_normal = F == 3 ? 121 : 113;
  const float size = ::fminf(::fabsf(x), largest);
  const uint32_t exponent = ::max(__float_as_uint(size) >> 23, least_normal);
  const uint32_t fraction = __float_as_uint(size + __uint_as_float((exponent + 23 - F) << 23));
  return x == x ? (fraction + ((exponent - least_normal) << F)) | (__float_as_uint(x) >> 24 & 0x80) : 0x7F;
}"""


def _conversions(name: str) -> dict[str, str]:
    (fraction, largest), type = _FORMATS[name], f"tl::{name}"
    functions = {
        f"to_{name}": (type, "float x", f"return {{tl::round_fp8<{fraction}>(x, {largest})}};"),
        f"from_{name}": (
            "float",
            f"{type} x",
            f"const float nan = tl::from_f16({{0x7FFF}});\n  return {_WIDENED[name]};",
        ),
        f"paired_saturate_{name}": (
            f"tl::Pair<{type}>",
            "float2 a",
            f"return {{tl::to_{name}(a.x), tl::to_{name}(a.y)}};",
        ),
        f"paired_widen_{name}": (
            "tl::Pair<tl::f16>",
            f"tl::Pair<{type}> a",
            f"return {{tl::to_f16(tl::from_{name}(a.x)), tl::to_f16(tl::from_{name}(a.y))}};",
        ),
    }
    return {
        function: f"TL_DEVICE {result} {function}({parameter}) {{\n  {body}\n}}"
        for function, (result, parameter, body) in functions.items()
    }


FP8_HELPERS = {"round_fp8": _ROUNDING, **_conversions("e4m3"), **_conversions("e5m2")}
"""They replace the helpers of the same names."""
FP4_HELPERS = {
    "round_fp4": """\
// The codes 0 to 7 lie on three lines. Adding 2^23 rounds each to a whole number, in the lowest bits. NaN gives 6.
TL_DEVICE uint32_t round_fp4(float x) {
  const float below = ::fminf(x, 6.0f), size = ::fabsf(below), whole = 0x1p23f;
  const float small = ::fminf(::fmaf(size, 2.0f, whole), size + (whole + 2));
  const float large = ::fminf(::fmaf(size, 0.5f, whole + 4), whole + 7);
  return (__float_as_uint(::fminf(small, large)) & 7) | (__float_as_uint(below) >> 28 & 8);
}""",
    "pack_fp4": """\
TL_DEVICE int32_t pack_fp4(float low, float high) {
#if __CUDA_ARCH__ >= 1000
  uint32_t pair;
  asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %2, %1; cvt.u32.u8 %0, pair; }"
      : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return tl::round_fp4(low) + tl::round_fp4(high) * 16;
#endif
}""",
    "unpack_fp4": """\
// One product puts the sign and the other three bits where a float that is 2^126 times smaller has them.
TL_DEVICE float unpack_fp4(int32_t code) {
  float x = __uint_as_float((uint32_t(code) & 15) * 0x10400000 & 0x81C00000);
  asm("mul.rn.f32 %0, %0, 0f7E800000;" : "+f"(x));  // no compiler option makes this flush 0.5 to zero
  return x;
}""",
}
