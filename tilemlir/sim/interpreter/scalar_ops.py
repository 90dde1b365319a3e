"""The meaning of each `arith` and `math` op, on NumPy scalars or on arrays that hold one value for each point.

Where upstream MLIR leaves a result undefined, we give what NVIDIA's instructions do: a float too large for an
integer saturates, and a shift by the width or more shifts everything out. Callers silence NumPy's warnings.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from tilemlir.dialects.tile.scalars import MathOp
from tilemlir.ir.numerics import DType, Numbers, dtype_of, round_to_float, round_to_odd, saturate_to_integer
from tilemlir.sim.error_free import exact_sum, fused_doubles
from tilemlir.sim.interpreter.c_functions import c_function
from tilemlir.sim.interpreter.exact import FP4_RULES

Rule = Callable[..., Any]


def signed(x: Numbers) -> Numbers:
    """An i1 is held as a bool, but counts as -1 where its sign matters."""
    return -x.astype(np.int8) if x.dtype == np.bool_ else x


def _unsigned(x: Numbers) -> Numbers:
    return x.astype(f"u{x.dtype.itemsize}")


def _wrap(x: Numbers, dtype: DType) -> Numbers:
    return (x.astype(np.int8) & 1 != 0) if dtype == np.bool_ else x.astype(dtype)


def _width(dtype: DType) -> int:
    return 1 if dtype == np.bool_ else 8 * dtype.itemsize


def _select(condition: Numbers, a: Numbers, b: Numbers) -> Numbers:
    chosen: Numbers = np.where(condition, a, b)
    return chosen[()]


def _each(function: Rule, result: type, *operands: Numbers) -> Numbers:
    """Applies a Python function to each element, for the few ops that NumPy lacks."""
    return np.vectorize(function, otypes=[result])(*operands)[()]


def _truncating_divide(a: Numbers, b: Numbers) -> Numbers:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


def _ceiling_divide(a: Numbers, b: Numbers) -> Numbers:
    return a // b + (a % b != 0)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0:
        return int(base) ** (-int(exponent) % 2) if abs(int(base)) == 1 else 0
    return pow(int(base), int(exponent), 2**64)


_SIGNED: dict[str, Rule] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _truncating_divide,
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": _ceiling_divide,
    "arith.remsi": np.fmod,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shrsi": np.right_shift,
    "arith.extsi": lambda x: x,
    "arith.trunci": lambda x: x,
    "arith.index_cast": lambda x: x,
    "math.absi": np.abs,
    "math.ipowi": lambda a, b: _each(lambda x, y: _integer_power(x, y) % 2**64, np.uint64, a, b),
}
_UNSIGNED: dict[str, Rule] = {
    "arith.divui": np.floor_divide,
    "arith.ceildivui": _ceiling_divide,
    "arith.remui": np.remainder,
    "arith.minui": np.minimum,
    "arith.maxui": np.maximum,
    "arith.shli": np.left_shift,
    "arith.shrui": np.right_shift,
    "arith.extui": lambda x: x,
}
DIVISIONS = frozenset(name for name in _SIGNED | _UNSIGNED if "div" in name or "rem" in name)

_BIT_COUNTS: dict[str, Callable[[int, int], int]] = {
    "math.ctpop": lambda x, width: x.bit_count(),
    "math.ctlz": lambda x, width: width - x.bit_length(),
    "math.cttz": lambda x, width: (x & -x).bit_length() - 1 if x else width,
}
_TWO_RESULTS: dict[str, tuple[Rule, Rule]] = {
    "arith.addui_extended": (_unsigned, operator.add),
    "arith.mului_extended": (_unsigned, operator.mul),
    "arith.mulsi_extended": (signed, operator.mul),
}


def _larger(pick: Rule) -> Rule:
    """NumPy may return either zero, but -0 counts as less than +0."""

    def larger(a: Numbers, b: Numbers) -> Numbers:
        result = pick(a, b)
        return result if result.all() else _select((a == 0) & (b == 0), a + b, result)

    return larger


def _smaller(pick: Rule) -> Rule:
    return lambda a, b: -_larger(pick)(-a, -b)


def _round_half_away(x: Numbers) -> Numbers:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x).astype(x.dtype)


# f32 has more than twice the precision of each narrower type, so rounding these to f32 first changes nothing.
_EXACT_FLOAT: dict[str, Rule] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.maximumf": _larger(np.maximum),
    "arith.minimumf": _smaller(np.maximum),
    "arith.maxnumf": _larger(np.fmax),
    "arith.minnumf": _smaller(np.fmax),
    "math.absf": np.abs,
    "math.copysign": np.copysign,
    "math.ceil": np.ceil,
    "math.floor": np.floor,
    "math.trunc": np.trunc,
    "math.round": _round_half_away,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
}
_NUMPY_FUNCTIONS = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Evaluated in f64 and rounded once.
_WIDE_FLOAT: dict[str, Rule] = {
    **{f"math.{name}": getattr(np, name) for name in _NUMPY_FUNCTIONS + _TRIGONOMETRY},
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in (*_TRIGONOMETRY, "tan2")},
    "math.rsqrt": lambda x: 1.0 / np.sqrt(x),
    "math.erf": lambda x: _each(math.erf, np.float64, x),
    # NumPy takes a square root for a scalar exponent of 0.5, which is wrong for -0 and -inf.
    "math.powf": lambda x, y: np.power(_select((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y),
}


def _whole_power(x: Numbers, n: Numbers) -> Numbers:
    """An f64 may not hold the exponent's last bit."""
    return np.copysign(np.power(np.abs(x), n.astype(np.float64)), _select(n & 1 == 1, x, 1.0))


def _fma(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    dtype = a.dtype
    if dtype == np.float64:
        total, _ = fused_doubles(*np.atleast_1d(*np.broadcast_arrays(a, b, c)))
        return total if np.ndim(a) or np.ndim(b) or np.ndim(c) else total[0]
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)  # both exact
    return round_to_float(round_to_odd(*exact_sum(product, addend)), dtype)[()]


def _constant(op: Operation, dtype: DType) -> Rule:
    attribute = op.properties["value"]
    if isinstance(attribute, FloatAttr):
        value = round_to_float(np.float64(attribute.value.data), dtype)
    else:
        assert isinstance(attribute, IntegerAttr)
        value = _wrap(np.uint64(attribute.value.data % 2**64), dtype)
    return lambda: value


def _predicate(op: Operation, names: list[str]) -> str:
    attribute = op.properties["predicate"]
    assert isinstance(attribute, IntegerAttr)
    return names[attribute.value.data]


def _compare_integers(op: Operation) -> Rule:
    predicate = _predicate(op, CMPI_COMPARISON_OPERATIONS)
    compare, read = getattr(operator, predicate[-2:]), _unsigned if predicate[0] == "u" else signed
    return lambda a, b: compare(read(a), read(b))


def _compare_floats(op: Operation) -> Rule:
    predicate = _predicate(op, CMPF_COMPARISON_OPERATIONS)
    if_unordered = predicate[0] == "u" or predicate == "true"
    always = {"false": False, "uno": False, "true": True, "ord": True}.get(predicate)

    def compare(a: Numbers, b: Numbers) -> Numbers:
        a, b = a.astype(np.float64), b.astype(np.float64)
        if_ordered = getattr(operator, predicate[1:])(a, b) if always is None else always
        return _select(np.isnan(a) | np.isnan(b), if_unordered, if_ordered)

    return compare


def _float_to_integer(dtype: DType, is_signed: bool) -> Rule:
    def convert(x: Numbers) -> Numbers:
        whole = np.trunc(x.astype(np.float64))
        if dtype == np.bool_:
            return whole <= -1 if is_signed else whole >= 1
        return saturate_to_integer(whole, dtype if is_signed else np.dtype(f"u{dtype.itemsize}")).astype(dtype)

    return convert


def _two_results(op: Operation, dtype: DType) -> Rule:
    read, combine = _TWO_RESULTS[op.name]

    def part(a: Numbers, b: Numbers, shift: int) -> Numbers:
        return _each(lambda x, y: (combine(int(x), int(y)) >> shift) % 2**64, np.uint64, read(a), read(b))

    high_dtype = dtype_of(op.results[1].type)
    return lambda a, b: (_wrap(part(a, b, 0), dtype), _wrap(part(a, b, _width(dtype)), high_dtype))


def rule_for(op: Operation) -> Rule | None:
    """A function from `op`'s operands to its result (a tuple if it has two), or `None` if it is no scalar op."""
    if isinstance(op, MathOp):
        return c_function(op.function, dtype_of(op.result.type))
    name = op.name
    if name in FP4_RULES:
        return FP4_RULES[name]
    if not name.startswith(("arith.", "math.")):
        return None
    dtype = dtype_of(op.results[0].type)
    if name in _SIGNED and isinstance(_SIGNED[name], np.ufunc) and dtype.kind == "i":
        return _SIGNED[name]
    if name in _SIGNED or name in _UNSIGNED:
        compute, read = (_SIGNED[name], signed) if name in _SIGNED else (_UNSIGNED[name], _unsigned)
        return lambda *operands: _wrap(compute(*map(read, operands)), dtype)
    if name in _EXACT_FLOAT and dtype.itemsize >= 4:
        return _EXACT_FLOAT[name]
    if name in _EXACT_FLOAT or name in _WIDE_FLOAT:
        compute, working = (_EXACT_FLOAT[name], "f4") if name in _EXACT_FLOAT else (_WIDE_FLOAT[name], "f8")
        return lambda *operands: round_to_float(compute(*(x.astype(working) for x in operands)), dtype)
    if name in _BIT_COUNTS:
        count = _BIT_COUNTS[name]
        return lambda x: _wrap(_each(lambda bits: count(int(bits), _width(dtype)), np.int64, _unsigned(x)), dtype)
    if name in _TWO_RESULTS:
        return _two_results(op, dtype)
    match name:
        case "arith.constant":
            return _constant(op, dtype)
        case "arith.cmpi":
            return _compare_integers(op)
        case "arith.cmpf":
            return _compare_floats(op)
        case "arith.select":
            return _select
        case "arith.bitcast":
            return lambda x: np.asarray(x).view(dtype)[()]
        case "arith.extf" | "arith.truncf":
            return lambda x: round_to_float(x, dtype)
        case "arith.sitofp":
            return lambda x: round_to_float(signed(x), dtype)
        case "arith.uitofp":
            return lambda x: round_to_float(_unsigned(x), dtype)
        case "arith.fptosi" | "arith.fptoui":
            return _float_to_integer(dtype, is_signed=name == "arith.fptosi")
        case "math.fma":
            return _fma
        case "math.fpowi":
            return lambda x, n: round_to_float(_whole_power(x.astype(np.float64), signed(n)), dtype)
    return None
