"""Conversions of fp8 for the chips that have no instruction for them. They give the bits that the instruction would."""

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
