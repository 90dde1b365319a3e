"""The small named helpers, mostly inline PTX, that an emitted kernel calls. Only those that it uses are printed."""

from __future__ import annotations

import textwrap
from itertools import product

from tilemlir.lowering.c_printer import RING_HELPER
from tilemlir.lowering.c_scalars import SCALAR_HELPERS

PREAMBLE = """\
#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define TL_INLINE __device__ __forceinline__
#else
#include <cuda.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#define TL_INLINE __host__ __device__ __forceinline__
#endif
#define TL_MEMBER TL_INLINE
#define TL_DEVICE __device__ __forceinline__"""


def asm_helper(signature: str, text: str, outputs: str = "", inputs: str = "") -> str:
    """A helper that is one piece of PTX, which keeps its place among the others."""
    lines = "\n               ".join(f'"{line}"' for line in text.split("\n"))
    operands = f' : {outputs} : {inputs} : "memory"'.replace("  ", " ")
    gap = "" if len(lines + operands) <= 100 and "\n" not in lines else "\n              "
    return f"TL_DEVICE void {signature} {{\n  asm volatile({lines}{gap}{operands});\n}}"


def with_policy(name: str, parameters: str, text: str, outputs: str, inputs: str) -> dict[str, str]:
    """A copy, and its form with an L2 policy. In `text`, CACHE and POLICY stand where that form differs."""
    plain = text.replace("CACHE", "").replace("POLICY", "")
    operands = (outputs + inputs).count('"(')
    hinted = text.replace("CACHE", ".L2::cache_hint").replace("POLICY", f", %{operands}")
    return {
        name: asm_helper(f"{name}({parameters})", plain, outputs, inputs),
        f"{name}_l2": asm_helper(
            f"{name}_l2({parameters}, uint64_t policy)", hinted, outputs, f'{inputs}, "l"(policy)'
        ),
    }


def _template(parameters: str, helper: str) -> str:
    return helper.replace("TL_DEVICE", f"template <{parameters}> TL_DEVICE", 1)


def asm_function(result: str, signature: str, text: str, output: str, inputs: str = "") -> str:
    operands = " : ".join(filter(None, (output, inputs)))
    return f'TL_DEVICE {result} {signature} {{\n  {result} y;\n  asm("{text}" : {operands});\n  return y;\n}}'


def register_list(count: int, start: int = 0) -> str:
    return "{" + ", ".join(f"%{start + number}" for number in range(count)) + "}"


def word_operands(constraint: str, name: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({name}[{number}])' for number in range(count))


FP8_OVERFLOWS = {"e4m3": ("> 464.0f", "0x7F"), "e5m2": (">= 61440.0f", "x < 0 ? 0xFC : 0x7C")}
"""The test of a magnitude that rounds beyond the type, and the bits that `x` then gets."""


def _narrow_floats() -> dict[str, str]:
    helpers = {}
    for name in ("f16", "bf16"):
        helpers[name] = f"struct {name} {{ uint16_t bits; }};"
        helpers[f"to_{name}"] = asm_function(
            f"tl::{name}", f"to_{name}(float x)", f"cvt.rn.{name}.f32 %0, %1;", '"=h"(y.bits)', '"f"(x)'
        )
    helpers["from_f16"] = asm_function("float", "from_f16(tl::f16 x)", "cvt.f32.f16 %0, %1;", '"=f"(y)', '"h"(x.bits)')
    # Written as a shift or a cvt, the upper half of a word takes two instructions.
    helpers["from_bf16"] = asm_function(
        "float", "from_bf16(tl::bf16 x)", "mov.b32 %0, {0, %1};", '"=f"(y)', '"h"(x.bits)'
    )
    helpers["convert_to_odd"] = """\
// Sets the last bit if anything was cut off, so that a narrower type can round the result as if it were exact.
template <class T> TL_DEVICE float convert_to_odd(T x) {
  float y;
  if constexpr (T(0.5) != 0) y = __double2float_rz(x);
  else if constexpr (T(-1) > T(1)) y = __ull2float_rz(x);
  else y = __ll2float_rz(x);
  return T(y) == x ? y : __uint_as_float(__float_as_uint(y) | 1);
}"""
    for name, (overflows, special) in FP8_OVERFLOWS.items():
        helpers[name] = f"struct {name} {{ uint8_t bits; }};"
        helpers[f"round_to_{name}"] = (
            "// The instruction saturates, as a copy does. Arithmetic overflows instead.\n"
            f"TL_DEVICE tl::{name} round_to_{name}(float x) {{\n"
            f"  return ::fabsf(x) {overflows} ? tl::{name}{{uint8_t({special})}} : tl::to_{name}(x);\n}}"
        )
        helpers[f"to_{name}"] = (
            f"TL_DEVICE tl::{name} to_{name}(float x) {{\n  uint16_t pair;\n"
            f'  asm("cvt.rn.satfinite.{name}x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));\n'
            f"  return {{uint8_t(pair)}};\n}}"
        )
        helpers[f"from_{name}"] = (
            f"TL_DEVICE float from_{name}(tl::{name} x) {{\n  uint32_t pair;\n"
            f'  asm("cvt.rn.f16x2.{name}x2 %0, %1;" : "=r"(pair) : "h"(uint16_t(x.bits)));\n'
            "  return tl::from_f16({uint16_t(pair)});\n}"
        )
    return helpers


def _truncations() -> dict[str, str]:
    """cvt saturates, and gives 0 for NaN unless either side has 64 bits."""
    helpers = {}
    for source, wide, register in (("f32", "float", "f"), ("f64", "double", "d")):
        for sign, bits in product("su", (8, 16, 32, 64)):
            name, held = f"truncate_{source}_to_{sign}{bits}", max(bits, 32)
            result, constraint = f"{'u' * (sign == 'u')}int{held}_t", "l" if bits == 64 else "r"
            value = "x == x ? y : 0" if source == "f64" or bits == 64 else "y"
            if bits < 32:
                low, high = (0, 2**bits - 1) if sign == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
                value = f"tl::max<{result}>({low}, tl::min<{result}>({high}, {value}))"
            helpers[name] = (
                f"TL_DEVICE {result.replace(str(held), str(bits))} {name}({wide} x) {{\n  {result} y;\n"
                f'  asm("cvt.rzi.{sign}{held}.{source} %0, %1;" : "={constraint}"(y) : "{register}"(x));\n'
                f"  return {value};\n}}"
            )
    return helpers


def _vectors() -> dict[str, str]:
    helpers: dict[str, str] = {}
    for space, pointer in (("global", '"l"(p)'), ("shared", '"r"(tl::address(p))'), ("peer", '"l"(p)')):
        for count in (1, 2, 4):
            kind = f".{space}" * (space != "peer") + f"CACHE{f'.v{count}' if count > 1 else ''}.b32"
            helpers |= with_policy(
                f"load_{space}_{4 * count}",
                "uint32_t* w, const void* p",
                f"ld{kind} {register_list(count)}, [%{count}]POLICY;",
                word_operands("=r", "w", count),
                pointer,
            )
            helpers |= with_policy(
                f"store_{space}_{4 * count}",
                "const uint32_t* w, void* p",
                f"st{kind} [%0], {register_list(count, 1)}POLICY;",
                "",
                f"{pointer}, {word_operands('r', 'w', count)}",
            )
    helpers = {name: text for name, text in helpers.items() if "global" in name or not name.endswith("_l2")}
    # In plain C++, so that the compiler may share one load between its uses, and move it ahead of stores.
    for count, kind in ((1, "uint1"), (2, "uint2"), (4, "uint4")):
        words = " ".join(f"w[{at}] = v.{field};" for at, field in enumerate("xyzw"[:count]))
        helpers[f"load_invariant_{4 * count}"] = (
            f"TL_DEVICE void load_invariant_{4 * count}(uint32_t* w, const void* p) {{\n"
            f"  const {kind} v = *static_cast<const {kind}*>(p);\n  {words}\n}}"
        )
        inputs, test = '"l"(p), "r"(int32_t(only_if))', f"{{ .reg .pred p; setp.ne.b32 p, %{count + 1}, 0;"
        for name, space in (("global", "global"), ("invariant", "global.nc")):
            text = asm_helper(
                f"load_{name}_{4 * count}_if(uint32_t* w, const void* p, bool only_if)",
                f"{test}\n @p ld.{space}{f'.v{count}' * (count > 1)}.b32 {register_list(count)}, [%{count}]; }}",
                word_operands("+r", "w", count),
                inputs,
            )
            movable = text.replace(" volatile", "").replace(' : "memory"', "")
            helpers[f"load_{name}_{4 * count}_if"] = movable if name == "invariant" else text
    for count in (2, 4):
        for suffix in ("", "_trans"):
            helpers[f"ldmatrix_x{count}{suffix}"] = asm_helper(
                f"ldmatrix_x{count}{suffix}(uint32_t* w, const void* row)",
                f"ldmatrix.sync.aligned.m8n8.x{count}{suffix.replace('_', '.')}.shared.b16"
                f" {register_list(count)}, [%{count}];",
                word_operands("=r", "w", count),
                '"r"(tl::address(row))',
            )
    for suffix in ("", "_trans"):
        helpers[f"stmatrix_x4{suffix}"] = asm_helper(
            f"stmatrix_x4{suffix}(const uint32_t* w, void* row)",
            f"stmatrix.sync.aligned.m8n8.x4{suffix.replace('_', '.')}.shared.b16 [%0], {register_list(4, 1)};",
            inputs=f'"r"(tl::address(row)), {word_operands("r", "w", 4)}',
        )
    return helpers


def box_corner(rank: int) -> tuple[str, str]:
    """A TMA copy's coordinates, as a helper's parameters and as the instruction's operands."""
    axes = ("outermost", "outer", "plane", "row", "column")[-rank:]
    return ", ".join(f"int32_t {axis}" for axis in axes), ", ".join(f'"r"({axis})' for axis in reversed(axes))


def _tma() -> dict[str, str]:
    helpers: dict[str, str] = {}
    for rank in range(1, 6):
        parameters, coordinates = box_corner(rank)
        start = '"l"(&map), "r"(tl::address(tile))'
        helpers |= with_policy(
            f"tma_load_{rank}d",
            f"const tl::TensorMap& map, void* tile, uint64_t* barrier, {parameters}",
            # With shared::cluster, sm_120a would call a routine of the driver's instead.
            f"cp.async.bulk.tensor.{rank}d.shared::cta.global.mbarrier::complete_tx::bytesCACHE\n"
            f" [%1], [%0, {register_list(rank, 3)}], [%2]POLICY;",
            "",
            f'{start}, "r"(tl::address(barrier)), {coordinates}',
        )
        helpers |= with_policy(
            f"tma_multicast_{rank}d",
            f"const tl::TensorMap& map, void* tile, uint64_t* barrier, {parameters}, uint16_t blocks",
            f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes\n"
            f".multicast::clusterCACHE [%1], [%0, {register_list(rank, 3)}], [%2], %{rank + 3}POLICY;",
            "",
            f'{start}, "r"(tl::address(barrier)), {coordinates}, "h"(blocks)',
        )
        for name, instruction, operation in (("store", "cp", ""), ("add", "cp.reduce", ".add")):
            helpers |= with_policy(
                f"tma_{name}_{rank}d",
                f"const tl::TensorMap& map, const void* tile, {parameters}",
                f"{instruction}.async.bulk.tensor.{rank}d.global.shared::cta{operation}.bulk_groupCACHE\n"
                f" [%0, {register_list(rank, 2)}], [%1]POLICY;",
                "",
                f"{start}, {coordinates}",
            )
    return helpers


def _atomics() -> dict[str, str]:
    helpers = {
        f"add_{name}": asm_helper(
            f"add_{name}({type}* p, {type} x)", f"red.global.add{kind} [%0], %1;", inputs=f'"l"(p), {operand}'
        )
        for name, type, kind, operand in (
            ("f32", "float", ".f32", '"f"(x)'),
            ("i32", "int32_t", ".s32", '"r"(x)'),
            ("f64", "double", ".f64", '"d"(x)'),
            ("i64", "int64_t", ".u64", '"l"(x)'),
            ("f16", "tl::f16", ".noftz.f16", '"h"(x.bits)'),
        )
    }
    helpers["update"] = """\
// For types with no atomic add: retries on the 16 bits that hold the element.
template <class T, class Change> TL_DEVICE void update(T* p, Change change) {
  uint16_t* pair = reinterpret_cast<uint16_t*>(uint64_t(p) & ~1ull);
  uint16_t expected, seen = 0;
  do {
    union { uint16_t bits; T parts[2 / sizeof(T)]; } next{expected = seen};
    if (uint64_t(p) & 1) next.parts[2 / sizeof(T) - 1] = change(next.parts[2 / sizeof(T) - 1]);
    else next.parts[0] = change(next.parts[0]);
    if (sizeof(T) == 1 && next.bits == expected) return;
    seen = atomicCAS(pair, expected, next.bits);
  } while (seen != expected);
}"""
    for name in ("bf16", "e4m3", "e5m2", "i8", "i16"):
        type = f"int{name[1:]}_t" if name[0] == "i" else f"tl::{name}"
        rounded = "tl::to_bf16" if name == "bf16" else f"tl::round_to_{name}"
        total = f"{type}(old + x)" if name[0] == "i" else f"{rounded}(tl::from_{name}(old) + tl::from_{name}(x))"
        helpers[f"add_{name}"] = (
            f"TL_DEVICE void add_{name}({type}* p, {type} x) {{\n"
            f"  tl::update(p, [x]({type} old) {{ return {total}; }});\n}}"
        )
    return helpers


def _depth_and_operands(name: str) -> tuple[int, str]:
    """From one type's name, or two joined by `_`: the K of an instruction, and how PTX spells the types of A and B."""
    return {"f16": 16, "bf16": 16, "tf32": 8}.get(name, 32), name.replace("_", ".") if "_" in name else f"{name}.{name}"


def _mma() -> dict[str, str]:
    helpers = {}
    for name in ("f16", "bf16", "tf32", "s8", "e4m3", "e5m2", "e4m3_e5m2", "e5m2_e4m3"):
        depth, operands = _depth_and_operands(name)
        wide, type, constraint = ("s32", "int32_t", "+r") if name == "s8" else ("f32", "float", "+f")
        helpers[f"mma_{name}"] = (
            f"TL_DEVICE void mma_{name}({type}* c, const uint32_t* a, const uint32_t* b) {{\n"
            f'  asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.{wide}.{operands}.{wide}"\n'
            f'               " {register_list(4)}, {register_list(4, 4)}, {register_list(2, 8)}, {register_list(4)};"\n'
            f"               : {word_operands(constraint, 'c', 4)}\n"
            f"               : {word_operands('r', 'a', 4)}, {word_operands('r', 'b', 2)});\n}}"
        )
    return helpers


def wgmma_helper(operand: str, n: int, a_in_registers: bool, a_mn_major: bool, b_mn_major: bool) -> tuple[str, str]:
    """The name and the text of the helper for one form of wgmma."""
    (depth, operands), count = _depth_and_operands(operand), n // 2
    wide, type, constraint = ("s32", "int32_t", "+r") if operand == "s8" else ("f32", "float", "+f")
    majors = f"{'r' if a_in_registers else 'm' if a_mn_major else 'k'}{'n' if b_mn_major else 'k'}"
    name = f"wgmma_m64n{n}k{depth}_{operand}_{majors}"
    a_count = 4 if a_in_registers else 1
    tail = "" if operand == "s8" else ", 1, 1"
    if depth == 16:
        tail += f", {int(b_mn_major)}" if a_in_registers else f", {int(a_mn_major)}, {int(b_mn_major)}"
    a = register_list(4, count) if a_in_registers else f"%{count}"
    text = [
        f"{{ .reg .pred p; setp.ne.b32 p, %{count + a_count + 1}, 0;",
        f" wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{wide}.{operands}",
        *(f" {line}" for line in textwrap.wrap(f"{register_list(count)},", 100)),
        f" {a}, %{count + a_count}, p{tail}; }}",
    ]
    outputs = "\n        ".join(textwrap.wrap(word_operands(constraint, "c", count), 104))
    parameter, inputs = ("const uint32_t* a", word_operands("r", "a", 4)) if a_in_registers else ("int64_t a", '"l"(a)')
    quoted = "\n      ".join(f'"{line}"' for line in text)
    return name, (
        f"TL_DEVICE void {name}({type}* c, {parameter}, int64_t b, bool accumulate) {{\n  asm volatile(\n"
        f'      {quoted}\n      : {outputs}\n      : {inputs}, "l"(b), "r"(int32_t(accumulate)));\n}}'
    )


_BARRIER = '"r"(tl::address(barrier))'
DEVICE_HELPERS = {
    **SCALAR_HELPERS,
    **_narrow_floats(),
    **_truncations(),
    **_vectors(),
    **_tma(),
    **_atomics(),
    **_mma(),
    "Ring": RING_HELPER,
    "TensorMap": "struct alignas(64) TensorMap { uint64_t opaque[16]; };",
    "address": "TL_DEVICE uint32_t address(const void* shared) { return uint32_t(__cvta_generic_to_shared(shared)); }",
    "at": "template <class T> TL_DEVICE T& at(uint8_t* bytes) { return *reinterpret_cast<T*>(bytes); }",
    "read_alone": """\
// The compiler would otherwise merge neighbouring loads into a wider one, which may take in a further element.
template <class T> TL_DEVICE T read_alone(uint8_t* bytes) {
  union { uint8_t byte; uint16_t half; uint32_t word; uint64_t pair; T value; } read;
  if constexpr (sizeof(T) == 1) read.byte = *reinterpret_cast<volatile uint8_t*>(bytes);
  else if constexpr (sizeof(T) == 2) read.half = *reinterpret_cast<volatile uint16_t*>(bytes);
  else if constexpr (sizeof(T) == 4) read.word = *reinterpret_cast<volatile uint32_t*>(bytes);
  else read.pair = *reinterpret_cast<volatile uint64_t*>(bytes);
  return read.value;
}""",
    "words": "TL_DEVICE uint32_t* words(void* registers) { return static_cast<uint32_t*>(registers); }",
    "swizzle": """\
// Address bits from 7 up flip the bits from 4 up. This moves a swizzled offset by a step that shares no bit with
// it within the pattern, so a constant step costs one XOR and an immediate. From 0, it swizzles the step.
template <int Width> TL_DEVICE int32_t swizzle(int32_t swizzled, int32_t step) {
  const int32_t flips = Width - 16;
  return (swizzled ^ ((step ^ (step >> 3)) & flips)) + (step & ~flips);
}""",
    "keep": """\
// No instruction: it stops the compiler from computing the value again on every trip of a loop.
TL_DEVICE int32_t keep(int32_t x) { asm volatile("" : "+r"(x)); return x; }
TL_DEVICE int64_t keep(int64_t x) { asm volatile("" : "+l"(x)); return x; }""",
    "descriptor": """\
template <int Swizzle, int LeadingBytes, int StrideBytes, int Version = 0>
TL_DEVICE int64_t descriptor(const void* start) {
  const uint64_t mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : Swizzle == 32 ? 3 : 0;
  const uint32_t low = (tl::address(start) & 0x3FFFF) >> 4 | LeadingBytes >> 4 << 16;
  return int64_t(mode << 62 | uint64_t(Version) << 46 | uint64_t(StrideBytes >> 4) << 32 | low);
}""",
    "pin": """\
// No instruction: it keeps the compiler from moving uses of these registers across a wgmma's fence or wait.
// Since it takes them as floats, it also keeps narrow elements from getting a register each.
template <class T, int N> TL_DEVICE void pin(T (&fragment)[N]) {
#pragma unroll
  for (int i = 0; i < int(sizeof(fragment) / 4); ++i)
    asm volatile("" : "+f"(reinterpret_cast<float*>(fragment)[i]) : : "memory");
}
template <int N> TL_DEVICE void pin(int32_t (&fragment)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(fragment[i]) : : "memory");
}""",
    "warp_id": "// The shuffle tells ptxas that all lanes agree, so what follows from it stays in uniform registers.\n"
    "TL_DEVICE int32_t warp_id() { return __shfl_sync(~0u, int32_t(threadIdx.x / 32), 0); }",
    "elect": 'TL_DEVICE bool elect() {\n  uint32_t chosen;\n  asm volatile("{ .reg .pred p; '
    'elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));\n  return chosen;\n}',
    "to_i32": asm_function("int32_t", "to_i32(float x)", "cvt.rni.s32.f32 %0, %1;", '"=r"(y)', '"f"(x)'),
    "to_i8": "TL_DEVICE int8_t to_i8(float x) { return int8_t(tl::max(-128, tl::min(127, tl::to_i32(x)))); }",
    "barrier": _template(
        "int Id, int Threads", asm_helper("barrier()", "bar.sync %0, %1;", inputs='"n"(Id), "n"(Threads)')
    ),
    "proxy_fence": asm_helper("proxy_fence()", "fence.proxy.async.shared::cta;"),
    "pdl_wait": asm_helper("pdl_wait()", "griddepcontrol.wait;"),
    "pdl_trigger": asm_helper("pdl_trigger()", "griddepcontrol.launch_dependents;"),
    "define": """\
// The ptxas of CUDA 12.8 serialises a wgmma whose registers start undefined, even if it only overwrites them.
template <class T, int N> TL_DEVICE void define(T (&accumulator)[N]) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#pragma unroll
  for (int i = 0; i < N; ++i) accumulator[i] = 0;
#endif
}""",
    "prefetch_map": asm_helper(
        "prefetch_map(const tl::TensorMap& map)", "prefetch.tensormap [%0];", inputs='"l"(&map)'
    ),
    "mbarrier_init": asm_helper(
        "mbarrier_init(uint64_t* barrier, uint32_t arrivals)",
        "mbarrier.init.shared::cta.b64 [%0], %1;",
        inputs=f'{_BARRIER}, "r"(arrivals)',
    ),
    "mbarrier_arrive": asm_helper(
        "mbarrier_arrive(uint64_t* barrier)", "mbarrier.arrive.shared::cta.b64 _, [%0];", "", _BARRIER
    ),
    "mbarrier_expect": asm_helper(
        "mbarrier_expect(uint64_t* barrier, uint32_t bytes)",
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
        inputs=f'{_BARRIER}, "r"(bytes)',
    ),
    "mbarrier_announce": asm_helper(
        "mbarrier_announce(uint64_t* barrier, uint32_t bytes)",
        "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;",
        inputs=f'{_BARRIER}, "r"(bytes)',
    ),
    "cp_async_arrive": asm_helper(
        "cp_async_arrive(uint64_t* barrier)", "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", "", _BARRIER
    ),
    "mbarrier_wait": asm_helper(
        "mbarrier_wait(uint64_t* barrier, int32_t parity)",
        "{ .reg .pred done;\n RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n @!done bra RETRY; }",
        inputs=f'{_BARRIER}, "r"(parity)',
    ),
    "schedule_boundary": """\
// Orders nothing. ptxas would move the next wgmma wait above the arithmetic that is meant to overlap the gemm, but
// not across a branch; and a wait on a barrier that nobody arrives on is a branch that is never taken.
TL_DEVICE void schedule_boundary(uint64_t* idle) { tl::mbarrier_wait(idle, 1); }""",
    **{
        f"cp_async_{size}": asm_helper(
            f"cp_async_{size}(void* tile, const void* source, bool inside, int32_t valid = {size})",
            f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%0], [%1], {size}, %2;",
            inputs='"r"(tl::address(tile)), "l"(source), "r"(inside ? valid : 0)',
        )
        for size in (4, 8, 16)
    },
    "cp_async": asm_helper(
        "cp_async(void* tile, const void* source, bool inside)",
        "{ .reg .pred zeros; setp.eq.b32 zeros, %2, 0;\n cp.async.cg.shared.global [%0], [%1], 16, zeros; }",
        "",
        '"r"(tl::address(tile)), "l"(source), "r"(int32_t(inside))',
    ),
    **{
        f"l2_{name}": asm_function(
            "uint64_t", f"l2_{name}()", f"createpolicy.fractional.L2::{order}.b64 %0, 1.0;", '"=l"(y)'
        )
        for name, order in (("keep", "evict_last"), ("stream", "evict_first"))
    },
    "wgmma_fence": asm_helper("wgmma_fence()", "wgmma.fence.sync.aligned;"),
    "wgmma_commit": asm_helper("wgmma_commit()", "wgmma.commit_group.sync.aligned;"),
    "cp_async_commit": asm_helper("cp_async_commit()", "cp.async.commit_group;"),
    "tma_store_commit": asm_helper("tma_store_commit()", "cp.async.bulk.commit_group;"),
    **{
        name: _template("int Pending", asm_helper(f"{name}()", f"{instruction} %0;", inputs='"n"(Pending)'))
        for name, instruction in (
            ("wgmma_wait", "wgmma.wait_group.sync.aligned"),
            ("cp_async_wait", "cp.async.wait_group"),
            ("tma_store_wait", "cp.async.bulk.wait_group.read"),
            ("tma_store_wait_landed", "cp.async.bulk.wait_group"),
        )
    },
    **{
        f"registers_{way}": _template(
            "int Count", asm_helper(f"registers_{way}()", f"setmaxnreg.{way}.sync.aligned.u32 %0;", inputs='"n"(Count)')
        )
        for way in ("inc", "dec")
    },
}
