"""The inline PTX that works on two elements at once."""

from __future__ import annotations

from tilemlir.lowering.cuda.emit.helpers import FP8_OVERFLOWS, register_list


def _f32(name: str, instruction: str, arguments: str) -> str:
    packs = " ".join(f"mov.b64 {x}, {register_list(2, 2 + 2 * at)};" for at, x in enumerate(arguments))
    inputs = ", ".join(f'"f"({x}.x), "f"({x}.y)' for x in arguments)
    return (
        f"TL_DEVICE float2 paired_{name}({', '.join(f'float2 {x}' for x in arguments)}) {{\n  float2 y;\n"
        f'  asm("{{ .reg .b64 y, {", ".join(arguments)}; {packs}"\n'
        f'      " {instruction}.f32x2 y, {", ".join(arguments)}; mov.b64 {register_list(2)}, y; }}"\n'
        f'      : "=f"(y.x), "=f"(y.y) : {inputs});\n  return y;\n}}'
    )


def _packed(name: str, result: str, parameters: str, text: str, inputs: str, bits: int = 32) -> dict[str, str]:
    """A helper whose PTX gives both elements in one register."""
    output = f'"={"r" if bits == 32 else "h"}"(y)'
    return {
        name: f"TL_DEVICE tl::Pair<{result}> {name}({parameters}) {{\n  uint{bits}_t y;\n"
        f'  asm("{text}" : {output} : {inputs});\n  return tl::unpack<{result}>(y);\n}}'
    }


def _halves() -> dict[str, str]:
    """A named rounding mode keeps ptxas from fusing. Before sm_90, bf16 has only fma."""
    helpers: dict[str, str] = {}
    a, b = '"r"(tl::pack(a))', '"r"(tl::pack(b))'
    as_fma = {
        "add": f'{a}, "r"(0x3F803F80), {b}',
        "sub": f'{b}, "r"(0xBF80BF80), {a}',
        "mul": f'{a}, {b}, "r"(0x80008000)',
    }
    for name in ("f16", "bf16"):
        type = f"tl::{name}"
        for kind in ("add", "sub", "mul", "max", "min"):
            text, inputs = f"{kind}{'.rn' * (kind in as_fma)}.{name}x2 %0, %1, %2;", f"{a}, {b}"
            if name == "bf16" and kind in as_fma:
                text, inputs = "fma.rn.bf16x2 %0, %1, %2, %3;", as_fma[kind]
            helpers |= _packed(f"paired_{kind}_{name}", type, f"tl::Pair<{type}> a, tl::Pair<{type}> b", text, inputs)
        helpers |= _packed(
            f"splice_{name}",
            type,
            "int32_t low, int32_t high, int32_t selector, uint32_t mask, uint32_t flips",
            "{ .reg .b32 t; prmt.b32 t, %1, %2, %3; lop3.b32 %0, t, %4, %5, 0x6A; }",
            '"r"(low), "r"(high), "r"(selector), "r"(mask), "r"(flips)',
        )
    return helpers


def _bytes() -> dict[str, str]:
    helpers: dict[str, str] = {}
    for kind, whole in (("saturate", "tl::to_i32"), ("truncate", "tl::truncate_f32_to_s32")):
        inputs = f'"r"({whole}(a.y)), "r"({whole}(a.x))'
        helpers |= _packed(f"paired_{kind}_i8", "int8_t", "float2 a", "cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;", inputs)
    for name, (overflows, special) in FP8_OVERFLOWS.items():
        type, saturate = f"tl::{name}", f"paired_saturate_{name}"
        helpers |= _packed(
            saturate, type, "float2 a", f"cvt.rn.satfinite.{name}x2.f32 %0, %1, %2;", '"f"(a.y), "f"(a.x)', 16
        )
        widen = f"cvt.rn.f16x2.{name}x2 %0, %1;", '"h"(uint16_t(tl::pack(a)))'
        helpers |= _packed(f"paired_widen_{name}", "tl::f16", f"tl::Pair<{type}> a", *widen)
        if name == "e4m3":  # it overflows to NaN, which the instruction keeps
            halves = (f"::fabsf(a.{half}) {overflows} ? nan : a.{half}" for half in "xy")
            body = f"const float nan = __uint_as_float(0x7FFFFFFF);\n  return tl::{saturate}({{{', '.join(halves)}}});"
        else:
            fixes = (
                f"if (const float x = a.{half}; ::fabsf(x) {overflows}) y.{half}.bits = {special};" for half in "xy"
            )
            body = "\n  ".join((f"tl::Pair<{type}> y = tl::{saturate}(a);", *fixes, "return y;"))
        helpers[f"paired_round_{name}"] = f"TL_DEVICE tl::Pair<{type}> paired_round_{name}(float2 a) {{\n  {body}\n}}"
    return helpers


PAIR_HELPERS = {
    # With no rounding mode named, ptxas may fuse a product into a sum.
    **{f"paired_{name}": _f32(name, name, "ab") for name in ("add", "sub", "mul")},
    "paired_fma": _f32("fma", "fma.rn", "abc"),
    "Pair": "template <class T> struct Pair { T x, y; };",
    "pack": """\
// These are the spellings in which pack and unpack cancel on every chip.
template <class T> TL_DEVICE uint32_t pack(tl::Pair<T> a) {
  uint32_t word;
  if constexpr (sizeof(T) == 2) asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(a.x.bits), "h"(a.y.bits));
  else word = a.x.bits | uint32_t(a.y.bits) << 8;
  return word;
}""",
    "write_pair": """\
// The compiler would otherwise take the two bytes apart, to build a word of them one by one.
template <class T> TL_DEVICE void write_pair(T* registers, T low, T high) {
  const uint16_t both = tl::bit_cast<uint8_t>(low) | uint32_t(tl::bit_cast<uint8_t>(high)) << 8;
  memcpy(registers, &both, 2);
}""",
    "unpack": """\
template <class T> TL_DEVICE tl::Pair<T> unpack(uint32_t word) {
  tl::Pair<T> a;
  if constexpr (sizeof(T) == 2) asm("mov.b32 {%0, %1}, %2;" : "=h"(a.x.bits), "=h"(a.y.bits) : "r"(word));
  else a = {tl::bit_cast<T>(uint8_t(word)), tl::bit_cast<T>(uint8_t(word >> 8))};
  return a;
}""",
    **_halves(),
    **_bytes(),
}
