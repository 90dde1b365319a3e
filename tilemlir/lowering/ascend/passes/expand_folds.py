"""Writes scans and `tile.multi_reduce` as a few `tile.parallel`s over whole vectors.

    tile.scan add %x, %x : <8xf32>      tile.parallel { x[j] = x[j - 1] + x[j], for j >= 1 }
                                    ->  tile.parallel { x[j] = x[j - 2] + x[j], for j >= 2 }
                                        tile.parallel { x[j] = x[j - 4] + x[j], for j >= 4 }

A scan of n elements takes log2(n) steps, each of which reaches twice as far back as the one before.
A reduction combines the upper half with the lower until one element is left. Every store starts on 32 bytes, so only
the loads of the shortest steps need `Gather`. A large tile is taken in blocks, which bounds the scratch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import is_whole, memory_of, root_of
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.structure import statements
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    MultiReduceOp,
    ScanOp,
    SliceOp,
    StoreOp,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.elements import accumulator_type, bytes_of
from tilemlir.dialects.tile.interfaces import AxisOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int, Term, index
from tilemlir.lowering.ascend.passes.fp4 import expand_fp4
from tilemlir.lowering.ascend.select.vector.scratch import LEAST_SCRATCH
from tilemlir.targets.ascend import ub_bytes
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.combiners import combine, inline_combiner
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.views import allocs, derived_name

_LANES = 64
_SCOPE = "shared"
_T = TypeVar("_T")


class ExpandFolds(LaunchPass):
    name = "tile-expand-folds"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        expand_fp4(launch)
        folds = [op for op in statements(launch) if isinstance(op, AxisOp) and type(op) in _EXPANSIONS]
        for op, budget in zip(folds, _budgets(launch, target, folds), strict=True):
            _EXPANSIONS[type(op)](op, budget).expand()
            erase(op)


def _budgets(launch: LaunchOp, target: Target, folds: Sequence[Operation]) -> list[int]:
    """For each op, half of the UB that the live tiles leave. The operands of a gemm will lie elsewhere."""
    if not folds:
        return []
    spans, capacity = positions(launch), target.memories["ub"].capacity or 0
    operands = {root_of(operand) for gemm in ops_of(launch, GemmOp) for operand in (gemm.a, gemm.b)}
    lives = [
        (lifetime(alloc, spans), ub_bytes(shape_of(alloc.result), element_type_of(alloc.result)))
        for alloc in allocs(launch)
        if alloc.result not in operands
    ]
    live = (sum(size for life, size in lives if spans[op].start in life) for op in folds)
    return [max((capacity - size) // 2, LEAST_SCRATCH) for size in live]


def block_shape(shape: Sequence[int], axis: int, scratch: Sequence[Attribute], budget: int) -> list[int]:
    """Cuts the other dimensions before `axis`, to powers of two, until tiles of the `scratch` types fit."""
    sizes = list(shape)
    for dim in sorted(range(len(sizes)), key=lambda dim: dim == axis):
        least = _LANES if dim == len(sizes) - 1 else 1
        while sum(ub_bytes(sizes, element) for element in scratch) > budget and sizes[dim] > least:
            sizes[dim] = _power_below(sizes[dim])
    return sizes


def _power_below(number: int) -> int:
    """The greatest power of two below `number`; 1 for 1."""
    return 1 << max((number - 1).bit_length() - 1, 0)


def _spans(b: Builder, first: int, end: int, size: int) -> Iterator[tuple[Int, int]]:
    """Opens a loop over the whole spans, then gives the shorter last one. Each is a start and a length."""
    whole, rest = divmod(end - first, size)
    if whole:
        with b.loop(whole * size, "start", index, step=size) as start:
            yield start + first, size
    if rest:
        yield b.wrap(end - rest), rest


def blocks(b: Builder, shape: Sequence[int], sizes: Sequence[int]) -> Iterator[tuple[list[Int], list[int]]]:
    if not shape:
        yield [], []
        return
    for start, length in _spans(b, 0, shape[0], sizes[0]):
        for starts, lengths in blocks(b, shape[1:], sizes[1:]):
            yield [start, *starts], [length, *lengths]


class Expansion:
    def __init__(self, op: AxisOp, budget: int) -> None:
        self.b, self.axis, self.budget = Builder.before(op), op.axis, budget

    def along(self, values: Sequence[_T], value: _T) -> list[_T]:
        """`values` with another one at the axis."""
        return [*values[: self.axis], value, *values[self.axis + 1 :]]

    def scratch(self, shape: Sequence[int], element: Attribute, origin: SSAValue, suffix: str) -> SSAValue:
        return self.b.alloc(BufType(shape, element, _SCOPE), derived_name(origin, suffix))

    def load(self, tile: SSAValue, point: Sequence[Term]) -> SSAValue:
        return self.b.result(LoadOp(tile, [self.b.wrap(at).value for at in point]))

    def store(self, value: SSAValue, tile: SSAValue, point: Sequence[Term]) -> None:
        self.b.add(StoreOp(value, tile, [self.b.wrap(at).value for at in point]))

    @contextmanager
    def points(self, shape: Sequence[int], first: int, end: int) -> Iterator[list[Int]]:
        """A `tile.parallel` over the part of `shape` from `first` to `end` along the axis."""
        with self.b.parallel(self.along(shape, end - first)) as indices:
            point = [self.b.wrap(at) for at in indices]
            yield self.along(point, point[self.axis] + first)


class _Scan(Expansion):
    def __init__(self, op: ScanOp, budget: int) -> None:
        super().__init__(op, budget)
        self._op = op
        self._wide = accumulator_type(element_type_of(op.source), element_type_of(op.dest))
        # Along the axis, a store starts on a multiple of this.
        self._granule = BLOCK_BYTES // bytes_of(self._wide) if op.axis == len(shape_of(op.dest)) - 1 else 1

    def expand(self) -> None:
        b, op, shape = self.b, self._op, shape_of(self._op.dest)
        sizes, source = block_shape(shape, self.axis, [self._wide] * 2, self.budget), op.source
        shifted = root_of(source) is root_of(op.dest) and source is not op.dest and not is_whole(source)
        if shifted and tuple(sizes) != shape:
            source = copy_into_new(b, source, _SCOPE, "before")
        length, size = shape[self.axis], sizes[self.axis]
        for starts, lengths in blocks(b, shape, self.along(sizes, length)):
            if size == length:
                self._scan_block(source, starts, lengths, None)
                continue
            carry = self.scratch(self.along(lengths, 1), self._wide, op.dest, "carry")
            # The first block takes no carry. Backwards it is the short one, so that all start on a multiple of `size`.
            last = (length - 1) // size * size
            start, first = (last, length - last) if op.reverse else (0, size)
            self._keep(
                self._scan_block(source, self.along(starts, b.wrap(start)), self.along(lengths, first), None), carry
            )
            for at, span in _spans(b, 0, last, size) if op.reverse else _spans(b, size, length, size):
                origin = self.along(starts, last - size - at if op.reverse else at)
                self._keep(self._scan_block(source, origin, self.along(lengths, span), carry), carry)

    def _scan_block(self, source: SSAValue, starts: list[Int], shape: list[int], carry: SSAValue | None) -> SSAValue:
        """Returns the scratch tile that holds the block's results."""
        b, length = self.b, shape[self.axis]
        current = self.scratch(shape, self._wide, self._op.dest, "even")
        spare = self.scratch(shape, self._wide, self._op.dest, "odd")
        b.add(CopyOp(self._part(source, starts, shape), current))
        for step in range((length - 1).bit_length()):
            (self._step_backwards if self._op.reverse else self._step_forwards)(current, spare, 1 << step)
            current, spare = spare, current
        if carry is not None:
            with self.points(shape, 0, length) as point:
                earlier = self.load(carry, self.along(point, b.wrap(0)))
                self.store(self._combine(earlier, self.load(current, point)), current, point)
        b.add(CopyOp(current, self._part(self._op.dest, starts, shape)))
        return current

    def _keep(self, results: SSAValue, carry: SSAValue) -> None:
        last = self.b.wrap(0 if self._op.reverse else shape_of(results)[self.axis] - 1)
        with self.points(shape_of(carry), 0, 1) as point:
            self.store(self.load(results, self.along(point, last)), carry, point)

    def _step_forwards(self, source: SSAValue, dest: SSAValue, distance: int) -> None:
        shape = shape_of(source)
        first = 0 if distance % self._granule else distance
        self._copy(source, dest, 0, first)
        with self.points(shape, first, shape[self.axis]) as point:
            own, back = self.load(source, point), point[self.axis] + -distance
            value = self._combine(self.load(source, self.along(point, back if first else back.max(0))), own)
            self.store(value if first else self.b.select(back >= 0, value, own), dest, point)

    def _step_backwards(self, source: SSAValue, dest: SSAValue, distance: int) -> None:
        shape = shape_of(source)
        end = shape[self.axis] - distance
        self._copy(source, dest, end - end % self._granule, shape[self.axis])
        with self.points(shape, 0, end) as point:
            ahead = self.load(source, self.along(point, point[self.axis] + distance))
            self.store(self._combine(ahead, self.load(source, point)), dest, point)

    def _copy(self, source: SSAValue, dest: SSAValue, first: int, end: int) -> None:
        if first < end:
            with self.points(shape_of(source), first, end) as point:
                self.store(self.load(source, point), dest, point)

    def _combine(self, one: SSAValue, other: SSAValue) -> SSAValue:
        return combine(self.b, self._op.kind, self._wide, one, other)

    def _part(self, tile: SSAValue, starts: list[Int], shape: list[int]) -> SSAValue:
        if tuple(shape) == shape_of(tile):
            return tile
        part = BufType(shape, element_type_of(tile), memory_of(tile))
        return self.b.result(SliceOp(tile, [start.value for start in starts], part))


class _Reduction(Expansion):
    def __init__(self, op: MultiReduceOp, budget: int) -> None:
        super().__init__(op, budget)
        self._op = op
        self._scalars = op.body.block.arg_types[: len(op.sources)]
        # `Gather` takes no 8-bit elements.
        self._held = [i32 if isinstance(type, IntegerType) and bytes_of(type) < 4 else type for type in self._scalars]

    def expand(self) -> None:
        b, op, shape = self.b, self._op, shape_of(self._op.sources[0])
        written, length = {root_of(dest) for dest in op.dests}, shape[self.axis]
        sources = [
            copy_into_new(b, tile, _SCOPE, "before") if root_of(tile) in written else tile for tile in op.sources
        ]
        sizes = block_shape(self.along(shape, _power_below(length)), self.axis, self._held, self.budget)
        for starts, lengths in blocks(b, shape, self.along(sizes, length)):
            self._reduce_block(sources, starts, self.along(lengths, sizes[self.axis]))

    def _reduce_block(self, sources: list[SSAValue], starts: list[Int], shape: list[int]) -> None:
        b, op, size = self.b, self._op, shape[self.axis]
        partial = [self.scratch(shape, type, dest, "partial") for dest, type in zip(op.dests, self._held, strict=True)]

        def from_sources(point: list[Int], offset: Term) -> list[SSAValue]:
            origin = self.along(starts, b.wrap(offset))
            return [self.load(tile, [start + at for start, at in zip(origin, point, strict=True)]) for tile in sources]

        with self.points(shape, 0, size) as point:
            self._write(from_sources(point, 0), partial, point)
        for start, span in _spans(b, size, shape_of(sources[0])[self.axis], size):
            with self.points(shape, 0, span) as point:
                self._fold_in(from_sources(point, start), partial, point)
        while size > 2:
            size //= 2
            with self.points(shape, 0, size) as point:
                self._fold_in(self._read(partial, self.along(point, point[self.axis] + size)), partial, point)
        kept = [dim for dim in range(len(shape)) if dim != self.axis]
        with b.parallel([shape[dim] for dim in kept] or [1]) as indices:

            def at_position(position: int) -> list[SSAValue]:
                point: list[Term] = [*indices[: self.axis], position, *indices[self.axis :]]
                return self._read(partial, point[: len(shape)])

            results = at_position(0)
            if size == 2:  # the last step goes straight to the destinations, so that its lanes run across the rows
                results = inline_combiner(b, op.body.block, results, at_position(1))
            place = [starts[dim] + at for dim, at in zip(kept, indices, strict=False)] or indices
            for result, dest in zip(results, op.dests, strict=True):
                self.store(result, dest, place)

    def _fold_in(self, values: list[SSAValue], partial: list[SSAValue], point: list[Int]) -> None:
        self._write(inline_combiner(self.b, self._op.body.block, self._read(partial, point), values), partial, point)

    def _read(self, partial: list[SSAValue], point: Sequence[Term]) -> list[SSAValue]:
        values = [self.load(tile, point) for tile in partial]
        return [
            value if value.type == type else self.b.result(arith.TruncIOp(value, type))  # type: ignore[arg-type]
            for value, type in zip(values, self._scalars, strict=True)
        ]

    def _write(self, values: list[SSAValue], partial: list[SSAValue], point: Sequence[Term]) -> None:
        for value, tile, type in zip(values, partial, self._held, strict=True):
            self.store(value if value.type == type else self.b.result(arith.ExtSIOp(value, i32)), tile, point)


_EXPANSIONS: dict[type[AxisOp], Any] = {ScanOp: _Scan, MultiReduceOp: _Reduction}
