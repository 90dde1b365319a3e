"""Writes `tile.sort` with the vector unit's own sorts, which order f32 scores from the greatest down.

    tile.sort %x, %best, %at : <128xf16>, <8xf16>, <8xi32>      tile.parallel { scores[j] = x[j]'s rank; places[j] = j }
                                                            ->  ascend.sort_runs(%runs, %scores, %places)
                                                                ascend.merge(%merged, %runs) {lengths = [8, 8, 8, 8]}
                                                                tile.parallel { at[j] = merged[2 * j + 1] }
                                                                tile.parallel { best[j] = x[at[j]] }

Runs of 32 are merged four at a time, and only as much of each as the destinations can hold. The calls keep ties in
order, so an element that no one score can rank is sorted by its least significant digit first, and then by the others.
The manual does not say where they put NaN. An f32 is therefore its own score only in a tile that is found to have none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, root_of, users
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of, statements
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.ascend.sorting import LONGEST_LIST, MOST_LISTS, RECORD_BYTES, RUN, MergeOp, SortRunsOp
from tilemlir.dialects.ascend.vector import MOST_REPEATS, VectorOp
from tilemlir.dialects.tile import (
    AllocOp,
    BufType,
    CopyOp,
    FillOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    SortOp,
    bytes_of,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.ascend.passes.expand_folds import Expansion, block_shape, blocks
from tilemlir.lowering.ascend.passes.vectorize import free_bytes
from tilemlir.lowering.ascend.select.vector.scratch import LEAST_SCRATCH
from tilemlir.lowering.sorting import key_of
from tilemlir.targets.description import Target, round_up
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.views import derived_name, privatise_views

_Score = Callable[[SSAValue], SSAValue]
_WORDS = RECORD_BYTES // 4
_DIGIT_BITS = 22
# Merging four at a time would give lists of 8,192, which is too long. Three at a time reaches 3,456.
_LONGEST_BY_FOURS, _LONGEST_BY_THREES = 2048, 3456


class ExpandSorts(LaunchPass):
    name = "tile-expand-sorts"
    AFTER = "tile-place"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if not (sorts := ops_of(launch, SortOp)):
            return
        _clear_unwritten([root_of(op.source) for op in sorts], Ranges(launch))
        for op, free in zip(sorts, free_bytes(launch, target, sorts), strict=True):
            _Sort(op, max(free // 2, LEAST_SCRATCH), target).expand()
            erase(op)
        for made in statements(launch):
            if isinstance(made, ParallelOp | FillOp | CopyOp | ReduceOp | VectorOp) and not engine_of(made):
                marks.ENGINE.set(made, target.elementwise_engine)
        privatise_views(launch)


def _clear_unwritten(tiles: list[SSAValue], ranges: Ranges) -> None:
    """Of these and all that flows into them. A line that the program drops still steers a branch and a Gather."""
    for tile in tiles:
        writers = (op for op in users(tile) if any(each.writes and each.root is tile for each in accesses(op)))
        sources = dict.fromkeys(each.root for op in writers for each in accesses(op) if not each.writes)
        tiles += [source for source in sources if isinstance(source.owner, AllocOp) and source not in tiles]
        uses = TileUses(tile, ranges)
        if memory_of(tile) == "ub" and uses.live_into(uses.home, live_after=False):
            b = Builder.before(uses.at(uses.home)[0])
            b.add(FillOp(b.constant(0, element_type_of(tile)), tile))


class _Sort(Expansion):
    """In scratch, the sorted axis is the last."""

    def __init__(self, op: SortOp, budget: int, target: Target) -> None:
        super().__init__(op, budget)
        self._op, self._target, self._source = op, target, op.source
        self._length, self._kept = shape_of(op.source)[op.axis], shape_of(op.values)[op.axis]
        self._padded = round_up(self._length, RUN)
        self._starts: list[Int] = []
        self._lines: list[int] = []
        """The block that is being sorted, along the other dimensions."""

    def expand(self) -> None:
        b, op = self.b, self._op
        if root_of(op.source) in map(root_of, op.dests):
            self._source = copy_into_new(b, op.source, "ub", "before")
        is_plain = self._has_no_nan() if element_type_of(op.source) == f32 else None
        lines = [size for dim, size in enumerate(shape_of(op.source)) if dim != self.axis]
        sizes = block_shape([*lines, self._padded], len(lines), [i32] * 2 * _WORDS, self.budget)
        for self._starts, self._lines in blocks(b, lines, sizes[:-1]):
            is_final = op.indices is not None and element_type_of(op.indices) == i32 and self._lines == lines
            is_final &= self.axis == len(lines)
            order = op.indices if op.indices and is_final else self._tile(self._kept, i32, "order")
            if is_plain is None:
                self._sort(self._digits(), order)
            else:
                with_nan = [self._nan_or_not, self._with_nan_as_infinity]
                b.branch(is_plain, partial(self._sort, [self._number], order), partial(self._sort, with_nan, order))
            for dest in op.dests:
                if dest is not order:
                    self._deliver(order, dest)

    def _has_no_nan(self) -> Int:
        """By the sum of all elements. Infinities of both signs give NaN too, which only costs time."""
        b, total = self.b, self._source
        while math.prod(shape := shape_of(total)) > 1:
            terms, total = total, b.alloc(BufType(shape[:-1] or [1], f32, "ub"), derived_name(self._source, "sum"))
            b.add(ReduceOp("add", terms, total, len(shape) - 1))
        found = b.add(LoadOp(total, [b.index(0).value] * len(shape)), self._target.scalar_engine).result
        return b.wrap(b.pure(arith.CmpfOp(found, found, "oeq"))).named("has_no_nan")

    def _number(self, x: SSAValue) -> SSAValue:
        """Either way, both zeros become +0."""
        zero = self.b.constant(0, f32)
        return self.b.pure(arith.AddfOp(x, zero) if self._op.descending else arith.SubfOp(zero, x))

    def _unless_nan(self, x: SSAValue, score: SSAValue) -> SSAValue:
        b, largest = self.b, math.inf if self._op.descending else -math.inf
        return b.select(b.wrap(b.pure(arith.CmpfOp(x, x, "oeq"))), score, b.constant(largest, f32))

    def _nan_or_not(self, x: SSAValue) -> SSAValue:
        return self._unless_nan(x, self.b.constant(0, f32))

    def _with_nan_as_infinity(self, x: SSAValue) -> SSAValue:
        return self._unless_nan(x, self._number(x))

    def _digits(self) -> list[_Score]:
        b, bits = self.b, 8 * bytes_of(element_type_of(self._source))

        def digit(shift: int, x: SSAValue) -> SSAValue:
            rest = key_of(b, self._op, x) >> shift
            own = rest if shift + _DIGIT_BITS >= bits else rest & 2**_DIGIT_BITS - 1
            own = own if own.type == i32 else b.wrap(b.pure(arith.TruncIOp(own.value, i32)))
            return b.pure(arith.SIToFPOp((own * -1).value, f32))

        return [partial(digit, shift) for shift in range(0, bits, _DIGIT_BITS)]

    def _tile(self, length: int, element: Attribute, name: str, alignment: int | None = None) -> SSAValue:
        tile = self.b.alloc(BufType([*self._lines, length], element, "ub"), derived_name(self._op.source, name))
        assert isinstance(tile.owner, AllocOp)
        marks.ALIGNMENT.set(tile.owner, alignment)
        return tile

    def _in_tile(self, line: Sequence[SSAValue], position: Int | SSAValue) -> list[Int]:
        point = [start + at for start, at in zip(self._starts, line, strict=True)]
        return [*point[: self.axis], self.b.index(position), *point[self.axis :]]

    def _sort(self, digits: Sequence[_Score], order: SSAValue) -> None:
        """Padding has the least score and comes last, so it stays last."""
        b, places = self.b, self._tile(self._padded, i32, "places", RUN * 4)
        with b.parallel([*self._lines, self._padded]) as point:
            self.store(b.int32(point[-1]).value, places, point)
        for digit in digits:
            scores = self._tile(self._padded, f32, "scores", RUN * 4)
            if self._padded > self._length:
                b.add(FillOp(b.constant(-math.inf, f32), scores))
            with b.parallel([*self._lines, self._length]) as point:
                position = point[-1] if digit is digits[0] else self.load(places, point)
                self.store(digit(self.load(self._source, self._in_tile(point[:-1], position))), scores, point)
            is_last = digit is digits[-1]
            records = self._merged(self._sorted_runs(scores, places), self._kept if is_last else self._padded)
            places = order if is_last else self._tile(self._padded, i32, "places", RUN * 4)
            with b.parallel(shape_of(places)) as point:
                self.store(self.load(records, [*point[:-1], b.wrap(point[-1]) * _WORDS + 1]), places, point)

    def _sorted_runs(self, scores: SSAValue, places: SSAValue) -> SSAValue:
        runs, most = self._tile(self._padded * _WORDS, i32, "runs", RUN * RECORD_BYTES), RUN * MOST_REPEATS
        total = math.prod(shape_of(scores))
        for start in range(0, total, most):
            starts, count = [start * _WORDS, start, start] if start else None, min(total - start, most)
            self.b.add(SortRunsOp(runs, scores, places, function="Sort32", type="f32", count=count, starts=starts))
        return runs

    def _merged(self, source: SSAValue, kept: int) -> SSAValue:
        """A line has `lists` of `size` records, but the last has `last`."""
        lists, size, last, kept = self._padded // RUN, RUN, RUN, max(kept, 2)
        is_long = kept > LONGEST_LIST and self._padded > MOST_LISTS * _LONGEST_BY_FOURS
        if is_long and self._padded > (most := MOST_LISTS * _LONGEST_BY_THREES):
            raise CompileError(f"{self._target.name} sorts at most {most} elements, not {self._length}", self._op)
        while lists > 1:
            ways = 3 if is_long and RUN < size < _LONGEST_BY_THREES else MOST_LISTS
            groups, others = divmod(lists - 1, ways)
            whole, tail = [min(size, kept)] * ways, [min(size, kept)] * others + [min(last, kept)]
            dest = self._tile(round_up((groups * sum(whole) + sum(tail)) * _WORDS, 8), i32, "merged")
            merge = partial(self._merge, dest, source, steps=(sum(whole), ways * size))
            if groups or tail == whole:
                merge(whole, size, range(groups + (tail == whole)))
            if not others:  # a merge takes two lists at least
                merge([tail[0] - tail[0] // 2, tail[0] // 2], tail[0] - tail[0] // 2, range(groups, groups + 1))
            elif tail != whole:
                merge(tail, size, range(groups, groups + 1))
            source, lists, size, last = dest, groups + 1, sum(whole), sum(tail)
        return source

    def _merge(
        self, dest: SSAValue, source: SSAValue, lengths: list[int], spacing: int, groups: range, steps: Sequence[int]
    ) -> None:
        """`steps` are the records from one group to the next, in `dest` and in `source`."""
        pitches, words = [shape_of(tile)[-1] for tile in (dest, source)], [step * _WORDS for step in steps]
        loops = [loop for loop in ((math.prod(self._lines), pitches), (len(groups), words)) if loop[0] > 1]
        self.b.add(
            MergeOp(
                dest, source, function="MrgSort", type="f32", count=sum(lengths), lengths=lengths, spacing=spacing,
                starts=[groups.start * step for step in words] if groups.start else None,
                trips=[trips for trips, _ in loops] or None, steps=[step for _, own in loops for step in own] or None,
            )
        )  # fmt: skip

    def _deliver(self, order: SSAValue, dest: SSAValue) -> None:
        b, axis = self.b, self.axis
        with b.parallel([*self._lines[:axis], self._kept, *self._lines[axis:]]) as point:
            line = [*point[:axis], *point[axis + 1 :]]
            position = b.wrap(self.load(order, [*line, point[axis]]))
            if dest is self._op.values:
                value = self.load(self._source, self._in_tile(line, position))
            else:
                value = position.to(element_type_of(dest)).value
            self.store(value, dest, self._in_tile(line, point[axis]))
