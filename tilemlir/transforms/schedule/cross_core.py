"""Cross-core pipelining: stages for a loop whose tiles go to another role and back, so that neither waits for that.

In attention on Ascend, a trip goes cube, vector, cube, vector. With a lag of 2, and the first arrival ahead:

    stage 0   cube: the scores                vector: loads them
    stage 1                                   vector: the softmax
    stage 2   cube: the second gemm        vector: loads it, and adds it to the result

Ops that pass a value on to the next trip, such as the scaling of that result and the sum, stay in one stage.
Of the lags and the places of the arrivals, it takes those with the least estimated time that fit the chip.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, root_of
from tilemlir.analysis.costs.timing import Timings
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import enclosing_loops, engine_of, engines_under
from tilemlir.dialects.tile import STAGES_HINT, AllocOp, CopyOp, LaunchOp, buf_type
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.schedule.cost_model import ScheduleCost
from tilemlir.transforms.schedule.multi_buffering import Trials, handed_over
from tilemlir.transforms.schedule.stages import Body, is_simple, mark, marked_body, working_ops

_LAGS = (1, 2, 3)
_MOST_ARRIVALS = 3
# A deeper pipeline costs trips, flags and memory, so it must gain more than the estimate's noise.
_WORTHWHILE = 0.99


class _Arrival(Enum):
    """When a load for the elementwise work is issued, if not where it stands."""

    ONCE_FREE = auto()  # a trip early, behind the last use of the tile's one buffer
    AHEAD = auto()  # a whole trip early, into a second buffer


@dataclass(frozen=True)
class _Choice:
    lag: int
    """The stages from a role's work to that which needs the other role's answer."""
    arrivals: Mapping[Operation, _Arrival]


def plan_cross_core_pipelines(
    launch: LaunchOp, loops: list[scf.ForOp], target: Target, timings: Timings, persistent: bool
) -> None:
    """Replaces the stages of these loops, if they have any, by better ones. The innermost choose first."""
    roles = {engine.stream: engine.role for engine in target.engines.values()}
    flags = max(target.tokens[link.pool] for link in target.links if roles[link.source] != roles[link.dest])
    if not 2 <= len(handed_over(launch, target)) <= flags:
        return
    ranges = Ranges(launch)
    for loop in sorted(loops, key=lambda loop: -len(enclosing_loops(loop))):
        if STAGES_HINT.of(loop, 2) <= 1 or ranges.most_trips(loop) < 2 or not is_simple(loop):
            continue
        if handed_over(loop, target) and (trip := _Trip(loop, target)).comes_back:
            _choose(
                loop, trip, ScheduleCost(loop, trip.ops, ranges, target, timings), Trials(launch, target, persistent)
            )


def _choose(loop: scf.ForOp, trip: _Trip, model: ScheduleCost, trials: Trials) -> None:
    best = marked_body(loop)

    def cycles(body: Body) -> float:
        mark(body)
        buffers = trials.buffers()
        return math.inf if buffers is None else model.cycles(body, buffers)

    least = cycles(best)
    for body, time in _search(trip, cycles):
        if time < least * _WORTHWHILE:
            best, least = body, time
    mark(best)


def _search(trip: _Trip, cycles: Callable[[Body], float]) -> Iterator[tuple[Body, float]]:
    """Deepens the lag while that helps. With each, the arrivals are in place or all early, and then earlier in turn."""
    shallower = math.inf
    for lag in _LAGS:
        plain, early = _Choice(lag, {}), _Choice(lag, dict.fromkeys(trip.arrivals, _Arrival.ONCE_FREE))
        if (in_place := cycles(trip.body(plain))) == math.inf:
            return
        least = cycles(trip.body(early)) if trip.arrivals else math.inf
        for load in trip.arrivals:
            other = replace(early, arrivals={**early.arrivals, load: _Arrival.AHEAD})
            if (time := cycles(trip.body(other))) < least * _WORTHWHILE:
                early, least = other, time
        yield trip.body(plain), in_place
        yield trip.body(early), least
        if min(in_place, least) >= shallower * _WORTHWHILE:
            return
        shallower = min(in_place, least)


class _Trip:
    """The dependences among the working ops of a loop's body."""

    def __init__(self, loop: scf.ForOp, target: Target) -> None:
        self.ops, self._target = working_ops(loop), target
        self._roles = {op: {target.engines[name].role for name in engines_under(op)} for op in self.ops}
        self._users: dict[SSAValue, dict[Operation, bool]] = defaultdict(dict)
        """Of each tile or memref, in order, with whether they write it."""
        for op in self.ops:
            for access in accesses(op):
                self._users[access.root][op] = access.writes or self._users[access.root].get(op, False)
        position = {op: at for at, op in enumerate(self.ops)}
        self._edges = sorted(dict.fromkeys(self._dependences(loop)), key=lambda edge: position[edge[0]])
        self._later = self._reach(position)
        self._bit = {op: 1 << at for op, at in position.items()}
        self._hops = self._longest_paths(self._crosses)
        self.comes_back = max(self._hops.values()) > 1
        loads = [op for op in self.ops if isinstance(op, CopyOp) and self._is_arrival(op, loop)]
        largest = sorted(loads, key=lambda op: -buf_type(op.dest).element_count)[:_MOST_ARRIVALS]
        self.arrivals = [op for op in loads if op in largest]
        senders = {source for source, dest in self._edges if self._crosses(source, dest)}
        spreading = {op for op in self.ops if op not in senders and _spreads(op)}
        self._lazy = {op for op, _ in self._edges if not self._hops[op] or op in spreading}
        """These run as late as they can, so that fewer bytes are held from one stage to another."""

    def _dependences(self, loop: scf.ForOp) -> Iterator[tuple[Operation, Operation]]:
        """Those within a trip, and a cycle through the users of whatever outlives one."""
        for root, users in self._users.items():
            if not any(users.values()):
                continue
            ops = list(users)
            if not _is_local(root, loop):
                yield from zip(ops, [*ops[1:], ops[0]], strict=True)
                continue
            writer: list[Operation] = []
            readers: list[Operation] = []
            for op, writes in users.items():
                yield from ((earlier, op) for earlier in (*writer, *(readers if writes else ())))
                writer, readers = ([op], []) if writes else (writer, [*readers, op])

    def _reach(self, position: Mapping[Operation, int]) -> dict[Operation, int]:
        """For each op, a bit for itself and each that depends on it, in this trip or a later one."""
        later, changed = {op: 1 << at for op, at in position.items()}, True
        while changed:
            changed = False
            for source, dest in reversed(self._edges):
                changed |= bool(later[dest] & ~later[source])
                later[source] |= later[dest]
        return later

    def _on_a_cycle(self, source: Operation, dest: Operation) -> bool:
        return bool(self._later[dest] & self._bit[source])

    def _crosses(self, source: Operation, dest: Operation) -> int:
        return self._roles[source].isdisjoint(self._roles[dest]) and not self._on_a_cycle(source, dest)

    def _is_arrival(self, op: CopyOp, loop: scf.ForOp) -> bool:
        workers, engine = (self._target.engines[name] for name in (self._target.elementwise_engine, engine_of(op)))
        if engine.role != workers.role or not engine.asynchronous or not _is_local(root_of(op.dest), loop):
            return False
        if memory_of(op.dest) not in self._target.elementwise_scope.values():
            return False
        return not any(source is op and self._on_a_cycle(op, dest) for source, dest in self._edges)

    def _longest_paths(
        self, length: Callable[[Operation, Operation], int], least: Mapping[Operation, int] | None = None
    ) -> dict[Operation, int]:
        found, changed = dict(least or dict.fromkeys(self.ops, 0)), True
        while changed:
            changed = False
            for source, dest in self._edges:
                if (far := found[source] + length(source, dest)) > found[dest]:
                    found[dest], changed = far, True
        return found

    def body(self, choice: _Choice) -> Body:
        def length(source: Operation, dest: Operation) -> int:
            return source in choice.arrivals

        stages = self._longest_paths(length, {op: hops // 2 * choice.lag for op, hops in self._hops.items()})
        latest = dict.fromkeys(self._lazy, max(stages.values()))
        changed = True
        while changed:
            changed = False
            for source, dest in reversed(self._edges):
                limit = latest.get(dest, stages[dest]) - length(source, dest)
                if limit < latest.get(source, limit):
                    latest[source], changed = limit, True
        stages.update(latest)
        places = {op: (stages[op], at, False) for at, op in enumerate(self.ops)}
        for load, arrival in choice.arrivals.items():
            if arrival is _Arrival.ONCE_FREE and isinstance(load, CopyOp):
                places[load] = *max(places[op] for op in self._users[root_of(load.dest)])[:2], True
        first = min(stages.values())
        return [(op, stages[op] - first) for op in sorted(self.ops, key=places.__getitem__)]


def _spreads(op: Operation) -> bool:
    """Whether it makes large tiles from small ones, as a broadcast does."""
    sizes: dict[bool, dict[SSAValue, int]] = {False: {}, True: {}}
    for access in accesses(op):
        if memory_of(access.view) == GLOBAL:
            return False
        sizes[access.writes][access.root] = buf_type(access.root).size_in_bytes
    return sum(sizes[True].values()) > sum(sizes[False].values())


def _is_local(root: SSAValue, loop: scf.ForOp) -> bool:
    """Whether each trip has a tile of its own."""
    return memory_of(root) != GLOBAL and isinstance(root.owner, AllocOp) and loop.is_ancestor(root.owner)
