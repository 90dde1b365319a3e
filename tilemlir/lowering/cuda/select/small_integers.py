"""Turns two small integers into 16-bit floats with no conversion instruction.

The f16 with the bits `0x6400 | n` is 1024 + n. So both integers are masked into the fractions of such floats, and one
paired subtraction leaves them exact. How many bits they have comes from their range. The shifts, masks and casts that
made them are traced back to the word that holds those bits, so that they need not run at all.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.affine import Terms, linear_terms
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.nvgpu_ext import PairedOp, ReadOp, SpliceOp
from tilemlir.dialects.tile import constant_int
from tilemlir.dialects.tile.elements import ElementType
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.quotients import as_division, split_terms, sum_of

Pair = tuple[SSAValue, SSAValue]
_FRACTION_BITS: dict[Attribute, int] = {f16: 10, bf16: 7}
_SIGN = 0x8000
_CASTS = (arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, arith.IndexCastOp)


class _Width(NamedTuple):
    bits: int
    signed: bool


def _bits(value: SSAValue) -> int:
    return ElementType.of(value.type).bits


def _width(values: Pair, ranges: Ranges, unsigned: bool = False) -> _Width:
    low, high = min(ranges[value].low for value in values), max(ranges[value].high for value in values)
    if (unsigned and low < 0) or high - low >= 2**32:
        return _Width(_bits(values[0]), not unsigned)
    return _Width(int(max(high, -low - 1, 1)).bit_length() + (low < 0), low < 0)


def converts_small_integer(op: Operation, ranges: Ranges, other: SSAValue | None = None) -> bool:
    """`other` is the integer that is converted beside its own."""
    if not isinstance(op, arith.SIToFPOp | arith.UIToFPOp) or op.result.type not in _FRACTION_BITS:
        return False
    width = _width((op.input, other or op.input), ranges, isinstance(op, arith.UIToFPOp))
    return width.bits <= max(_FRACTION_BITS[op.result.type], 8) and _bits(op.input) > 1


class SmallIntegers:
    def __init__(self, b: Builder, type: Attribute, ranges: Ranges, streamed: set[SSAValue]) -> None:
        self._b, self._type, self._ranges, self._streamed = b, type, ranges, streamed
        self._fraction = _FRACTION_BITS[type]

    def convert(self, values: Pair, unsigned: bool = False, plus: int = 0) -> Pair:
        """Both `values`, which `converts_small_integer` has passed, with a constant added."""
        width, (low, high) = _width(values, self._ranges, unsigned), (value.owner for value in values)
        is_sum = isinstance(low, arith.AddiOp | arith.SubiOp) and type(low) is type(high) and not plus
        if is_sum and not (unsigned and width.bits == _bits(values[0])) and not any(map(self._ranges.may_wrap, values)):
            assert isinstance(low, Operation) and isinstance(high, Operation)
            left, right = zip(low.operands, high.operands, strict=True)
            sign = 1 if isinstance(low, arith.AddiOp) else -1
            if all(_width(side, self._ranges).bits <= 8 for side in (left, right)):
                if right[0] is right[1] and (constant := constant_int(right[0])) is not None:
                    return self.convert(left, plus=sign * constant)
                return self._paired("add" if sign == 1 else "sub", self.convert(left), self.convert(right))
        return self._from_bits(values, width, plus)

    def _paired(self, kind: str, left: Pair, right: Pair) -> Pair:
        paired = self._b.add(PairedOp(*left, *right, kind=kind))
        return paired.low, paired.high

    def _add(self, pair: Pair, low: int, high: int) -> Pair:
        if low == high == 0:
            return pair
        return self._paired("add", pair, (self._b.constant(low, self._type), self._b.constant(high, self._type)))

    def _from_bits(self, values: Pair, width: _Width, plus: int) -> Pair:
        words, starts, places = zip(*(self._locate(value, width.bits) for value in values), strict=True)
        selector = starts[0] * 0x11 + starts[1] * 0x1100 + 0x5410

        def splice(mask: int, flips: int) -> Pair:
            """Each half gets the exponent at which the last bit of its integer counts 1."""
            one = (1 << 14 - self._fraction) - 1
            halves = [(one + self._fraction - place << self._fraction) ^ flips << place for place in places]
            masks = mask << places[0] | mask << places[1] + 16
            made = SpliceOp(*words, selector.value, type=self._type, mask=masks, flips=halves[0] | halves[1] << 16)
            return self._b.add(made).low, made.high

        top = 1 << width.bits - 1
        if width.bits > self._fraction:  # a byte in bf16: 128 + the low bits, less 128 or 256 by the top one
            pair = self._paired("add", splice(top - 1, 0), splice(top, _SIGN | (0 if width.signed else top)))
            offsets = [0 if width.signed else top] * 2
        else:
            pair = splice(2 * top - 1, top * width.signed)
            offsets = [-(1 << self._fraction - place) - top * width.signed for place in places]
        if all(abs(offset + plus) <= 2 << self._fraction for offset in offsets):
            return self._add(pair, *(offset + plus for offset in offsets))
        return self._add(self._add(pair, *offsets), plus, plus)

    def _locate(self, value: SSAValue, bits: int) -> tuple[SSAValue, Int, int]:
        """An i32, one of its bytes, and the bit of that at which the integer starts."""
        b, ranges = self._b, self._ranges
        source, shift = self._trace(value, bits)
        word, start = self._word_around(source)
        whole, rest = split_terms(shift, 8, ranges)
        if set(rest) - {None}:
            moved = arith.ShRUIOp(word, (sum_of(b, shift, ranges).to(i32) + start * 8).value)
            return b.pure(moved), b.int32(0), 0
        place, start = rest.get(None, 0), start + sum_of(b, whole, ranges, 8).to(i32)
        if place + bits > self._fraction:
            word, place = (b.wrap(word) >> place).value, 0
        return word, start, place

    def _word_around(self, value: SSAValue) -> tuple[SSAValue, Int]:
        """An i32 that holds `value`, and the byte at which it starts. Neighbouring words of a tile load as one."""
        b, read = self._b, value.owner
        if _bits(value) >= 32:
            return value if value.type == i32 else b.index(value).to(i32).value, b.int32(0)
        if isinstance(read, ReadOp) and read.source in self._streamed:
            terms = split_terms(linear_terms(read.offset, ranges=self._ranges), 4, self._ranges)
            whole, rest = (sum_of(b, part, self._ranges).to(i32) for part in terms)
            if self._ranges[rest.value].fits(8):  # it is not swizzled
                return b.pure(ReadOp(read.source, (whole + (rest & -4)).value, result=i32)), rest & 3
        return b.pure(arith.ExtUIOp(value, i32)), b.int32(0)

    def _trace(self, value: SSAValue, bits: int) -> tuple[SSAValue, Terms]:
        """The earliest value that has the low `bits` of this one, and how far up it has them."""
        ranges, shift = self._ranges, Terms()
        first, end = 0, bits  # they lie somewhere in between
        while isinstance(op := value.owner, Operation) and op.operands:
            source, moved = op.operands[0], Terms()
            least = most = 0
            division = as_division(op) if ranges[source].low >= 0 else None
            if isinstance(op, arith.SelectOp) and (holds := self._truth(op.cond)) is not None:
                source = op.lhs if holds else op.rhs
            elif isinstance(op, arith.AndIOp):
                if ~(constant_int(op.rhs) or 0) & (1 << end) - (1 << first):
                    break
            elif isinstance(op, arith.ShRSIOp | arith.ShRUIOp | arith.ShLIOp) and ranges[op.rhs].fits(8):
                sign = -1 if isinstance(op, arith.ShLIOp) else 1
                least, most = sorted(sign * int(amount) for amount in ranges[op.rhs][:2])
                moved = {term: sign * factor for term, factor in linear_terms(op.rhs, ranges=ranges).items()}
                if ranges[op.rhs].low < 0:
                    break
            elif division and division.divisor.bit_count() == 1:
                if not division.is_remainder:
                    least = most = moved[None] = division.divisor.bit_length() - 1
                elif 1 << end > division.divisor:
                    break
            elif not isinstance(op, _CASTS):
                break
            if first + least < 0 or end + most > min(_bits(source), 32) or _bits(source) == 1:
                break
            value, first, end = source, first + least, end + most
            for term, factor in moved.items():
                if term is not None and ranges[term].low == ranges[term].high:
                    shift[None] = shift.get(None, 0) + factor * int(ranges[term].low)
                else:
                    shift[term] = shift.get(term, 0) + factor
        return value, shift

    def _truth(self, condition: SSAValue) -> bool | None:
        test = condition.owner
        if not isinstance(test, arith.CmpiOp) or predicate_of(test) not in ("eq", "ne"):
            return None
        left, right = self._ranges[test.lhs], self._ranges[test.rhs]
        if left.low != left.high or right.low != right.high:
            return None
        return (left.low == right.low) == (predicate_of(test) == "eq")
