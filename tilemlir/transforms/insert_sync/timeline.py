"""The order that tokens put on the streams of one block, over its repeated runs.

A place is a gap between steps (gap 3 is just before step 3) and a phase within it. A time is a run and a place.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tilemlir.targets.description import Target

ENDED, COMMIT, AWAIT, FENCE, SIGNAL, BARRIER, WAIT, START, ARM = -1, 0, 1, 2, 3, 4, 10, 90, 91
"""The phases of a gap. A copy that carries a token arms it as it starts, after all of its waits."""


class Place(NamedTuple):
    gap: int
    phase: float


class Time(NamedTuple):
    run: int
    place: Place

    def next(self, place: Place) -> Time:
        """The first time, from this one on, that the block passes `place`."""
        return Time(self.run + (place < self.place), place)

    def next_of(self, gaps: Sequence[int], phase: int) -> Time | None:
        """The first time from this one on, among the places of one phase in these sorted gaps."""
        at = bisect_left(gaps, self.place.gap + (phase < self.place.phase))
        return self.next(Place(gaps[at % len(gaps)], phase)) if gaps else None

    def last_of(self, gaps: Sequence[int], phase: int) -> Time | None:
        """The same, looking back."""
        at = bisect_left(gaps, self.place.gap + (phase <= self.place.phase))
        return Time(self.run - (at == 0), Place(gaps[at - 1], phase)) if gaps else None


@dataclass(eq=False)
class Edge:
    """The signal of one run is taken by the wait `distance` runs later."""

    source: str
    dest: str
    signal: Place
    wait: Place
    distance: int
    carriers: int = 0
    """How many steps, from the signal's gap on, set the token themselves."""
    slots: int = 1
    in_turn: bool = False
    """Its pool ran out, so the wait is a barrier between both streams instead."""
    to_both: bool = False
    """The signal goes to both blocks of a pair, and the wait is for both of theirs."""


Moment = tuple[str, Time]
"""A stream at a time."""


class TokenGraph:
    """The edges of one block, and what they let each stream learn of the others."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._between: dict[str, dict[str, list[Edge]]] = {}
        self._tables: dict[tuple[str, str], tuple[list[Place], list[tuple[int, Place]]]] = {}
        self._answers: dict[Moment, dict[str, Time]] = {}

    @property
    def streams(self) -> list[str]:
        """Those that signal."""
        return list(self._between)

    def add(self, edge: Edge) -> None:
        insort(self._between.setdefault(edge.source, {}).setdefault(edge.dest, []), edge, key=lambda edge: edge.signal)
        self._changed(edge)

    def remove(self, edge: Edge) -> None:
        self._between[edge.source][edge.dest].remove(edge)
        self._changed(edge)

    def _changed(self, edge: Edge) -> None:
        self._tables.pop((edge.source, edge.dest), None)
        self._answers.clear()

    def _soonest(self, source: str, dest: str, start: Time) -> Time | None:
        if (source, dest) not in self._tables:
            edges = self._between[source][dest]
            best = list(accumulate(((edge.distance, edge.wait) for edge in reversed(edges)), min))[::-1]
            self._tables[source, dest] = [edge.signal for edge in edges], best
        signals, best = self._tables[source, dest]
        if not signals:
            return None
        next_run = Time(start.run + 1 + best[0][0], best[0][1])
        at = bisect_left(signals, start.place)
        return next_run if at == len(signals) else min(next_run, Time(start.run + best[at][0], best[at][1]))

    def arrivals(self, stream: str, start: Time) -> dict[str, Time]:
        """For each stream, the first time at which tokens have told it that `stream` got to `start`."""
        if (stream, start) in self._answers:
            return self._answers[stream, start]
        reached = self._answers[stream, start] = {}
        work = [(stream, start)]
        for source, time in work:
            for dest in self._between.get(source, ()):
                if (arrival := self._soonest(source, dest, time)) is None:
                    continue
                for held in self._held_back(source, dest):
                    if held not in reached or arrival < reached[held]:
                        reached[held] = arrival
                        work.append((held, arrival))
        return reached

    def _held_back(self, source: str, dest: str) -> list[str]:
        link = self._target.link(source, dest)
        if link is None or not link.stalls_role:
            return [dest]
        role = self._target.role_of_stream(dest)
        return [engine.stream for engine in self._target.engines.values() if engine.role == role]

    def orders(self, start: Moment, end: Moment) -> bool:
        arrival = self.arrivals(*start).get(end[0])
        return arrival is not None and arrival <= end[1]


def route(source: str, dest: str, target: Target) -> list[str]:
    """The fewest streams that can pass a token on. Each link needs one back, which keeps it from being overrun."""
    paths = [[source]]
    for path in paths:
        if path[-1] == dest:
            return path
        visited = {known[-1] for known in paths}
        paths += [
            [*path, link.dest]
            for link in target.links
            if link.source == path[-1] and link.dest not in visited and target.link(link.dest, link.source)
        ]
    raise AssertionError(f"{target.name} has no way to signal from {source} to {dest}")
