"""Turns the load of a gemm's operand from a tensor in the NZ format into a copy that moves its fractals as they lie.

tile.parallel (%i, %j) in (128, 64) {
  %x = tile.load %W[(%n + %j) / 16, %k + %i, %j % 16]  ->  tile.copy %W[0, %k, %n] to %w {ascend.nz = 3}
  tile.store %x, %w[%i, %j] }

Such a tensor ends in the dimensions [columns / c, rows, c] or [columns / c, rows / 16, 16, c], where c elements take
32 bytes. The program says so only by its indices, so it means the same on every chip. The copy's last two offsets
are a row and a column of the matrix, so that later passes see how its window moves.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

from xdsl.dialects import arith
from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, point_dims, users, written_memrefs
from tilemlir.analysis.affine import summands
from tilemlir.analysis.gemms import best_unit, gemm_facts
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependents
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, per_block
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    AllocOp,
    CopyOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    constant_int,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.ascend.select.transfers import NZ
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase
from tilemlir.transforms.recompute import NotRecomputableError, Recomputation
from tilemlir.transforms.views import retype

_QUOTIENTS = arith.FloorDivSIOp, arith.DivSIOp, arith.DivUIOp, arith.ShRSIOp, arith.ShRUIOp
_REMAINDERS = arith.RemSIOp, arith.RemUIOp, arith.AndIOp
_DEEPEST = 12


class LoadFractals(LaunchPass):
    name = "tile-load-fractals"
    AFTER = "tile-split-live-ranges"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        ranges, written = Ranges(launch), written_memrefs(launch)
        gemms = {op for op, facts in gemm_facts(launch).items() if best_unit(facts, target)}
        for store in ops_of(launch, StoreOp) if gemms else ():
            parallel, load, tile = store.parent_op(), store.value.owner, store.dest
            if not isinstance(parallel, ParallelOp) or not isinstance(load, LoadOp) or load.source in written:
                continue
            if not _is_operand(tile, parallel, gemms) or element_type_of(tile) not in target.elements:
                continue
            point = point_dims(store, parallel) if len(parallel.extents) == 2 else None
            if point in ([0, 1], [1, 0]) and (matrix := _matrix_indices(load, parallel, point == [1, 0], ranges)):
                with suppress(NotRecomputableError):
                    _replace(load, store, parallel, matrix, written)
        clean(launch)


def _is_operand(tile: SSAValue, parallel: ParallelOp, gemms: set[GemmOp]) -> bool:
    """Whether one store of `parallel` fills it, and it is otherwise only multiplied."""
    if not isinstance(tile.owner, AllocOp) or buf_type(tile).scope not in (*PORTABLE_SCOPES, "l1"):
        return False
    others = [op for op in users(tile) if op is not parallel]
    views = (access for op in others for access in accesses(op) if access.root is tile)
    is_multiplied = bool(others) and all(use.op in gemms and not use.writes and is_whole(use.view) for use in views)
    return is_multiplied and sum(access.root is tile for access in accesses(parallel)) == 1


@dataclass(frozen=True)
class _Index:
    """At the point (i, j) it is `start + steps[0][i] + steps[1][j]`. Every term of `start` is a whole number."""

    start: dict[SSAValue | None, Fraction]
    steps: tuple[list[int], ...]


class _Indices:
    def __init__(self, parallel: ParallelOp, ranges: Ranges) -> None:
        self._parallel, self._ranges = parallel, ranges
        self._moving = {*parallel.indices, *dependents(parallel.indices, parallel)}

    def _along(self, dim: int | None) -> tuple[list[int], ...]:
        return tuple([at * (own == dim) for at in range(size)] for own, size in enumerate(self._parallel.extents))

    def of(self, value: SSAValue, depth: int = 0) -> _Index | None:
        if value in self._parallel.indices:
            return _Index({}, self._along(self._parallel.indices.index(value)))
        if (constant := constant_int(value)) is not None:
            return _Index({None: Fraction(constant)} if constant else {}, self._along(None))
        if value not in self._moving:
            return _Index({value: Fraction(1)}, self._along(None))
        if depth > _DEEPEST:
            return None
        if terms := summands(value, self._ranges):
            return self._sum(terms, depth + 1)
        return self._divided(value, depth + 1)

    def _sum(self, terms: list[tuple[SSAValue, int]], depth: int) -> _Index | None:
        start: dict[SSAValue | None, Fraction] = {}
        steps = self._along(None)
        for term, factor in terms:
            if (part := self.of(term, depth)) is None:
                return None
            start |= {key: start.get(key, 0) + factor * own for key, own in part.start.items()}
            steps = tuple(
                [a + factor * b for a, b in zip(*pair, strict=True)] for pair in zip(steps, part.steps, strict=True)
            )
        return _Index({key: factor for key, factor in start.items() if factor}, steps)

    def _divided(self, value: SSAValue, depth: int) -> _Index | None:
        op = value.owner
        if not isinstance(op, _QUOTIENTS + _REMAINDERS) or not 0 < (by := constant_int(op.rhs) or 0) < 64:
            return None
        by = 2**by if isinstance(op, arith.ShRSIOp | arith.ShRUIOp) else by + isinstance(op, arith.AndIOp)
        whole = self.of(op.lhs, depth)
        if whole is None or by.bit_count() > 1 or self._ranges[op.lhs].low < 0 or all(map(any, whole.steps)):
            return None
        if any(factor * (self._ranges[key].divisor if key else 1) % by for key, factor in whole.start.items()):
            return None
        if isinstance(op, _REMAINDERS):
            return _Index({}, tuple([step % by for step in steps] for steps in whole.steps))
        start = {key: factor / by for key, factor in whole.start.items()}
        return _Index(start, tuple([step // by for step in steps] for steps in whole.steps))


def _matrix_indices(load: LoadOp, parallel: ParallelOp, is_turned: bool, ranges: Ranges) -> list[_Index] | None:
    """Those along the dimensions that hold the matrix, if the points read a window of one."""
    type, width = load.source.type, per_block(load.source)
    if not isinstance(type, MemRefType) or not isinstance(type.layout, NoneAttr):
        return None
    (rows, columns), indices = parallel.extents[:: -1 if is_turned else 1], _Indices(parallel, ranges)
    still = [0] * rows, [0] * columns
    blocks, within = ((still[0], list(part)) for part in zip(*(divmod(j, width) for j in range(columns)), strict=True))
    bands = [(list(part), still[1]) for part in zip(*(divmod(i, FRACTAL_ROWS) for i in range(rows)), strict=True)]
    found = [indices.of(value) for value in load.indices]
    steps = [index and index.steps[:: -1 if is_turned else 1] for index in found]
    for down, inner in (([(list(range(rows)), still[1])], (width,)), (bands, (FRACTAL_ROWS, width))):
        rank = len(down) + 2
        if steps != [*[still] * (len(steps) - rank), blocks, *down, within] or columns % width:
            continue
        starts_whole = not any(index and index.start for index in found[-len(inner) :])
        is_forward = all(ranges[value].low >= 0 for value in load.indices[-rank : -len(inner)])
        if shape_of(load.source)[-len(inner) :] == inner and starts_whole and is_forward:
            return list(filter(None, found[-rank:]))
    return None


def _replace(load: LoadOp, store: StoreOp, parallel: ParallelOp, matrix: list[_Index], written: set[SSAValue]) -> None:
    b = Builder.before(parallel)
    b.origin = load
    first = Recomputation(b, parallel, dict.fromkeys(parallel.indices, b.index(0).value), written)

    def start(index: _Index, unit: int) -> Int:
        terms = ((b.index(first.value(key) if key else 1), factor * unit) for key, factor in index.start.items())
        return sum((term * factor.numerator // factor.denominator for term, factor in terms), b.index(0))

    rank = len(matrix)
    row, column = start(matrix[1], FRACTAL_ROWS if rank == 4 else 1), start(matrix[0], per_block(load.source))
    offsets = [*map(first.value, load.indices[:-rank]), *[b.index(0).value] * (rank - 2), row.value, column.value]
    tile = retype(store.dest, buf_type(store.dest).with_scope("l1"))
    NZ.set(b.add(CopyOp(load.source, tile, offsets), "cube.mte2"), rank)
    erase(store)
