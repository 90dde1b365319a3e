"""`arith` and `math` ops on the vector unit.

It computes in f16, f32 and i32. A bf16 is widened for each op and rounded after it. An i8 or i16 is held sign-extended
in an i32 and wrapped after each op that can overflow.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.ranges import Range
from tilemlir.dialects.tile.scalars import scalar_name, unfused_name
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.builder import is_float
from tilemlir.ir.fast_math import may_approximate
from tilemlir.lowering.ascend.select.vector.functions import APPROXIMATIONS, FUNCTIONS
from tilemlir.lowering.ascend.select.vector.unit import Num
from tilemlir.lowering.c_scalars import bits_of
from tilemlir.targets import target_of
from tilemlir.targets.ascend import FP8, as_chip

LANE_TYPES = (f16, bf16, f32, i1, i8, i16, i32, *FP8)
_LOWEST, _ANY = -(2**31), Range()
_Rule = Callable[..., Num]


def held_type(type: Attribute) -> Attribute:
    return i32 if type in (i8, i16) else type


def wrapped(x: Num, type: Attribute) -> Num:
    """The low bits of an i32 as a narrower integer."""
    if type == i1:
        return (x & 1).eq(1)
    spare = 32 - bits_of(type)
    return x.unit.shift(x.unit.shift(x, spare, "Left"), spare, "Right", signed=True) if spare > 0 else x


def signed(x: Num) -> Num:
    return x.unit.constant(-1, i32).where(x, 0) if x.type == i1 else x


def unsigned(x: Num, type: Attribute) -> Num:
    """Zero-extended to 32 bits."""
    if type == i1:
        return x.unit.constant(1, i32).where(x, 0)
    return x & 2 ** bits_of(type) - 1 if bits_of(type) < 32 else x


def to_float(x: Num, type: Attribute) -> Num:
    """A float or a signed integer, rounded once to nearest even."""
    if x.type == type:
        return x
    if x.type == i32 and type == bf16:  # what f32 would round away becomes one sticky bit
        x = x.where(x.max(-(2**24)).min(2**24).eq(x), (x | ((x & 255) + 255)) & -256)
    if x.type != f32:
        x = x.unit.cast(x, f32, "RINT" if x.type == i32 else "NONE")
    return x if type == f32 else x.unit.cast(x, type, "RINT")


def to_integer(x: Num, type: Attribute, mode: str) -> Num:
    """A float, saturated to a signed integer. NaN gives 0."""
    whole, limit = x.unit.cast(x, i32, mode), 2 ** (bits_of(type) - 1)
    return whole if type == i32 else whole <= -1 if type == i1 else whole.max(-limit).min(limit - 1)


def _to_unsigned(x: Num, type: Attribute) -> Num:
    x = to_float(x, f32)
    low = to_integer(x, i32, "TRUNC").max(0)
    if type != i32:
        return wrapped(low.min(2 ** bits_of(type) - 1), type)
    return (to_integer(x - 2.0**31, i32, "TRUNC") + _LOWEST).where(x >= 2.0**31, low)


def _from_unsigned(x: Num, source: Attribute, type: Attribute) -> Num | None:
    if source != i32:
        return to_float(unsigned(x, source), type)
    if type == bf16:
        return None
    return to_float(to_float(x.unit.shift(x, 16, "Right"), f32) * 65536 + to_float(x & 65535, f32), type)


def _skipping_nan(extreme: _Rule, loses: Callable[[Num, Num], Num], losing_zero: str) -> _Rule:
    """The unit's Max and Min spread NaN. Against a constant, one comparison does."""

    def pick(a: Num, b: Num) -> Num:
        if isinstance(a.term, SSAValue):
            a, b = b, a
        if b.known is not None and not math.isnan(b.known):
            return a.where(loses(b, a) | a.eq(b) if repr(b.known) == losing_zero else loses(b, a), b)
        a = a.where(a.eq(a), b)
        return extreme(a, b).where(b.eq(b), a)

    return pick


def _float_order(x: Num) -> Num:
    """Maps the bits of an f32 to an i32 that is ordered as the floats are, with -0 below +0. It is its own inverse."""
    return x.max(-1) - (x.min(0) & 2**31 - 1)


def order_key(x: Num, kind: str) -> Num:
    """An i32 whose "max" or "min" skips NaN. Where all are NaN, `from_order_key` gives one."""
    return _float_order(x.bits_as(i32)).where(x.eq(x), _LOWEST if kind == "max" else -_LOWEST - 1)


def from_order_key(key: Num) -> Num:
    return _float_order(key).bits_as(f32)


def _exact_sqrt(x: Num) -> Num:
    """The exact call takes nothing above 2^126."""
    is_large = x > 1
    root = (x * 0.25).where(is_large, x).sqrt()
    return x.where(x.eq(math.inf), (root * 2).where(is_large, root))


# Those that the unit has for f16 as well.
_FLOAT: dict[str, _Rule] = {
    "arith.addf": operator.add, "arith.subf": operator.sub, "arith.mulf": operator.mul, "arith.divf": operator.truediv,
    "arith.negf": operator.neg, "arith.maximumf": Num.max, "arith.minimumf": Num.min, "math.absf": abs,
    "arith.maxnumf": _skipping_nan(Num.max, operator.lt, "-0.0"),
    "arith.minnumf": _skipping_nan(Num.min, operator.gt, "0.0"),
}  # fmt: skip
# Those for which a chip that flushes subnormals has an exact form of its call.
_EXACTLY: dict[str, _Rule] = {"arith.divf": operator.truediv, "math.sqrt": _exact_sqrt, "math.exp": Num.exp}
_LOSES: dict[str, _Rule] = {"arith.maxnumf": operator.lt, "arith.minnumf": operator.gt}
_OVERFLOWING: dict[str, _Rule] = {
    "arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul, "math.absi": abs,
}  # fmt: skip
_BITWISE: dict[str, _Rule] = {"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor}
_EXTREMES: dict[str, _Rule] = {
    "arith.maxsi": Num.max,
    "arith.minsi": Num.min,
    "arith.maxui": lambda a, b: (a + _LOWEST).max(b + _LOWEST) + _LOWEST,
    "arith.minui": lambda a, b: (a + _LOWEST).min(b + _LOWEST) + _LOWEST,
}
RELATIONS: dict[str, _Rule] = {
    "eq": Num.eq, "ne": lambda a, b: ~a.eq(b), "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge,
}  # fmt: skip
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def _compare_floats(predicate: str, a: Num, b: Num) -> Num:
    if predicate in ("true", "false"):
        return a.unit.constant(predicate == "true", i1)
    if predicate in ("ord", "uno"):
        return a.eq(a) & b.eq(b) if predicate == "ord" else ~(a.eq(a) & b.eq(b))
    if predicate[0] == "u":
        return ~_compare_floats(f"o{_OPPOSITE[predicate[1:]]}", a, b)
    return (a < b) | (a > b) if predicate == "one" else RELATIONS[predicate[1:]](a, b)


def _compare_integers(predicate: str, a: Num, b: Num) -> Num:
    a, b = signed(a), signed(b)
    if predicate[0] == "u":
        a, b = a + _LOWEST, b + _LOWEST
    return RELATIONS[predicate[-2:]](a, b)


def _shift(name: str, x: Num, count: Num, counts: Range, type: Attribute) -> Num:
    """A call shifts all lanes alike, so counts that differ take a step for each bit that one of them may have."""
    direction, keeps_sign = "Left" if name == "arith.shli" else "Right", name == "arith.shrsi"
    x = unsigned(x, type) if name == "arith.shrui" else x
    if isinstance(count.term, SSAValue):
        x = x.unit.shift(x, count.term, direction, signed=keeps_sign)
    else:
        if counts.low < 0 or counts.high > 32:
            count, counts = count.min(32).where(count >= 0, 32), Range(0, 32)
        for bit in (1, 2, 4, 8, 16, 32):
            if counts.divisor & -counts.divisor <= bit <= counts.high:
                x = x.where((count & bit).eq(0), x.unit.shift(x, bit, direction, signed=keeps_sign))
    return x if keeps_sign else wrapped(x, type)


def _bitcast(x: Num, source: Attribute, type: Attribute) -> Num:
    if source == i16 != type:
        x = x.unit.cast(x, i16)
    if type == i16 != source:
        return x.unit.cast(x.unit.cast(x.bits_as(i16), f32), i32, "RINT")
    return x.bits_as(held_type(type))


def _convert(op: Operation, x: Num, source: Attribute, type: Attribute) -> Num | None:
    match op:
        case arith.ExtFOp() | arith.TruncFOp():
            return to_float(x, type)
        case arith.SIToFPOp():
            exact = signed(x) if source == i32 else to_float(signed(x), f32)
            return to_float(exact, type)
        case arith.UIToFPOp():
            return _from_unsigned(x, source, type)
        case arith.FPToSIOp():
            return to_integer(x, type, "TRUNC")
        case arith.FPToUIOp():
            return _to_unsigned(x, type)
        case arith.ExtSIOp():
            return signed(x)
        case arith.ExtUIOp():
            return unsigned(x, source)
        case arith.TruncIOp():
            return wrapped(x, type)
        case arith.BitcastOp():
            return _bitcast(x, source, type)
    return None


def compute(
    op: Operation, operands: Sequence[Num], source: Attribute, type: Attribute, last: Range = _ANY
) -> Num | None:
    """The result of `op` from a first operand of type `source`; None if the vector unit has no way to it.

    `last` is what is known of the last operand.
    """
    name, is_fast = unfused_name(scalar_name(op)), may_approximate(op)
    if name in _EXACTLY and not is_fast and as_chip(target_of(op)).flushes_subnormals:
        with operands[0].unit.exactly():
            result = _EXACTLY[name](*(to_float(x, f32) for x in operands))
        return to_float(result, type)
    if isinstance(op, arith.SelectOp):
        return operands[1].where(operands[0], operands[2])
    if isinstance(op, arith.CmpiOp):
        return _compare_integers(predicate_of(op), *operands)
    if isinstance(op, arith.CmpfOp) or name in _FLOAT:
        wide = [to_float(x, f32) if source == bf16 else x for x in operands]
        if isinstance(op, arith.CmpfOp):
            return _compare_floats(predicate_of(op), *wide)
        if is_fast and name in _LOSES and all(x.known is None for x in wide):  # either zero will do
            a, b = wide[::-1] if isinstance(wide[0].term, SSAValue) else wide
            return to_float(b.where(_LOSES[name](a, b) | ~a.eq(a), a), type)
        return to_float(_FLOAT[name](*wide), type)
    is_fast |= (name, type) == ("math.fma", f16)  # f32 holds the product exactly
    if function := (APPROXIMATIONS.get(name) if is_fast else None) or FUNCTIONS.get(name):
        wide = [signed(x) if name == "math.fpowi" and not is_float(x.type) else to_float(x, f32) for x in operands]
        return to_float(function(*wide), type)
    if name in _BITWISE:
        return _BITWISE[name](*operands)
    if name in _OVERFLOWING:
        return wrapped(_OVERFLOWING[name](*map(signed, operands)), type)
    if name in _EXTREMES:
        extreme = _EXTREMES[name](*map(signed, operands))
        return wrapped(extreme, i1) if type == i1 else extreme
    if name in ("arith.shli", "arith.shrsi", "arith.shrui"):
        return None if type == i1 else _shift(name, operands[0], operands[1], last, type)
    return _convert(op, operands[0], source, type)
