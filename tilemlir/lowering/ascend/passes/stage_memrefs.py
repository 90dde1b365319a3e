"""Takes the memref accesses out of a `tile.parallel`, since the vector unit reaches only UB.

    tile.parallel (%i, %j) in (8, 16) {           tile.copy %X[%row, %c0] to %window
      %v = tile.load %X[%row + %i, %j] ... }  ->  tile.parallel (%i, %j) in (8, 16) {
                                                    %v = tile.load %window[%i, %j] ... }

An access whose points form a window, such as `%X[%row + %i, %j]`, becomes a `tile.copy` and a hidden tile, and a guard
such as `%i < %n` becomes that copy's limit. One that forms a window in each row, such as `%X[Rows[%i], %j]`, gets a
parallel of its own on the copy engine, which tile-legalize-copies turns into a copy for each row. Any other load reads
a copy of all that it might reach, if that is small, and otherwise stays for the scalar unit. Any other store makes
the points run one after another as ordinary scalar code, whose stores tile-legalize-copies keeps clear of the scalar
unit's cache. SIMT threads, where asked for, make it instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, written_memrefs
from tilemlir.analysis.affine import Terms, linear_terms
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of, statements
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    bytes_of,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.dialects.tile.types import MAX_RANK
from tilemlir.ir.builder import Builder, is_float
from tilemlir.lowering.ascend.passes.point_windows import (
    LOADS,
    STORES,
    Guard,
    PointWindow,
    Replay,
    axes_of,
    can_replay,
    give_scalar_engine,
    guards_of,
    memref_accesses,
)
from tilemlir.lowering.ascend.passes.vectorize import free_bytes
from tilemlir.lowering.ascend.select.vector.threads import Threads, hint_of, report_unmet
from tilemlir.targets.ascend import as_chip, ub_bytes
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase, inline_block, sweep
from tilemlir.transforms.copies import CopyRouter
from tilemlir.transforms.views import derived_name, privatise_views

# A copy moves about this many elements in the time that the scalar unit takes to load one.
_SPANNED_BY_A_POINT = 128


class _Span(NamedTuple):
    """The elements along one dimension that a load may reach: `size` from `first`. It takes the one at `moving`."""

    first: Terms
    moving: Terms
    size: float
    may_leave: bool


class StageMemrefs(LaunchPass):
    """Turns the memref accesses of a `tile.parallel` into copies where they form windows."""

    name = "tile-stage-memrefs"
    AFTER = "tile-place"

    def run(self, launch: LaunchOp, target: Target) -> None:
        parallels = [op for op in statements(launch) if isinstance(op, ParallelOp) and memref_accesses(op)]
        for parallel, free in zip(parallels, free_bytes(launch, target, parallels), strict=True):
            _Stager(parallel, launch, target, room=free // 2).run()
        if parallels:
            give_scalar_engine(launch, target)
            privatise_views(launch)


def _alike_stores(op: Operation, memref: SSAValue) -> list[StoreOp]:
    """Its stores to `memref`, if each path through it has just one, and no other access to that memref."""
    if not isinstance(op, scf.IfOp):
        return [op] if isinstance(op, StoreOp) else []
    sides = [
        [inner for inner in block.ops if any(each.root is memref for each in accesses(inner))]
        for block in blocks_of(op)
    ]
    found = [_alike_stores(side[0], memref) if len(side) == 1 else [] for side in sides]
    return [*found[0], *found[1]] if len(found) == 2 and all(found) else []


class _Stager:
    def __init__(self, parallel: ParallelOp, launch: LaunchOp, target: Target, room: int) -> None:
        self._parallel, self._launch, self._target, self._room = parallel, launch, target, room
        self._body, self._written, self._ranges = parallel.body.block, written_memrefs(launch), Ranges(launch)
        self._keeps_gathers = hint_of(parallel, as_chip(target)) == "simt"

    def run(self) -> None:
        for stage in (self._load_window, self._load_rows, self._load_span):
            stored: set[SSAValue] = set()
            for op in memref_accesses(self._parallel):
                if isinstance(op, StoreOp):
                    stored.add(op.dest)
                elif op.source not in stored and axes_of(op.indices, self._parallel):
                    stage(op)
            if stage == self._load_rows:  # so that what only gave their addresses is not staged
                self._stage_stores()
                sweep(self._parallel)
        scatters = any(isinstance(op, StoreOp) for op in memref_accesses(self._parallel))
        if scatters and not Threads(self._launch, as_chip(self._target)).take_stores(self._parallel):
            self._serialise(self._parallel)

    def _stage_stores(self) -> None:
        staying: set[SSAValue] = set()
        for op in reversed(memref_accesses(self._parallel)):
            if op.parent is None:  # it went with the store on the other side of its branch
                continue
            is_movable = isinstance(op, StoreOp) and op.dest not in staying
            if not (is_movable and isinstance(op, StoreOp) and (self._store_window(op) or self._split_off(op))):
                staying.add(op.holder)

    def _window(self, op: LoadOp | StoreOp, guards: list[Guard]) -> PointWindow | None:
        needed = [*op.indices, *(guard.condition for guard in guards)]
        if not can_replay(needed, self._parallel, self._ranges):
            return None
        window = PointWindow(op, self._parallel, guards, self._ranges)
        return window if (window.has_rows and not self._keeps_gathers if window.looped else window.dims) else None

    def _is_in_loop(self, op: Operation) -> bool:
        return any(isinstance(outer, Loop) and self._parallel.is_ancestor(outer) for outer in enclosing_ops(op))

    def _window_to_load(self, op: LoadOp) -> PointWindow | None:
        """A guard matters only where another block may be writing what it keeps out, or where it spares whole rows."""
        guards = guards_of(op, self._parallel)
        if op.source in self._written:
            return None if self._is_in_loop(op) else self._window(op, guards)
        if (window := self._window(op, [])) is None or not window.looped:
            return window
        on_rows = (guard for guard in guards if {*axes_of([guard.condition], self._parallel)} <= {*window.looped})
        return self._window(
            op, [each for each in on_rows if can_replay([each.condition], self._parallel, self._ranges)]
        )

    def _load_window(self, op: LoadOp) -> None:
        if (window := self._window_to_load(op)) is not None and not window.looped:
            self._stage(window, [op])

    def _load_rows(self, op: LoadOp) -> None:
        if (window := self._window_to_load(op)) is not None:
            self._stage(window, [op])

    def _store_window(self, op: StoreOp) -> bool:
        """Where both sides of a branch store to one element, the branch is no guard."""
        whole: Operation = op
        stores = [op]
        while isinstance(branch := whole.parent_op(), scf.IfOp) and (alike := _alike_stores(branch, op.dest)):
            pairs = (pair for other in alike for pair in zip(other.indices, op.indices, strict=True))
            if any(other.add != op.add for other in alike) or any(linear_terms(*pair, self._ranges) for pair in pairs):
                break
            whole, stores = branch, alike
        window = None if self._is_in_loop(op) else self._window(op, guards_of(whole, self._parallel))
        if window is None or math.prod(self._extents(window.axes)) != math.prod(self._parallel.extents):
            return False
        return self._stage(window, stores)

    def _extents(self, axes: Sequence[BlockArgument]) -> list[int]:
        return [self._parallel.extents[at.index] for at in axes]

    def _hidden_tile(self, op: LoadOp | StoreOp, shape: Sequence[int]) -> SSAValue | None:
        """None if there is no room for it."""
        if (size := ub_bytes(shape, element := element_type_of(op.holder))) > self._room:
            return None
        self._room -= size
        return Builder.before(self._parallel).alloc(BufType(shape, element, "ub"), derived_name(op.holder, "ub"))

    def _stage(self, window: PointWindow, ops: Sequence[LoadOp | StoreOp]) -> bool:
        """The `ops` use a hidden tile in place of the window."""
        op, parallel = window.op, self._parallel
        if (tile := self._hidden_tile(op, self._extents(window.axes))) is None:
            return False
        b = Builder.after(parallel) if isinstance(op, StoreOp) else Builder.before(parallel)
        b.origin = op
        if window.looped:
            self._move_rows(b, window, tile)
        else:
            with (replay := Replay(b, parallel, {})).guarded(window.tests):
                copy = window.copy(b, replay, tile)
            CopyRouter(self._launch, self._target).place(copy)
        for each in ops:
            if isinstance(each, StoreOp):
                Builder.before(each).add(StoreOp(each.value, tile, window.axes))
            else:
                loaded = Builder.before(each).result(LoadOp(tile, window.axes), each.result.name_hint)
                each.result.replace_all_uses_with(loaded)
            erase(each)
        return True

    def _move_rows(self, b: Builder, window: PointWindow, tile: SSAValue) -> None:
        """It stays a parallel for now, so that the two vector cores can share its rows."""
        op, mover = window.op, b.add(ParallelOp(shape_of(tile)), STORES if window.op.writes else LOADS)
        point = dict(zip(window.axes, mover.indices, strict=True))
        with b.inside(mover.body.block), (replay := Replay(b, self._parallel, point)).guarded(window.guards):
            indices = [replay(value) for value in op.indices]
            if isinstance(op, StoreOp):
                b.add(StoreOp(b.result(LoadOp(tile, mover.indices)), op.dest, indices, add=op.add))
            else:
                b.add(StoreOp(b.result(LoadOp(op.source, indices)), tile, mover.indices))

    def _load_span(self, op: LoadOp) -> None:
        """Copies all that the points might read, if that is little enough, so that they gather from a tile."""
        if op.source in self._written or self._keeps_gathers or bytes_of(op.result.type) > 4:
            return
        spans = [self._span(op, dim) for dim in range(len(op.indices))]
        sizes = {dim: span.size for dim, span in enumerate(spans) if span.moving}
        points = math.prod(self._extents(axes_of(op.indices, self._parallel)))
        if not 0 < len(sizes) <= MAX_RANK or not 0 < math.prod(sizes.values()) <= points * _SPANNED_BY_A_POINT:
            return
        if (tile := self._hidden_tile(op, [int(size) for size in sizes.values()])) is None:
            return
        before, b = Builder.before(self._parallel), Builder.before(op)
        before.origin, replay = op, Replay(before, self._parallel, {})
        firsts = [before.sum({term and replay(term): n for term, n in span.first.items()}).value for span in spans]
        CopyRouter(self._launch, self._target).place(before.add(CopyOp(op.source, tile, firsts, dims=list(sizes))))
        inside, point = b.true, []
        for dim, size in sizes.items():
            position = b.sum(spans[dim].moving)
            point.append(position.max(0).min(int(size) - 1) if spans[dim].may_leave else position)
            inside &= point[-1].eq(position) if spans[dim].may_leave else 1
        loaded = b.result(LoadOp(tile, [at.value for at in point]), op.result.name_hint)
        op.result.replace_all_uses_with(b.select(inside, loaded, b.constant(0, loaded.type)))
        erase(op)

    def _span(self, op: LoadOp, dim: int) -> _Span:
        fixed: Terms = {}
        moving: Terms = {}
        for term, factor in linear_terms(op.indices[dim], None, self._ranges).items():
            varies = term and (axes_of([term], self._parallel) or not can_replay([term], self._parallel, self._ranges))
            (moving if varies else fixed)[term] = factor
        reaches = [sorted(end * factor for end in self._ranges[term][:2]) for term, factor in moving.items() if term]
        low, high = sum(reach[0] for reach in reaches), sum(reach[1] for reach in reaches)
        if not moving:
            return _Span(fixed, moving, 1, may_leave=False)
        if high - low >= (size := self._ranges.size(op.source, dim).high):
            return _Span({}, {op.indices[dim]: 1}, size, may_leave=True)
        return _Span(fixed | {None: fixed.get(None, 0) + int(low)}, moving | {None: -int(low)}, high - low + 1, False)

    def _split_off(self, store: StoreOp) -> bool:
        """Leaves the arithmetic for a scatter's values in the parallel, and moves the scatter itself after it."""
        parallel, value = self._parallel, store.value
        if (
            store.parent is not self._body
            or self._keeps_gathers
            or not can_replay(store.indices, parallel, self._ranges)
        ):
            return False
        if not is_float(value.type) or isinstance(value.owner, LoadOp) or not axes_of([value], parallel):
            return False
        if (tile := self._hidden_tile(store, parallel.extents)) is None:
            return False
        Builder.before(store).add(StoreOp(value, tile, parallel.indices))
        b = Builder.after(parallel)
        b.origin = store
        with b.parallel(parallel.extents) as point:
            replay = Replay(b, parallel, dict(zip(parallel.indices, point, strict=True)))
            b.add(StoreOp(b.result(LoadOp(tile, point)), store.dest, list(map(replay, store.indices)), add=store.add))
        erase(store)
        scatter = parallel.next_op
        assert isinstance(scatter, ParallelOp)
        self._serialise(scatter)
        return True

    def _serialise(self, parallel: ParallelOp) -> None:
        for op in memref_accesses(parallel):
            if isinstance(op, StoreOp):
                remark(
                    op, f"the points store to {name_of(op.dest)} one at a time, since {self._cause(op)}", is_costly=True
                )
        report_unmet(parallel, "its points store to a memref one at a time")
        clean(parallel)
        b = Builder.before(parallel)
        with b.loops(parallel) as point:
            inline_block(parallel.body.block, b.point, point)
        erase(parallel)

    @staticmethod
    def _cause(store: StoreOp) -> str:
        if not isinstance(parallel := store.parent_op(), ParallelOp):
            return "the store stands in a loop, or in a branch that does not keep to whole rows or their beginnings"
        accessing = [op for op in memref_accesses(parallel) if op.holder is store.dest]
        if accessing[-1] is not store:
            return "a later access to it must see the store"
        return "they do not each have their own element of one box that fits in UB"
