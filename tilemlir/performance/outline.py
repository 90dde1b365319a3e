"""Reduces a lowered launch to its control flow and its sites. Each run of other ops becomes one site."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.costs.units import Cost, add_costs, longest
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.structure import static_trips
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.performance.steps import Rules, Site

_NEGLIGIBLE_CYCLES, _MOST_UNROLLED = 24, 16
_FOLDS: dict[str, Callable[..., int]] = {"arith.addi": operator.add, "arith.andi": operator.and_, "eq": operator.eq}


@dataclass
class Node:
    op: Operation | None
    """None for a run of ops that only have a cost."""
    site: Site | None = None
    bodies: list[list[Node]] = field(default_factory=list)


@dataclass
class _Run:
    """The cost of ops that no site stands for yet."""

    cost: Cost = field(default_factory=dict)
    dearest: tuple[float, Operation] | None = None

    def add(self, cost: Cost, op: Operation, times: float = 1) -> None:
        self.cost = add_costs([(self.cost, 1), (cost, times)])
        if cost and (self.dearest is None or longest(cost) * times > self.dearest[0]):
            self.dearest = longest(cost) * times, op


def _is_unrolled(op: Operation | None) -> bool:
    """A C++ compiler also unrolls a short, plain loop unasked."""
    if not isinstance(op, scf.ForOp) or marks.ROLLED.is_on(op):
        return False
    return marks.UNROLL.is_on(op) or (
        (static_trips(op) or _MOST_UNROLLED + 1) <= _MOST_UNROLLED and not any(inner.regions for inner in op.body.ops)
    )


def _share_taken(branch: scf.IfOp, loop: Loop) -> float | None:
    """Of an unrolled loop's trips, if its counter alone decides. No code is left for the other side."""

    def at(value: SSAValue, counter: int, depth: int = 6) -> int | None:
        if value is body_of(loop).args[0]:
            return counter
        op = value.owner
        if isinstance(op, Block) or not depth:
            return None
        fold = _FOLDS.get(predicate_of(op) if isinstance(op, arith.CmpiOp) else op.name)
        operands = [at(each, counter, depth - 1) for each in op.operands] if fold else [None]
        return constant_int(value) if fold is None or None in operands else fold(*operands)

    start, stop, step = map(constant_int, loop.operands[:3])
    if start is None or stop is None or not step:
        return None
    taken = [at(branch.cond, counter) for counter in range(start, stop, step)]
    return None if not taken or None in taken else sum(map(bool, taken)) / len(taken)


def _has_sites(nodes: list[Node]) -> bool:
    return any(node.site or any(map(_has_sites, node.bodies)) for node in nodes)


def outline(launch: LaunchOp, rules: Rules) -> list[Node]:
    outliner = _Outliner(rules)
    return outliner.closed(*outliner.block(launch.body.block, ()))


class _Outliner:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._varies: dict[SSAValue, frozenset[Operation]] = {}
        """The loops on whose trips each value depends."""
        self._written: dict[Operation, set[SSAValue]] = {}
        self._unrolled: set[Operation | None] = set()

    def block(self, block: Block, loops: tuple[Loop, ...]) -> tuple[list[Node], _Run]:
        nodes: list[Node] = []
        run = _Run()
        for op in block.ops:
            if isinstance(op, Loop | scf.IfOp | RoleOp):
                node, cost = self._structure(op, loops)
            else:
                node, cost = Node(op, self._rules.site(op)), self._cost(op, loops)
            if longest(run.cost) >= _NEGLIGIBLE_CYCLES and self._must_follow(node, cost):
                nodes, run = self.closed(nodes, run), _Run()
            run.add(cost, op)
            nodes.append(node)
        return nodes, run

    def closed(self, nodes: list[Node], run: _Run) -> list[Node]:
        if run.dearest is None or not run.cost:
            return nodes
        return [*nodes, Node(None, self._rules.fold(run.cost, run.dearest[1]))]

    def _must_follow(self, node: Node, cost: Cost) -> bool:
        """Whether it cannot start until the run before it is over. A long loop is the next of the user's ops."""

        def holds_up(inner: Node) -> bool:
            return not inner.site.early if inner.site else any(holds_up(n) for body in inner.bodies for n in body)

        if not isinstance(node.op, Loop) or _has_sites([node]):
            return holds_up(node)
        return longest(cost) >= _NEGLIGIBLE_CYCLES and node.op.parent_op() not in self._unrolled

    def _structure(self, op: Loop | scf.IfOp | RoleOp, loops: tuple[Loop, ...]) -> tuple[Node, Cost]:
        self._varies.update(dict.fromkeys(op.results, frozenset(loops)))
        if isinstance(op, Loop):
            outer = frozenset().union(*(self._varies.get(value, ()) for value in op.operands))
            self._varies.update(dict.fromkeys(body_of(op).args, outer | {op}))
            self._written[op] = {tile for inner in op.walk() for tile in getattr(inner, "writes", ())}
            self._unrolled.update([op] * _is_unrolled(op))
            nodes, run = self.block(body_of(op), (*loops, op))
            trips, unrolled = static_trips(op), marks.UNROLL.is_on(op)
            if trips is not None and (unrolled or not _has_sites(nodes)):
                return Node(op, bodies=[nodes]), add_costs([(run.cost, trips)])
            run.add(self._rules.cost(op), op)
            return Node(op, bodies=[self.closed(nodes, run)]), {}
        sides = [self.block(region.block, loops) if region.blocks else ([], _Run()) for region in op.regions]
        if isinstance(op, scf.IfOp) and all(longest(run.cost) < _NEGLIGIBLE_CYCLES for _, run in sides):
            taken = _share_taken(op, loops[-1]) if loops and loops[-1] in self._unrolled else None
            shares = (1, 1) if taken is None else (taken, 1 - taken)
            predicated = add_costs((run.cost, share) for (_, run), share in zip(sides, shares, strict=True))
            return Node(op, bodies=[nodes for nodes, _ in sides]), predicated
        return Node(op, bodies=[self.closed(*side) for side in sides]), {}

    def _cost(self, op: Operation, loops: tuple[Loop, ...]) -> Cost:
        """A C++ compiler takes what does not change out of a loop, and works out what unrolling makes constant."""
        varies: frozenset[Operation] = frozenset().union(*(self._varies.get(value, ()) for value in op.operands))
        reads = set(getattr(op, "reads", ()))
        varies |= {loop for loop in loops if reads & self._written[loop]}
        self._varies.update(dict.fromkeys(op.results, varies))
        if not op.results:
            return self._rules.cost(op)
        share = float(not self._is_constant(op))
        for loop in reversed(loops):
            if loop not in varies:
                share /= (static_trips(loop) or 1) if loop in self._unrolled else float("inf")
            elif loop not in self._unrolled:
                break
        return add_costs([(self._rules.cost(op), share)])

    def _is_constant(self, op: Operation, depth: int = 8) -> bool:
        def known(value: SSAValue) -> bool:
            if isinstance(owner := value.owner, Block):
                return value is owner.args[0] and owner.parent_op() in self._unrolled
            return depth > 0 and self._is_constant(owner, depth - 1)

        if op.name == "arith.addi" and depth == 8:  # a constant offset becomes part of the address
            return any(map(known, op.operands))
        return op.name.startswith("arith.") and all(map(known, op.operands))
