"""Nests a statement's nodes in loops: one for each axis, and each node as far out as its axes let it stand.

In a 64x100 statement the outer loop takes the rows, and the inner one two registers, the second under a mask of 36
lanes. `%max[%i]` is loaded in the outer loop, and a constant is spread before both. Had no node told rows from columns,
and the rows lain end to end, there would be one loop of 100 whole registers.

Where columns need what a reduction of their row gave, they take several passes. The inner loop is then unrolled, so
that a row passes from one to the next in registers. Two rows run side by side if there are registers for both: the
unit issues two instructions at once only if neither waits for the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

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

_DEEPEST, _MOST_TRIPS = 4, 2**16 - 1
_REGISTERS, _MASKS = 32, 7  # the eighth mask holds all lanes
_SHORT_ROW = 4
"""Up to so many registers, a reduction is unrolled even if it need not be."""


@dataclass(eq=False)
class _Loop:
    axes: Shape
    """Those that it runs through as one."""
    extent: int
    lanes: int = 1
    copies: int = 1
    """How many steps one trip makes."""

    @property
    def steps(self) -> int:
        return -(-self.extent // self.lanes)

    @property
    def trips(self) -> int:
        return self.steps // self.copies

    def moves(self, shape: Shape) -> bool:
        return any(axis in shape for axis in self.axes)


@dataclass
class _Pass:
    """One run along the folded axis, with the nodes that stand before and behind it."""

    before: list[Node] = field(default_factory=list)
    along: list[Node] = field(default_factory=list)
    behind: list[Node] = field(default_factory=list)


def build_function(b: Builder, nodes: Sequence[Node], points: Shape, folded: Axis | None, paired: bool) -> ParallelOp:
    """`folded` is the axis that reductions run along. `paired` lets two rows run side by side."""
    nodes = _needed(nodes)
    lanes = registers.REGISTER_BYTES // max(2, *(TYPE_BYTES.get(str(node.type), 0) for node in nodes))
    loops, passes = _merged(nodes, points, folded), _passes(nodes, folded)
    for loop in loops[-1:]:
        loop.lanes = lanes
    loops.sort(key=lambda loop: folded in loop.axes)
    trips = [loop.trips for loop in loops if loop.trips > 1]
    if len(trips) > _DEEPEST or max(trips, default=0) > _MOST_TRIPS:
        raise Unvectorisable(f"a SIMD function nests only {_DEEPEST} loops, of at most {_MOST_TRIPS} trips")
    # A division that keeps subnormals is a long routine of the vendor's, with registers of its own.
    roomy = _REGISTERS // (1 + any(node.function == "Div" and node.mode != "FAST" for node in nodes))
    cause = "its rows are too long to stay in registers"
    for copies in _unrollings(loops if folded and folded == points[-1] else (), len(passes), paired):
        for loop in loops:
            loop.copies = copies.get(loop, 1)
        function = b.add(ParallelOp([1]))
        registers.SIMD.set(function, True)
        _Nest(function, loops, lanes).write(passes)
        if (live := _most_live(function, masks=False)) > _REGISTERS:
            cause = f"it needs {live} registers at once, and a core has {_REGISTERS}"
        elif not copies or (live <= roomy and _most_live(function, masks=True) <= _MASKS):
            return function
        erase(function)
    raise Unvectorisable(cause)


def _unrollings(loops: Sequence[_Loop], passes: int, paired: bool) -> Iterator[dict[_Loop, int]]:
    """The copies of each loop's body, best first. `loops` are those of a reduction along the lanes, or none."""
    pairs = [{rows: 2} for rows in loops[-2:-1] if paired and rows.steps % 2 == 0]
    for columns in loops[-1:]:
        if columns.steps <= (_SHORT_ROW if passes == 1 else _REGISTERS // 2):
            yield from ({columns: columns.steps, **rows} for rows in (*pairs, {}))
    if passes == 1:
        yield from (*pairs, {})


def _passes(nodes: Sequence[Node], folded: Axis | None) -> list[_Pass]:
    passes, awaited = [_Pass()], set[Lanes | SSAValue]()
    for node in nodes:
        waits = not awaited.isdisjoint(node.inputs)
        if node.function == "fold" or folded in node.result.shape:
            if waits:
                passes.append(_Pass())
                awaited.clear()
            passes[-1].along.append(node)
        else:
            (passes[-1].behind if waits else passes[-1].before).append(node)
        if node.function == "fold" or (waits and folded not in node.result.shape):
            awaited.add(node.result)
    return passes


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
    return max((at for at, loop in enumerate(repeating, 1) if loop.moves(shape)), default=0)


def _most_live(function: ParallelOp, masks: bool) -> int:
    """A value that a deeper loop uses keeps its register through all of that loop."""
    ops = list(function.walk())
    time = {op: number for number, op in enumerate(ops)}
    ends: dict[Operation, int] = {op: time[terminator(op.body.block)] for op in ops if isinstance(op, scf.ForOp)}
    changes = [0] * len(ops)
    for op in ops:
        for value in op.results:
            if isinstance(value.type, VectorType) and (registers.scalar_type(value) == i1) == masks:
                users = (use.operation for use in value.uses)
                holders = [op.parent.find_ancestor_op_in_block(user) or user for user in users if op.parent]
                changes[time[op]] += 1
                changes[max((ends.get(holder, time[holder]) for holder in holders), default=time[op])] -= 1
    return max(accumulate(changes))


class _Nest:
    def __init__(self, function: ParallelOp, loops: Sequence[_Loop], lanes: int) -> None:
        self._loops, self._lanes = loops, lanes
        self._across = next((loop for loop in loops if loop.lanes > 1), _Loop((), lanes, lanes))
        self._values: dict[object, SSAValue] = {}
        self._copy: dict[_Loop, int] = dict.fromkeys(loops, 0)
        """Which copy of each loop's body is being written."""
        self._carried: dict[object, tuple[SSAValue, SSAValue]] = {}
        """The first and the next value of each fold that the innermost loop carries."""
        self._idle: dict[SSAValue, SSAValue] = {}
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

    def write(self, passes: Sequence[_Pass]) -> None:
        for each in passes:
            self._write(each.before)
            for columns in self._loops[-1:] if each.along else ():
                for copy in range(columns.copies):
                    self._copy[columns] = copy
                    self._write(each.along)
            self._carry()
            self._write(each.behind)

    def _key(self, value: Lanes) -> object:
        return value, *(copy for loop, copy in self._copy.items() if loop.copies > 1 and loop.moves(value.shape))

    def _write(self, nodes: Sequence[Node]) -> None:
        rows = self._loops[-2] if len(self._loops) > 1 else _Loop((), 1)
        for node in nodes:
            b = self._builders[_depth(node.result.shape, self._loops)]
            b.origin = node.origin
            for copy in range(rows.copies if rows.moves(node.result.shape) else 1):
                self._copy[rows] = copy
                inputs = [self._values[self._key(term)] if isinstance(term, Lanes) else term for term in node.inputs]
                if (result := self._node(b, node, inputs)) is not None:
                    self._values[self._key(node.result)] = named(result, result.name_hint or node.result.name)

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
        return b.int32(self._counters.get(loop, 0)) * (loop.copies * loop.lanes) + self._copy.get(loop, 0) * loop.lanes

    def _is_across(self, shape: Shape) -> bool:
        return self._across.moves(shape)

    def _tail_mask(self, lanes: int = 0) -> SSAValue | None:
        """The first of `lanes` that are points, unless all of a register's always are."""
        lanes = lanes or self._lanes
        if self._copy.get(self._across, 0) < self._across.copies - 1:
            return None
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
            offset += b.wrap(counter) * (address.multiples.get(loop.axes[-1], 0) * loop.lanes * loop.copies)
        offset += sum(address.multiples.get(loop.axes[-1], 0) * loop.lanes * self._copy[loop] for loop in self._loops)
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
        """Combines the steps of the last loop, lane by lane."""
        loop, inner, key = self._loops[-1], self._builders[-1], self._key(node.result)
        if loop is self._across and (inside := self._tail_mask()) is not None:
            if neutral not in self._idle:
                self._idle[neutral] = self._call(self._builders[0], "Duplicate", node.type, neutral)
            term = self._call(inner, "Select", node.type, term, self._idle[neutral], inside)
        if loop.trips == 1:
            return self._call(inner, node.mode, node.type, self._values[key], term) if self._copy[loop] else term
        assert self._innermost is not None
        start = named(self._call(self._builders[-2], "Duplicate", node.type, neutral), node.result.name)
        body = self._innermost.body.block
        total = self._call(inner, node.mode, node.type, body.insert_arg(start.type, len(body.args)), term)
        self._carried[key] = start, total
        return total

    def _carry(self) -> None:
        """Gives the innermost loop its results. What comes afterwards stands behind it."""
        if (old := self._innermost) is None or not self._carried:
            return
        starts, terminator(old.body.block).operands = zip(*self._carried.values(), strict=True)
        new = self._builders[-2].add(scf.ForOp(old.lb, old.ub, old.step, starts, old.detach_region(old.body)))
        erase(old)
        self._builders[-2] = Builder.after(new)
        self._values.update(zip(self._carried, new.results, strict=True))
