"""The order that tokens put on the streams of one block, over its repeated runs.

A place is a gap between steps (gap 3 is just before step 3) and a phase within it. A time is a run and a place.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tilemlir.targets.description import Target

COMMIT, AWAIT, FENCE, SIGNAL, BARRIER, WAIT, START, ARM = 0, 1, 2, 3, 4, 10, 90, 91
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
    """Its pool ran out, so both streams meet at the wait instead."""


def arrivals(edges: Iterable[Edge], stream: str, start: Time, target: Target) -> dict[str, Time]:
    """For each stream, the first time at which tokens have told it that `stream` got to `start`."""
    reached: dict[str, Time] = {}
    leaving: dict[str, list[Edge]] = {}
    for edge in edges:
        leaving.setdefault(edge.source, []).append(edge)
    work = [(stream, start)]
    while work:
        source, time = work.pop()
        for edge in leaving.get(source, ()):
            arrival = Time(time.next(edge.signal).run + edge.distance, edge.wait)
            for dest in _held_back(edge, target):
                if dest not in reached or arrival < reached[dest]:
                    reached[dest] = arrival
                    work.append((dest, arrival))
    return reached


def _held_back(edge: Edge, target: Target) -> list[str]:
    link = target.link(edge.source, edge.dest)
    if link is None or not link.stalls_role:
        return [edge.dest]
    role = target.role_of_stream(edge.dest)
    return [engine.stream for engine in target.engines.values() if engine.role == role]


def is_ordered(edges: Iterable[Edge], source: str, start: Time, dest: str, end: Time, target: Target) -> bool:
    arrival = arrivals(edges, source, start, target).get(dest)
    return arrival is not None and arrival <= end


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
