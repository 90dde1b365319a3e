"""Float functions on the GPU. CUDA's library has the accurate ones; `fastmath` flags select the quick ones here."""

from __future__ import annotations

from tilemlir.lowering.cuda.emit.helpers import asm_function

_APPROXIMATED = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "rsqrt", "sqrt")
APPROXIMATIONS = {"arith.divf": "fast_divide", **{f"math.{name}": f"fast_{name}" for name in _APPROXIMATED}}
"""The helper that stands for each f32 op whose flags allow it."""


def _instruction(name: str, instruction: str, parameters: str = "x") -> str:
    declared = ", ".join(f"float {parameter}" for parameter in parameters)
    operands = ", ".join(f"%{number}" for number in range(len(parameters) + 1))
    inputs = ", ".join(f'"f"({parameter})' for parameter in parameters)
    return asm_function("float", f"{name}({declared})", f"{instruction}.f32 {operands};", '"=f"(y)', inputs)


_INSTRUCTIONS = {
    "fast_exp2": "ex2.approx.ftz",
    "fast_log2": "lg2.approx.ftz",
    "fast_tanh": "tanh.approx",
    **{f"fast_{name}": f"{name}.approx.ftz" for name in ("sin", "cos", "rsqrt", "sqrt")},
}
FUNCTION_HELPERS = {
    **{name: _instruction(name, instruction) for name, instruction in _INSTRUCTIONS.items()},
    "fast_divide": _instruction("fast_divide", "div.full", "ab"),
    "fast_exp": "TL_DEVICE float fast_exp(float x) { return tl::fast_exp2(x * 1.44269504f); }",
    "fast_log": "TL_DEVICE float fast_log(float x) { return tl::fast_log2(x) * 0.69314718f; }",
    "fast_log10": "TL_DEVICE float fast_log10(float x) { return tl::fast_log2(x) * 0.30103f; }",
    "fast_tan": "TL_DEVICE float fast_tan(float x) { return tl::fast_divide(tl::fast_sin(x), tl::fast_cos(x)); }",
}
