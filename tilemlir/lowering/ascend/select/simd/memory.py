"""Loads and stores between tiles and registers, and the barriers that they need within one function.

The hardware orders two accesses only if a register passes from one to the other. No point reads what another writes,
so only the accesses of one point need order.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i1, i8, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import per_block
from tilemlir.dialects.tile import buf_type, bytes_of, element_type_of
from tilemlir.lowering.ascend.select.simd.unit import Address, RegisterUnit
from tilemlir.lowering.ascend.select.vector.arithmetic import wrapped
from tilemlir.lowering.ascend.select.vector.arrays import Lanes, Shape, tile_bytes, union
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.memory import TileMemory, into_lane
from tilemlir.lowering.ascend.select.vector.scalar_loops import Unvectorisable
from tilemlir.lowering.ascend.select.vector.unit import Num
from tilemlir.targets.ascend import FP8


@dataclass(frozen=True)
class _Access:
    tile: SSAValue
    address: Index
    node: Num
    writes: bool
    value: Num | None
    """What the elements hold afterwards, if all lanes took part."""

    def distance(self, address: Index) -> int | None:
        """How far that address lies from this one, if that is the same for all points."""
        own = self.address
        alike = (own.scalar, own.multiples) == (address.scalar, address.multiples)
        return address.constant - own.constant if alike and own.rest is address.rest is None else None


class RegisterMemory(TileMemory):
    def __init__(self, unit: RegisterUnit, ranges: Ranges, points: Shape, stored: Collection[SSAValue]) -> None:
        """The lanes run along the last of `points`. `stored` are the tiles that the statement writes."""
        super().__init__(unit, ranges)
        self._registers, self._points, self._stored = unit, points, stored
        self._history: list[_Access] = []
        self._ordered = 0
        """How much of the history lies before the last barrier."""

    def starts_on_block(self, view: SSAValue, indices: Sequence[Index]) -> bool:
        """A broadcast takes any element."""
        return True

    def load(self, view: SSAValue, indices: Sequence[Index], active: Num | None) -> Num:
        unit, tile, address = self._registers, root_of(view), self._address(view, indices)
        for earlier in reversed(self._rivals(tile, address, self._history)):
            if earlier.value is not None and earlier.distance(address) == 0:
                return earlier.value
            if earlier.writes:
                break
        if any(earlier.writes for earlier in self._rivals(tile, address, self._history[self._ordered :])):
            self._barrier()
        # What the function also writes is read in its place among the stores, and never before a loop.
        element, shape = element_type_of(view), self._points if tile in self._stored else address.shape
        direct = address.rest is None and (active is None or self._is_inside(view, indices))
        if direct and (self._lane_step(address) == 0 or self._is_row(tile, address)):
            node = unit.add("load", element, shape=shape, address=self._place(tile, address))
        else:
            self.gathers.append((unit.b.origin, name_of(view)))
            node = self._gather(tile, element, address, shape, None if direct else active)
        value = unit.cast(node, i32) if node.type == i8 else wrapped(node, i8) if element == i8 else into_lane(node)
        self._history.append(_Access(tile, address, node, False, value if direct or active is None else None))
        return value

    def store(self, view: SSAValue, indices: Sequence[Index], value: Num, active: Num | None) -> bool:
        return buf_type(view).element_bytes < 8 and self.store_at(self._points, view, indices, value, active)

    def store_at(self, points: Shape, view: SSAValue, indices: Sequence[Index], value: Num, active: Num | None) -> bool:
        """Without the axis of the lanes among `points`, it stores the first lane."""
        unit, tile, address = self._registers, root_of(view), self._address(view, indices)
        single = not set(self._points[-1:]) & set(points)
        if address.rest is not None or not (active is None if single else self._is_row(tile, address)):
            return False
        if active is not None and not self._is_inside(view, indices):
            return False
        value = unit.register(value)
        inputs = [value.bits_as(element_type_of(view)), *([] if active is None else [unit.register(active)])]
        rivals = self._rivals(tile, address, self._history[self._ordered :])
        if rivals and active is None and rivals[-1].writes and rivals[-1].distance(address) == 0:
            self._forget(rivals.pop())
        sources = set(unit.sources(value))
        if any(earlier.writes or earlier.node.term not in sources for earlier in rivals):
            self._barrier()
        node = unit.add("store", inputs[0].type, *inputs, shape=points, address=self._place(tile, address))
        self._history.append(_Access(tile, address, node, True, value if active is None else None))
        return True

    @staticmethod
    def _rivals(tile: SSAValue, address: Index, among: Sequence[_Access]) -> list[_Access]:
        """Those that may touch the same element for one point."""
        return [earlier for earlier in among if earlier.tile is tile and not earlier.distance(address)]

    def _forget(self, store: _Access) -> None:
        """It is overwritten before anything loads it."""
        assert isinstance(store.node.term, Lanes)
        del self._registers.nodes[store.node.term]
        self._history = [access for access in self._history if access is not store]

    def _barrier(self) -> None:
        self._registers.add("barrier", i1, shape=self._points)
        self._ordered = len(self._history)

    def _lane_step(self, address: Index) -> int:
        return address.multiples.get(self._points[-1], 0) if self._points else 0

    def _is_row(self, tile: SSAValue, address: Index) -> bool:
        """Whether the lanes are neighbours that start on a block."""
        steps = [
            address.uniform_bounds(self._ranges).divisor,
            *(address.multiples.get(a, 0) for a in self._points[:-1]),
        ]
        return self._lane_step(address) == 1 and not any(step % per_block(tile) for step in steps)

    def _place(self, tile: SSAValue, address: Index) -> Address:
        room = tile_bytes(tile) // buf_type(tile).element_bytes - 1 - address.bounds(self._ranges).high
        return Address(tile, address.uniform.to(i32).value, address.multiples, max(room, 0))

    def _gather(self, tile: SSAValue, element: Attribute, address: Index, shape: Shape, active: Num | None) -> Num:
        unit, size = self._registers, bytes_of(element)
        if element in FP8 or (size < 4 and tile_bytes(tile) > size << 16):  # their offsets have 16 bits
            raise Unvectorisable(f"a register cannot gather the {element} elements of {name_of(tile)}")
        inputs = [unit.register(value) for value in (address.low_bits(), active) if value is not None]
        shape = union(shape, *(value.shape for value in inputs))
        return unit.add(
            "gather",
            i32 if element == i8 else element,
            *inputs,
            shape=shape,
            address=Address(tile, unit.b.constant(0, i32)),
        )
