"""Shares the vector work of a kernel that also uses the cube between its two vector cores.

    tile.parallel (%i, %j) in (64, 32) ...         %core = ascend.sub_block()
    tile.copy %t to %C[%m, %c0] : <64x32xf32>  ->  tile.parallel (%i, %j) in (32, 32) ...
                                                   tile.copy %t to %C[%m + %first_row, %c0] : <32x32xf32>

Every UB tile starts out split: each core holds half of its rows. A tile goes back to being whole, and held by both,
if any op needs more of it than the core's own rows; whatever writes a whole tile is then done by both cores, which in
turn needs its inputs whole. Only core 0 stores a whole tile. With an odd number of rows both cores compute the middle
one, and core 1 stores it. Nothing that signals is put under a branch, so both cores take part in every hand-over.

Where Fixpipe reaches UB, it brings each core the rows that the core holds, whichever those turn out to be. There a
launch may also be cut by columns, if that shares out more. All of the above then holds for the last dimension.
"""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import accesses, memory_of, root_of, view_chain
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import block_of, enclosing_loops, engine_of, roles_of, statements
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, SubBlockOp, per_block
from tilemlir.dialects.ascend.cube import FixpipeToUbOp
from tilemlir.dialects.ascend.vector import MeetOp
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    buf_type,
    marks,
    shape_of,
)
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.lowering.ascend.passes.cuts import Cut, choose_cut, in_ub
from tilemlir.lowering.ascend.passes.forwarding import forward_scalars
from tilemlir.targets.ascend import BARRIER_FLAG
from tilemlir.targets.description import GLOBAL, Target, round_up
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import privatise_views


class SplitRows(LaunchPass):
    """Gives each of a block's two vector cores half of the rows."""

    name = "tile-split-rows"
    AFTER = "tile-stage-memrefs"

    def run(self, launch: LaunchOp, target: Target) -> None:
        arrivals = [op for op in statements(launch) if engine_of(op) == "cube.fix" and in_ub(op)]
        if len(roles_of(launch, target)) < 2:
            for unread in arrivals:
                erase(unread)
            return
        forward_scalars(launch, target)
        work = [op for op in statements(launch) if engine_of(op).startswith("vector.")]
        cut = choose_cut(launch, work, [access.root for op in arrivals for access in in_ub(op)])
        for statement, name in cut.spoilt:
            cause = f"this op does not keep to its {cut.parts}"
            remark(statement, f"each vector core computes all of {name}, since {cause}")
        split = [op for op in work if cut.splits(op)]
        for memref, ops in _contested(launch, work, split, cut.dim).items():
            for store in ops:
                remark(store, f"the two vector cores wait for each other here, since both use {name_of(memref)}")
                for b in (Builder.before(store), Builder.after(store)):
                    b.add(MeetOp(memref, flag=BARRIER_FLAG), "vector.mte3")
        _Halver(launch, cut).rewrite(work, split)
        for copy in arrivals:
            _deal_out(copy)
        privatise_views(launch)


def _deal_out(copy: Operation) -> None:
    assert isinstance(copy, CopyOp)
    (all_rows, all_columns), (rows, columns) = shape_of(copy.source), shape_of(copy.dest)
    delivery = FixpipeToUbOp(
        copy.dest,
        copy.source,
        rows=rows,
        columns=round_up(columns, FRACTAL_ROWS),
        pitch=round_up(columns, per_block(copy.dest)),
        height=round_up(all_rows, FRACTAL_ROWS),
        second_row=all_rows - rows,
        second_column=all_columns - columns or None,
        relu=marks.RELU.is_on(copy),
    )
    Builder.before(copy).add(delivery, engine_of(copy))
    erase(copy)


def _contested(
    launch: LaunchOp, work: list[Operation], split: list[Operation], dim: int
) -> dict[SSAValue, list[Operation]]:
    """The stores to each memref that one vector core may write where the other reads or writes."""
    users: defaultdict[SSAValue, dict[Operation, bool]] = defaultdict(dict)
    for op in work:
        for access in accesses(op):
            if memory_of(access.view) == GLOBAL:
                users[access.view][op] = access.writes  # an op's writes come after its reads
    ranges, contested = Ranges(launch), {}
    for memref, ops in users.items():
        stores = [op for op, writes in ops.items() if writes]
        if len(stores) == len(ops):
            one_core, alone = not any(op in split for op in ops), len(ops) == 1 and not enclosing_loops(stores[0])
            if one_core or alone or all(isinstance(op, CopyOp | StoreOp) and op.add for op in ops):
                continue
        copies = [op for op in ops if isinstance(op, CopyOp) and op in split]
        if stores and not (len(copies) == len(ops) and _rows_keep_their_core(copies, ranges, dim)):
            contested[memref] = stores
    return contested


def _rows_keep_their_core(copies: list[CopyOp], ranges: Ranges, cut: int) -> bool:
    (dim, rows), *others = {(copy.window_dims[cut], shape_of(copy.tile)[cut]) for copy in copies}
    if others or rows % 2:
        return False
    starts = {copy.offsets[dim] for copy in copies}
    if all(ranges[start].divisor % rows == 0 for start in starts):
        return True
    in_loops = (value for value in dependencies(starts) if isinstance(value.owner.parent_op(), Loop))
    return len(starts) == 1 and not any(in_loops)


def _half(rows: int) -> int:
    return -(-rows // 2)


class _Halver:
    def __init__(self, launch: LaunchOp, cut: Cut) -> None:
        start = Builder.at_start(launch.body.block, launch)
        core = start.result(SubBlockOp(result=index), "core")
        # The launch's own first op may be moved or replaced, so what goes at the top stands before one of ours.
        self._top, self._tiles = Builder.before(start.add(arith.ConstantOp.from_int_and_width(0, index))), cut.tiles
        self._core, self._cut, self._dim = self._top.wrap(core), cut, cut.dim

    def _first_row(self, rows: int) -> SSAValue:
        # A choice between two constants, so that the range analysis knows its bounds and its divisors.
        zero, later = self._top.constant(0, index), self._top.constant(rows - _half(rows), index)
        return named(self._top.select(self._core.eq(0), zero, later), "first_column" if self._dim else "first_row")

    def rewrite(self, work: list[Operation], split: list[Operation]) -> None:
        views = {op.result for statement in split for access in in_ub(statement) for op in view_chain(access.view)}
        halved = [value for value in (*self._tiles, *views) if root_of(value) in self._tiles]
        for op in work:
            if op in split:
                self._halve(op)
            elif any(access.writes and memory_of(access.view) != "ub" for access in accesses(op)):
                self._only_where(op, self._core.eq(0))
        for value in halved:
            half = self._with_rows(value, _half(shape_of(value)[self._dim]))
            named(Rewriter.replace_value_with_new_type(value, half), value.name_hint)

    @staticmethod
    def _only_where(op: Operation, condition: Int) -> None:
        b = Builder.before(op)
        with b.when(condition):
            Rewriter.insert_op(block_of(op).detach_op(op), b.point)

    def _with_rows(self, view: SSAValue, rows: int) -> BufType:
        tile, shape = buf_type(view), list(shape_of(view))
        shape[self._dim] = rows
        return BufType(shape, tile.element_type, tile.scope)

    def _rows(self, b: Builder, view: SSAValue, first: SSAValue, rows: int) -> SSAValue:
        offsets = [b.constant(0, index)] * len(shape_of(view))
        offsets[self._dim] = first
        return b.result(SliceOp(view, offsets, self._with_rows(view, rows)))

    def _halve(self, op: Operation) -> None:
        if isinstance(op, ParallelOp):
            return self._halve_points(op)
        b, rows = Builder.before(op), shape_of(in_ub(op)[0].view)[self._dim]
        first = self._first_row(rows)
        for position, view in enumerate(op.operands):
            if isinstance(view.type, BufType) and root_of(view) not in self._tiles:
                op.operands[position] = self._rows(b, view, first, _half(rows))
        if isinstance(op, CopyOp) and op.memref is not None:
            self._halve_window(op, first, rows)
        elif isinstance(op, CopyOp) and memory_of(op.dest) != "ub" and rows % 2:
            zero = b.constant(0, index)
            fewer = b.add(op.clone({view: self._rows(b, view, zero, rows // 2) for view in (op.source, op.dest)}))
            self._only_where(fewer, self._core.eq(0))
            self._only_where(op, self._core.ne(0))

    def _halve_window(self, op: CopyOp, first: SSAValue, rows: int) -> None:
        b, dim = Builder.before(op), self._dim
        offsets, limits = list(op.offsets), list(op.limits)
        offsets[op.window_dims[dim]] = (b.wrap(first) + offsets[op.window_dims[dim]]).value
        if limits:
            limits[dim] = (b.wrap(limits[dim]).max(0) - first).value
        if op.is_store and rows % 2:
            limits = limits or [b.constant(size, index) for size in shape_of(op.tile)]
            limits[dim] = (b.wrap(self._core.value) + rows // 2).min(limits[dim]).value
        copy = CopyOp(op.source, op.dest, offsets, limits)
        copy.attributes = op.attributes | {name: copy.attributes[name] for name in ("operandSegmentSizes",)}
        b.add(copy)
        erase(op)

    def _halve_points(self, op: ParallelOp) -> None:
        row, extents = self._cut.point_of(op), list(op.extents)
        assert row is not None and op.body.block.first_op is not None
        uses = list(row.uses)
        in_whole = (Builder.before(op.body.block.first_op).wrap(row) + self._first_row(extents[row.index])).value
        for use in uses:
            user = use.operation
            is_own_row = (
                isinstance(user, LoadOp | StoreOp)
                and root_of(user.holder) in self._tiles
                and use.index == range(len(user.operands))[-len(user.indices) :][self._dim]
            )
            if not is_own_row:
                user.operands[use.index] = in_whole
        extents[row.index] = _half(extents[row.index])
        op.extents = tuple(extents)
