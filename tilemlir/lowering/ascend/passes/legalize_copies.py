"""Rewrites the copies between UB and global memory that one DataCopyPad cannot do.

    tile.copy %X[%row, %c0] to %t {pad = 2.0}  ->  tile.copy %X[%row, %c0] to %t
                                                   ascend.pad_window(%t, %two, ...)

That call moves rows that are contiguous in GM and start on a 32-byte block of UB, and a load overwrites whole blocks.
Anything else needs a scratch tile or the vector unit, which the shared passes must see in order to plan and order them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from xdsl.dialects.builtin import DenseArrayBase, MemRefType, f64, i64
from xdsl.ir import Attribute, BlockArgument, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of, statement_of
from tilemlir.analysis.copies import is_zero_bits
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import enclosing_loops, engine_of, statements
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.ascend.base import BLOCK_BYTES, per_block
from tilemlir.dialects.ascend.transfers import CopyOutOp, PadWindowOp
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.lowering.ascend.passes.bias import STARTS_FROM_BIAS, attach_bias
from tilemlir.lowering.ascend.passes.point_windows import (
    LOADS,
    STORES,
    PointWindow,
    Replay,
    give_scalar_engine,
    guards_of,
)
from tilemlir.lowering.ascend.select.places import column_divisor, owns_last_block
from tilemlir.lowering.ascend.select.transfers import pad_value
from tilemlir.lowering.ascend.select.windows import window_of
from tilemlir.targets.ascend import FP8, ub_bytes
from tilemlir.targets.description import Target, round_up
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.copies import pad_afterwards
from tilemlir.transforms.views import derived_name, privatise_views

_VECTOR, _SCALAR = "vector.v", "vector.s"
# A larger copy goes in parts, so that scratch does not crowd out the program's own tiles.
_SCRATCH_BYTES = 16 * 1024
_NO_ATOMICS: dict[Attribute, str] = {
    **{type: f"{type}; sum in f16 or f32" for type in (*FP8, f64)},
    i64: "64-bit integers; sum in 32 bits",
}
Shape = Sequence[int]


class LegalizeCopies(LaunchPass):
    name = "tile-legalize-copies"
    AFTER = "tile-place"

    def run(self, launch: LaunchOp, target: Target) -> None:
        ranges, movers = Ranges(launch), [op for op in ops_of(launch, ParallelOp) if engine_of(op) in (LOADS, STORES)]
        zeroed = [_row_by_row(mover, ranges) for mover in movers]
        if movers:
            give_scalar_engine(launch, target)
        for op in statements(launch):
            if isinstance(op, StoreOp | CopyOp) and op.add and (element := element_type_of(op.dest)) in _NO_ATOMICS:
                raise CompileError(f"{target.name} has no atomic add of {_NO_ATOMICS[element]} instead", op)
            if isinstance(op, StoreOp) and isinstance(op.dest.type, MemRefType):
                _stage_store(op)
            elif isinstance(op, CopyOp) and engine_of(op) in (LOADS, STORES) and memory_of(op.dest) != "l1":
                if not (op.is_load and op in zeroed):
                    _Copy(op, ranges).legalize()
            elif isinstance(op, GemmOp) and STARTS_FROM_BIAS.is_on(op):
                attach_bias(op, target)
        privatise_views(launch)


def _row_by_row(mover: ParallelOp, ranges: Ranges) -> CopyOp:
    """Loads go over zeros. Padding each row afterwards would make two engines take turns."""
    b, load, store = Builder.before(mover), ops_of(mover, LoadOp)[-1], ops_of(mover, StoreOp)[-1]
    far, tile = (load, store.dest) if engine_of(mover) == LOADS else (store, load.source)
    window = PointWindow(far, mover, guards_of(far, mover), ranges)
    looped, shape = mover.indices[: -len(window.dims)], mover.extents[-len(window.dims) :]
    if far is load and not window.fills_tile:
        b.add(FillOp(b.constant(0, element_type_of(tile)), tile), _VECTOR)
    with ExitStack() as nest:
        point = {at: nest.enter_context(b.loop(mover.extents[at.index], "row", index)).value for at in looped}
        with (replay := Replay(b, mover, point)).guarded(window.tests):
            starts = [*point.values(), *[b.constant(0, index)] * len(shape)]
            copy = window.copy(b, replay, b.result(SliceOp(tile, starts, BufType(shape, element_type_of(tile), "ub"))))
    marks.ENGINE.set(copy, engine_of(mover))
    for loop in enclosing_loops(copy):
        if any(at.owner.parent_op() is loop for at in point.values() if isinstance(at, BlockArgument)):
            marks.DISJOINT.set(loop, True)
    erase(mover)
    return copy


def _stage_store(store: StoreOp) -> None:
    """The scalar unit's cache writes back whole lines, which would undo other cores' stores to them."""
    b = Builder.before(store)
    cell = b.alloc(BufType([1], store.value.type, "ub"), derived_name(store.dest, "cell"))
    b.add(StoreOp(store.value, cell, [b.constant(0, index)]), _SCALAR)
    if store.indices:
        b.add(CopyOp(cell, store.dest, store.indices, add=store.add), STORES)
    else:  # no window fits in a memref of rank 0
        one = b.constant(1, index)
        b.add(CopyOutOp(store.dest, cell, one, one, one, pitch=per_block(cell), add=store.add), STORES)
    erase(store)


class _Copy:
    def __init__(self, copy: CopyOp, ranges: Ranges) -> None:
        self.copy, self.ranges, self.b = copy, ranges, Builder.before(copy)
        self.loads = engine_of(copy) == LOADS
        self.tile = copy.dest if self.loads else copy.source
        self.memory = copy.source if self.loads else copy.dest
        self.shape, self.block = shape_of(self.tile), per_block(self.tile)

    def legalize(self) -> None:
        copy, name = self.copy, name_of(root_of(self.tile))
        if copy.pad is not None and buf_type(self.tile).element_bytes == 8:  # DataCopyPad then pads only with 0
            if not is_zero_bits(copy.pad):
                marks.ENGINE.set(pad_afterwards(Builder.after(copy), copy), _VECTOR)
            copy.pad = None
        aligned = column_divisor(self.tile, self.ranges) % self.block == 0
        if copy.memref is not None and copy.window_dims[-1] != len(copy.offsets) - 1:
            remark(copy, f"this copy goes through a scratch tile, since the rows of {name} are not rows of the memref")
            self._in_parts(self._in_memory_order, _Copy._rearrange)
        elif not aligned or (self.loads and not owns_last_block(self.tile, self.ranges, self.block)):
            remark(
                copy,
                f"this copy goes through a scratch tile, since its slice of {name} is not known to "
                f"{'end' if aligned else 'start'} on a multiple of {BLOCK_BYTES} bytes",
            )
            self._in_parts(lambda shape: shape, _Copy._align)
        elif copy.is_store and self._may_start_within_block():
            remark(copy, f"where its first column is negative, this copy first shifts {name} element by element")
            self._in_parts(lambda shape: shape, _Copy._shift)
        elif copy.is_load:
            self._pad()

    def _may_start_within_block(self) -> bool:
        column = self.ranges[self.copy.offsets[-1]]
        return column.low < 0 and column.divisor % self.block != 0 and self.shape[-1] > 1

    def _like(
        self,
        tile: SSAValue,
        offsets: Sequence[SSAValue],
        limits: Sequence[SSAValue],
        dims: Sequence[int] | None = None,
        memory: SSAValue | None = None,
    ) -> _Copy:
        """The same kind of copy, of another tile or window."""
        ends = (memory or self.memory, tile) if self.loads else (tile, memory or self.memory)
        copy = CopyOp(*ends, offsets, limits)
        copy.attributes |= {name: value for name, value in self.copy.attributes.items() if name not in copy.attributes}
        if dims is not None:
            copy.dims_attr = DenseArrayBase.from_list(i64, list(dims))
        return _Copy(self.b.add(copy), self.ranges)

    def _slice(self, view: SSAValue, starts: Sequence[Int], shape: Shape) -> SSAValue:
        view_type = BufType(shape, element_type_of(view), memory_of(view))
        return self.b.result(SliceOp(view, [start.value for start in starts], view_type), root_of(view).name_hint)

    def _scratch(self, shape: Shape) -> SSAValue:
        return self.b.alloc(BufType(shape, element_type_of(self.tile), "ub"), derived_name(self.tile, "scratch"))

    def _in_parts(self, scratch_shape: Callable[[Shape], Shape], rewrite: Callable[[_Copy], None]) -> None:
        def size(shape: Shape) -> int:
            return ub_bytes(scratch_shape(shape), element_type_of(self.tile))

        if size(self.shape) <= _SCRATCH_BYTES:
            rewrite(self)
        else:
            # Parts of 32 keep every slice on the grid; only the outer dimensions may be cut finer.
            wide = [dim for dim, extent in enumerate(self.shape) if extent > 32]
            dim = wide[0] if wide else next(dim for dim, extent in enumerate(self.shape) if extent > 1)
            extent, least = self.shape[dim], 32 if wide else 1
            step = least * 2 ** (((extent - 1) // least).bit_length() - 1)
            while step > least and size([*self.shape[:dim], step, *self.shape[dim + 1 :]]) > _SCRATCH_BYTES:
                step //= 2
            with self.b.loop(extent // step * step, "part", index, step=step) as start:
                self._part(dim, start, step)._in_parts(scratch_shape, rewrite)
            if rest := extent % step:
                self._part(dim, self.b.wrap(extent - rest), rest)._in_parts(scratch_shape, rewrite)
        erase(self.copy)

    def _part(self, dim: int, start: Int, extent: int) -> _Copy:
        starts = [start if at == dim else self.b.wrap(0) for at in range(len(self.shape))]
        shape = [*self.shape[:dim], extent, *self.shape[dim + 1 :]]
        tile, offsets, limits = self._slice(self.tile, starts, shape), list(self.copy.offsets), list(self.copy.limits)
        if self.copy.memref is None:
            return self._like(tile, (), (), memory=self._slice(self.memory, starts, shape))
        along = self.copy.window_dims[dim]
        offsets[along] = (start + offsets[along]).value
        if limits:
            limits[dim] = (limits[dim] - start).value
        return self._like(tile, offsets, limits)

    def _order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=self.copy.window_dims.__getitem__)

    def _in_memory_order(self, shape: Shape) -> Shape:
        """If no dimension runs along the memref's rows, each element is a row of its own."""
        scattered = len(self.copy.offsets) - 1 not in self.copy.window_dims
        return [*(shape[dim] for dim in self._order()), *[1] * scattered]

    def _rearrange(self) -> None:
        b, copy, order = self.b, self.copy, self._order()
        scratch = self._scratch(self._in_memory_order(self.shape))
        extra = len(shape_of(scratch)) - len(order)
        dims = [*sorted(copy.window_dims), *[len(copy.offsets) - 1] * extra]
        limits = [*(copy.limits[dim] for dim in order), *[b.constant(1, index)] * extra] if copy.limits else []
        if self.loads:
            self._like(scratch, copy.offsets, limits, dims).legalize()
        with b.parallel(self.shape if self.loads else [self.shape[dim] for dim in order]) as point:
            own = point if self.loads else [point[order.index(dim)] for dim in range(len(order))]
            there = [*(own[dim] for dim in order), *[b.constant(0, index)] * extra]
            source, dest = ((scratch, there), (self.tile, own))[:: 1 if self.loads else -1]
            store = b.add(StoreOp(b.result(LoadOp(*source)), *dest))
        _run_on_vector_unit(store)
        if not self.loads:
            self._like(scratch, copy.offsets, limits, dims).legalize()

    def _align(self) -> None:
        scratch = self._scratch(self.shape)
        if not self.loads:
            self.b.add(CopyOp(self.tile, scratch), _VECTOR)
        self._like(scratch, self.copy.offsets, self.copy.limits).legalize()
        if self.loads:
            self.b.add(CopyOp(scratch, self.tile), _VECTOR)

    def _shift(self) -> None:
        b, copy = self.b, self.copy
        column, width = b.wrap(copy.offsets[-1]), self.shape[-1]
        with b.when(column >= 0):
            self._like(self.tile, [*copy.offsets[:-1], column.max(0).value], copy.limits)
        with b.when((column < 0) & (column > -width)):
            scratch, sides = self._scratch(self.shape), window_of(b, copy, self.ranges).sides[-len(self.shape) :]
            with b.parallel(self.shape) as point:
                source = [*map(b.wrap, point[:-1]), point[-1] - column]
                inside = b.true
                for position, side in zip(source, sides, strict=True):
                    inside &= (position >= side.low) & (position < side.high)
                with b.when(inside):  # the rest may be unwritten
                    value = b.result(LoadOp(self.tile, [position.value for position in source]))
                    store = b.add(StoreOp(value, scratch, point))
            _run_on_vector_unit(store)
            limits = [side.high.value for side in sides[:-1]] + [sides[-1].count.value]
            self._like(scratch, [*copy.offsets[:-1], b.constant(0, index)], limits)

    def _pad(self) -> None:
        """After the load, so that the load need not wait for the vector unit."""
        b = Builder.after(self.copy)
        window = window_of(b, self.copy, self.ranges)
        *outer, columns = window.sides
        reached = columns.low.known == 0 and round_up(columns.high.known or 0, self.block) >= columns.extent
        if reached and all(side.whole for side in outer):
            return
        self.b, rows = b, window.rows
        pitch = round_up(shape_of(root_of(self.tile))[-1], self.block)
        with window.planes(outside_too=True) as plane:
            view = self._slice(self.tile, [*plane, b.wrap(0), b.wrap(0)], self.shape[-2:]) if plane else self.tile
            ends = (end.value for end in (rows.low, window.rows_end(plane), columns.low, columns.high))
            value = pad_value(b, self.copy)
            b.add(PadWindowOp(view, value, *ends, rows=rows.extent, columns=columns.extent, pitch=pitch), _VECTOR)


def _run_on_vector_unit(store: StoreOp) -> None:
    marks.ENGINE.set(statement_of(store), _VECTOR)
