"""Takes the memref accesses out of a `tile.parallel`, since the vector unit reaches only UB.

    tile.parallel (%i, %j) in (8, 16) {           tile.copy %X[%row, %c0] to %window
      %v = tile.load %X[%row + %i, %j] ... }  ->  tile.parallel (%i, %j) in (8, 16) {
                                                    %v = tile.load %window[%i, %j] ... }

An access whose points form a window, such as `%X[%row + %i, %j]`, becomes a `tile.copy` and a hidden tile. Any other
load stays, for the scalar unit. Any other store makes the points run one after another as ordinary scalar code, whose
stores tile-legalize-copies keeps clear of the scalar unit's cache. SIMT threads, where asked for, make it instead.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import accesses, memory_of, root_of, written_memrefs
from tilemlir.analysis.scalars import defining_ops, dependencies
from tilemlir.analysis.structure import statements
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import BufType, CopyOp, LaunchOp, LoadOp, ParallelOp, StoreOp, element_type_of, marks
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, ops_of
from tilemlir.ir.builder import Builder, index, is_float
from tilemlir.lowering.ascend.passes.vectorize import free_bytes
from tilemlir.lowering.ascend.select.vector.threads import Threads, hint_of, report_unmet
from tilemlir.targets.ascend import as_chip, ub_bytes
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase, inline_block, is_scalar_math
from tilemlir.transforms.copies import CopyRouter
from tilemlir.transforms.views import derived_name, privatise_views


class StageMemrefs(LaunchPass):
    """Turns the memref accesses of a `tile.parallel` into copies where they form windows."""

    name = "tile-stage-memrefs"
    AFTER = "tile-place"

    def run(self, launch: LaunchOp, target: Target) -> None:
        parallels = [op for op in statements(launch) if isinstance(op, ParallelOp) and _memref_accesses(op)]
        for parallel, free in zip(parallels, free_bytes(launch, target, parallels), strict=True):
            _Stager(parallel, launch, target, room=free // 2).run()
        if parallels:
            privatise_views(launch)


def _memref_accesses(parallel: ParallelOp) -> list[LoadOp | StoreOp]:
    return [op for op in parallel.walk() if isinstance(op, LoadOp | StoreOp) and memory_of(op.holder) == GLOBAL]


class _Stager:
    def __init__(self, parallel: ParallelOp, launch: LaunchOp, target: Target, room: int) -> None:
        self._parallel, self._launch, self._target, self._room = parallel, launch, target, room
        self._body, self._written = parallel.body.block, written_memrefs(launch)
        self._before = Builder.before(parallel)
        self._uniform: set[SSAValue] = set()
        for op in filter(is_scalar_math, parallel.walk()):
            may_trap = op.parent is not self._body and isinstance(op, INTEGER_DIVISIONS)
            if not may_trap and all(map(self._is_uniform, op.operands)):
                self._uniform.update(op.results)
        self._points: dict[SSAValue, BlockArgument] = {at: at for at in parallel.indices}
        """For each value that is a point index plus something uniform, that index."""
        for change in ops_of(parallel, arith.AddiOp, arith.SubiOp):
            left, right = change.operands
            for moving, fixed in [(left, right), (right, left)][: 1 + isinstance(change, arith.AddiOp)]:
                if moving in self._points and self._is_uniform(fixed):
                    self._points[change.results[0]] = self._points[moving]
        self._firsts: dict[SSAValue, SSAValue] = {}

    def run(self) -> None:
        stored: set[SSAValue] = set()
        for op in _memref_accesses(self._parallel):
            if isinstance(op, StoreOp):
                stored.add(op.dest)
            # Under a condition, a window may hold elements that another block is writing.
            elif op.source not in stored and (op.parent is self._body or op.source not in self._written):
                self._stage_window(op)
        staying: set[SSAValue] = set()
        for op in reversed(_memref_accesses(self._parallel)):
            movable = isinstance(op, StoreOp) and op.parent is self._body and op.dest not in staying
            if not (movable and isinstance(op, StoreOp) and (self._stage_window(op) or self._split_off(op))):
                staying.add(op.holder)
        scatters = any(isinstance(op, StoreOp) for op in _memref_accesses(self._parallel))
        if scatters and not Threads(self._launch, as_chip(self._target)).take_stores(self._parallel):
            self._serialise(self._parallel)

    def _is_uniform(self, value: SSAValue) -> bool:
        """Whether it can be computed before the parallel."""
        return value in self._uniform or not self._parallel.is_ancestor(value.owner)

    def _at_first_point(self, value: SSAValue) -> SSAValue:
        firsts = self._firsts
        firsts.update(dict.fromkeys(self._parallel.indices, self._before.constant(0, index)))
        for op in defining_ops([value], lambda used: used in firsts or not self._parallel.is_ancestor(used.owner)):
            self._before.add(op.clone(firsts))
        return firsts.get(value, value)

    def _hidden_tile(self, op: LoadOp | StoreOp, point: list[BlockArgument]) -> SSAValue | None:
        """Makes `op` use a new tile, if there is room for it."""
        shape, element = [self._parallel.extents[at.index] for at in point], element_type_of(op.holder)
        if (size := ub_bytes(shape, element)) > self._room:
            return None
        self._room -= size
        tile = self._before.alloc(BufType(shape, element, "ub"), derived_name(op.holder, "ub"))
        if isinstance(op, StoreOp):
            Builder.before(op).add(StoreOp(op.value, tile, point))
        else:
            op.result.replace_all_uses_with(Builder.before(op).result(LoadOp(tile, point), op.result.name_hint))
        return tile

    def _stage_window(self, op: LoadOp | StoreOp) -> bool:
        along = {dim: self._points.get(value) for dim, value in enumerate(op.indices) if not self._is_uniform(value)}
        point = list(dict.fromkeys(at for at in along.values() if at is not None))
        if not point or len(point) != len(along):
            return False
        extents = self._parallel.extents
        if isinstance(op, StoreOp) and math.prod(extents[at.index] for at in point) != math.prod(extents):
            return False
        if (tile := self._hidden_tile(op, point)) is None:
            return False
        offsets, b = [self._at_first_point(value) for value in op.indices], Builder.before(self._parallel)
        if isinstance(op, StoreOp):
            b, copy = Builder.after(self._parallel), CopyOp(tile, op.dest, offsets, dims=list(along), add=op.add)
        else:
            copy = CopyOp(op.source, tile, offsets, dims=list(along))
        b.origin = op
        b.add(copy)
        erase(op)
        CopyRouter(self._launch, self._target).place(copy)
        return True

    def _split_off(self, store: StoreOp) -> bool:
        """Leaves the arithmetic for a scatter's values in the parallel, and moves the scatter itself after it."""
        changed = {access.root for access in accesses(self._parallel) if access.writes}
        needed = {value.owner for value in dependencies(store.indices) if isinstance(value, OpResult)}
        addressing = [op for op in self._body.ops if op in needed]
        if any(op.regions or (isinstance(op, LoadOp) and root_of(op.source) in changed) for op in addressing):
            return False
        if hint_of(self._parallel, as_chip(self._target)) == "simt":
            return False
        if not is_float(store.value.type) or isinstance(store.value.owner, LoadOp) or self._is_uniform(store.value):
            return False
        if (tile := self._hidden_tile(store, list(self._parallel.indices))) is None:
            return False
        b = Builder.after(self._parallel)
        with b.parallel(self._parallel.extents) as point:
            values: dict[SSAValue, SSAValue] = dict(zip(self._parallel.indices, point, strict=True))
            values[store.value] = b.result(LoadOp(tile, point))
            for op in [*addressing, store]:
                Rewriter.insert_op(op.clone(values), b.point)
        erase(store)
        scatter = self._parallel.next_op
        assert isinstance(scatter, ParallelOp)
        self._serialise(scatter)
        return True

    def _serialise(self, parallel: ParallelOp) -> None:
        for op in _memref_accesses(parallel):
            if isinstance(op, StoreOp):
                remark(
                    op, f"the points store to {name_of(op.dest)} one at a time, since {self._cause(op)}", is_costly=True
                )
        report_unmet(parallel, "its points store to a memref one at a time")
        clean(parallel)
        for inner in parallel.walk():
            if _needs_engine(inner, self._written):
                marks.ENGINE.set(inner, self._target.scalar_engine)
        b = Builder.before(parallel)
        with b.loops(parallel) as point:
            inline_block(parallel.body.block, b.point, point)
        erase(parallel)

    @staticmethod
    def _cause(store: StoreOp) -> str:
        if not isinstance(parallel := store.parent_op(), ParallelOp):
            return "the store stands in a branch or a loop"
        accessing = [op for op in _memref_accesses(parallel) if op.holder is store.dest]
        if accessing[-1] is not store:
            return "a later access to it must see the store"
        return "their elements are no window that UB has room for"


def _needs_engine(op: Operation, written: set[SSAValue]) -> bool:
    """A load from a memref that nothing writes is a plain scalar."""
    return isinstance(op, StoreOp) or (
        isinstance(op, LoadOp) and (memory_of(op.source) != GLOBAL or op.source in written)
    )
