"""Scalar values, in SSA form: each is made once, where Python evaluates it, and never changes."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilemlir.diagnostics import CompileError
from tilemlir.ir.shapes import COMPARISONS as COMPARISONS
from tilemlir.ir.shapes import ON_INTEGERS as ON_INTEGERS
from tilemlir.language import dtypes
from tilemlir.language.dtypes import boolean, dtype, float32, index, int32, int64, is_float, limits, uint64
from tilemlir.language.habits import NoArray
from tilemlir.language.places import here, refusal
from tilemlir.language.promotion import (
    Bounds,
    arithmetic_type,
    bounds_of,
    computed_in,
    fits,
    holding_type,
    is_integer,
    own_type,
    result_bounds,
)
from tilemlir.language.tracing import Node, Scope, active, check_alive

DIVISIONS = ("floordiv", "mod", "ceildiv", "truncdiv", "truncmod")
_ON_BITS = ("and", "or", "xor", "lshift", "rshift")
_ON_FLOATS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_MOST_FACTORS = 16


class NotKnown(CompileError):
    """Python itself would not raise here, so the kernel may not catch it."""


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Expr, other: Any) -> Any:
        if other is None and name not in ("eq", "ne"):
            raise refusal("the other operand is None here", "test it with 'is None' first, or start it as a number")
        if not is_scalar(other):
            return NotImplemented
        return binary(name, other, self) if reflected else binary(name, self, other)

    return method


class Expr(Node, NoArray):
    """`low` and `high` bound an integer. `scope` is the innermost one that the value depends on."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to us
    op = ""
    operands: tuple[Expr, ...] = ()
    scope: Scope | None = None
    name: str | None = None
    choice: tuple[Any, Any, Any] | None = None
    """For a value that is one of two: the condition, and the two."""

    def __init__(self, kind: dtype) -> None:
        self.dtype = kind
        bounds: Bounds = (-math.inf, math.inf) if is_float(kind) or kind == index else limits(kind)
        self.low, self.high = bounds

    def now(self) -> Any:
        """The value. A subclass that stands for a place in memory reads it."""
        return self

    def inputs(self) -> Sequence[Expr]:
        return self.operands

    def __deepcopy__(self, memo: Any) -> Expr:
        return self

    def astype(self, kind: Any) -> Expr:
        return convert(self, dtype(kind))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __divmod__, __rdivmod__ = _operator("divmod"), _operator("divmod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __neg__(self) -> Any:
        value = +self
        if not is_float(value.dtype):
            return binary("sub", Constant(0, value.dtype), value)
        return Constant(-value.value, value.dtype) if isinstance(value, Constant) else function("neg", value)

    def __pos__(self) -> Any:
        value = expression(self)
        return convert(value, int32) if value.dtype == boolean else value

    def __abs__(self) -> Any:
        value = expression(self)
        if is_float(value.dtype):
            return Constant(abs(value.value), value.dtype) if isinstance(value, Constant) else function("absf", value)
        return value if value.low >= 0 else binary("max", value, -value)

    def __invert__(self) -> Any:
        value = expression(self)
        if value.op == "xor" and value.dtype == boolean and value.choice is not None:
            return value.choice[0]
        inverse = binary("xor", value, Constant(-1, value.dtype))
        inverse.choice = (value, False, True) if value.dtype == boolean else None
        return inverse

    def _whole(self, rounding: str) -> Expr:
        return convert(self if is_integer(operand(self)) else function(rounding, self), index)

    def __floor__(self) -> Expr:
        return self._whole("floor")

    def __ceil__(self) -> Expr:
        return self._whole("ceil")

    def __trunc__(self) -> Expr:
        return convert(self, index)

    def __round__(self, digits: None = None) -> Expr:
        if digits is not None:
            raise refusal("a value of the running kernel can only be rounded to a whole number; scale it first")
        return self._whole("roundeven")

    def _known(self, need: str, advice: str) -> Any:
        if not isinstance(value := operand(self), Expr) or isinstance(value, Constant):
            return getattr(value, "value", value)
        raise NotKnown(f"Python needs {need} now, but it is only known when the kernel runs", here(), [advice])

    def __bool__(self) -> bool:
        advice = "conditions work in statements and expressions, not in a library's code or a comprehension's 'if'"
        return bool(self._known("the truth of this value", advice))

    def _number(self) -> Any:
        advice = "use T.Cast and T's maths to compute with it, and T.unroll to get a loop's index as a number"
        return self._known("this value as a number", advice)

    def __index__(self) -> int:
        return operator.index(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __hash__(self) -> int:
        if active.get() is None and not isinstance(self, Constant):
            return id(self)  # a T.dynamic size may be a key of the user's own cache of kernels
        return hash(self._known("to hash this value", "compare it with each key, or keep the table in a tensor"))


class Constant(Expr):
    def __init__(self, value: Any, kind: dtype) -> None:
        super().__init__(kind)
        self.value: Any
        if is_float(kind):
            exact = np.asarray(value if isinstance(value, int) and fits(value, int64) else float(value))
            with np.errstate(all="ignore"):
                self.value = dtypes.rounded(exact[()], kind)
        else:
            low, high = limits(kind)
            self.value = self.low = self.high = (int(value) - low) % (high - low + 1) + low

    def __repr__(self) -> str:
        return str(bool(self.value) if self.dtype == boolean else self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __getattr__(self, name: str) -> Any:
        """Such as `bit_length`."""
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        return getattr(self.value, name)


class Symbol(Expr):
    """A size, a scalar parameter, an index, or a result of a branch or a loop, whose `sources` give its value."""

    def __init__(self, name: str | None, kind: dtype, scope: Scope | None = None) -> None:
        super().__init__(kind)
        self.name, self.scope = name, scope
        self.sources: list[Expr] = []

    def __repr__(self) -> str:
        return self.name or "an index"


class Size(Symbol):
    """What `T.dynamic` gives. Sizes of one name are the same. As a macro's annotation, it means `T.Ref`."""

    def __init__(self, name: str, dtype: Any = "int32") -> None:
        super().__init__(name, index)
        self.low = 0


class Apply(Expr):
    """An operation. One that is `pinned` reads memory or can fail, so it stays in its place.

    Any other can be computed wherever its operands are known.
    """

    is_approximate = False

    def __init__(self, op: str, kind: dtype, *operands: Expr, pinned: bool = False) -> None:
        super().__init__(kind)
        self.op, self.operands, self.is_pinned = op, operands, pinned
        if not is_float(kind):
            self.low, self.high = result_bounds(op, kind, operands)
        scopes = [each.scope for each in operands if each.scope is not None]
        self.scope = max(scopes, key=lambda scope: (not scope.is_open, scope.depth), default=None)
        if (trace := active.get()) is None:
            return
        self.at = here()
        if pinned:
            for each in operands:
                check_alive(each)
            self.scope = trace.scope
        if is_available(self):
            trace.scope.body.append(self)

    def __repr__(self) -> str:
        return self._spelt(8)

    def _spelt(self, depth: int) -> str:
        if depth == 0:
            return "..."
        spelt = [each._spelt(depth - 1) if type(each) is Apply else repr(each) for each in self.operands]
        if self.op in _SIGNS:
            return f"({f' {_SIGNS[self.op]} '.join(spelt)})"
        return spelt[0] if self.op == "cast" else f"{self.op}({', '.join(spelt)})"


def is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | numbers.Real | np.generic)


def is_dynamic(value: Any) -> bool:
    return isinstance(value, Expr) and not isinstance(value, Constant)


def is_available(value: Any) -> bool:
    return not isinstance(value, Expr) or value.scope is None or value.scope.is_open


def operand(value: Any) -> Any:
    """A value of the kernel, or a Python number, which keeps its precision until its type is known."""
    while isinstance(value, Expr):
        if (found := value.now()) is value:
            return value
        value = found
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise refusal(f"expected a scalar, got {getattr(value, 'description', type(value).__name__)}")
    return value if isinstance(value, bool) else int(value) if isinstance(value, numbers.Integral) else float(value)


def expression(value: Any) -> Expr:
    found = operand(value)
    return found if isinstance(found, Expr) else Constant(found, own_type(found))


def plain(value: Any) -> Any:
    """An integer or a truth value that is known, as Python's own."""
    if isinstance(value, Constant) and not is_float(value.dtype):
        return bool(value.value) if value.dtype == boolean else value.value
    return value


def convert(value: Any, kind: dtype) -> Expr:
    source = operand(value)
    if isinstance(source, Expr) and source.dtype == kind:
        return source
    if not is_dynamic(source):
        return _converted_constant(getattr(source, "value", source), kind)
    if kind == boolean:
        return expression(binary("ne", source, Constant(0, source.dtype)))
    if kind.is_coded or source.dtype.is_coded:
        return expression(dtype.recode(source, kind))
    if source.op == "select" and not any(map(is_dynamic, source.operands[1:])):
        return select(source.operands[0], *(convert(side, kind) for side in source.operands[1:]))
    inner = source.operands[0] if source.op == "cast" and is_integer(source) else 0.0
    if is_integer(inner) and fits(inner, source.dtype):
        return convert(inner, kind)
    return Apply("cast", kind, source)


dtype.convert = convert


def _converted_constant(number: Any, kind: dtype) -> Constant:
    if kind == boolean:
        return Constant(number != 0, kind)
    if is_float(kind):
        most = dtypes.largest_float(kind) if kind.bits == 8 else math.inf
        return Constant(min(max(number, -most), most), kind)
    if isinstance(number, float):
        return Constant(0 if math.isnan(number) else min(max(number, limits(kind)[0]), limits(kind)[1]), kind)
    own_type(number)
    return Constant(number, kind)


def truth(value: Any) -> Any:
    """A Python bool where it is known."""
    if isinstance(value, Expr) and hasattr(type(value), "truth"):
        return value.truth()  # type: ignore[attr-defined]
    return plain(convert(value, boolean)) if isinstance(value, Expr) else bool(value)


def negation(value: Any) -> Any:
    """`not value`, as a call."""
    found = truth(value)
    return not found if isinstance(found, bool) else ~found


def select(condition: Any, chosen: Any, otherwise: Any) -> Expr:
    """One of two values that have both been computed."""
    test, a, b = truth(condition), operand(chosen), operand(otherwise)
    a, b = (convert(side, holding_type(a, b)) for side in (a, b))
    if isinstance(test, bool) or a is b:
        return b if test is False else a
    if a.dtype == boolean and not (is_dynamic(a) and is_dynamic(b)):
        if is_dynamic(a):
            return expression(~test | a if b else test & a)
        return expression(test | b if a else ~test & b)
    made = Apply("select", a.dtype, test, a, b)
    made.choice = test, a, b
    return made


def binary(name: str, left: Any, right: Any) -> Any:
    a, b = operand(left), operand(right)
    if name == "divmod":
        return binary("floordiv", a, b), binary("mod", a, b)
    if name == "pow":
        return _power(a, b)
    if not (is_integer(a) and is_integer(b)):
        return _on_floats(name, a, b)
    if name in COMPARISONS:
        return _compare_integers(name, a, b)
    if name == "div":
        if is_dynamic(a) or is_dynamic(b) or {own_type(a), own_type(b)} != {index} or not b:
            raise refusal("'/' between integers is ambiguous: use '//', or convert one side with T.Cast")
        return Constant(int(a) / int(b), float32)
    kind = arithmetic_type(a, b)
    if name in ("min", "max") and kind != index == holding_type(a, b):
        return _narrowed(_on_integers(name, convert(a, index), convert(b, index)), kind)
    if kind == boolean and name not in ("and", "or", "xor", "min", "max"):
        kind = int32
    for side in (a, b):
        if type(side) is int and side < 0 and kind == uint64 and name not in ("add", "sub", "mul", "and", "or", "xor"):
            raise refusal(f"{side} is no uint64, and no type holds both; convert one side with T.Cast")
    if "shift" in name and bounds_of(b)[1] < 0 and not isinstance(b, Expr):
        raise refusal(f"cannot shift by {b} bits")
    return _on_integers(name, convert(a, kind), convert(b, kind))


def _narrowed(value: Expr, kind: dtype) -> Expr:
    return convert(value, kind) if fits(value, kind) else value


def _on_integers(name: str, a: Expr, b: Expr) -> Expr:
    kind, (x, y) = a.dtype, (side.value if isinstance(side, Constant) else None for side in (a, b))
    if kind == boolean:
        name = {"min": "and", "max": "or"}.get(name, name)
    if name in DIVISIONS and b.low <= 0 <= b.high:
        if y == 0 and ((trace := active.get()) is None or trace.scope.control is trace.root):
            raise refusal("division by zero")
        return Apply(name, kind, a, b, pinned=True)
    if x is not None and y is not None:
        return Constant(ON_INTEGERS[name](x, y if "shift" not in name or 0 <= y < 64 else 64), kind)
    if y == {"add": 0, "sub": 0, "or": 0, "lshift": 0, "rshift": 0, "mul": 1, "floordiv": 1, "ceildiv": 1}.get(
        name, ""
    ):
        return a
    if (name, x) in (("add", 0), ("mul", 1), ("or", 0)):
        return b
    if (name in ("mul", "and") and 0 in (x, y)) or (name, y) == ("mod", 1):
        return Constant(0, kind)
    if kind == boolean and name in ("and", "or"):
        if 1 in (x, y):
            return Constant(1, kind) if name == "or" else a if y else b
        made = Apply(name, kind, a, b)
        made.choice = (a, b, False) if name == "and" else (a, True, b)
        return made
    return Apply(name, kind, a, b)


def _compare_integers(name: str, a: Any, b: Any) -> Any:
    """They are compared as numbers, whatever their types."""
    (a_low, a_high), (b_low, b_high), compare = bounds_of(a), bounds_of(b), COMPARISONS[name]
    is_apart, is_known = a_high < b_low or b_high < a_low, a_low == a_high and b_low == b_high
    if is_apart or is_known or (name not in ("eq", "ne") and compare(a_low, b_high) == compare(a_high, b_low)):
        return Constant(compare(a_low, b_high), boolean)
    typed = [side for side in (a, b) if own_type(side) != index]
    # What differs between points is compared in 32 bits, which a vector unit has lanes for.
    varies = any(isinstance(side, Expr) and side.scope and side.scope.in_parallel for side in typed)
    kinds = [*([index] if len(typed) < 2 and not varies else []), arithmetic_type(a, b), int32, int64, uint64]
    kinds = [each for each in kinds if each != boolean and fits(a, each) and fits(b, each)]
    if kinds:
        kind = index if kinds[0] == int64 and int64 not in (own_type(a), own_type(b)) else kinds[0]
        return Apply(name, boolean, convert(a, kind), convert(b, kind))
    as_unsigned = Apply(name, boolean, convert(a, uint64), convert(b, uint64))
    return select(a < 0, compare(-1, 0), as_unsigned) if a_low < 0 else select(b < 0, compare(0, -1), as_unsigned)


def _floats(*values: Any) -> tuple[dtype, list[Expr]]:
    """The type of the result, and the operands in the type to compute in, which holds the integers among them."""
    leader = next((value for value in values if not is_integer(value)), 0.0)
    kind = computed_in(own_type(leader))
    for value in values:
        kind = dtypes.common_type(kind, arithmetic_type(leader, value))
    is_exact = kind.bits > 16 or all(fits(value, kind) for value in values if is_integer(value))
    return kind, [convert(value, kind if is_exact else float32) for value in values]


def _on_floats(name: str, left: Any, right: Any) -> Any:
    kind, (a, b) = _floats(left, right)
    if name in _ON_BITS:
        raise refusal(f"bit operations take integers, not {kind}")
    if name in DIVISIONS:
        wide = dtypes.common_type(kind, float32)
        return convert(_divide_floats(name, convert(a, wide), convert(b, wide)), kind)
    if isinstance(a, Constant) and isinstance(b, Constant):
        if name in COMPARISONS:
            return Constant(COMPARISONS[name](a.value, b.value), boolean)
        if name in _ON_FLOATS:
            with np.errstate(all="ignore"):
                return convert(Constant(_ON_FLOATS[name](a.value, b.value), a.dtype), kind)
    return Apply(name, boolean, a, b) if name in COMPARISONS else convert(Apply(name, a.dtype, a, b), kind)


def _divide_floats(name: str, a: Expr, b: Expr) -> Any:
    """The remainder is exact, and the quotient is found from it, as Python does."""
    if name == "ceildiv":
        return -_divide_floats("floordiv", -a, b)
    rest = function("fmod", a, b)
    if name == "truncmod":
        return rest
    is_across = name != "truncdiv" and (rest != 0) & ((rest < 0) != (b < 0))
    if name == "mod":
        return select(rest == 0, function("copysign", 0, b), select(is_across, rest + b, rest))
    near = (a - rest) / b
    near = select(is_across, near - 1, near)
    whole = function("floor", near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b == 0, a / b, select(near == 0, function("copysign", 0, a / b), whole))


def _power(base: Any, exponent: Any) -> Any:
    count = plain(exponent)
    if is_integer(base) and is_integer(exponent):
        kind = int32 if (found := arithmetic_type(base, exponent)) == boolean else found
        if bounds_of(exponent)[1] < 0:
            raise refusal("an integer to a negative power is no integer; convert the base with T.Cast")
        if isinstance(count, int) and not is_dynamic(base):
            return Constant(pow(int(base), count, 2**64), kind)
        if not isinstance(count, int) or count > _MOST_FACTORS:
            wide = int64 if kind == index else kind
            return convert(Apply("ipowi", wide, convert(base, wide), convert(exponent, wide)), kind)
    elif isinstance(count, int) and 0 <= count <= _MOST_FACTORS:
        kind = arithmetic_type(base, exponent)
    else:
        return function("powf", base, exponent)
    factor = convert(base, float32 if is_float(kind) and kind.bits == 16 and count > 2 else kind)
    return convert(math.prod([factor] * (count - 1), start=factor) if count else 1, kind)


def function(name: str, *arguments: Any, approximate: bool = False) -> Expr:
    """One of math.h's, by its name in the IR. Integers become float32."""
    kind, operands = _floats(*map(operand, arguments))
    made = Apply(name, operands[0].dtype, *operands)
    made.is_approximate = approximate
    return convert(made, kind)
