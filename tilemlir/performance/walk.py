"""Runs only the scalar code that steers a launch, and yields its steps.

A real call takes millions of steps, so the outline is printed as a Python generator. Its text holds numbered
variables and nothing of the user's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.loops import Loop, alternatives, body_of, carried_by, is_normal, yielded
from tilemlir.analysis.scalars import steering
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.sync import AdvanceOp, PhaseOp, PositionOp, RingOp, RoleOp
from tilemlir.dialects.tile.traits import enclosing_ops, is_arithmetic
from tilemlir.performance.outline import Node
from tilemlir.performance.steps import Assumptions, Rules, Site, Steps, Stream
from tilemlir.performance.values import HELPERS, UNKNOWN, Lanes, by_interpreter, spelling

Walk = Callable[[Stream, int], Steps]
"""From a stream and its block's number."""

_EXACT_ENDS, _MIDDLE_SAMPLES, _BLOCK_SAMPLES, _CARRIED_TRIPS = 3, 4, 64, 4096
_GOLDEN = 0.6180339887
_UNKNOWN_LENGTH = "a loop's length depends on data that the model does not have, so it is 1"


def spread(count: int, samples: int) -> list[int]:
    """One number from each of `samples` equal parts of `range(count)`, at offsets that fall in with no period."""
    if samples >= count:
        return list(range(count))
    parts = pairwise(count * edge // samples for edge in range(samples + 1))
    return [start + int((stop - start) * (at * _GOLDEN % 1)) for at, (start, stop) in enumerate(parts, 1)]


def _sample(count: int, most: int) -> list[tuple[int, float]]:
    """Trips, and how many each stands for. The ends are where a pipelined or ragged loop differs."""
    middle = count - 2 * _EXACT_ENDS
    if middle <= most:
        return [(trip, 1.0) for trip in range(count)]
    inner = [(_EXACT_ENDS + trip, middle / most) for trip in spread(middle, most)]
    return [*((t, 1.0) for t in range(_EXACT_ENDS)), *inner, *((t, 1.0) for t in range(count - _EXACT_ENDS, count))]


class Walker:
    def __init__(
        self,
        launch: LaunchOp,
        nodes: list[Node],
        rules: Rules,
        host: Mapping[SSAValue, Any],
        assumptions: Assumptions,
    ) -> None:
        """`host` has the values of the kernel's parameters."""
        self.launch, self.nodes, self.rules, self.host, self.assumptions = launch, nodes, rules, host, assumptions

    def exact(self) -> Walk:
        return _Printer(self, lambda site: True).build()

    def sampled(self) -> Walk:
        """Only the work, and of a long loop only some trips, each of which stands for many."""
        return _Printer(self, lambda site: site.works, sampled=True).build()

    def transfers(self) -> Walk:
        """Only the traffic with global memory, with addresses."""
        return _Printer(self, lambda site: bool(site.address), addresses=True).build()

    def decide(self, condition: Any, op: Operation) -> Any:
        if condition is not UNKNOWN:
            return condition
        taken = "never taken in a fallback" if self.launch.is_fallback else "always taken"
        self.assumptions.add(op, f"a branch depends on data that the model does not have, so it is {taken}")
        return not self.launch.is_fallback

    def trips(
        self, start: Any, stop: Any, step: Any, lanes: Lanes, times: float, most: int | None, op: Operation
    ) -> Iterator[tuple[Any, Lanes, float]]:
        """`most` bounds the samples. It is None for every trip, and 0 if all trips are alike."""
        span = stop - start + step - 1
        if span is UNKNOWN:
            self.assumptions.add(op, _UNKNOWN_LENGTH)
            yield start, lanes, times
            return
        diverges = isinstance(span, np.ndarray)
        count = int((span // np.maximum(step, 1))[lanes.mask].max()) if diverges else span // max(step, 1)
        if most is None:
            chosen: Any = ((trip, 1.0) for trip in range(count))
        else:
            chosen = _sample(count, most or _MIDDLE_SAMPLES) if most or diverges else [(0, count)] * (count > 0)
        for trip, weight in chosen:
            index = start + trip * step
            yield index, (lanes.where(index < stop) or lanes) if diverges else lanes, times * weight

    def rounds(
        self, condition: Callable[[], Any], lanes: Lanes, times: float, op: Operation
    ) -> Iterator[tuple[Lanes, float]]:
        """The trips of an `scf.while`, whose `condition` is read before each."""
        for trip in range(_CARRIED_TRIPS):
            if (going_on := condition()) is UNKNOWN:
                self.assumptions.add(op, _UNKNOWN_LENGTH)
                going_on = not trip
            if (staying := lanes.where(going_on)) is None:
                return
            lanes = staying
            yield lanes, times
        self.assumptions.add(op, f"the model follows a while loop for only {_CARRIED_TRIPS} trips")


class _Printer:
    def __init__(
        self, walker: Walker, wanted: Callable[[Site], bool], *, sampled: bool = False, addresses: bool = False
    ) -> None:
        self._walker, self._wanted, self._sampled, self._addresses = walker, wanted, sampled, addresses
        self._scope: dict[str, Any] = {
            **HELPERS,
            "decide": walker.decide,
            "trips": walker.trips,
            "rounds": walker.rounds,
        }
        self._names: dict[SSAValue, str] = {walker.launch.block_ids[0]: "block"}
        self._needed: set[SSAValue] = set()
        self._lines = ["def walk(stream, block):", " lanes0, times0 = stream.lanes, 1.0", " yield from ()"]

    def build(self) -> Walk:
        launch = self._walker.launch
        self._need_what_steers(self._walker.nodes)
        self._block(self._walker.nodes, 1, 0, 0)
        try:
            exec(compile("\n".join(self._lines), "<walk>", "exec"), self._scope)
        except (SyntaxError, RecursionError):
            raise CompileError("the loops and branches of this launch nest too deeply to estimate", launch) from None
        walk: Walk = self._scope["walk"]
        return walk

    def _yields(self, node: Node) -> bool:
        return self._wanted(node.site) if node.site else any(self._yields(n) for body in node.bodies for n in body)

    def _need_what_steers(self, nodes: Sequence[Node]) -> None:
        for node in filter(self._yields, nodes):
            if node.site:
                self._need([*node.site.operands, *(node.site.address if self._addresses else ())])
            elif node.op is not None:
                self._need(_steering(node.op))
                for body in node.bodies:
                    self._need_what_steers(body)

    def _need(self, values: Sequence[SSAValue]) -> None:
        pending = list(values)
        while pending:
            if (value := pending.pop()) not in self._needed and value not in self._walker.host:
                self._needed.add(value)
                pending += self._inputs(value)

    def _inputs(self, value: SSAValue) -> list[SSAValue]:
        op = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        if isinstance(op, Loop):
            scalars = (scalar for scalar in carried_by(op) if value in (scalar.argument, scalar.result))
            return [*_steering(op), *(part for scalar in scalars for part in scalar[:3])]
        if isinstance(op, scf.IfOp):
            return [op.cond, *(alternatives(value) or ())]
        if isinstance(op, RingOp):  # whatever decides whether it advances
            advances = (use.operation for use in value.uses if isinstance(use.operation, AdvanceOp))
            return [v for advance in advances for parent in enclosing_ops(advance) for v in _steering(parent)]
        if op is None or isinstance(op, LaunchOp):
            return []
        source = self._walker.rules.source(op)
        is_scalar = is_arithmetic(op) or isinstance(op, PhaseOp | PositionOp)
        return list(source.operands if source else op.operands if is_scalar else ())

    def _kept(self, node: Node) -> bool:
        if node.site and self._wanted(node.site):
            return True
        if node.op is None:
            return False
        touched = node.op.operands if isinstance(node.op, AdvanceOp) else node.op.results
        return any(v in self._needed for v in touched) or any(self._kept(n) for body in node.bodies for n in body)

    def _bind(self, thing: object) -> str:
        name = f"k{len(self._scope)}"
        self._scope[name] = thing
        return name

    def _name(self, value: SSAValue) -> str:
        if value not in self._names:
            if value in self._walker.host:
                self._names[value] = self._bind(self._walker.host[value])
            elif isinstance(op := value.owner, Operation) and op.name == "arith.constant":
                self._names[value] = self._bind((by_interpreter(op) or (lambda: UNKNOWN))())
            else:
                self._names[value] = f"v{len(self._names)}"
        return self._names[value]

    def _list(self, values: Sequence[SSAValue]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _line(self, depth: int, text: str) -> None:
        self._lines.append(" " * depth + text)

    def _assign(self, depth: int, names: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
        if pairs := [(name, value) for name, value in zip(names, values, strict=True) if name in self._needed]:
            self._line(depth, f"{self._list([n for n, _ in pairs])} = {self._list([v for _, v in pairs])}")

    def _block(self, nodes: Sequence[Node], depth: int, lanes: int, times: int) -> None:
        """`lanes` and `times` number the variables that hold them here."""
        self._line(depth, "pass")
        for node in filter(self._kept, nodes):
            op, site = node.op, node.site
            if site and self._wanted(site):
                address = f"({self._list(site.address)})" if self._addresses else "None"
                self._line(depth, f"step = {self._bind(site.make)}(lanes{lanes}, {self._list(site.operands)})")
                self._line(depth, f"if step is not None: yield step, times{times}, {address}")
            if isinstance(op, scf.ForOp):
                self._loop(node, op, depth, lanes, times)
            elif isinstance(op, scf.WhileOp):
                self._while(node, op, depth, lanes, times)
            elif isinstance(op, scf.IfOp):
                self._branch(node, op, depth, lanes, times)
            elif isinstance(op, RoleOp):
                self._line(depth, f"if stream.role == {self._bind(op.role)}:")
                self._block(node.bodies[0], depth + 1, lanes, times)
            elif isinstance(op, AdvanceOp):
                self._line(depth, f"{self._name(op.ring)} += 1" if op.ring in self._needed else "pass")
            elif op is not None and op.name != "arith.constant":
                for result in self._needed.intersection(op.results):
                    self._line(depth, f"{self._name(result)} = {self._expression(op)}")

    def _expression(self, op: Operation) -> str:
        if source := self._walker.rules.source(op):
            return f"{self._bind(source.compute)}(stream, {self._list(source.operands)})"
        match op:
            case RingOp():
                return "0"
            case PositionOp():
                return f"({self._name(op.ring)} + {op.ahead}) % {op.slots}"
            case PhaseOp() if isinstance(op.ring.owner, RingOp):
                return f"{self._name(op.ring)} // {op.ring.owner.slots} & 1"
        if text := spelling(op):
            return text.format(*map(self._name, op.operands))
        compute = by_interpreter(op)
        return f"{self._bind(compute)}({self._list(op.operands)})" if compute else "UNKNOWN"

    def _loop(self, node: Node, op: scf.ForOp, depth: int, lanes: int, times: int) -> None:
        index, *carried = op.body.block.args
        most: int | None = None
        if self._needed.intersection(carried):
            most = _CARRIED_TRIPS if self._sampled or not self._yields(node) else None
        elif self._sampled:
            most = 0 if index not in self._needed else _BLOCK_SAMPLES if marks.BLOCKS.is_on(op) else _MIDDLE_SAMPLES
        self._assign(depth, carried, op.iter_args)
        arguments = f"{self._list(op.operands[:3])}lanes{lanes}, times{times}, {most}, {self._bind(op)}"
        self._line(depth, f"for {self._name(index)}, lanes{depth}, times{depth} in trips({arguments}):")
        self._block(node.bodies[0], depth + 1, depth, depth)
        self._assign(depth + 1, carried, yielded(op.body.block))
        self._assign(depth, op.results, carried)

    def _while(self, node: Node, op: scf.WhileOp, depth: int, lanes: int, times: int) -> None:
        body = body_of(op)
        self._assign(depth, body.args, op.arguments)
        arguments = f"lambda: {self._name(body.args[0])}, lanes{lanes}, times{times}, {self._bind(op)}"
        self._line(depth, f"for lanes{depth}, times{depth} in rounds({arguments}):")
        self._block(node.bodies[0], depth + 1, depth, depth)
        self._assign(depth + 1, body.args, yielded(body))
        self._assign(depth, op.results, body.args)

    def _branch(self, node: Node, op: scf.IfOp, depth: int, lanes: int, times: int) -> None:
        results = [result for result in op.results if result in self._needed]
        condition = self._name(op.cond)
        self._line(depth, f"taken{depth} = decide({condition}, {self._bind(op)})" if self._yields(node) else
                   f"taken{depth} = {condition}")  # fmt: skip
        for side, (region, body) in enumerate(zip(op.regions, node.bodies, strict=True)):
            if not results and not any(map(self._kept, body)):
                continue
            self._line(depth, "".join(f"{self._name(result)}_{side} = " for result in results) + "0")
            self._line(depth, f"if lanes{depth} := lanes{lanes}.{('where', 'unless')[side]}(taken{depth}):")
            self._block(body, depth + 1, depth, times)
            for result in results:
                value = yielded(region.block)[result.index]
                self._line(depth + 1, f"{self._name(result)}_{side} = {self._name(value)}")
        for name in map(self._name, results):
            self._line(depth, f"{name} = pick({condition}, {name}_0, {name}_1)")


def _steering(op: Operation) -> Sequence[SSAValue]:
    if not isinstance(op, scf.WhileOp):
        return steering(op)
    if not is_normal(op):
        raise CompileError("to be estimated, an scf.while must only test its first carried value, and pass all on", op)
    return body_of(op).args[:1]
