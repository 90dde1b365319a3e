"""Scalar expressions. One is a tree that nothing evaluates until a statement uses it or a name is given to it."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from tilemlir.language import dtypes
from tilemlir.language.dtypes import boolean, common_type, dtype, float32, int32, int64, is_float, limits
from tilemlir.language.places import Place, refusal
from tilemlir.numerics import round_to_float

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "ceildiv": lambda a, b: -(-a // b),
    "truncdiv": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
    "truncmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
}
DIVISIONS = ("floordiv", "mod", "ceildiv", "truncdiv", "truncmod")
_ON_BITS = ("and", "or", "xor", "lshift", "rshift")


class Scope:
    """A block of the kernel. What is defined in it may be used while it is open."""

    def __init__(self, construct: str, at: Place) -> None:
        self.construct, self.at, self.is_open = construct, at, True


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Expr, other: Any) -> Any:
        if not isinstance(other, Expr | numbers.Real | np.generic):
            return NotImplemented
        return binary(name, other, self) if reflected else binary(name, self, other)

    return method


class Expr:
    """`low` and `high` bound an integer. `reads` says that it depends on when it is evaluated, and `varies` that it
    differs between the points of a `T.Parallel`."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to us

    def __init__(self, kind: dtype, *operands: Expr) -> None:
        self.dtype, self.operands = kind, operands
        self.low: float = 0 if dtypes.is_unsigned(kind) else -math.inf
        self.high: float = math.inf
        self.reads: bool = any(operand.reads for operand in operands)
        self.varies: bool = any(operand.varies for operand in operands)

    def walk(self) -> Iterator[Expr]:
        stack, seen = [self], set()
        while stack:
            if id(top := stack.pop()) not in seen:
                seen.add(id(top))
                yield top
                stack += top.operands

    def astype(self, kind: Any) -> Expr:
        return convert(self, dtype(kind))

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __neg__(self) -> Any:
        if not is_float(self.dtype):
            return binary("sub", Constant(0, self.dtype), self)
        return Constant(-self.value, self.dtype) if isinstance(self, Constant) else function("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Any:
        return function("absf", self) if is_float(self.dtype) else binary("max", self, -self)

    def __invert__(self) -> Any:
        return binary("xor", self, Constant(-1, self.dtype))

    def __bool__(self) -> bool:
        raise refusal(
            "Python needs the truth of this value now, but it is only known when the kernel runs",
            "'if', 'and', 'or' and 'not' work on it in a @T.prim_func, @T.macro or @tilemlir.jit function whose "
            "source is in a file; elsewhere use T.if_then_else, '&' and '|'",
        )

    def _unknown(self) -> NoReturn:
        raise refusal(
            "Python needs this value as a number now, but it is only known when the kernel runs",
            "use T.Cast and T's maths to compute with it, and T.unroll to get a loop's index as a number",
        )

    def __index__(self) -> int:
        self._unknown()

    def __float__(self) -> float:
        self._unknown()


class Constant(Expr):
    def __init__(self, value: Any, kind: dtype) -> None:
        super().__init__(kind)
        self.value: Any
        if is_float(kind):
            with np.errstate(all="ignore"):
                self.value = float(round_to_float(np.float64(value), np.dtype(dtypes.array_type(kind))))
        else:
            low, high = limits(kind)
            self.value = self.low = self.high = (int(value) - low) % (high - low + 1) + low

    def __repr__(self) -> str:
        return str(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)


class Symbol(Expr):
    """A size, a scalar parameter, or the index of a block or a loop."""

    def __init__(self, name: str | None, kind: dtype, scope: Scope | None = None) -> None:
        super().__init__(kind)
        self.name, self.scope = name, scope

    def __repr__(self) -> str:
        return self.name or "an index"


class Size(Symbol):
    """From `T.dynamic`. Sizes of one name are the same."""

    def __init__(self, name: str, kind: dtype) -> None:
        super().__init__(name, kind)
        self.low = 0


class Named(Symbol):
    """The value that an expression had where it was given a name."""

    def __init__(self, name: str | None, value: Expr, scope: Scope | None) -> None:
        super().__init__(name, value.dtype, scope)
        self.value, self.low, self.high, self.varies = value, value.low, value.high, value.varies


class Apply(Expr):
    def __init__(self, name: str, kind: dtype, *operands: Expr) -> None:
        super().__init__(kind, *operands)
        self.name = name
        if kind in (int32, int64) and operands:
            self.low, self.high = _bounds(name, operands)

    def __repr__(self) -> str:
        symbol = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}.get(self.name)
        spelt = [repr(operand) for operand in self.operands]
        return f"({f' {symbol} '.join(spelt)})" if symbol else f"{self.name}({', '.join(spelt)})"


def _bounds(name: str, operands: tuple[Expr, ...]) -> tuple[float, float]:
    a, b = operands[-2:] if len(operands) > 1 else operands * 2
    match name:
        case "cast" if a.dtype in (boolean, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16):
            return limits(a.dtype)
        case "cast" if a.dtype == int32:
            return a.low, a.high
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = [0 if 0 in (x, y) else x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "select" | "choose":
            return min(a.low, b.low), max(a.high, b.high)
        case "mod" if b.low >= 0:
            return 0, max(b.high - 1, 0)
        case "and" if max(a.low, b.low) >= 0:
            return 0, min(side.high for side in (a, b) if side.low >= 0)
        case "floordiv" | "ceildiv" | "truncdiv" if a.low >= 0 and b.low >= 0:
            return 0, ON_INTEGERS[name](a.high, max(b.low, 1)) if math.isfinite(a.high) else a.high
        case "rshift" | "truncmod" if a.low >= 0:
            return 0, a.high
    return -math.inf, math.inf


def expression(value: Any) -> Expr:
    """A Python integer is an int32 if it fits, and a Python float a float32."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool | np.bool_):
        return Constant(value, boolean)
    if isinstance(value, numbers.Integral):
        for kind in (int32, int64, dtypes.uint64):
            if limits(kind)[0] <= int(value) <= limits(kind)[1]:
                return Constant(value, kind)
        raise refusal(f"an integer has at most 64 bits, and this one needs {int(value).bit_length()}")
    if isinstance(value, numbers.Real):
        return Constant(value, float32)
    raise refusal(f"expected a scalar, got {getattr(value, 'description', type(value).__name__)}")


def integer(value: Any, role: str) -> Expr:
    found = expression(value)
    if is_float(found.dtype):
        raise refusal(f"{role} must be an integer, not {found.dtype}")
    return found if found.dtype in (int32, int64) else convert(found, int32 if found.dtype.bits < 32 else int64)


def plain(value: Expr) -> Any:
    """A constant that Python's own numbers can stand for, as such a number."""
    if isinstance(value, Constant) and value.dtype in (int32, boolean):
        return bool(value.value) if value.dtype == boolean else value.value
    return value


def convert(value: Any, kind: dtype) -> Expr:
    if is_float(kind) and kind.bits > 8 and isinstance(value, numbers.Real):
        return Constant(value, kind)
    source = expression(value)
    if source.dtype == kind:
        return source
    if kind == boolean:
        return expression(binary("ne", source, Constant(0, source.dtype)))
    if isinstance(source, Constant) and (kind.bits > 8 if is_float(kind) else math.isfinite(source.value)):
        return Constant(source.value, kind)
    return Apply("cast", kind, source)


def _computed_in(kind: dtype) -> dtype:
    return float32 if kind == dtypes.tfloat32 or (is_float(kind) and kind.bits == 8) else kind


def matched(left: Any, right: Any) -> tuple[Expr, Expr]:
    """Both in their common type."""
    a, b = expression(left), expression(right)
    kind = _computed_in(common_type(a.dtype, b.dtype))
    for literal, other in ((left, b), (right, a)):
        if isinstance(literal, int) and other.dtype == dtypes.uint32 and 0 <= literal < 2**32:
            kind = other.dtype
    return convert(left, kind), convert(right, kind)


def binary(name: str, left: Any, right: Any) -> Any:
    if name == "pow":
        return _power(left, right)
    a, b = matched(left, right)
    if is_float(a.dtype):
        return _on_floats(name, a, b)
    if name == "div":
        raise refusal("'/' between integers is ambiguous: use '//', or convert one side with T.Cast")
    if a.dtype == boolean and name not in ("and", "or", "xor", "eq", "ne"):
        a, b = convert(a, int32), convert(b, int32)
    kind = boolean if name in COMPARISONS else a.dtype
    x, y = (side.value if isinstance(side, Constant) else None for side in (a, b))
    if name in DIVISIONS and y == 0:
        raise refusal("division by zero")
    if name in ("lshift", "rshift") and y is not None and not 0 <= y < 64:
        raise refusal(f"cannot shift by {y} bits")
    if x is not None and y is not None:
        return plain(Constant(ON_INTEGERS[name](x, y), kind))
    if name in ("lt", "le", "gt", "ge"):
        outcomes = {COMPARISONS[name](a.low, b.high), COMPARISONS[name](a.high, b.low)}
        if len(outcomes) == 1 and (a.high < math.inf or b.high < math.inf) and (a.low > -math.inf or b.low > -math.inf):
            return outcomes.pop()
    if (name, y) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1), ("ceildiv", 1), ("or", 0)):
        return plain(a)
    if (name, x) in (("add", 0), ("mul", 1), ("or", 0)):
        return plain(b)
    if (name == "mul" and 0 in (x, y)) or (name, y) == ("mod", 1):
        return plain(Constant(0, kind))
    return Apply(name, kind, a, b)


def _on_floats(name: str, a: Expr, b: Expr) -> Any:
    if name in _ON_BITS:
        raise refusal(f"bit operations take integers, not {a.dtype}")
    if name in DIVISIONS:
        quotient = function({"ceildiv": "ceil", "floordiv": "floor", "mod": "floor"}.get(name, "trunc"), a / b)
        return a - quotient * b if name.endswith("mod") else quotient
    if isinstance(a, Constant) and isinstance(b, Constant) and name in ("add", "sub", "mul"):
        return Constant(ON_INTEGERS[name](a.value, b.value), a.dtype)
    return Apply(name, boolean if name in COMPARISONS else a.dtype, a, b)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and 0 <= exponent <= 16:
        return math.prod([base] * (exponent - 1), start=base) if exponent else convert(1, expression(base).dtype)
    a, b = matched(base, exponent)
    return function("powf", a, b) if is_float(a.dtype) else Apply("ipowi", a.dtype, a, b)


def function(name: str, *arguments: Any) -> Expr:
    """One of the `math` dialect's, on floats. Integers become float32."""
    kind = expression(arguments[0]).dtype
    for argument in arguments[1:]:
        kind = common_type(kind, expression(argument).dtype)
    kind = _computed_in(kind) if is_float(kind) else float32
    return Apply(name, kind, *(convert(argument, kind) for argument in arguments))


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Only the side that is chosen reads memory or divides."""
    test, (a, b) = convert(condition, boolean), matched(chosen, otherwise)
    if isinstance(test, Constant):
        return plain(a if test.value else b)
    return Apply("choose" if can_fail(a) or can_fail(b) else "select", a.dtype, test, a, b)


def can_fail(value: Expr) -> bool:
    return any(
        getattr(part, "can_fail", False)
        or (isinstance(part, Apply) and part.name in DIVISIONS and not isinstance(part.operands[1], Constant))
        for part in value.walk()
    )


def both(left: Any, right: Any) -> Any:
    a, b = convert(left, boolean), convert(right, boolean)
    if isinstance(a, Constant) or isinstance(b, Constant):
        known, other = (a, b) if isinstance(a, Constant) else (b, a)
        return plain(other) if known else False
    return choose(a, b, False) if can_fail(b) else a & b


def either(left: Any, right: Any) -> Any:
    a, b = convert(left, boolean), convert(right, boolean)
    return choose(a, True, b) if can_fail(b) else a | b


def negation(value: Any) -> Any:
    return ~convert(value, boolean)
