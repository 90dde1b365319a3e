"""Scalar `arith` and `math` ops as C++ expressions, for hosts and for both vendors' devices."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, IntegerType, bf16, f32, f64, i1
from xdsl.ir import Attribute, Operation

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import constant_int
from tilemlir.dialects.tile.scalars import scalar_name, unfused_name
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.builder import is_float
from tilemlir.ir.fast_math import may_approximate

# C++'s precedence, loosest first. Bit operators get parentheses whenever they mix, as compilers advise.
CHOICE, OR, AND, BITS, EQUALITY, RELATION, SUM, PRODUCT, UNARY, ATOM = range(10)


@dataclass(frozen=True)
class Expr:
    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def __str__(self) -> str:
        return self.text


def call(function: str, *arguments: object) -> Expr:
    return Expr(f"{function}({', '.join(map(str, arguments))})")


def infix(left: Expr, symbol: str, right: Expr, binding: int) -> Expr:
    if binding == BITS:
        return Expr(f"{left.at_least(UNARY)} {symbol} {right.at_least(UNARY)}", BITS)
    if binding in (OR, AND):
        same = left.binding == binding
        return Expr(f"{left if same else left.at_least(EQUALITY)} {symbol} {right.at_least(EQUALITY)}", binding)
    tighter = SUM if binding in (EQUALITY, RELATION) else binding
    return Expr(f"{left.at_least(tighter)} {symbol} {right.at_least(max(tighter, binding + 1))}", binding)


def bits_of(type: Attribute) -> int:
    return 64 if isinstance(type, IndexType) else int(type.bitwidth)  # type: ignore[attr-defined]


_SIGNED = {
    "arith.addi": ("+", SUM), "arith.subi": ("-", SUM), "arith.muli": ("*", PRODUCT), "arith.divsi": ("/", PRODUCT),
    "arith.remsi": ("%", PRODUCT), "arith.andi": ("&", BITS), "arith.ori": ("|", BITS), "arith.xori": ("^", BITS),
    "arith.shrsi": (">>", BITS),
}  # fmt: skip
_UNSIGNED = {
    **{name: _SIGNED[name] for name in ("arith.addi", "arith.subi", "arith.muli")},
    "arith.divui": ("/", PRODUCT), "arith.remui": ("%", PRODUCT), "arith.shli": ("<<", BITS),
    "arith.shrui": (">>", BITS),
}  # fmt: skip
_INTEGER_HELPERS = {
    "arith.minsi": "min", "arith.maxsi": "max", "arith.minui": "min", "arith.maxui": "max",
    "arith.ceildivsi": "ceil_div", "arith.ceildivui": "ceil_div", "arith.floordivsi": "floor_div",
    "math.absi": "magnitude", "math.ctlz": "leading_zeros", "math.cttz": "trailing_zeros", "math.ctpop": "one_bits",
    "math.ipowi": "integer_power",
}  # fmt: skip
_FLOAT = {
    "arith.addf": ("+", SUM),
    "arith.subf": ("-", SUM),
    "arith.mulf": ("*", PRODUCT),
    "arith.divf": ("/", PRODUCT),
}
_FLOAT_HELPERS = {
    "arith.maximumf": "maximum", "arith.minimumf": "minimum", "arith.maxnumf": "max_number",
    "arith.minnumf": "min_number", "math.fpowi": "whole_power",
}  # fmt: skip
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITE = {"eq": "ne", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_SAME_IN_C = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf exp exp2 expm1 floor fma log"
_SAME_IN_C += " log10 log1p log2 round sin sinh sqrt tan tanh trunc erfc fmod hypot ldexp lgamma"
_SAME_IN_C += " remainder tgamma"
LIBM = {
    **{f"math.{name}": name for name in _SAME_IN_C.split()},
    "math.absf": "fabs", "math.powf": "pow", "math.roundeven": "rint",
}  # fmt: skip

_TEMPLATE = "template <class T> TL_INLINE"
SCALAR_HELPERS = {
    "min": f"{_TEMPLATE} T min(T a, T b) {{ return a < b ? a : b; }}",
    "max": f"{_TEMPLATE} T max(T a, T b) {{ return a > b ? a : b; }}",
    "ceil_div": f"{_TEMPLATE} T ceil_div(T a, T b) {{ return a / b + (a % b != 0 && (a > 0) == (b > 0)); }}",
    "floor_div": f"{_TEMPLATE} T floor_div(T a, T b) {{ return a / b - (a % b != 0 && (a > 0) != (b > 0)); }}",
    "magnitude": f"{_TEMPLATE} T magnitude(T a) {{ return a < 0 ? T(0 - uint64_t(a)) : a; }}",
    "leading_zeros": f"{_TEMPLATE} T leading_zeros(T a) {{\n  T n = 8 * sizeof(T);\n"
    "  for (; a; a >>= 1) --n;\n  return n;\n}",
    "trailing_zeros": f"{_TEMPLATE} T trailing_zeros(T a) {{\n  T n = 8 * sizeof(T);\n"
    "  for (; a; a <<= 1) --n;\n  return n;\n}",
    "one_bits": f"{_TEMPLATE} T one_bits(T a) {{\n  T n = 0;\n  for (; a; a &= a - 1) ++n;\n  return n;\n}}",
    "integer_power": f"{_TEMPLATE} T integer_power(T a, T b) {{\n"
    "  if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;\n  uint64_t power = 1;\n"
    "  for (uint64_t square = a; b; b >>= 1, square *= square) power *= b & 1 ? square : 1;\n  return T(power);\n}",
    "shift_left": f"{_TEMPLATE} T shift_left(T a, T n) {{ return n < 8 * sizeof(T) ? T(a << n) : T(0); }}",
    "shift_right": f"{_TEMPLATE} T shift_right(T a, T n) {{\n"
    "  return uint64_t(n) < 8 * sizeof(T) ? T(a >> n) : T(a >> (8 * sizeof(T) - 1) >> 1);\n}",
    "truncate": """\
// A cast is undefined for what the integer cannot hold. This saturates, and gives 0 for NaN.
template <class To, class From> TL_INLINE To truncate(From x) {
  constexpr int32_t is_signed = To(-1) < To(1), bits = 8 * sizeof(To) - is_signed;
  constexpr To most = To(~uint64_t(0) >> (64 - bits));
  constexpr From limit = From(int64_t(1) << (bits - 2)) * 4;
  if (x >= limit) return most;
  if (!(x > (is_signed ? -limit : 0))) return is_signed && x == x ? To(~most) : To(0);
  if (bits == 64 && x >= limit / 2) return To(int64_t(x - limit));  // the same bits
  return bits < 32 ? To(int32_t(x)) : To(int64_t(x));
}""",
    "round_to_odd": """\
// Sets the last bit if anything was cut off, so that a narrower type can round the result as if it were exact.
template <class T> TL_INLINE float round_to_odd(T x) {
  if constexpr (T(1) / 2 != 0) {
    const float y = float(x);
    const uint32_t towards_zero = tl::bit_cast<uint32_t, float>(y) - (x < 0 ? y < x : y > x);
    return y == x || x != x ? y : tl::bit_cast<float, uint32_t>(towards_zero | 1);
  } else {
    float scale = x > 0 || x == 0 ? 1.0f : -1.0f;
    uint64_t size = x > 0 ? uint64_t(x) : 0 - uint64_t(x);
    for (; size >> 24; scale *= 2.0f) size = size >> 1 | (size & 1);
    return float(int32_t(size)) * scale;
  }
}""",
    "maximum": f"{_TEMPLATE} T maximum(T a, T b) {{ return a != a || b != b ? a + b : a == b && a == 0 ? a + b : "
    "a > b ? a : b; }",
    "minimum": f"{_TEMPLATE} T minimum(T a, T b) {{ return -tl::maximum(-a, -b); }}",
    "max_number": f"{_TEMPLATE} T max_number(T a, T b) {{ return a != a ? b : b != b ? a : tl::maximum(a, b); }}",
    "min_number": f"{_TEMPLATE} T min_number(T a, T b) {{ return -tl::max_number(-a, -b); }}",
    "next_after": """\
// Takes each operand's bits and its value, and gives bits.
template <class T, class F> TL_INLINE T next_after(T from, T to, F x, F y) {
  if (!(x < y || x > y)) return x != x ? from : to;
  if (x == 0) return T(y < 0 ? uint64_t(1) << (8 * sizeof(T) - 1) | 1 : 1);
  return T((x < y) == (x > 0) ? from + 1 : from - 1);
}""",
    "whole_power": """\
// A float may not hold the exponent, nor a double its last bit.
template <class F> TL_INLINE F whole_power(F x, int64_t n) {
  if (sizeof(F) == 4 && n >= -16777216 && n <= 16777216) return F(::powf(float(x), float(n)));
  return F(::copysign(::pow(::fabs(double(x)), double(n)), n & 1 ? double(x) : 1.0));
}""",
    "bit_cast": "template <class To, class From> TL_INLINE To bit_cast(From from) {\n"
    "  union { From from; To to; } both{from};\n  return both.to;\n}",
}
"""Helpers in the namespace `tl`. An emitter defines `TL_INLINE` and prints those that its text mentions."""


class ScalarSyntax:
    """How one kind of processor spells scalars. Floats narrower than f32 compute in f32 and round once."""

    PROCESSOR: ClassVar[str] = "the host"
    NARROW_FLOATS: ClassVar[Mapping[Attribute, str]] = {}
    """The C++ type of each float narrower than f32."""
    ROUND_TO_ODD: ClassVar[str] = "tl::round_to_odd"

    def type_name(self, type: Attribute) -> str:
        if isinstance(type, IntegerType | IndexType):
            if type != i1 and bits_of(type) not in (8, 16, 32, 64):
                raise UnsupportedScalar(f"integers have 1, 8, 16, 32 or 64 bits, not {bits_of(type)}")
            return "bool" if type == i1 else f"int{bits_of(type)}_t"
        names: dict[Attribute, str] = {f32: "float", f64: "double", **self.NARROW_FLOATS}
        if type not in names:
            raise UnsupportedScalar(f"{self.PROCESSOR} has no scalars of type {type}")
        return names[type]

    def widen(self, value: Expr, type: Attribute) -> Expr:
        """A narrow float as a `float`."""
        raise UnsupportedScalar(f"{self.PROCESSOR} cannot compute in {type}")

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        """A `float` rounded to a narrow float."""
        raise UnsupportedScalar(f"{self.PROCESSOR} cannot compute in {type}")

    def to_float(self, value: Expr, source: Attribute, type: Attribute) -> Expr:
        """An integer or a float as the `float` or `double` from which it is rounded to `type`."""
        # An integer that a float cannot hold is beyond the range of every narrow type but bf16.
        if bits_of(type) < 32 and (source == f64 or (type == bf16 and bits_of(source) > 24)):
            return call(self.ROUND_TO_ODD, value if bits_of(source) > 32 else call("int64_t", value))
        return self._as_float(value, type)

    def to_integer(self, value: Expr, source: Attribute, name: str) -> Expr:
        """A `float` or a `double` as the C++ type `name`: towards zero, saturating, and 0 for NaN."""
        return call(f"tl::truncate<{name}>", value)

    def approximation(self, name: str, arguments: list[Expr]) -> Expr:
        """The f32 op called `name`, where its flags allow a quicker form."""
        return self.function(name, arguments, f32)

    def function(self, name: str, arguments: list[Expr], type: Attribute) -> Expr:
        """The float op called `name`, in f32 or f64."""
        if unfused_name(name) != name:
            return self.function(unfused_name(name), arguments, type)
        if name == "math.rsqrt":
            return infix(Expr("1"), "/", self.function("math.sqrt", arguments, type), PRODUCT)
        if name in _FLOAT_HELPERS:
            return call(f"tl::{_FLOAT_HELPERS[name]}<{self.type_name(type)}>", *arguments)
        if name in _FLOAT:
            return infix(arguments[0], _FLOAT[name][0], arguments[1], _FLOAT[name][1])
        if name == "arith.negf":
            return Expr(f"-{arguments[0].at_least(ATOM)}", UNARY)
        if name not in LIBM:
            raise UnsupportedScalar(f"{name} is not supported on {self.PROCESSOR}")
        return call(f"::{LIBM[name]}{'f' if type == f32 else ''}", *arguments)

    def literal(self, number: float, type: Attribute) -> Expr:
        if not is_float(type):
            if type == i1:
                return Expr("true" if number else "false")
            text = f"({number + 1} - 1)" if number == -(2 ** (bits_of(type) - 1)) else str(number)
            return Expr(text, UNARY if number < 0 else ATOM)
        if bits_of(type) < 32:
            return self.narrow(self.literal(number, f32), type)
        if not math.isfinite(number):
            special = call("tl::bit_cast<float>", f"{struct.unpack('I', struct.pack('f', number))[0]:#x}u")
            return special if type == f32 else call("double", special)
        text = repr(number) if type == f64 else _shortest_f32(number) + "f"
        return Expr(text, UNARY if text[0] == "-" else ATOM)

    def expression(self, op: Operation, operands: list[Expr]) -> Expr:
        try:
            return self._expression(op, operands)
        except UnsupportedScalar as error:
            raise CompileError(str(error), op) from None

    def _expression(self, op: Operation, operands: list[Expr]) -> Expr:
        if len(op.results) != 1:
            raise UnsupportedScalar(f"{op.name} is not supported on {self.PROCESSOR}")
        type = op.results[0].type
        if isinstance(op, arith.ConstantOp):
            if not isinstance(op.value, IntegerAttr | FloatAttr):
                raise UnsupportedScalar(f"a constant must be a scalar, not {type}")
            return self.literal(op.value.value.data, type)
        source = op.operands[0].type
        if isinstance(op, arith.SelectOp):
            condition, chosen, otherwise = (operand.at_least(OR) for operand in operands)
            if not is_float(type) and bits_of(type) == 64 and chosen.lstrip("-").isdigit():
                chosen = f"int64_t({chosen})"
            return Expr(f"{condition} ? {chosen} : {otherwise}", CHOICE)
        if isinstance(op, arith.BitcastOp):
            return call(f"tl::bit_cast<{self.type_name(type)}, {self.type_name(source)}>", *operands)
        if isinstance(op, arith.CmpiOp):
            predicate = predicate_of(op)
            read = self._unsigned if predicate[0] == "u" else self._signed
            return _relation(read(operands[0], source), read(operands[1], source), predicate[-2:])
        if not is_float(source):
            return self._from_integers(op, operands, source, type)
        wide = [
            self.widen(operand, value.type) if is_float(value.type) and bits_of(value.type) < 32 else operand
            for operand, value in zip(operands, op.operands, strict=True)
        ]
        if isinstance(op, arith.CmpfOp):
            return _float_relation(wide[0], wide[1], predicate_of(op))
        if isinstance(op, arith.FPToUIOp | arith.FPToSIOp) and type == i1:
            return _relation(wide[0], *((Expr("1"), "ge") if isinstance(op, arith.FPToUIOp) else (Expr("-1"), "le")))
        if isinstance(op, arith.FPToUIOp):
            return call(self.type_name(type), self.to_integer(wide[0], source, f"u{self.type_name(type)}"))
        if isinstance(op, arith.FPToSIOp):
            return self.to_integer(wide[0], source, self.type_name(type))
        if isinstance(op, arith.ExtFOp | arith.TruncFOp):
            return self._rounded(wide[0] if f64 not in (source, type) else self.to_float(wide[0], source, type), type)
        name = scalar_name(op)
        if name == "math.nextafter":
            own, bits = self.type_name(type), f"int{bits_of(type)}_t"
            patterns = (call(f"tl::bit_cast<{bits}, {own}>", operand) for operand in operands)
            return call(f"tl::bit_cast<{own}, {bits}>", call("tl::next_after", *patterns, *wide))
        if name == "math.fpowi":
            wide[1] = self._signed(wide[1], op.operands[1].type)
        if type != f64 and may_approximate(op):
            return self._rounded(self.approximation(name, wide), type)
        return self._rounded(self.function(name, wide, f64 if type == f64 else f32), type)

    def _as_float(self, value: Expr, type: Attribute) -> Expr:
        return call(self.type_name(f64 if type == f64 else f32), value)

    def _rounded(self, value: Expr, type: Attribute) -> Expr:
        return self.narrow(value, type) if bits_of(type) < 32 else value

    def _unsigned(self, value: Expr, type: Attribute) -> Expr:
        return value if type == i1 else call(f"u{self.type_name(type)}", value)

    def _signed(self, value: Expr, type: Attribute) -> Expr:
        return Expr(f"-int32_t({value})", UNARY) if type == i1 else value

    def _from_integers(self, op: Operation, operands: list[Expr], source: Attribute, type: Attribute) -> Expr:
        name, result = op.name, self.type_name(type)
        if isinstance(op, arith.SIToFPOp):
            return self._rounded(self.to_float(self._signed(operands[0], source), source, type), type)
        if isinstance(op, arith.UIToFPOp):
            value = self._unsigned(operands[0], source)
            value = value if bits_of(source) == 64 else call("int64_t" if bits_of(source) == 32 else "int32_t", value)
            return self._rounded(self.to_float(value, source, type), type)
        if isinstance(op, arith.IndexCastOp | arith.ExtSIOp | arith.TruncIOp):
            value = self._signed(operands[0], source)
            return call(result, infix(value, "&", Expr("1"), BITS) if type == i1 else value)
        if isinstance(op, arith.ExtUIOp) or name == "arith.index_castui":
            return call(result, self._unsigned(operands[0], source))
        if type == i1:
            return _logic(name, operands)
        if name in _INTEGER_HELPERS:
            if name.endswith("ui") or name in ("math.ctlz", "math.cttz", "math.ctpop"):
                return call(result, call(f"tl::{_INTEGER_HELPERS[name]}<u{result}>", *operands))
            return call(f"tl::{_INTEGER_HELPERS[name]}<{result}>", *operands)
        if name.startswith("arith.sh") and constant_int(op.operands[1]) not in range(bits_of(type)):
            if name == "arith.shrsi":
                return call(f"tl::shift_right<{result}>", *operands)
            return call(result, call(f"tl::shift_{'left' if name == 'arith.shli' else 'right'}<u{result}>", *operands))
        # A literal is an `int`, so it would make the whole operation 32 bits wide.
        if bits_of(type) == 64 and operands[0].text.lstrip("-").isdigit():
            shifts = name.startswith("arith.sh")
            if shifts or operands[1].text.lstrip("-").isdigit():
                operands = [call(result, operands[0]), operands[1]]
        flags = op.properties.get("overflowFlags")
        fits = isinstance(flags, arith.IntegerOverflowAttr) and arith.IntegerOverflowFlag.NSW in flags.data
        wraps = type != IndexType() and not fits
        if name in _SIGNED and not (wraps and name in _UNSIGNED):
            value = infix(operands[0], _SIGNED[name][0], operands[1], _SIGNED[name][1])
            return value if bits_of(type) >= 32 else call(result, value)
        if name not in _UNSIGNED:
            raise UnsupportedScalar(f"{name} is not supported on {self.PROCESSOR}")
        left, right = (self._unsigned(operand, type) for operand in operands)
        left = left if bits_of(type) >= 32 else call("uint32_t", left)
        return call(result, infix(left, _UNSIGNED[name][0], right, _UNSIGNED[name][1]))


class UnsupportedScalar(Exception):
    """Becomes a `CompileError` once the op is known."""


def _shortest_f32(number: float) -> str:
    packed = struct.pack("f", number)
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return repr(
        next((short for short in candidates if abs(short) < 3.4e38 and struct.pack("f", short) == packed), number)
    )


def _relation(left: Expr, right: Expr, relation: str) -> Expr:
    if left.text.isdigit() and not right.text.isdigit():
        left, right, relation = right, left, _MIRRORED.get(relation, relation)
    return infix(left, _RELATIONS[relation], right, EQUALITY if relation in ("eq", "ne") else RELATION)


def _not(value: Expr) -> Expr:
    return Expr(f"!{value.at_least(ATOM)}", UNARY)


def _float_relation(left: Expr, right: Expr, predicate: str) -> Expr:
    if predicate in ("true", "false"):
        return Expr(predicate)
    if predicate in ("ord", "uno"):
        ordered = infix(_relation(left, left, "eq"), "&&", _relation(right, right, "eq"), AND)
        return ordered if predicate == "ord" else _not(ordered)
    if predicate in ("one", "ueq"):
        different = infix(_relation(left, right, "lt"), "||", _relation(left, right, "gt"), OR)
        return different if predicate == "one" else _not(different)
    if predicate[0] == "o" or predicate == "une":
        return _relation(left, right, predicate[1:])
    return _not(_relation(left, right, _OPPOSITE[predicate[1:]]))


def _logic(name: str, operands: list[Expr]) -> Expr:
    left, right = operands[0], operands[-1]
    if name in ("arith.andi", "arith.muli", "arith.minui", "arith.maxsi"):
        return infix(left, "&&", right, AND)
    if name in ("arith.ori", "arith.maxui", "arith.minsi"):
        return infix(left, "||", right, OR)
    if name in ("arith.xori", "arith.addi", "arith.subi"):
        return _not(left) if right.text == "true" else _relation(left, right, "ne")
    if name in ("arith.shli", "arith.shrui"):
        return infix(left, "&&", _not(right), AND)
    if name.startswith("arith.rem"):
        return Expr("false")
    if name in ("math.ctlz", "math.cttz"):
        return _not(left)
    if "div" in name or name in ("arith.shrsi", "math.absi", "math.ctpop"):  # a divisor can only be true
        return left
    raise UnsupportedScalar(f"{name} is not supported on i1")
