"""Writes one kernel's formulas as a `tile.launch`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, bf16, f16, f32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import BufType, CopyOp, FillOp, GemmOp, LaunchOp, LoadOp, ReduceOp, StoreOp
from tilemlir.dialects.tile.effects import AssertOp
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS
from tilemlir.from_linalg.expressions import (
    Apply,
    Argument,
    Axis,
    Constant,
    Dim,
    Expr,
    Graph,
    Load,
    Reduce,
    axis_under,
    combiner_of,
    identity_of,
    is_op,
    known,
    outer_reductions,
    unwidened,
    walk,
)
from tilemlir.from_linalg.fusion import Kernel
from tilemlir.from_linalg.tiling import Tiling
from tilemlir.ir.builder import Builder, Int, index, is_float, named

Order = tuple[Axis, ...]
"""The axes of a tile's dimensions. A tile along no axis has one element."""

_MOST_OPS = 20_000


def _create(value: Apply, operands: Sequence[SSAValue]) -> Operation:
    return value.op.create(operands=operands, result_types=[value.type], properties=dict(value.settings))


class Host:
    """Computes the formulas that need no array, once and before the launches."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder
        self._values: dict[Expr, SSAValue] = {}

    def value(self, root: Expr) -> SSAValue:
        for value in walk([root]):
            if value not in self._values:
                self.b.origin = value.origin
                self._values[value] = self._compute(value)
        return self._values[root]

    def _compute(self, value: Expr) -> SSAValue:
        match value:
            case Argument():
                return value.value
            case Dim():
                return self.b.size(value.array, value.dim).value
            case Constant():
                return self.b.pure(
                    arith.ConstantOp.create(result_types=[value.type], properties={"value": value.value})
                )
        assert isinstance(value, Apply)
        return self.b.pure(_create(value, [self._values[operand] for operand in value.operands]))

    def tile_count(self, axis: Axis, extent: int) -> Int:
        if (size := known(axis.size)) is not None:
            return self.b.wrap(-(-size // extent))
        count = self.value(axis.size)
        return self.b.wrap(
            count if extent == 1 else self.b.pure(arith.CeilDivSIOp(count, self.b.constant(extent, index)))
        )


@dataclass(frozen=True)
class _Window:
    """The part of an axis that is being worked on."""

    start: SSAValue | int
    extent: int | None
    """None for a single index, which takes no dimension of a tile."""


class KernelWriter:
    """A tile may stick out past the end of an axis. What it holds there is never stored, and reductions mask it."""

    def __init__(self, kernel: Kernel, tiling: Tiling, graph: Graph, host: Host) -> None:
        self._kernel, self._tiling, self._graph, self._host = kernel, tiling, graph, host
        self._windows: dict[Axis, _Window] = {}
        self._made: dict[object, SSAValue] = {}
        self._reductions: set[Reduce] = set()
        self._work = 0
        self.remarks: list[tuple[Operation, str]] = []

    def write(self) -> LaunchOp:
        kernel, host = self._kernel, self._host
        extents = {axis: self._tiling.extent(axis) if axis in kernel.tiled else None for axis in kernel.axes}
        counts = {axis: host.tile_count(axis, extent or 1) for axis, extent in extents.items()}
        spread = [axis for axis in reversed(kernel.axes) if axis not in kernel.looped and counts[axis].known != 1]
        grid = [counts[axis] for axis in spread[:3]] or [host.b.wrap(1)]
        for axis in spread[3:]:
            grid[2] *= counts[axis]
        self.launch = LaunchOp([count.value for count in grid])
        self.b = Builder.at_end(self.launch.body.block, self.launch)
        self.launch.location = kernel.origin.location
        blocks = [
            self.b.wrap(named(block, f"block_{name}"))
            for block, name in zip(self.launch.block_ids, "xyz", strict=False)
        ]
        for axis in spread[2:-1]:
            count = counts[axis].known or counts[axis].value
            blocks[-1:] = blocks[-1] % count, blocks[-1] // count
        self._windows = {axis: _Window(0, extent) for axis, extent in extents.items() if axis not in kernel.looped}
        for axis, block in zip(spread, blocks, strict=False):
            self._windows[axis] = _Window((block * (extents[axis] or 1)).value, extents[axis])
        self._sweep([(axis, extents[axis]) for axis in kernel.looped])
        if kernel.looped and not spread and any(counts[axis].known != 1 for axis in kernel.looped):
            self.remarks.append((self.launch, "every element depends on one reduction, so one block does all the work"))
        return self.launch

    def _sweep(self, loops: Sequence[tuple[Axis, int | None]]) -> None:
        if not loops:
            (self._store if self._kernel.outputs else self._assert)()
            return
        with self._along(*loops[0], self._kernel.values, self._kernel.tiled):
            self._sweep(loops[1:])

    def _assert(self) -> None:
        order, conditions = self._kernel.tiled, self._kernel.values
        for axis in filter(self._is_ragged, order):
            conditions = tuple(self._graph.within(axis, condition, True) for condition in conditions)
        self._prepare(conditions, order)
        with self._points(order) as (point, scalars):
            for condition, (tensor, message) in zip(conditions, self._kernel.assertions, strict=True):
                holds, self.b.origin = self._scalar(condition, point, scalars), tensor.origin
                self.b.add(AssertOp(holds, message=message))

    def _store(self) -> None:
        kernel, order = self._kernel, self._kernel.tiled
        # A copy rounds as truncf does, and some chips do that on the way out of the accumulator.
        values = [value.operands[0] if order and _is_rounded_f32(value) else value for value in kernel.values]
        tiles = self._tiles(values, order, reuse_accumulator=True)
        for output, tile in zip(kernel.outputs, tiles, strict=True):
            self.b.origin = output.tensor.origin
            if order:
                offsets, dims = self._window_of(kernel.indices, order)
                self.b.add(CopyOp(tile, output.array, offsets, dims=dims))
            else:
                zero = self.b.constant(0, index)
                self.b.add(StoreOp(self.b.result(LoadOp(tile, [zero])), output.array, [zero] * len(kernel.indices)))

    # Axes

    def _tiled(self, value: Expr) -> frozenset[Axis]:
        return frozenset(axis for axis in value.axes if self._windows[axis].extent is not None)

    def _order_of(self, value: Expr, order: Order) -> Order:
        return tuple(axis for axis in order if axis in value.axes)

    def _is_ragged(self, axis: Axis) -> bool:
        size, extent = known(axis.size), self._windows[axis].extent or 1
        return extent > 1 and (size is None or size % extent != 0)

    @contextmanager
    def _along(self, axis: Axis, extent: int | None, values: Sequence[Expr], order: Order) -> Iterator[None]:
        """Loops over `axis`, after computing those reductions in `values` that are the same on every trip."""
        self._hoist(values, frozenset({axis}), order)
        windows, made = self._windows, self._made
        with self.b.loop(self._host.value(axis.size), "k", index, step=extent or 1) as start:
            self._windows = windows | {axis: _Window(start.value if start.known is None else 0, extent)}
            self._made = dict(made) if start.known is None else made
            yield
        self._windows, self._made = windows, made

    def _hoist(self, values: Sequence[Expr], varying: frozenset[Axis], order: Order) -> None:
        for reduction in outer_reductions(values):
            if reduction.axes.isdisjoint(varying) and reduction.axes.issubset(self._windows):
                self._tile(reduction, self._order_of(reduction, order))
            else:
                self._count_work(reduction)
                self._hoist(reduction.operands, varying | {reduction.axis}, order)

    def _count_work(self, value: Expr) -> None:
        self._work += 1
        if self._work > _MOST_OPS:
            raise CompileError(
                f"fusing this into its consumers takes more than {_MOST_OPS} ops",
                value.origin,
                ["return some intermediate tensors as well, so that they are computed once"],
            )

    def _is_window(self, value: Expr) -> bool:
        """Whether it is a load that `tile.copy` can make."""
        if not isinstance(value, Load):
            return False
        varying = [axis_under(at, self._tiled) for at in value.operands if self._tiled(at)]
        return bool(varying) and None not in varying and len(set(varying)) == len(varying)

    def _dims(self, indices: Sequence[Expr], order: Order) -> list[int]:
        """The dimension of a window that each axis runs along."""
        return [next(dim for dim, at in enumerate(indices) if axis in at.axes) for axis in order]

    def _memory_order(self, value: Expr, order: Order) -> Order:
        """`order`, as the first array that `value` reads along all those axes has them."""
        for load in walk([value], into_reductions=False):
            if load.axes.issuperset(order) and self._is_window(load):
                return tuple(sorted(order, key=lambda axis: self._dims(load.operands, (axis,))))
        return order

    def _window_of(self, indices: Sequence[Expr], order: Order) -> tuple[list[SSAValue], list[int] | None]:
        self._prepare([at for at in indices if at not in order], ())
        offsets, dims = [self._scalar(at, {}, {}) for at in indices], self._dims(indices, order)
        return offsets, None if dims == list(range(len(indices)))[-len(dims) :] else dims

    # Tiles

    def _key(self, value: Expr, order: Order, scope: str = "fragment") -> object:
        return value, order, scope, frozenset((axis, self._windows[axis]) for axis in value.axes.union(order))

    def _shape(self, order: Order) -> list[int]:
        return [self._windows[axis].extent or 1 for axis in order] or [1]

    def _alloc(self, order: Order, type: Attribute, name: str, scope: str = "fragment") -> SSAValue:
        return self.b.alloc(BufType(self._shape(order), type, scope), name)

    def _tile(self, value: Expr, order: Order, scope: str = "fragment") -> SSAValue:
        return self._tiles([value], order, scope)[0]

    def _tiles(
        self, values: Sequence[Expr], order: Order, scope: str = "fragment", *, reuse_accumulator: bool = False
    ) -> list[SSAValue]:
        """Tiles that hold `values` for the current windows."""
        computed = []
        for value in dict.fromkeys(values):
            if (key := self._key(value, order, scope)) in self._made:
                continue
            fills_tile = self._tiled(value) == set(order)
            if fills_tile and self._is_window(value):
                self._made[key] = self._load(value, order, value.type, scope)
            elif fills_tile and isinstance(value, Reduce) and scope == "fragment":
                self._made[key] = self._reduce(value, order)
            elif value.on_host:
                self._made[key] = self._filled(self._host.value(value), order, "value", scope)
            else:
                computed.append(value)
        if computed:
            self._prepare(computed, order)
            spare = self._spare_accumulators(values, order) if reuse_accumulator else {}
            self.b.origin = computed[-1].origin
            tiles = [
                spare.pop(value.type) if value.type in spare else self._alloc(order, value.type, "value", scope)
                for value in computed
            ]
            with self._points(order) as (point, scalars):
                for tile, result in zip(
                    tiles, [self._scalar(value, point, scalars) for value in computed], strict=True
                ):
                    self.b.add(StoreOp(result, tile, self._at(order, point)))
            self._made |= {self._key(value, order, scope): tile for value, tile in zip(computed, tiles, strict=True)}
        return [self._made[self._key(value, order, scope)] for value in values]

    def _spare_accumulators(self, outputs: Sequence[Expr], order: Order) -> dict[Attribute, SSAValue]:
        """The gemms' tiles that nothing reads once `outputs` are computed."""
        return {
            found.type: self._made[self._key(found, order)]
            for found in outer_reductions(outputs)
            if len(order) == 2 and found.axes.issuperset((*order, *self._kernel.looped)) and found not in outputs
        }

    def _filled(self, scalar: SSAValue, order: Order, name: str, scope: str = "fragment") -> SSAValue:
        tile = self._alloc(order, scalar.type, name, scope)
        self.b.add(FillOp(scalar, tile))
        return tile

    def _load(self, load: Expr, order: Order, type: Attribute, scope: str, pad: float = 0) -> SSAValue:
        assert isinstance(load, Load)
        offsets, dims = self._window_of(load.operands, order)
        tile = self._alloc(order, type, f"{load.array.name_hint}_tile", scope)
        outside = FloatAttr(pad, f32) if is_float(type) else IntegerAttr(int(pad), 64 if type == i64 else 32)
        self.b.add(CopyOp(load.array, tile, offsets, dims=dims, pad=outside if pad else None))
        return tile

    # Elements

    def _prepare(self, values: Sequence[Expr], order: Order) -> None:
        """Makes the tiles and scalars that `_scalar` will read."""
        for value in walk(values, into_reductions=False):
            if isinstance(value, Reduce) or self._is_window(value):
                self._tile(value, self._order_of(value, order))
            elif isinstance(value, Load) and not self._tiled(value) and self._key(value, (), "") not in self._made:
                self._made[self._key(value, (), "")] = self._scalar(value, {}, {})

    @contextmanager
    def _points(self, order: Order) -> Iterator[tuple[dict[Axis, SSAValue], dict[Expr, SSAValue]]]:
        with self.b.parallel(self._shape(order)) as coordinates:
            yield dict(zip(order, coordinates, strict=False)), {}

    def _at(self, order: Order, point: Mapping[Axis, SSAValue]) -> list[SSAValue]:
        return [point[axis] for axis in order] or [self.b.constant(0, index)]

    def _scalar(self, value: Expr, point: Mapping[Axis, SSAValue], scalars: dict[Expr, SSAValue]) -> SSAValue:
        """`value` at one point of a tile. `scalars` holds what is already computed there."""
        if value not in scalars:
            self._count_work(value)
            scalars[value] = self._host.value(value) if value.on_host else self._compute(value, point, scalars)
        return scalars[value]

    def _compute(self, value: Expr, point: Mapping[Axis, SSAValue], scalars: dict[Expr, SSAValue]) -> SSAValue:
        if isinstance(value, Axis):
            return (self.b.wrap(self._windows[value].start) + point.get(value, 0)).value
        if (uniform := self._made.get(self._key(value, (), ""))) is not None:
            return uniform
        order = self._order_of(value, tuple(point))
        if (tile := self._made.get(self._key(value, order))) is not None:
            return self.b.result(LoadOp(tile, self._at(order, point)))
        inputs = list(value.operands)
        if is_op(value, *INTEGER_DIVISIONS) and not inputs[1].on_host:  # what lies past the end reads as 0
            for axis in filter(self._is_ragged, self._order_of(inputs[1], order)):
                inputs[1] = self._graph.within(axis, inputs[1], 1)
        operands = [self._scalar(operand, point, scalars) for operand in inputs]
        if isinstance(value, Load):
            return self.b.result(LoadOp(value.array, operands))
        assert isinstance(value, Apply)
        self.b.origin = value.origin
        return self.b.result(_create(value, operands))

    # Reductions

    def _masked(self, value: Expr, axis: Axis, beyond: float) -> Expr:
        if not self._is_ragged(axis) or (beyond == 0 and self._is_zero_beyond(value, axis)):
            return value
        return self._graph.within(axis, value, beyond)

    def _is_zero_beyond(self, root: Expr, axis: Axis) -> bool:
        keeping = (
            arith.ExtFOp,
            arith.TruncFOp,
            arith.ExtSIOp,
            arith.SIToFPOp,
            arith.MulfOp,
            arith.MuliOp,
            arith.AddfOp,
        )
        return all(
            (self._is_window(value) and axis in value.operands) or is_op(value, *keeping)
            for value in _above_loads(root)
        )

    def _remark_if_repeated(self, reduction: Reduce) -> None:
        needless = (window for axis, window in self._windows.items() if axis not in reduction.axes)
        if reduction in self._reductions or any(not isinstance(window.start, int) for window in needless):
            message = "this is fused into a consumer that needs it more than once, so it is computed again"
            self.remarks.append((reduction.origin, f"{message}; return it as well, and it is computed once"))
        self._reductions.add(reduction)

    def _reduce(self, reduction: Reduce, order: Order) -> SSAValue:
        self.b.origin, axis = reduction.origin, reduction.axis
        self._remark_if_repeated(reduction)
        if len(order) == 2 and (operands := reduction.gemm_operands(*order)):
            return self._gemm(reduction, order, *operands)
        nested = [inner for inner in outer_reductions(reduction.operands) if inner.axes.issuperset((*order, axis))]
        too_deep = bool(order) and any(not inner.is_gemm(order[0], axis) for inner in nested)
        if len(order) == 2 or reduction.kind == "mul" or too_deep:
            if not nested:
                message = "this reduction is neither a gemm nor a sum, max or min along the rows or columns"
                self.remarks.append((reduction.origin, f"{message} of a tile, so it takes one term at a time"))
            return self._in_steps(reduction, order, None)
        extent, size = self._tiling.extent(axis), known(axis.size)
        if size is None or not 0 < size <= extent:
            return self._in_steps(reduction, order, extent)
        with self._along(axis, extent, reduction.operands, order):
            return self._reduce_window(reduction, order)

    def _in_steps(self, reduction: Reduce, order: Order, extent: int | None) -> SSAValue:
        kind, type = reduction.kind, reduction.type
        total = self._filled(self.b.constant(identity_of(kind, type), type), order, kind)
        with self._along(reduction.axis, extent, reduction.operands, order):
            part = self._reduce_window(reduction, order) if extent else None
            if part is None:
                self._prepare(reduction.operands, order)
            self.b.origin = reduction.origin
            with self._points(order) as (point, scalars):
                at = self._at(order, point)
                term = self.b.result(LoadOp(part, at)) if part else self._scalar(reduction.body, point, scalars)
                operands = [self.b.result(LoadOp(total, at)), term]
                combined = self.b.result(combiner_of(kind, type).create(operands=operands, result_types=[type]))
                self.b.add(StoreOp(combined, total, at))
        return total

    def _reduce_window(self, reduction: Reduce, order: Order) -> SSAValue:
        axis, body, identity = reduction.axis, reduction.body, identity_of(reduction.kind, reduction.type)
        layout = self._memory_order(body, (*order, axis))
        masked, source = self._masked(body, axis, identity), unwidened(body)
        if masked is not body and self._is_window(source) and axis in source.operands:
            terms = self._load(source, layout, body.type, "fragment", identity)
        else:
            terms = self._tile(source if masked is body and self._is_window(source) else masked, layout)
        self.b.origin = reduction.origin
        result = self._alloc(order, reduction.type, reduction.kind)
        self.b.add(ReduceOp(reduction.kind, terms, result, layout.index(axis)))
        return result

    def _gemm(self, reduction: Reduce, order: Order, a: Expr, b: Expr) -> SSAValue:
        (rows, columns), depth = order, reduction.axis
        total = self._filled(self.b.constant(0, reduction.type), order, "product")
        with self._along(depth, self._tiling.depth(depth, a.type), (a, b), order):
            a_order, b_order = self._memory_order(a, (rows, depth)), self._memory_order(b, (depth, columns))
            left = self._tile(self._masked(a, depth, 0), a_order, "shared")
            right = self._tile(self._masked(b, depth, 0), b_order, "shared")
            self.b.origin = reduction.origin
            self.b.add(GemmOp(left, right, total, transpose_a=a_order[0] is depth, transpose_b=b_order[1] is depth))
        return total


def _is_rounded_f32(value: Expr) -> bool:
    return is_op(value, arith.TruncFOp) and value.type in (f16, bf16) and value.operands[0].type == f32


def _above_loads(root: Expr) -> Iterator[Expr]:
    """The parts of a formula, short of the indices of its loads."""
    pending, seen = [root], {root}
    while pending:
        yield (value := pending.pop())
        fresh = set() if isinstance(value, Load) else set(value.operands) - seen
        seen |= fresh
        pending += fresh
