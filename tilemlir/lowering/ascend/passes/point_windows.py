"""Sees the memref elements that the points of a `tile.parallel` access as windows, which the copy engines can move.

    if %i < %n and %j < %m: Y[Rows[%i], %first + %j] = ...

Here `%j` runs along a window: one index is `%j` plus something that does not depend on it, and its guard is a limit.
`%i` does anything else, so it is *looped*: scalar code takes its values in turn, tests `%i < %n`, and issues a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1
from xdsl.dialects.math import IPowIOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, root_of, written_memrefs
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.loops import yielded
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import defining_ops, dependencies
from tilemlir.analysis.structure import blocks_of, engine_of, statements
from tilemlir.dialects.tile import CopyOp, LaunchOp, LoadOp, ParallelOp, StoreOp, constant_int, marks, shape_of
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, enclosing_ops, predicate_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.cleanup import is_scalar_math

LOADS, STORES = "vector.mte2", "vector.mte3"
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


@dataclass(frozen=True)
class Guard:
    condition: SSAValue
    holds: bool

    def parts(self) -> Iterator[Guard]:
        """The guards that hold together just where this one does."""
        op = self.condition.owner
        if isinstance(op, arith.AndIOp if self.holds else arith.OrIOp):
            inner = [Guard(side, self.holds) for side in op.operands]
        elif isinstance(op, arith.XOrIOp) and constant_int(op.rhs):
            inner = [Guard(op.lhs, not self.holds)]
        elif isinstance(op, scf.IfOp) and len(op.results) == 1 and (taken := self._only_side(op)) is not None:
            inner = [Guard(op.cond, taken), Guard(yielded(blocks_of(op)[not taken])[0], self.holds)]
        else:
            yield self
            return
        for guard in inner:
            yield from guard.parts()

    def _only_side(self, branch: scf.IfOp) -> bool | None:
        """Of an `and` or an `or` that skips its second operand."""
        for taken, other in zip((False, True), blocks_of(branch), strict=True):
            if (known := constant_int(yielded(other)[0])) is not None and bool(known) != self.holds:
                return taken
        return None

    def ordering(self, ranges: Ranges) -> tuple[SSAValue, SSAValue, bool] | None:
        """The lesser value, the greater one, and whether they may be equal."""
        op = self.condition.owner
        if not isinstance(op, arith.CmpiOp) or op.lhs.type == i1 or (predicate := predicate_of(op))[1:] not in _NEGATED:
            return None
        if predicate[0] == "u" and min(ranges[side].low for side in op.operands) < 0:
            return None
        relation = predicate[1:] if self.holds else _NEGATED[predicate[1:]]
        return (op.lhs, op.rhs, relation == "le") if relation[0] == "l" else (op.rhs, op.lhs, relation == "ge")


def guards_of(op: Operation, parallel: ParallelOp) -> list[Guard]:
    """Outermost first."""
    branches = [outer for outer in enclosing_ops(op) if isinstance(outer, scf.IfOp) and parallel.is_ancestor(outer)]
    return [part for each in branches[::-1] for part in Guard(each.cond, each.true_region.is_ancestor(op)).parts()]


def cannot_fail(op: Operation, ranges: Ranges) -> bool:
    """Whether it would also end well where a branch around it is not taken."""
    if isinstance(op, LoadOp | StoreOp):
        spans = zip(map(ranges.__getitem__, op.indices), shape_of(op.holder), strict=True)
        return memory_of(op.holder) == GLOBAL or all(at.low >= 0 and at.high < size for at, size in spans)
    if isinstance(op, INTEGER_DIVISIONS):
        return ranges[op.operands[1]].low > 0
    return (is_scalar_math(op) and not isinstance(op, IPowIOp)) or isinstance(op, scf.IfOp | scf.YieldOp)


def can_replay(values: Iterable[SSAValue], parallel: ParallelOp, ranges: Ranges) -> bool:
    """Whether code before or after the parallel gets the same values, and cannot fail where a branch skips them."""
    changed = {access.root for access in accesses(parallel) if access.writes}

    def is_safe(op: Operation) -> bool:
        if isinstance(op, StoreOp) or (isinstance(op, LoadOp) and root_of(op.source) in changed):
            return False
        return cannot_fail(op, ranges) or (
            op.parent is parallel.body.block and (isinstance(op, LoadOp) or is_scalar_math(op))
        )

    inside = {value for value in _behind(values, parallel) if parallel.is_ancestor(value.owner)} - {*parallel.indices}
    return all(isinstance(value.owner, Operation) and all(map(is_safe, value.owner.walk())) for value in inside)


def _behind(values: Iterable[SSAValue], parallel: ParallelOp) -> set[SSAValue]:
    return dependencies(values, stops_at=lambda value: not parallel.is_ancestor(value.owner))


def axes_of(values: Iterable[SSAValue], parallel: ParallelOp) -> list[BlockArgument]:
    """The indices of the points that these values vary with."""
    needed = _behind(values, parallel)
    return [at for at in parallel.indices if at in needed]


class Replay:
    """Computes values of a parallel's body again elsewhere, for one point. Its other indices are 0."""

    def __init__(self, b: Builder, parallel: ParallelOp, point: Mapping[BlockArgument, SSAValue]) -> None:
        self._b, self._parallel = b, parallel
        self._known: dict[SSAValue, SSAValue] = {at: point.get(at) or b.index(0).value for at in parallel.indices}

    def __call__(self, value: SSAValue) -> SSAValue:
        for op in defining_ops([value], lambda used: used in self._known or not self._parallel.is_ancestor(used.owner)):
            # What a branch computes inside itself is not to be had outside.
            clone = self._b.add(op.clone(dict(self._known) if op.regions else self._known))
            self._known.update(zip(op.results, clone.results, strict=True))
        return self._known.get(value, value)

    @contextmanager
    def guarded(self, guards: Sequence[Guard]) -> Iterator[None]:
        with ExitStack() as branches:
            for guard in guards:
                branches.enter_context(self._b.when(self._b.wrap(self(guard.condition)) ^ int(not guard.holds)))
            yield


class PointWindow:
    def __init__(self, op: LoadOp | StoreOp, parallel: ParallelOp, guards: Sequence[Guard], ranges: Ranges) -> None:
        self.op, self.guards, self._parallel, self._ranges = op, guards, parallel, ranges
        self.dims: dict[BlockArgument, int] = {}
        """The memref's dimension for each axis that runs along the window, in the memref's order."""
        for dim in reversed(range(len(op.indices))):
            at = next((at for at in axes_of([op.indices[dim]], parallel)[::-1] if self._runs_along(at, dim)), None)
            self.dims = self.dims if at is None else {at: dim} | self.dims
        used = axes_of([*op.indices, *(guard.condition for guard in guards)], parallel)
        self.looped = [at for at in used if at not in self.dims and parallel.extents[at.index] > 1]

    @property
    def axes(self) -> list[BlockArgument]:
        """Those of the tile that holds the elements."""
        return [*self.looped, *self.dims]

    @property
    def has_rows(self) -> bool:
        return len(self.op.indices) - 1 in self.dims.values()

    def _runs_along(self, at: BlockArgument, dim: int) -> bool:
        def steps_with(value: SSAValue, less: SSAValue | None = None) -> bool:
            terms = linear_terms(value, less, self._ranges)
            return terms.pop(at, 0) == 1 and {at, *self.dims}.isdisjoint(axes_of(filter(None, terms), self._parallel))

        others = [value for position, value in enumerate(self.op.indices) if position != dim]
        if at in axes_of(others, self._parallel) or not steps_with(self.op.indices[dim]):
            return False
        orderings = (guard.ordering(self._ranges) for guard in self._guards_on(at))
        return all(found is not None and steps_with(*found[:2]) for found in orderings)

    def _guards_on(self, at: BlockArgument) -> list[Guard]:
        return [guard for guard in self.guards if at in axes_of([guard.condition], self._parallel)]

    @property
    def tests(self) -> list[Guard]:
        """The guards that are no limits."""
        return [each for each in self.guards if self.dims.keys().isdisjoint(axes_of([each.condition], self._parallel))]

    def copy(self, b: Builder, replay: Replay, tile: SSAValue) -> CopyOp:
        """Of the window at the replay's point."""
        op, limits = self.op, []
        for at in self.dims:
            limit = b.wrap(extent := self._parallel.extents[at.index])
            for lesser, greater, may_equal in filter(
                None, (each.ordering(self._ranges) for each in self._guards_on(at))
            ):
                first = b.index(replay(lesser)) - int(may_equal)
                end = b.index(replay(greater)).max(first).min(first + extent)  # so that the difference cannot overflow
                limit = (end - first).max(0).min(limit)
            limits.append(limit.value)
        window = [replay(value) for value in op.indices], limits if any(map(self._guards_on, self.dims)) else ()
        if isinstance(op, StoreOp):
            return b.add(CopyOp(tile, op.dest, *window, dims=list(self.dims.values()), add=op.add))
        return b.add(CopyOp(op.source, tile, *window, dims=list(self.dims.values())))

    @property
    def fills_tile(self) -> bool:
        """Whether every point is sure to find an element."""
        spans = ((self._ranges[at], self._ranges.size(self.op.holder, dim)) for dim, at in enumerate(self.op.indices))
        return not self.guards and all(at.low >= 0 and at.high < size.low for at, size in spans)


def memref_accesses(parallel: ParallelOp) -> list[LoadOp | StoreOp]:
    return [op for op in parallel.walk() if isinstance(op, LoadOp | StoreOp) and memory_of(op.holder) == GLOBAL]


def give_scalar_engine(launch: LaunchOp, target: Target) -> None:
    """To the loads and stores that have left a parallel. A load from a memref that nothing writes is a plain scalar."""
    written = written_memrefs(launch)
    for op in statements(launch):
        is_access = isinstance(op, LoadOp | StoreOp) and (memory_of(op.holder) != GLOBAL or op.holder in written)
        if is_access and not engine_of(op):
            marks.ENGINE.set(op, target.scalar_engine)
