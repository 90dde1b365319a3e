"""Writes formulas as tiles, within loops over their axes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, f64, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import BufType, CopyOp, FillOp, LoadOp, StoreOp
from tilemlir.dialects.tile.scalars import MathOp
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
    Statistic,
    is_op,
    is_window,
    known,
    outer_reductions,
    walk,
)
from tilemlir.from_linalg.fusion import Kernel
from tilemlir.from_linalg.tiling import Tiling
from tilemlir.ir.builder import Builder, Int, index, is_float

Order = tuple[Axis, ...]
"""The axes of a tile's dimensions. A tile along no axis has one element."""

_MOST_OPS = 20_000


def _create(value: Apply, operands: Sequence[SSAValue]) -> Operation:
    return value.op.create(operands=operands, result_types=[value.type], properties=dict(value.settings))


def _subtracts_from_product(value: Apply) -> bool:
    """Whether it takes from a product something that is the same along one of its axes, or is a stream's."""
    if value.op is not arith.SubfOp or value.type not in (f32, f64) or not is_op(value.operands[0], arith.MulfOp):
        return False
    product, taken = value.operands
    is_shift = taken.axes < product.axes and not taken.on_host
    return is_shift or any(isinstance(part, Statistic) for part in walk([product], into_reductions=False))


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
class Window:
    """The part of an axis that is being worked on."""

    start: SSAValue | int
    extent: int | None
    """None for a single index, which takes no dimension of a tile."""


class TileWriter:
    """A tile may stick out past the end of an axis. What it holds there is never stored, and reductions mask it."""

    b: Builder

    def __init__(self, kernel: Kernel, tiling: Tiling, graph: Graph, host: Host) -> None:
        self._kernel, self._tiling, self._graph, self._host = kernel, tiling, graph, host
        self._windows: dict[Axis, Window] = {}
        self._made: dict[object, SSAValue] = {}
        self._reductions: set[Reduce] = set()
        self._work = 0
        self.repeated: list[Reduce] = []
        self.remarks: list[tuple[Operation, str]] = []

    # Axes

    def _tiled(self, value: Expr) -> frozenset[Axis]:
        return frozenset(axis for axis in value.axes if self._windows[axis].extent is not None)

    def _order_of(self, value: Expr, order: Order) -> Order:
        return tuple(axis for axis in order if axis in value.axes)

    def _is_ragged(self, axis: Axis) -> bool:
        size, extent = known(axis.size), self._windows[axis].extent or 1
        return extent > 1 and (size is None or size % extent != 0)

    def _limits(self, order: Order, bounded: Sequence[Axis]) -> list[SSAValue]:
        """For a copy that must stop at the ends of the axes in `bounded`, although the array goes on."""
        ragged = set(filter(self._is_ragged, bounded))
        ends = (
            self.b.wrap(self._host.value(axis.size)) - self._windows[axis].start if axis in ragged else extent
            for axis, extent in zip(order, self._shape(order), strict=True)
        )
        return [self.b.wrap(end).value for end in ends] if ragged else []

    @contextmanager
    def _along(self, axis: Axis, extent: int | None, values: Sequence[Expr], order: Order) -> Iterator[None]:
        """Loops over `axis`, after computing those reductions in `values` that are the same on every trip."""
        self._hoist(values, frozenset({axis}), order)
        with self.b.loop(self._host.value(axis.size), "k", index, step=extent or 1) as start:
            window = Window(start.value if start.known is None else 0, extent)
            with self._within(axis, window, dict(self._made) if start.known is None else self._made):
                yield

    @contextmanager
    def _within(self, axis: Axis, window: Window, made: dict[object, SSAValue]) -> Iterator[None]:
        outer = self._windows, self._made
        self._windows, self._made = self._windows | {axis: window}, made
        yield
        self._windows, self._made = outer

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
        return is_window(value, self._tiled)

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

    def _load(
        self, load: Expr, order: Order, type: Attribute, scope: str, pad: float = 0, bounded: Order = ()
    ) -> SSAValue:
        assert isinstance(load, Load)
        offsets, dims = self._window_of(load.operands, order)
        tile = self._alloc(order, type, f"{load.array.name_hint}_tile", scope)
        outside = FloatAttr(pad, f32) if is_float(type) else IntegerAttr(int(pad), 64 if type == i64 else 32)
        self.b.add(
            CopyOp(load.array, tile, offsets, self._limits(order, bounded), dims=dims, pad=outside if pad else None)
        )
        return tile

    # Elements

    def _prepare(self, values: Sequence[Expr], order: Order) -> None:
        """Makes the tiles and scalars that `_scalar` will read."""
        for value in walk(values, into_reductions=False):
            if isinstance(value, Statistic):
                self._tile(value.stream, (value.stream.rows, value.stream.columns))
            elif isinstance(value, Reduce) or self._is_window(value):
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
        if isinstance(value, Apply) and _subtracts_from_product(value):
            # Fused, `x * c - max(x * c)` would leave the product's rounding error, whose `exp` may be infinite.
            *factors, taken = (self._scalar(each, point, scalars) for each in (*inputs[0].operands, inputs[1]))
            self.b.origin = value.origin
            return self.b.result(_create(value, [self.b.result(MathOp("mul_rn", *factors)), taken]))
        operands = [self._scalar(operand, point, scalars) for operand in inputs]
        if isinstance(value, Load):
            return self.b.result(LoadOp(value.array, operands))
        assert isinstance(value, Apply)
        self.b.origin = value.origin
        return self.b.result(_create(value, operands))

    def _reduce(self, reduction: Reduce, order: Order) -> SSAValue:
        raise NotImplementedError
