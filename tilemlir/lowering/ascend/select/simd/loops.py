"""Nests a statement's nodes in loops: one for each axis, and each node as far out as its axes let it stand.

In a 64x100 statement the outer loop takes the rows, and the inner one two registers, the second under a mask of 36
lanes. `%max[%i]` is loaded in the outer loop, and a constant is spread before both. Had no node told rows from columns,
and the rows lain end to end, there would be one loop of 100 whole registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import VectorType, i1, i32
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilemlir.dialects.ascend import registers
from tilemlir.dialects.ascend.vector import TYPE_BYTES
from tilemlir.dialects.tile import ParallelOp, buf_type
from tilemlir.dialects.tile.traits import terminator
from tilemlir.ir.builder import Builder, Int, named
from tilemlir.lowering.ascend.select.simd.unit import Address, Node
from tilemlir.lowering.ascend.select.vector.arrays import Axis, Lanes, Shape
from tilemlir.lowering.ascend.select.vector.scalar_loops import Unvectorisable
from tilemlir.transforms.cleanup import erase

_DEEPEST, _MOST_TRIPS, _REGISTERS = 4, 2**16 - 1, 32


@dataclass(eq=False)
class _Loop:
    axes: Shape
    """Those that it runs through as one."""
    extent: int
    lanes: int = 1

    @property
    def trips(self) -> int:
        return -(-self.extent // self.lanes)


def build_function(nodes: Sequence[Node], points: Shape, folded: Axis | None, origin: Operation) -> ParallelOp:
    """Places the function before `origin`. `folded` is the axis that a reduction runs along."""
    nodes = _needed(nodes)
    lanes = registers.REGISTER_BYTES // max(2, *(TYPE_BYTES.get(str(node.type), 0) for node in nodes))
    loops = _merged(nodes, points, folded)
    for loop in loops[-1:]:
        loop.lanes = lanes
    loops.sort(key=lambda loop: folded in loop.axes)
    trips = [loop.trips for loop in loops if loop.trips > 1]
    if len(trips) > _DEEPEST or max(trips, default=0) > _MOST_TRIPS:
        raise Unvectorisable(f"a SIMD function nests only {_DEEPEST} loops, of at most {_MOST_TRIPS} trips")
    if (live := _most_live(nodes, loops)) > _REGISTERS:
        raise Unvectorisable(f"it needs {live} registers at once, and a core has {_REGISTERS}")
    function = Builder.before(origin).add(ParallelOp([1]))
    registers.SIMD.set(function, True)
    _Nest(function, loops, lanes).write(nodes)
    return function


def _needed(nodes: Sequence[Node]) -> list[Node]:
    wanted: set[Lanes | SSAValue] = set()
    for node in reversed(nodes):
        if node.function in ("store", "barrier") or node.result in wanted:
            wanted.update((node.result, *node.inputs))
    return [node for node in nodes if node.result in wanted]


def _merged(nodes: Sequence[Node], points: Shape, folded: Axis | None) -> list[_Loop]:
    apart = {folded, *(axis for node in nodes if node.function == "ramp" for axis in node.result.shape)}
    strides = [node.address.multiples for node in nodes if node.address is not None]
    loops: list[_Loop] = []
    for axis in points:
        outer = loops[-1].axes[-1] if loops else None
        if (
            outer is None
            or apart & {outer, axis}
            or any(s.get(outer, 0) != s.get(axis, 0) * axis.extent for s in strides)
        ):
            loops.append(_Loop((axis,), axis.extent))
        else:
            loops[-1] = _Loop((*loops[-1].axes, axis), loops[-1].extent * axis.extent)
    return loops


def _depth(shape: Shape, loops: Sequence[_Loop]) -> int:
    """How many loops of more than one trip must stand around a node."""
    repeating = [loop for loop in loops if loop.trips > 1]
    return max((at for at, loop in enumerate(repeating, 1) if set(loop.axes) & set(shape)), default=0)


def _most_live(nodes: Sequence[Node], loops: Sequence[_Loop]) -> int:
    """A value that a deeper loop uses keeps its register through all of that loop."""
    depth = {node.result: _depth(node.result.shape, loops) for node in nodes}
    ordered = sorted(nodes, key=lambda node: depth[node.result])
    last: dict[Lanes, int] = {}
    for time, node in enumerate(ordered):
        for term in node.inputs:
            if isinstance(term, Lanes):
                last[term] = time if depth[term] == depth[node.result] else len(ordered)
    live: set[Lanes] = set()
    most = 0
    for time, node in enumerate(ordered):
        live = {term for term in (*live, node.result) if last.get(term, 0) > time and term.size}
        most = max(most, len(live))
    return most


class _Nest:
    def __init__(self, function: ParallelOp, loops: Sequence[_Loop], lanes: int) -> None:
        self._loops, self._lanes = loops, lanes
        self._across = next((loop for loop in loops if loop.lanes > 1), _Loop((), lanes, lanes))
        self._values: dict[Lanes | SSAValue, SSAValue] = {}
        self._counters: dict[_Loop, SSAValue] = {}
        self._builders: list[Builder] = []
        self._tails: dict[int, SSAValue] = {}
        self._innermost: scf.ForOp | None = None
        end = terminator(function.body.block)
        for loop, name in zip([loop for loop in loops if loop.trips > 1], "ijkl", strict=False):
            b, body = Builder.before(end), Block([end := scf.YieldOp()], arg_types=[i32])
            b.origin = function
            low, high, step = (b.constant(bound, i32) for bound in (0, loop.trips, 1))
            self._innermost = b.add(scf.ForOp(low, high, step, [], body))
            self._builders.append(Builder.before(self._innermost))
            self._counters[loop] = named(body.args[0], name)
        self._builders.append(Builder.before(end))

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            b = self._builders[_depth(node.result.shape, self._loops)]
            b.origin = node.origin
            inputs = [self._values[term] if isinstance(term, Lanes) else term for term in node.inputs]
            if (result := self._node(b, node, inputs)) is not None:
                self._values[node.result] = named(result, result.name_hint or node.result.name)

    def _node(self, b: Builder, node: Node, inputs: list[SSAValue]) -> SSAValue | None:
        if node.address is not None:
            return self._access(b, node, node.address, inputs)
        if node.function == "barrier":
            b.add(registers.MemoryBarrierOp())
            return None
        if node.function == "ramp":
            loop = next(loop for loop in self._loops if loop.axes == node.result.shape)
            return self._call(b, "Arange" if loop.lanes > 1 else "Duplicate", i32, self._start(b, loop).value)
        if node.function == "fold":
            return self._fold(node, *inputs)
        return self._call(b, node.function, node.type, *inputs, mode=node.mode)

    def _call(self, b: Builder, function: str, type: Attribute, *inputs: SSAValue, mode: str = "") -> SSAValue:
        return b.result(registers.ComputeOp(*inputs, result=self._type(type), function=function, mode=mode or None))

    def _type(self, element: Attribute) -> Attribute:
        return VectorType(element, [self._lanes])

    def _start(self, b: Builder, loop: _Loop) -> Int:
        return b.int32(self._counters.get(loop, 0)) * loop.lanes

    def _is_across(self, shape: Shape) -> bool:
        return bool(set(self._across.axes) & set(shape))

    def _tail_mask(self, lanes: int = 0) -> SSAValue | None:
        """The first of `lanes` that are points, unless all of a register's always are."""
        lanes = lanes or self._lanes
        if lanes not in self._tails and self._across.extent % self._lanes:
            b = self._builders[_depth(self._across.axes, self._loops)]
            left = self._across.extent - self._start(b, self._across)
            mask = registers.ComputeOp(left.value, result=VectorType(i1, [lanes]), function="UpdateMask")
            self._tails[lanes] = b.result(mask, "inside")
        return self._tails.get(lanes)

    def _mask(self, b: Builder, shape: Shape, active: Sequence[SSAValue]) -> list[SSAValue]:
        masks = [*active, *filter(None, [self._tail_mask() if self._is_across(shape) else None])]
        return masks if len(masks) < 2 else [self._call(b, "And", i1, *masks)]

    def _access(self, b: Builder, node: Node, address: Address, inputs: list[SSAValue]) -> SSAValue | None:
        tile, shape, result = address.tile, node.result.shape, self._type(node.type)
        if node.function == "gather":
            mask = self._mask(b, shape, inputs[1:])
            return b.result(registers.GatherRegisterOp(tile, inputs[0], *mask, result=result))
        offset = b.wrap(address.start)
        for loop, counter in self._counters.items():
            offset += b.wrap(counter) * (address.multiples.get(loop.axes[-1], 0) * loop.lanes)
        if node.function == "load":
            spread = not self._is_across(tuple(address.multiples))
            # Idle lanes may read on in their tile. What lies behind it may be the buffer that a copy is filling.
            overruns = not spread and -self._across.extent % self._lanes > address.room
            blocks = self._tail_mask(registers.REGISTER_BYTES // buf_type(tile).element_bytes) if overruns else None
            load = registers.LoadRegisterOp(
                tile, offset.value, *filter(None, [blocks]), result=result, broadcast=spread
            )
            return b.result(load)
        mask = self._mask(b, shape, inputs[1:])
        b.add(registers.StoreRegisterOp(tile, offset.value, inputs[0], *mask, first=not self._is_across(shape)))
        return None

    def _fold(self, node: Node, term: SSAValue, neutral: SSAValue) -> SSAValue:
        """Combines the trips of the last loop, lane by lane. What comes afterwards stands behind that loop."""
        loop, inner = self._loops[-1], self._builders[-1]
        if loop is self._across and (inside := self._tail_mask()) is not None:
            idle = self._call(self._builders[0], "Duplicate", node.type, neutral)
            term = self._call(inner, "Select", node.type, term, idle, inside)
        if loop.trips == 1:
            return term
        old, outer = self._innermost, self._builders[-2]
        assert old is not None
        start = named(self._call(outer, "Duplicate", node.type, neutral), node.result.name)
        total = old.body.block.insert_arg(start.type, 1)
        terminator(old.body.block).operands = [self._call(inner, node.mode, node.type, total, term)]
        new = outer.add(scf.ForOp(old.lb, old.ub, old.step, [start], old.detach_region(old.body)))
        erase(old)
        self._builders[-2] = Builder.after(new)
        return new.results[0]
