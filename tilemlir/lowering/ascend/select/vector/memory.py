"""Loads and stores of tiles for all points at once: by strides where rows start on blocks, else by Gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import bf16, f16, f32, i8, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import root_of, view_chain
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.tile import SliceOp, buf_type, shape_of
from tilemlir.dialects.tile.types import MAX_RANK
from tilemlir.lowering.ascend.select.places import row_strides
from tilemlir.lowering.ascend.select.vector.arrays import Array, Axis, tile_bytes, union
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.unit import Num, VectorUnit
from tilemlir.targets.description import round_up


class TileMemory:
    """A store returns False if the vector unit cannot make it. `active` says which points take part."""

    def __init__(self, unit: VectorUnit, ranges: Ranges) -> None:
        self._unit, self._ranges = unit, ranges
        self.gathers: list[tuple[Operation, str]] = []
        """The loads that need Gather, with their tiles' names."""
        self.fixed_scratch = 0
        """The bytes that smaller strips would need too."""
        self._halves: dict[Num, Num] = {}
        self.rounded: dict[Num, tuple[Num, str]] = {}
        """For an i8 that was converted from a float, that float and the mode."""

    def _address(self, view: SSAValue, indices: Sequence[Index]) -> Index:
        """In elements from the start of the view's tile."""
        address = Index(self._unit)
        for position, stride in zip(indices, row_strides(view), strict=True):
            address += position * stride
        for part in view_chain(view):
            assert isinstance(part, SliceOp)
            for offset, stride in zip(part.offsets, row_strides(part.source), strict=True):
                address += Index.of(self._unit, offset) * stride
        return address

    def _is_inside(self, view: SSAValue, indices: Sequence[Index]) -> bool:
        bounds = (position.bounds(self._ranges) for position in indices)
        return all(found.low >= 0 and found.high < size for found, size in zip(bounds, shape_of(view), strict=True))

    def _array(self, view: SSAValue, indices: Sequence[Index], active: Num | None) -> Array | None:
        """The elements as an array that starts on a block, with its axes in any order."""
        address, tile = self._address(view, indices), root_of(view)
        size, columns = buf_type(tile).element_bytes, shape_of(tile)[-1]
        if address.rest is not None or min(address.multiples.values(), default=1) < 0:
            return None
        if address.uniform_bounds(self._ranges).divisor * size % BLOCK_BYTES:
            return None
        if active is not None and not self._is_inside(view, indices):  # idle points may have indices out of range
            return None
        shape = address.shape
        whole_rows = shape and shape[-1].extent == columns and indices[-1].multiples == {shape[-1]: 1}
        padded_row = round_up(columns * size, BLOCK_BYTES) if whole_rows else 0
        strides = tuple(address.multiples[axis] * size for axis in shape)
        if address.scalar is not None and address.constant * size % BLOCK_BYTES:
            return None
        return Array(tile, size, shape, strides, address.constant * size, address.scalar, padded_row)

    def starts_on_block(self, view: SSAValue, indices: Sequence[Index]) -> bool:
        return self._array(view, indices, None) is not None

    def load(self, view: SSAValue, indices: Sequence[Index], active: Num | None) -> Num:
        unit, size = self._unit, buf_type(view).element_bytes
        element = i8 if size == 1 else buf_type(view).element_type
        array = self._array(view, indices, active)
        if array is not None and _runs_along_lanes(array):
            value = unit.load(array, element)
            return self._from_half(value) if element == i8 else into_lane(value)
        self.gathers.append((unit.b.origin, name_of(view)))
        address = self._address(view, indices) * size
        safe = active is None or (address.rest is None and self._is_inside(view, indices))
        if element == i8:
            halves, address = self._widened(root_of(view), address)
            return self._from_half(self.gather(halves, f16, address * 2, None if safe else active))
        return into_lane(self.gather(root_of(view), element, address, None if safe else active))

    def _widened(self, tile: SSAValue, address: Index) -> tuple[SSAValue, Index]:
        """Gather has no 8-bit form, so it reads a copy in f16: of what the points can reach, or else of all."""
        unit, part = self._unit, Array.whole(tile)
        start, reach = address.uniform_bounds(self._ranges), address.varying_bounds
        is_inside = min(start.low, reach.low) >= 0 and start.high + reach.high < tile_bytes(tile)
        if is_inside and math.gcd(start.divisor, address.constant) % BLOCK_BYTES == 0:
            part = Array(tile, 1, (Axis(0, int(reach.high) + 1),), (1,), address.constant, address.scalar)
            address = replace(address, scalar=None, constant=0)
        else:
            self.fixed_scratch += 2 * tile_bytes(tile)
        unit.store(halves := unit.variable(part.shape, f16), unit.load(part, i8))
        return halves.tile, address

    def gather(self, tile: SSAValue, element: Attribute, address: Index, active: Num | None = None) -> Num:
        """`address` is in bytes."""
        unit = self._unit
        unsigned = min(address.varying_bounds.low, address.uniform_bounds(self._ranges).low) >= 0
        if active is None and unsigned:
            return unit.gather(tile, element, address.varying(), address.uniform.to(i32).value)
        addresses = address.low_bits() if active is None else address.low_bits().where(active, 0)
        return unit.gather(tile, element, addresses, unit.b.constant(0, i32))

    def store(self, view: SSAValue, indices: Sequence[Index], value: Num, active: Num | None) -> bool:
        array = self._array(view, indices, active)
        if array is None:
            return active is None and self._store_column(root_of(view), self._address(view, indices), value)
        if union(array.shape, value.shape, () if active is None else active.shape) != array.shape:
            return False
        order = sorted(array.shape, key=array.stride, reverse=True)
        along_lanes = not order or array.stride(order[-1]) == array.size
        if not _is_injective(array, order) or any(
            array.stride(axis) % BLOCK_BYTES for axis in order[: -1 if along_lanes else None]
        ):
            return False
        if active is not None:
            value = value.where(active, self.load(view, indices, None))
        value = self._to_half(value) if array.size == 1 else value
        value = self._unit.cast(value, i16) if buf_type(view).element_type == i16 else value
        if not along_lanes:  # a column: each element starts a block of its own
            array = replace(array, shape=(*array.shape, Axis(MAX_RANK, 1)), strides=(*array.strides, array.size))
        elif order and order[-1] != array.shape[-1]:
            array, value = self._transposed(array, order, value)
        self._unit.store(array, value)
        return True

    def _store_column(self, tile: SSAValue, address: Index, value: Num) -> bool:
        """Where each element lies at the same place within a block of its own, it replaces that lane of the blocks."""
        unit, size, axes = self._unit, buf_type(tile).element_bytes, address.shape
        if address.rest is not None or not axes or value.type != buf_type(tile).element_type:
            return False
        lanes, strides = Axis(MAX_RANK, BLOCK_BYTES // size), [address.multiples[axis] * size for axis in axes]
        if union(axes, value.shape) != axes or any(stride < 0 or stride % BLOCK_BYTES for stride in strides):
            return False
        blocks = Array(tile, size, (*axes, lanes), (*strides, size), offset=(address.uniform & -lanes.extent).value)
        if not _is_injective(blocks, sorted(blocks.shape, key=blocks.stride, reverse=True)):
            return False
        is_own = unit.ramp(lanes, i32).eq(Num(unit, (address.uniform % lanes.extent).to(i32).value, i32))
        unit.store(blocks, value.where(is_own, unit.load(blocks, value.type)))
        return True

    def _transposed(self, array: Array, order: list[Axis], value: Num) -> tuple[Array, Num]:
        """Both with new axes, so that the lanes run along the array's rows."""
        unit = self._unit
        renamed = {axis: Axis(MAX_RANK + position, axis.extent) for position, axis in enumerate(order)}
        if value.shape:
            held = unit.variable(value.shape, value.type)
            unit.store(held, value)
            address = Index(unit, multiples={renamed[axis]: held.stride(axis) for axis in held.shape})
            value = self.gather(held.tile, value.type, address)
        strides = tuple(map(array.stride, order))
        return replace(array, shape=tuple(renamed.values()), strides=strides, padded_row=0), value

    def _from_half(self, half: Num) -> Num:
        """An i8 reaches the i32 that holds it by way of f16."""
        value = self._unit.cast(half, i32, "RINT")
        self._halves[value] = half
        return value

    def half_of(self, value: Num) -> Num | None:
        """The f16 that a loaded i8 came through."""
        return self._halves.get(value)

    def _to_half(self, value: Num) -> Num:
        """The Cast from f16 to i8 saturates, so a float needs no clamp on its way."""
        cast = self._unit.cast
        if value in self.rounded:
            source, mode = self.rounded[value]
            return cast(cast(source if source.type != bf16 else cast(source, f32), i16, mode), f16, "RINT")
        half = self.half_of(value)
        return cast(cast(value, f32, "RINT"), f16, "RINT") if half is None else half


def into_lane(loaded: Num) -> Num:
    """An i16 reaches the i32 that holds it by way of f32."""
    return loaded.unit.cast(loaded.unit.cast(loaded, f32), i32, "RINT") if loaded.type == i16 else loaded


def _runs_along_lanes(array: Array) -> bool:
    return not array.shape or (array.strides[-1] == array.size and not any(s % BLOCK_BYTES for s in array.strides[:-1]))


def _is_injective(array: Array, order: Sequence[Axis]) -> bool:
    reach = array.size
    for axis in reversed(order):
        if array.stride(axis) < reach:
            return False
        reach += (axis.extent - 1) * array.stride(axis)
    return True
