"""Makes each load of a loop a statement that fills a shared tile and does nothing else, so that it can run trips ahead.

    tile.parallel (%i, %j) {                      tile.parallel (%i, %j) {
      %x = tile.load %X[%row_of_i, %j]              %x = tile.load %X[%row_of_i, %j]
      tile.store %x, %a[%i, %j]           ->        tile.store %x, %a[%i, %j] } {tile.engine = "gather"}
      other work }                                tile.parallel (%i, %j) { other work }
    tile.copy %Y[%k] to %fragment                 tile.copy %Y[%k] to %hidden; tile.copy %hidden to %fragment

Such a `tile.parallel` is a gather: its one store takes a load's value, or else 0, if the load stands under an `scf.if`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import arith, memref, scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, only_loads, point_dims, users
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.copies import CopyAnalysis, is_zero_bits
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.points import covers, slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import VECTOR_BYTES, global_vector_widths, slice_columns
from tilemlir.analysis.scalars import control_operands, defining_ops, dependencies, used_by
from tilemlir.analysis.structure import ancestor_in, enclosing_loops, engine_of, statements, static_trips
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import (
    STAGES_HINT,
    AllocOp,
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    buf_type,
    bytes_of,
    constant_int,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, enclosing_ops, is_arithmetic, ops_of
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets.description import GLOBAL, Direct, Objection, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, sweep
from tilemlir.transforms.recompute import NotRecomputableError, Recomputation, tentative_parallel
from tilemlir.transforms.views import allocs, derived_name

_MOST_SLICES = 16
# What hidden tiles leave to those that later passes add, such as a reduction's scratch.
_SCRATCH_BYTES = 8192
# With 128 threads, that is 32 registers of each.
_MOST_BYTES_AHEAD = 16384
_Masked = tuple[SSAValue, Int]
"""A load's result, and the condition without which the value is 0."""


class IsolateLoads(LaunchPass):
    """Makes each load of a loop a statement that only fills a shared tile, so that it can be prefetched."""

    name = "tile-isolate-loads"
    FAMILY = "cuda"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in ops_of(launch, scf.ForOp):
            if _fills_slices(loop):
                _unroll(loop)
        if loads := [op for op in statements(launch) if _loads_in_loop(op)]:
            _Isolation(launch, target).run(loads)


def _loads_in_loop(op: Operation) -> bool:
    if not isinstance(op, CopyOp | ParallelOp) or engine_of(op) or not enclosing_loops(op):
        return False
    return (
        op.is_load if isinstance(op, CopyOp) else any(memory_of(load.source) == GLOBAL for load in ops_of(op, LoadOp))
    )


def _fills_slices(loop: scf.ForOp) -> bool:
    """Only once it is unrolled can later passes see that its copies fill the whole tile, and signal them together."""
    if loop.iter_args or not enclosing_loops(loop) or not 1 < (static_trips(loop) or 0) <= _MOST_SLICES:
        return False
    work = [op for op in loop.body.block.ops if op.regions or any(access.writes for access in accesses(op))]

    def moves_along(op: Operation) -> bool:
        offsets = slice_offsets(op.dest) if isinstance(op, CopyOp) and op.is_load else []
        return loop.body.block.args[0] in dependencies(offset for _, offset in offsets)

    return bool(work) and all(map(moves_along, work))


def _unroll(loop: scf.ForOp) -> None:
    b, counter = Builder.before(loop), loop.body.block.args[0]
    for trip in range(static_trips(loop) or 0):
        values: dict[SSAValue, SSAValue] = {counter: (b.wrap(loop.step) * trip + loop.lb).value}
        for op in list(loop.body.block.ops)[:-1]:
            b.origin, clone = op, op.clone(values)
            for position, offset in enumerate(clone.offsets if isinstance(clone, SliceOp) else (), 1):
                if set(terms := linear_terms(offset)) <= {None}:
                    clone.operands[position] = b.constant(terms.get(None, 0), index)
            b.add(clone)
    erase(loop)


class _Isolation:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._launch, self._target, self._analysis = launch, target, CopyAnalysis(launch)
        self._ranges, self._written = self._analysis.ranges, self._analysis.written
        self._indexes: set[SSAValue] = set()
        """The tiles that the gathers may have been the only ones to read."""

    def run(self, loads: list[Operation]) -> None:
        loads = [op for op in loads if any(self._ranges.most_trips(loop) > 1 for loop in enclosing_loops(op))]
        for op in loads:
            if isinstance(op, ParallelOp):
                self._split_gathers(op)
                sweep(op)
                self._stage_loads(op)
        if self._indexes:
            sweep(self._launch)
            self._drop_unread_indexes()
        ahead: set[scf.ForOp] = set()
        for op in loads:
            if isinstance(op, CopyOp) and (loop := op.parent_op()) is not None:
                if isinstance(loop, scf.ForOp) and self._suits_registers(op, loop):
                    _load_a_trip_ahead(op, loop, self._ranges)
                    ahead.add(loop)
                else:
                    self._stage_copy(op)
        for loop in ahead:
            if not any(only_loads(op) and memory_of(accesses(op)[-1].view) == "shared" for op in statements(loop)):
                STAGES_HINT.set(loop, None)  # it is met, and the scheduler would find no ring to meet it with

    def _suits_registers(self, copy: CopyOp, loop: scf.ForOp) -> bool:
        """A second set of registers gives two stages at the price of no instruction, where a ring needs several."""
        size = buf_type(copy.dest).element_count * bytes_of(element_type_of(copy.source))
        if _stages(copy) != 2 or memory_of(copy.dest) != "fragment" or size > _MOST_BYTES_AHEAD:
            return False
        if copy.source in self._written or (copy.pad is not None and not is_zero_bits(copy.pad)):
            return False
        scalars = [*copy.offsets, *copy.limits]
        inner = {value for value in dependencies(scalars) if loop.is_ancestor(value.owner)} - {loop.body.block.args[0]}
        is_plain = all(
            isinstance(op := v.owner, Operation) and (is_arithmetic(op) or isinstance(op, LoadOp)) for v in inner
        )
        return is_plain and self._analysis.is_replayable(scalars) and loop.ub.type == index

    def _split_gathers(self, parallel: ParallelOp) -> None:
        used = accesses(parallel)
        for tile in dict.fromkeys(access.root for access in used if access.writes):
            uses = [access.op for access in used if access.root is tile]
            stores = [op for op in uses if ancestor_in(parallel.body.block, uses[0]).is_ancestor(op)]
            if memory_of(tile) != "shared" or (dims := self._whole_rows(stores, parallel)) is None:
                continue
            dest = next(access.view for access in used if access.root is tile)
            try:
                self._gather(parallel, dims, dest, partial(_stored, tile))
            except NotRecomputableError:
                continue
            for store in stores:
                erase(store)

    def _whole_rows(self, stores: list[Operation], parallel: ParallelOp) -> list[int | None] | None:
        """The dimensions of the points, if these are stores of one element for each point into aligned rows."""
        first = stores[0]
        if not isinstance(first, StoreOp) or (dims := point_dims(first, parallel)) is None:
            return None
        alike = all(
            isinstance(op, StoreOp) and op.dest is first.dest and point_dims(op, parallel) == dims for op in stores
        )
        aligned = slice_columns(first.dest, self._ranges) * buf_type(first.dest).element_bytes % VECTOR_BYTES == 0
        along_rows = dims[-1] == len(parallel.extents) - 1 and not parallel.is_ancestor(first.dest.owner)
        return dims if alike and aligned and along_rows and covers(dims, parallel.extents) else None

    def _gather(
        self,
        parallel: ParallelOp,
        dims: Sequence[int | None],
        dest: SSAValue,
        find: Callable[[Builder, Recomputation], _Masked],
    ) -> None:
        """Fills `dest`, whose dimensions are `dims` of the parallel's, with the load that `find` builds."""
        b = Builder.before(parallel)
        with tentative_parallel(b, shape_of(dest)) as gather:
            along = dict(zip(dims, gather.indices, strict=True))
            point: dict[SSAValue, SSAValue] = {at: along.get(at.index) or b.index(0).value for at in parallel.indices}
            value, mask = find(b, Recomputation(b, parallel, point, self._written))
            whole = value.owner
            assert isinstance(whole, LoadOp)
            load = LoadOp(whole.source, whole.indices)
            b.add(StoreOp(b.choose(mask, lambda: b.result(load), b.constant(0, value.type)), dest, gather.indices))
            sweep(gather)
            if global_vector_widths(gather, self._ranges).get(load, 0) * bytes_of(value.type) != VECTOR_BYTES:
                raise NotRecomputableError("its elements are not known to lie in aligned runs of 16 bytes")
        by_producer = "gather" in self._target.engines and self._is_replayable(gather)
        marks.ENGINE.set(gather, "gather" if by_producer else "cp_async")
        self._indexes |= {access.root for access in accesses(parallel) if not access.writes}

    def _is_replayable(self, op: Operation) -> bool:
        return self._analysis.is_replayable([*used_by(op), *control_operands(op)])

    def _drop_unread_indexes(self) -> None:
        for tile in (alloc.result for alloc in allocs(self._launch) if not marks.EXPOSED.is_on(alloc)):
            uses = [access for op in users(tile) for access in accesses(op) if access.root is tile]
            if tile in self._indexes and all(
                access.writes and isinstance(access.op, CopyOp | StoreOp) for access in uses
            ):
                for access in uses:
                    erase(access.op)

    def _stage_loads(self, parallel: ParallelOp) -> None:
        """Each vector of a memref that other work consumes comes through a hidden tile."""
        if _stages(parallel) < 2:
            return
        for load, width in global_vector_widths(parallel, self._ranges).items():
            if not isinstance(load, LoadOp) or width == 1:
                continue
            branches = [op for op in enclosing_ops(load) if isinstance(op, scf.IfOp) and parallel.is_ancestor(op)]
            needed = dependencies([*load.indices, *(branch.cond for branch in branches)])
            points = [at for at in parallel.indices if at in needed]
            tile = BufType([parallel.extents[at.index] for at in points], element_type_of(load.source), "shared")
            hidden = Builder.before(parallel).alloc(tile, derived_name(load.source, "shared"))
            try:
                if not (objection := self._objection(parallel, hidden)):
                    self._gather(parallel, [at.index for at in points], hidden, partial(_guarded, load))
                    load.result.replace_all_uses_with(Builder.before(load).result(LoadOp(hidden, points)))
                    continue
            except NotRecomputableError as error:
                objection = str(error)
            _give_up(load, load.source, hidden, objection)

    def _stage_copy(self, copy: CopyOp) -> None:
        element = element_type_of(copy.source)
        if _stages(copy) < 2 or (memory_of(copy.dest) == "shared" and element_type_of(copy.dest) == element):
            return
        b = Builder.before(copy)
        hidden = b.alloc(BufType(shape_of(copy.dest), element, "shared"), derived_name(copy.dest, "shared"))
        early = b.add(CopyOp(copy.source, hidden, copy.offsets, copy.limits))
        early.dims_attr, early.cache = copy.dims_attr, copy.cache
        routes = [route for route in self._target.routes[GLOBAL, "shared"] if isinstance(route, Direct)]
        facts = self._analysis.facts(early)
        refusals = [route.rule(facts) for route in routes if self._target.engines[route.engine].asynchronous]
        objection = refusals[-1] if all(refusals) else self._objection(copy, hidden)
        if copy.pad is not None and not is_zero_bits(copy.pad):
            objection = "it pads with a value other than 0"
        elif copy.source in self._written:
            objection = "it reads a memref that the launch writes"
        if objection:
            erase(early)
            _give_up(copy, copy.source, hidden, objection)
            return
        b.add(CopyOp(hidden, copy.dest))
        erase(copy)

    def _objection(self, op: Operation, hidden: SSAValue) -> Objection:
        """A hidden tile is only worth having if it runs ahead, and takes no buffer from another."""
        loop = op.parent_op()
        assert isinstance(loop, Loop)
        if "gather" not in self._target.engines and (isinstance(loop, scf.WhileOp) or loop.iter_args):
            return "its loop carries a scalar"
        scalars = [value for value in used_by(op) if not isinstance(value.type, BufType)]
        if not self._analysis.is_replayable([*scalars, *control_operands(op)]):
            return "it depends on a value that the block computes"
        tiles = (alloc.result for alloc in allocs(self._launch) if alloc.result.type.scope == "shared")
        needed = _SCRATCH_BYTES + sum(
            t.type.size_in_bytes * (_stages(op) if t is hidden else _buffers(t)) for t in tiles
        )
        return "shared memory has no room for it" if needed > (self._target.memories["shared"].capacity or 0) else None


def _load_a_trip_ahead(copy: CopyOp, loop: scf.ForOp, ranges: Ranges) -> None:
    """Each trip takes its elements out of a hidden fragment, and at once starts the next trip's load into it."""
    b, counter = Builder.before(loop), loop.body.block.args[0]
    b.origin, tile = copy, BufType(shape_of(copy.dest), element_type_of(copy.source), "fragment")
    hidden = b.alloc(tile, derived_name(copy.dest, "next"))
    scalars = defining_ops([*copy.offsets, *copy.limits], lambda value: not loop.is_ancestor(value.owner))

    def load(b: Builder, trip: Int, is_sure: bool) -> None:
        values: dict[SSAValue, SSAValue] = {counter: trip.value, copy.dest: hidden}
        with b.when(b.true if is_sure else trip < loop.ub):
            for op in scalars:
                b.add(op.clone(values))
            b.add(copy.clone(values)).pad = None

    load(b, b.wrap(loop.lb), ranges.has_trips(loop))
    b = Builder.before(copy)
    b.add(CopyOp(hidden, copy.dest))
    load(
        b,
        b.wrap(counter) + loop.step,
        _ends_outside(copy, loop) and not any(isinstance(op, INTEGER_DIVISIONS) for op in scalars),
    )
    erase(copy)


def _ends_outside(copy: CopyOp, loop: scf.ForOp) -> bool:
    """Whether a trip after the last would load nothing, so that it needs no guard."""

    def ends_at(dim: int) -> bool:
        if isinstance(size := loop.ub.owner, memref.DimOp):
            return size.source is copy.source and constant_int(size.index) == dim
        return 0 <= shape_of(copy.source)[dim] <= (constant_int(loop.ub) or -1)

    return any(offset is loop.body.block.args[0] and ends_at(dim) for dim, offset in enumerate(copy.offsets))


def _stages(op: Operation) -> int:
    """Those that the loop right around `op` asks for."""
    return STAGES_HINT.of(loop, 1) if isinstance(loop := op.parent_op(), Loop) else 1


def _buffers(tile: SSAValue) -> int:
    """The most that the scheduler could want."""
    loops = (loop for op in users(tile) if only_loads(op) for loop in enclosing_loops(op))
    return max((STAGES_HINT.of(loop, 4) for loop in loops), default=1)


def _give_up(op: Operation, array: SSAValue, hidden: SSAValue, objection: str) -> None:
    assert isinstance(hidden.owner, AllocOp)
    erase(hidden.owner)
    remark(op, f"this load from {name_of(array)} is not prefetched, since {objection}")


def _guarded(load: LoadOp, b: Builder, again: Recomputation) -> _Masked:
    return again.value(load.result), again.guard(load)


def _stored(tile: SSAValue, b: Builder, again: Recomputation) -> _Masked:
    """Looks through the selects that choose between one value and 0."""
    value, mask = again.stored(tile), b.true
    while isinstance(op := value.owner, arith.SelectOp) and (_is_zero(op.lhs) or _is_zero(op.rhs)):
        value, mask = (op.rhs if _is_zero(op.lhs) else op.lhs), mask & (b.wrap(op.cond) ^ int(_is_zero(op.lhs)))
    if not isinstance(op, LoadOp) or op.parent is not b.point.block:
        raise NotRecomputableError("it stores a computed value")
    return value, mask


def _is_zero(value: SSAValue) -> bool:
    return isinstance(value.owner, arith.ConstantOp) and is_zero_bits(value.owner.value)
