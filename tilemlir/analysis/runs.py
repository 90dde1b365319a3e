"""Which loads and stores of a `tile.parallel` can move a run of neighbouring points as one vector.

A run of width w is the w points, along one dimension, that start at a multiple of w. It is the last by default.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import Access, accesses, memory_of, root_of
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of, static_trips
from tilemlir.dialects.tile import LoadOp, ParallelOp, StoreOp, bytes_of, constant_int, element_type_of, shape_of
from tilemlir.dialects.tile.threads import MeetingOp
from tilemlir.dialects.tile.traits import enclosing_ops, is_arithmetic, ops_of, predicate_of, terminator
from tilemlir.targets.description import GLOBAL

VECTOR_BYTES, WORD_BYTES = 16, 4
_MOST_TRIPS = 64
_CASTS = (arith.IndexCastOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp)
_KEEPING_MULTIPLES = (arith.AddiOp, arith.SubiOp, arith.MinSIOp, arith.MaxSIOp, arith.IndexCastOp)
_QUOTIENTS = (arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp)
# For each predicate that cannot cut a run at a multiple of its width, the side on which the run stands.
RUN_SIDE = {"slt": 0, "sge": 0, "ult": 0, "uge": 0, "sgt": 1, "sle": 1, "ugt": 1, "ule": 1}


def vector_widths(
    parallel: ParallelOp, ranges: Ranges, most: int = VECTOR_BYTES, dim: int = -1, *, uncut: bool = False
) -> dict[LoadOp | StoreOp, int]:
    """The elements, up to `most`, that each access could move at once if its memref or tile is aligned.

    A vector is loaded by its run's first point and stored by the last. `uncut` supposes that no comparison with a bound
    changes within a run.
    """
    used = accesses(parallel)
    if not any(isinstance(access.op, LoadOp | StoreOp) and gains_from_vectors(access.op) for access in used):
        return {}
    return _widths(parallel.indices[dim], math.gcd(most, parallel.extents[dim]), ranges, used, uncut)


def loop_vector_widths(loop: scf.ForOp, ranges: Ranges) -> dict[LoadOp | StoreOp, int]:
    """The same for the trips of a thread's short loop, where no trip touches what another writes."""
    trips, used = static_trips(loop) or 0, accesses(loop)
    if not 0 < trips <= _MOST_TRIPS or (constant_int(loop.lb), constant_int(loop.step)) != (0, 1):
        return {}
    written = {access.root for access in used if access.writes}

    def is_apart(op: LoadOp | StoreOp) -> bool:
        same = (access.op for access in used if access.root is root_of(op.holder) and access.root in written)
        return all(isinstance(other, LoadOp | StoreOp) and other.indices == op.indices for other in same)

    found = {} if ops_of(loop, MeetingOp) else _widths(loop.body.block.args[0], trips, ranges, used)
    return {op: width for op, width in found.items() if is_apart(op)}


def _widths(
    counter: BlockArgument, most: int, ranges: Ranges, used: list[Access], uncut: bool = False
) -> dict[LoadOp | StoreOp, int]:
    found: dict[LoadOp | StoreOp, int] = {}
    width = math.gcd(most, VECTOR_BYTES)
    while width > 1:
        for op in _Runs(counter, ranges, width, used, uncut).contiguous:
            if WORD_BYTES <= width * bytes_of(element_type_of(op.holder)) <= VECTOR_BYTES and _can_move(op, used):
                found.setdefault(op, width)
        width //= 2
    return found


def global_vector_widths(
    parallel: ParallelOp, ranges: Ranges, dim: int = -1, *, uncut: bool = False
) -> dict[LoadOp | StoreOp, int]:
    """Those on memrefs that are known to be aligned. One that stands in for a vector where a run is cut gets 1."""
    widths = vector_widths(parallel, ranges, dim=dim, uncut=uncut).items()
    found = {op: width for op, width in widths if memory_of(op.holder) == GLOBAL and ranges.is_regular(op.holder)}

    def stands_in(op: LoadOp | StoreOp) -> bool:
        alike = (other for other in found if type(other) is type(op) and other.holder is op.holder)
        return op not in found and any(
            other.location == op.location and _exclude_each_other(op, other) for other in alike
        )

    singles: list[LoadOp | StoreOp] = ops_of(parallel, LoadOp, StoreOp) if found else []
    return found | dict.fromkeys(filter(stands_in, singles), 1)


def gains_from_vectors(op: LoadOp | StoreOp) -> bool:
    """In shared memory, single words are as good, and NVIDIA's compiler joins loads by itself."""
    is_narrow_store = isinstance(op, StoreOp) and bytes_of(element_type_of(op.holder)) < WORD_BYTES
    return memory_of(op.holder) == GLOBAL or (is_narrow_store and memory_of(op.holder) == "shared")


def shared_vector_width(parallel: ParallelOp, ranges: Ranges) -> int:
    """The widest of its narrow stores, if it reaches no memref; 0 unless each store can be a vector."""
    used = accesses(parallel)
    widths = {} if any(memory_of(access.view) == GLOBAL for access in used) else vector_widths(parallel, ranges)
    stores = [widths.get(access.op, 0) for access in used if isinstance(access.op, StoreOp)]
    return max(stores) if stores and all(stores) else 0


def cuts_of(parallel: ParallelOp, ranges: Ranges, width: int) -> list[SSAValue]:
    """The comparisons of the last index with a bound that may lie within a run."""
    return _Runs(parallel.indices[-1], ranges, width, accesses(parallel), uncut=True).cuts


def slice_columns(view: SSAValue, ranges: Ranges) -> int:
    """Each row of the view starts on a multiple of this many of its tile's elements."""
    *outer, columns = shape_of(root_of(view))
    starts = (ranges[offset].divisor for dim, offset in slice_offsets(view) if dim == len(outer))
    return math.gcd(columns if outer else 0, *starts)


def _can_move(op: LoadOp | StoreOp, used: list[Access]) -> bool:
    """A load moves ahead of the other points' earlier ops, and a store behind their later ones."""
    if memory_of(op.holder) == "fragment" or (isinstance(op, StoreOp) and op.add):
        return False
    same = [access for access in used if access.root is root_of(op.holder)]
    at = next(at for at, access in enumerate(same) if access.op is op)
    passed = same[at + 1 :] if isinstance(op, StoreOp) else [access for access in same[:at] if access.writes]
    return all(_exclude_each_other(op, access.op) for access in passed)


def _exclude_each_other(one: Operation, other: Operation) -> bool:
    """Whether they stand on different sides of a branch."""
    branch = next(parent for parent in enclosing_ops(one) if parent.is_ancestor(other))
    return isinstance(branch, scf.IfOp) and branch.true_region.is_ancestor(one) != branch.true_region.is_ancestor(other)


class _Runs:
    """Sorts values by what they do along a run: stay the same, count up from a multiple of its width, or neither."""

    def __init__(self, counter: BlockArgument, ranges: Ranges, width: int, used: list[Access], uncut: bool) -> None:
        self._ranges, self._width, self._uncut = ranges, width, uncut
        self.cuts: list[SSAValue] = []
        self._written = {access.root for access in used if access.writes}
        self._counting: set[SSAValue] = {counter}
        is_serial = isinstance(counter.block.parent_op(), scf.ForOp)
        self._varying: set[SSAValue] = {counter, *(counter.block.args if is_serial else ())}
        self.contiguous = list(self._visit(counter.block))

    def _are_same(self, *values: SSAValue) -> bool:
        return self._varying.isdisjoint(values)

    def _visit(self, block: Block) -> Iterator[LoadOp | StoreOp]:
        """Enters only the branches that a whole run takes together, and no loop."""
        for op in block.ops:
            if isinstance(op, scf.IfOp) and self._are_same(op.cond):
                for side in blocks_of(op):
                    yield from self._visit(side)
                    passed = zip(op.results, terminator(side).operands, strict=True)
                    self._varying.update(result for result, value in passed if not self._are_same(value))
                continue
            if isinstance(op, LoadOp | StoreOp) and op.indices:
                *rows, column = op.indices
                if column in self._counting and self._are_same(*rows):
                    yield op
            if not self._stays_same(op):
                self._varying.update(op.results)
                if self._counts(op):
                    self._counting.update(op.results)

    def _stays_same(self, op: Operation) -> bool:
        if isinstance(op, LoadOp):
            return self._are_same(*op.indices) and root_of(op.source) not in self._written
        if not is_arithmetic(op):
            return False
        if self._are_same(*op.operands):
            return True
        if isinstance(op, arith.CmpiOp):
            if (side := RUN_SIDE.get(predicate_of(op))) is None:
                return False
            if self._is_run_and_multiple(op.operands[side], op.operands[1 - side]):
                return True
            if self._uncut and all(value in self._counting or self._are_same(value) for value in op.operands):
                self.cuts.append(op.result)
            return op.result in self.cuts
        return isinstance(op, _QUOTIENTS) and self._divides_whole_runs(op)

    def _counts(self, op: Operation) -> bool:
        """An aligned run cannot straddle the point at which an integer wraps."""
        if isinstance(op, _CASTS):
            return op.input in self._counting and op.result.type != i1
        if isinstance(op, arith.AddiOp) and self._is_run_and_multiple(op.rhs, op.lhs):
            return True
        if isinstance(op, arith.AddiOp | arith.SubiOp):
            return self._is_run_and_multiple(op.lhs, op.rhs)
        return isinstance(op, arith.RemSIOp | arith.RemUIOp) and self._divides_whole_runs(op)

    def _divides_whole_runs(self, op: Operation) -> bool:
        return self._is_run_and_multiple(*op.operands) and all(self._ranges[side].low >= 0 for side in op.operands)

    def _is_run_and_multiple(self, run: SSAValue, other: SSAValue) -> bool:
        return run in self._counting and self._are_same(other) and self._is_multiple(other)

    def _is_multiple(self, value: SSAValue, depth: int = 6) -> bool:
        if self._ranges[value].divisor % self._width == 0:
            return True
        op = value.owner
        if isinstance(op, memref.DimOp):
            is_row = constant_int(op.index) == len(shape_of(op.source)) - 1 and self._ranges.is_regular(op.source)
            return is_row and VECTOR_BYTES // bytes_of(element_type_of(op.source)) % self._width == 0
        if not depth or not isinstance(op, _KEEPING_MULTIPLES):
            return False
        return all(self._is_multiple(operand, depth - 1) for operand in op.operands)
