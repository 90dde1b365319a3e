"""Float functions on the GPU. CUDA's library has the accurate ones; `fastmath` flags select the quick ones here."""

from __future__ import annotations

from tilemlir.lowering.cuda.emit.helpers import asm_function

_APPROXIMATED = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "rsqrt", "sqrt")
APPROXIMATIONS = {"arith.divf": "fast_divide", **{f"math.{name}": f"fast_{name}" for name in _APPROXIMATED}}
"""The helper that stands for each f32 op whose flags allow it."""


def _instruction(name: str, instruction: str) -> str:
    return asm_function("float", f"{name}(float x)", f"{instruction}.f32 %0, %1;", '"=f"(y)', '"f"(x)')


_INSTRUCTIONS = {
    "fast_exp2": "ex2.approx.ftz",
    "fast_log2": "lg2.approx.ftz",
    "fast_tanh": "tanh.approx",
    **{f"fast_{name}": f"{name}.approx.ftz" for name in ("sin", "cos", "rcp", "rsqrt", "sqrt")},
}
FUNCTION_HELPERS = {
    **{name: _instruction(name, instruction) for name, instruction in _INSTRUCTIONS.items()},
    "fast_divide": """\
// What div.full does, spelt out so that the quotients of one divisor share all but two multiplications.
TL_DEVICE float fast_divide(float a, float b) {
  const float scale = ::fabsf(b) > 0x1p126f ? 0.25f : ::fabsf(b) < 0x1p-126f ? 0x1p24f : 1.0f;
  return a * scale * tl::fast_rcp(b * scale);
}""",
    "fast_exp": "TL_DEVICE float fast_exp(float x) { return tl::fast_exp2(x * 1.44269504f); }",
    "fast_log": "TL_DEVICE float fast_log(float x) { return tl::fast_log2(x) * 0.69314718f; }",
    "fast_log10": "TL_DEVICE float fast_log10(float x) { return tl::fast_log2(x) * 0.30103f; }",
    "fast_tan": "TL_DEVICE float fast_tan(float x) { return tl::fast_divide(tl::fast_sin(x), tl::fast_cos(x)); }",
}
