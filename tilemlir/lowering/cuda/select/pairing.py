"""Does the work of two neighbouring registers in one instruction. NVIDIA's compiler does not by itself.

Every chip has that for f16 and bf16 arithmetic and for conversions to and from 8 bits, and sm_100a for f32 arithmetic.
Each result has the bits that it would have alone.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import bf16, f16, f32, i8, i16
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.affine import summands
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import launch_of
from tilemlir.dialects.nvgpu_ext import FP8_TYPES, PairedOp, ReadOp, SaturateOp, SwizzleOp, WriteOp, WritePairOp
from tilemlir.dialects.tile import bytes_of, constant_int, marks
from tilemlir.dialects.tile.elements import ElementType
from tilemlir.dialects.tile.sync import PositionOp
from tilemlir.dialects.tile.traits import is_arithmetic
from tilemlir.ir.builder import Builder, Int, named
from tilemlir.ir.fast_math import may_approximate
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.lowering.cuda.select.quotients import as_division
from tilemlir.lowering.cuda.select.small_integers import Pair, SmallIntegers, converts_small_integer
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import is_harmless
from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.transforms.rewriting import set_operand

_SHARED_KINDS = {"arith.addf": "add", "arith.subf": "sub", "arith.mulf": "mul"}
_F32_KINDS = {**_SHARED_KINDS, "math.fma": "fma"}
# A narrow fma is defined by way of f32, which rounds twice.
_HALF_KINDS = {**_SHARED_KINDS, "arith.maxnumf": "max", "arith.minnumf": "min"}
_READS = (ReadOp, PositionOp, SwizzleOp, scf.IfOp)
# With fewer f32, moving the values into neighbouring registers costs what pairing saves.
FEWEST_PAIRED = 4


def has_pairs(target: Target) -> bool:
    return "tcgen05" in target.engines


def pair_trips(register: Int, site: Site, total: int = 0) -> None:
    """Runs the trips of the loop that counts `register` two at a time. They must be independent.

    `total` is the number of registers, if this loop takes only a part of them.
    """
    if register.known is not None:
        return
    rewriter, counter = site.rewriter, register.value
    assert isinstance(counter, BlockArgument)
    body, loop = counter.block, counter.block.parent_op()
    assert isinstance(loop, scf.ForOp)
    if (trips := constant_int(loop.ub) or 0) % 2:
        return
    wide = has_pairs(site.block.target) and marks.UNROLL.is_on(loop) and max(trips, total) >= FEWEST_PAIRED
    if wide:
        _expose_products(body, rewriter)
    ops = list(body.ops)[:-1]
    small = {op for op in ops if converts_small_integer(op, site.block.ranges)}
    if not small and not any(_kind(op, wide) for op in ops):
        return
    set_operand(rewriter, loop, 2, Builder.before(loop, rewriter).int32(2).value)
    pairs = _Pairs(counter, ops[0], site)
    for op in ops:
        if op in small:
            pairs.convert(op)
        elif kind := _kind(op, wide):
            pairs.join(op, kind)
        else:
            pairs.repeat(op)


def _kind(op: Operation, wide: bool) -> str | None:
    if len(op.results) != 1 or not op.operands:
        return None
    source, type = op.operands[0].type, op.results[0].type
    if isinstance(op, SaturateOp):
        return "saturate" if type in (i8, *FP8_TYPES) else None
    if isinstance(op, arith.TruncFOp):
        return "round" if type in FP8_TYPES and source in (f16, bf16, f32) else None
    if isinstance(op, arith.FPToSIOp):
        return "truncate" if type == i8 and source in (f16, bf16, f32) else None
    if isinstance(op, arith.ExtFOp):
        return "widen" if source in FP8_TYPES else None
    return (_HALF_KINDS if type in (f16, bf16) else _F32_KINDS if wide and type == f32 else {}).get(op.name)


class _Pairs:
    """The loop's ops become those of the even trip, and this adds the odd one's."""

    def __init__(self, counter: SSAValue, first: Operation, site: Site) -> None:
        self._rewriter, self._streamed, self._ranges = site.rewriter, site.block.streamed, Ranges(launch_of(first))
        self._odd: dict[SSAValue, SSAValue] = {counter: (Builder.before(first, site.rewriter).wrap(counter) + 1).value}
        """It lacks the values that both trips share."""
        self._gaps = {counter: 1}
        """For an integer, how much larger the odd trip's is, if that is a constant."""

    def _both(self, value: SSAValue) -> Pair:
        return value, self._odd.get(value, value)

    def _replace(self, op: Operation, pair: Pair) -> None:
        low, self._odd[pair[0]] = (named(half, op.results[0].name_hint) for half in pair)
        self._rewriter.replace(op, [], [low])

    def convert(self, op: Operation) -> None:
        integers = SmallIntegers(Builder.before(op, self._rewriter), op.results[0].type, self._ranges, self._streamed)
        if converts_small_integer(op, self._ranges, (values := self._both(op.operands[0]))[1]):
            self._replace(op, integers.convert(values, isinstance(op, arith.UIToFPOp)))
        else:
            self.repeat(op)

    def join(self, op: Operation, kind: str) -> None:
        b, type = Builder.before(op, self._rewriter), op.results[0].type
        halves = [half for operand in op.operands for half in self._both(operand)]
        if kind in ("round", "truncate"):
            halves = [_as_float(b, half, f32) for half in halves]
        paired = b.add(PairedOp(*halves, kind=kind, type=f16 if kind == "widen" else type))
        self._odd[paired.low] = paired.high
        self._replace(op, (_as_float(b, paired.low, type), _as_float(b, paired.high, type)))

    def repeat(self, op: Operation) -> None:
        b = Builder.after(op, self._rewriter)
        if (earlier := _before_round_trip(op)) is not None:
            self._rewriter.replace(op, [], [earlier])
        elif isinstance(op, WriteOp) and self._writes_converted_pair(op):
            b.add(WritePairOp(*self._both(op.value), op.dest, op.offset))
            self._rewriter.erase(op)
        elif isinstance(op, ReadOp) and self._reads_two_bytes(op):
            both, type = b.result(ReadOp(op.source, op.offset, result=i16, alone=op.alone)), op.result.type
            low, high = (b.result(arith.TruncIOp(part, i8)) for part in (both, (b.wrap(both) >> 8).value))
            if type != i8:
                low, high = (b.result(arith.BitcastOp(part, type)) for part in (low, high))
            self._replace(op, (low, high))
        elif (gap := self._gap(op)) is not None:
            if gap:
                self._gaps[op.results[0]], self._odd[op.results[0]] = gap, (b.wrap(op.results[0]) + gap).value
        elif not self._is_shared(op):
            b.add(op.clone(self._odd))

    def _writes_converted_pair(self, op: WriteOp) -> bool:
        is_pair = isinstance(op.value.owner, PairedOp) and bytes_of(op.value.type) == 1
        return is_pair and memory_of(op.dest) == "fragment" and self._starts_pair(op.offset)

    def _reads_two_bytes(self, op: ReadOp) -> bool:
        return bytes_of(op.result.type) == 1 and memory_of(op.source) == "shared" and self._starts_pair(op.offset)

    def _starts_pair(self, offset: SSAValue) -> bool:
        return self._gaps.get(offset) == 1 and self._is_even(offset)

    def _is_even(self, value: SSAValue) -> bool:
        if self._ranges[value].divisor % 2 == 0:
            return True
        return isinstance(op := value.owner, SwizzleOp | arith.AddiOp) and all(map(self._is_even, op.operands))

    def _is_shared(self, op: Operation) -> bool:
        """Neither trip writes what the other reads, so equal reads give equal values."""
        if not (is_arithmetic(op) or isinstance(op, _READS)) or not is_harmless(op):
            return False
        return not any(value in self._odd for inner in op.walk() for value in inner.operands)

    def _gap(self, op: Operation) -> int | None:
        if not (is_arithmetic(op) or isinstance(op, SwizzleOp)) or self._gaps.keys().isdisjoint(op.operands):
            return None
        if any(value in self._odd and value not in self._gaps for value in op.operands):
            return None
        ranges, result = self._ranges, op.results[0]
        steps = [step for value in op.operands if (step := self._gaps.get(value))]
        if isinstance(op, arith.AddiOp | SwizzleOp) and steps == [1] and self._is_even(result):
            return 1  # it cannot wrap, whatever its range, and a swizzle leaves the last bit alone
        gap = None
        if terms := summands(result, ranges):
            gap = sum(factor * self._gaps.get(term, 0) for term, factor in terms)
        elif (division := as_division(op)) and (dividend := ranges[op.operands[0]]).low >= 0:
            step = self._gaps[op.operands[0]]
            if 0 < step < math.gcd(dividend.divisor, division.divisor):
                gap = step if division.is_remainder else 0
        if not gap:
            return gap
        return gap if abs(gap) + max(-ranges[result].low, ranges[result].high) < _limit(result) else None


def _before_round_trip(op: Operation) -> SSAValue | None:
    """The half of a pair that `op` gives back, after it was widened."""
    if not isinstance(op, arith.TruncFOp) or not isinstance(widened := op.input.owner, arith.ExtFOp):
        return None
    return widened.input if isinstance(widened.input.owner, PairedOp) and widened.input.type == op.result.type else None


def _limit(value: SSAValue) -> int:
    return 1 << ElementType.of(value.type).bits - 1


def _as_float(b: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """For a value that `type` holds exactly."""
    return value if value.type == type else convert_as_copy(b, value, value.type, type)


def _expose_products(body: Block, rewriter: PatternRewriter) -> None:
    """Spells out the multiplication within an approximate `exp`."""
    from xdsl.dialects.math import Exp2Op, ExpOp  # slow to import

    for op in list(body.ops):
        if isinstance(op, ExpOp) and op.result.type == f32 and may_approximate(op):
            b = Builder.before(op, rewriter)
            power = b.result(arith.MulfOp(op.operand, b.constant(math.log2(math.e), f32)), "power")
            rewriter.replace(op, [], [b.result(Exp2Op(power), op.result.name_hint)])
