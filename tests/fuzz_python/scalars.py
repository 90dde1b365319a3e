"""The oracle's typed numbers: the rules of docs/front-end.md for mixing, operators and conversions, written afresh."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np

INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
FP8 = ("float8_e4m3fn", "float8_e5m2")
HALVES = ("float16", "bfloat16")
FLOATS = (*FP8, *HALVES, "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)
NUMPY = {dtype: np.dtype(getattr(ml_dtypes, dtype, dtype)) for dtype in DTYPES}
RANGE = {dtype: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for dtype in INTEGERS}
FORMAT = {dtype: ml_dtypes.finfo(NUMPY[dtype]) for dtype in FLOATS}
LARGEST = {dtype: float(FORMAT[dtype].max) for dtype in FLOATS}

# A literal's size can widen an operation, and a position's cannot. CPython sees an int in both, so only these
# may be large where they meet a typed value.
LARGE_LITERALS = (65535, 100000, 1103515245, 2**31 - 1, -(2**31), 2**31, 2**32 - 1, 2**32 + 5, -(2**40), 2**63 + 9)


class Invalid(Exception):
    """The program breaks a rule, or two correct compilers could give different results for it."""


def common_type(a, b):
    """The type of arithmetic on two typed values."""
    a, b = ("float32" if dtype in FP8 else dtype for dtype in (a, b))
    if {a, b} == set(HALVES):
        return "float32"
    if a == b == "bool":
        return "int32"
    return max(a, b, key=lambda dtype: (dtype in FLOATS, dtype != "bool", NUMPY[dtype].itemsize, dtype[0] == "u"))


def type_beside(number, dtype):
    """The type that a Python number counts as, beside a typed value."""
    if isinstance(number, float):
        is_lost = math.isfinite(number) and number != 0 and abs(rounded(number, "float32")) in (0, math.inf)
        return "float64" if dtype == "float64" or is_lost else "float32"
    if abs(number) >= 2**15 and number not in LARGE_LITERALS:
        raise Invalid("a large position meets a typed value")
    if dtype in FLOATS:
        return "float32" if abs(number) > LARGEST[dtype] else "uint64" if number >= 2**63 else "int64"
    usual = dtype if dtype in ("uint32", "int64", "uint64") else "int32"
    if number in RANGE[usual]:
        return usual
    return "uint64" if number >= 2**63 or dtype == "uint64" else "int64"


def rounded(number, dtype):
    """To nearest even, in one step. NumPy takes some conversions through float32, which rounds twice."""
    if dtype == "float64" or number == 0 or math.isnan(number):
        return float(number)
    if math.isfinite(number):
        exponent = max(math.frexp(number)[1] - 1, int(FORMAT[dtype].minexp)) - int(FORMAT[dtype].nmant)
        steps = number / 2.0**exponent if isinstance(number, float) else number / Fraction(2) ** exponent
        number = math.copysign(round(steps) * 2.0**exponent, number)
    if abs(number) > LARGEST[dtype]:
        return math.copysign(LARGEST[dtype] if dtype in FP8 else math.inf, number)
    return number


def convert(number, dtype):
    if isinstance(number, Scalar):
        if number.dtype == dtype:
            return Scalar(dtype, number.value, number.may_fuse)
        number = number.value
    if dtype == "bool":
        return Scalar(dtype, int(number != 0))
    if dtype in FLOATS:
        return Scalar(dtype, rounded(number, dtype))
    low, end = RANGE[dtype].start, RANGE[dtype].stop
    if isinstance(number, float):
        return Scalar(dtype, 0 if math.isnan(number) else int(min(max(number, low), end - 1)))
    return Scalar(dtype, (number - low) % (end - low) + low)


def typed_pair(a, b):
    if not isinstance(a, Scalar):
        return convert(a, type_beside(a, b.dtype)), b
    return a, b if isinstance(b, Scalar) else convert(b, type_beside(b, a.dtype))


def working_type(dtype):
    return "float32" if dtype in HALVES else dtype


def apply(on_integers, on_floats, a, b):
    """`on_integers` takes Python ints, and `on_floats` NumPy scalars."""
    a, b = typed_pair(a, b)
    is_logical = a.dtype == b.dtype == "bool" and on_integers in (operator.and_, operator.or_, operator.xor)
    dtype = "bool" if is_logical else common_type(a.dtype, b.dtype)
    x, y = (convert(operand, working_type(dtype)).value for operand in (a, b))
    if dtype not in FLOATS:
        return convert(on_integers(x, y), dtype)
    if on_floats in (np.add, np.subtract) and (a.may_fuse or b.may_fuse):
        raise Invalid("a rounded product is added, which an fma would not round")
    make = NUMPY[working_type(dtype)].type
    result = convert(float(on_floats(make(x), make(y))), dtype)
    if on_floats is np.multiply and math.isfinite(x) and math.isfinite(y):
        result.may_fuse = Fraction(x) * Fraction(y) != result.value
    return result


def _shift_left(x, count):
    return x << min(count, 64)


def _power(x, exponent):
    if exponent < 0:
        raise Invalid("a negative power of an integer")
    return pow(x, exponent, 2**64)


def _exact_power(x, exponent):
    if Fraction(float(x)) ** int(exponent) != float(result := x**exponent):
        raise Invalid("a power is rounded")
    return result


def _operator(on_integers, on_floats=None):
    return (lambda a, b: apply(on_integers, on_floats, a, b)), (lambda b, a: apply(on_integers, on_floats, a, b))


def _comparison(holds):
    def compare(a, b):
        if isinstance(b, int) and a.dtype not in FLOATS:
            return Scalar("bool", int(holds(a.value, b)))
        a, b = typed_pair(a, b)
        if (dtype := common_type(a.dtype, b.dtype)) in FLOATS:
            a, b = convert(a, working_type(dtype)), convert(b, working_type(dtype))
        return Scalar("bool", int(holds(a.value, b.value)))

    return compare


class Scalar:
    """`value` is the Python number that the type holds exactly. `may_fuse` marks a product that was rounded."""

    def __init__(self, dtype, value, may_fuse=False):
        self.dtype, self.value, self.may_fuse = dtype, value, may_fuse

    __add__, __radd__ = _operator(operator.add, np.add)
    __sub__, __rsub__ = _operator(operator.sub, np.subtract)
    __mul__, __rmul__ = _operator(operator.mul, np.multiply)
    __truediv__, __rtruediv__ = _operator(None, np.divide)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv, np.floor_divide)
    __mod__, __rmod__ = _operator(operator.mod, np.mod)
    __pow__, __rpow__ = _operator(_power, _exact_power)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lshift__, __rlshift__ = _operator(_shift_left)
    __rshift__, __rrshift__ = _operator(operator.rshift)
    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))

    def __divmod__(self, other):
        return self // other, self % other

    def __rdivmod__(self, other):
        return other // self, other % self

    def _signed(self, value):
        result = convert(value, common_type(self.dtype, self.dtype))
        result.may_fuse = self.may_fuse
        return result

    def __neg__(self):
        return self._signed(-self.value)

    def __abs__(self):
        return self._signed(abs(self.value))

    def __invert__(self):
        return convert(not self.value if self.dtype == "bool" else ~self.value, self.dtype)

    def __bool__(self):
        return self.value != 0

    def __index__(self):
        return self.value

    def __int__(self):
        return int(self.value)

    def __float__(self):
        return float(self.value)


def _converting(operation):
    def update(variable, other):
        result = convert(operation(variable, other), variable.dtype)
        return Variable(result.dtype, result.value, result.may_fuse)

    return update


class Variable(Scalar):
    """A `T.alloc_var`, whose `v += x` converts. CPython cannot make `v = x` convert, so there `x` has `v`'s type."""

    __iadd__, __isub__, __imul__ = map(_converting, (operator.add, operator.sub, operator.mul))
