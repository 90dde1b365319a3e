"""The sixteen numbered barriers of a block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.ordering import CLOCK, NAMED_BARRIERS, View
from tilemlir.sim.ptx.registers import Row

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine


@dataclass
class Arrival:
    group: Group
    site: Site
    resume: int | None
    """The basic block where the threads go on, if they wait."""
    votes: Row | None = None
    deliver: Callable[[Group, Row], None] | None = None


@dataclass
class _Round:
    expected: int | None
    """The threads that take part; None for all that have not exited."""
    view: View
    warps: int = 0
    arrivals: list[Arrival] = field(default_factory=list)


class NamedBarriers:
    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self._open: dict[int, _Round] = {}
        self._ended_at = [0] * NAMED_BARRIERS

    def arrive(self, number: int, expected: int | None, arrival: Arrival) -> None:
        machine, order, group, site = self.machine, self.machine.order, arrival.group, arrival.site
        if not 0 <= number < NAMED_BARRIERS:
            machine.fail(f"barriers are numbered 0 to {NAMED_BARRIERS - 1}, not {number}", group, site)
        if expected is not None and (expected <= 0 or expected % 32):
            machine.fail(f"a barrier's thread count must be a positive multiple of 32, not {expected}", group, site)
        current = self._open.setdefault(number, _Round(expected, order.nothing))
        if self._needed(expected) != self._needed(current.expected):
            counts = f"{self._needed(expected)} and {self._needed(current.expected)} threads"
            self._misuse(f"barrier {number} is used for both {counts} at once", arrival, current)
        current.warps += len(group.warps)
        unordered = order.common(group)[CLOCK, order.first_named_barrier + number] < self._ended_at[number]
        if unordered or 32 * current.warps > self._needed(expected):
            self._misuse(
                f"more than its {self._needed(expected)} threads can meet at barrier {number}", arrival, current
            )
        current.view = np.maximum(current.view, order.release(group))
        current.arrivals.append(arrival)
        self.release_complete()

    def release_complete(self) -> None:
        machine = self.machine
        for number, current in list(self._open.items()):
            if 32 * current.warps < self._needed(current.expected):
                continue
            del self._open[number]
            self._ended_at[number] = machine.checker.tick(current.arrivals[-1].site)
            current.view[CLOCK, machine.order.first_named_barrier + number] = self._ended_at[number]
            waiting = None
            for arrival in current.arrivals:
                if arrival.deliver:
                    votes = [other.votes for other in current.arrivals if other.votes is not None]
                    arrival.deliver(arrival.group, np.hstack(votes))
                if arrival.resume is not None:
                    waiting = arrival.group.union(waiting)
                    machine.schedule(arrival.resume, arrival.group)
            if waiting:
                machine.order.adopt(waiting, current.view)

    def waiters(self) -> Iterator[tuple[Group, Site, str]]:
        for number, current in self._open.items():
            state = f"barrier {number}, which has {32 * current.warps} of {self._needed(current.expected)} threads"
            yield from ((one.group, one.site, state) for one in current.arrivals if one.resume is not None)

    def _needed(self, expected: int | None) -> int:
        return expected or 32 * int(np.count_nonzero(self.machine.live_lanes))

    def _misuse(self, problem: str, arrival: Arrival, current: _Round) -> None:
        machine = self.machine
        tiles = machine.shared.tiles_used([arrival.group])
        others = [f"earlier arrival by {machine.describe(one.group, one.site)}" for one in current.arrivals]
        machine.fail(f"{problem}; they use {tiles}" if tiles else problem, arrival.group, arrival.site, *others)
